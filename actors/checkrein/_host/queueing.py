"""Storing a step of a run without hosting it, as if a host with no name had taken it and gone."""

import msgspec
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from checkrein._loop import parts
from checkrein._loop.machine import Machine
from checkrein._loop.protocol import NextSlice, Resume, Save, Start, WantSlice
from checkrein._loop.step import step
from checkrein._run.cursor import as_first
from checkrein._workers.slices import in_slices
from checkrein.stores import Write

NOBODY = ""


async def write_for(m: Machine, opening: Start | Resume, token: int = 1, first: int = 0) -> Write:
    """The opening must call for nothing but a write. `first` events are in the ledger already."""
    clock, epoch = m.clock, m.now - m.clock
    (save,) = step(m, opening, clock, epoch)
    while isinstance(save, WantSlice):
        await checkpoint()
        (save,) = step(m, NextSlice(), clock, epoch)
    assert isinstance(save, Save)
    events = list(map(msgspec.json.encode, m.state.trace[first:]))
    write = Write(m.state.run_id, NOBODY, token, save.record, first, events)
    if not first:
        write = as_first(write, m)
    if save.beside is not None and save.beside.parts:
        write = replace(write, parts=await in_slices(parts.encoding(save.beside.parts)))
    return write
