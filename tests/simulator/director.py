"""One simulation: hosts and runs, then faults, then calm in which all must end."""

import logging
import math
from contextlib import ExitStack, suppress

import anyio
import msgspec

from checkrein import Runtime, UnknownRun, events
from checkrein._vocabulary import limits
from simulator import callers, halts, sql
from simulator.hosts import LONGEST_SHUTDOWN, Host
from simulator.link import link_for
from simulator.loop import Stuck, replaced
from simulator.world import World

PATIENCE = 30
"""Seconds of calm after which every run must have ended."""
_BY_HANDLE = ("cancel", "cancel_from_thread", "tell")
_BY_ID = ("cancel_by_id", "tell_by_id")
_decode_event = msgspec.json.Decoder(events.Event).decode


def play(seed, backend="trio", store="memory"):
    world = World(seed, backend)
    logger, handler = logging.getLogger("checkrein"), _Log(world)
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    try:
        with ExitStack() as stack:
            if world.store and store != "memory":
                world.database = stack.enter_context(sql.opened(store, world.loop))
            if world.has("thin_slices"):  # short texts then wait to be redacted, as long ones do
                stack.enter_context(replaced([(vars(limits), "SLICE_CHARS", 30)]))
            world.loop.run(lambda: _direct(world))
    except Stuck as error:
        world.complaints.append(("liveness", str(error)))
    except BaseExceptionGroup as errors:
        world.complaints.append(("G1", f"an exception escaped: {errors.exceptions!r}"))
    finally:
        logger.handlers, logger.propagate = before
    return world


class _Log(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        text = self.format(record)
        self._world.say("log:", text)
        self._world.show("the log", text)
        if "Internal error" in text:
            self._world.complaints.append(("G1", text))


async def _direct(world):
    world.strike = lambda host: _strike(world, host)
    world.halt = lambda *args: callers.halt_soon(world, *args)
    world.report_back = lambda *args: callers.some_host(world).call(callers.report_back, *args)
    for _ in range(world.plan.hosts):
        Host(world)
    for number, job in enumerate(world.jobs.values()):
        wait = world.rng.choice((0, 0, 0.01, 0.2)) + callers.SLOW * world.has("slow_people")
        is_early = world.has("deploy") and world.chance(0.85)
        host = world.hosts[0] if is_early else callers.some_host(world)
        host.call(callers.start, job, after=number and wait)
    if world.has("erasure") and world.chance(0.6):
        world.strikes.insert(max(len(world.strikes) - world.rng.randrange(3), 0), "erase")
    elif world.has("erasure"):
        callers.some_host(world).call(callers.erase, after=world.rng.choice((0, 0.01, 0.03, 0.5)))
    for _ in range(world.rng.randint(1, 2) if world.has("halts") else 0):
        if world.chance(0.6):
            world.strikes.insert(max(len(world.strikes) - world.rng.randrange(3), 0), "halt")
        else:
            callers.halt_soon(world, world.hosts[0], after=world.rng.choice((0, 0.003, 0.02)))
    if world.strikes:
        world.loop.spawn(None, _strike_anywhere, world)
    await _see_it_through(world)
    await _close(world)


async def _see_it_through(world):
    """An operator recovers lost runs throughout, and once it is calm answers what still waits."""
    rounds_at = 0.45
    while _unfinished(world):
        world.news = world.loop.Event()
        with anyio.move_on_at(rounds_at):
            await world.news.wait()
            continue
        now = world.loop.now
        rounds_at = now + (0.3 if now < 3 else 1)
        if now > world.plan.calm_at + PATIENCE:
            return world.complaints.append(("liveness", _unfinished(world)))
        if now >= world.plan.calm_at:
            _calm(world)
        if not any(len(host.knows) == len(world.jobs) for host in world.hosts if host.is_up):
            Host(world)
        callers.some_host(world).call(callers.recover)
        for fact in world.halts if world.calm.is_set() else ():
            (callers.some_host(world) if world.store else fact.host).call(halts.lift, fact)
        for job in world.jobs.values():
            if job.status == "running" and job.holder is None:
                callers.some_host(world).call(callers.recover, job.run_id)
            if job.status == "running" and now > world.plan.calm_at + 2 and _is_money_held(world):
                callers.some_host(world).call(callers.cancel_by_id, job)
            is_due = now > callers.SLOW or not world.has("slow_people")
            if is_due and job.run_id and (job.status == "paused" or world.store is None):
                callers.some_host(world).call(callers.attend, job)
    return None


def _is_money_held(world):
    """A reservation that its host could not settle takes minutes to lapse, and others wait."""
    return world.plan.spend_limit and any(host.dead or host.troubles for host in world.hosts)


def _unfinished(world):
    for host in world.hosts:
        if host.callers and not host.dead:
            return f"{host} still waits in {', '.join(host.callers)}"
    for name, job in world.jobs.items():
        if job.status in ("running", "paused"):
            return f"{name} is still {job.status} in the store"
    return "a write is on its way" if world.late_writes else ""


def _calm(world):
    if not world.calm.is_set():
        world.say("calm")
        world.calm.set()
        world.strikes.clear()
        for host in world.hosts:
            if not host.dead:
                host.thaw()


async def _close(world):
    """The dead wake only now, to find their runs gone. They must still do no harm."""
    _calm(world)
    for host in world.hosts:
        host.leaving.set()
        host.thaw()
    limit = world.loop.now + LONGEST_SHUTDOWN + 1
    while (left := _tasks_left(world)) and world.loop.now < limit:
        await world.sleep(0.25)
    if left:
        world.complaints.append(("liveness", f"tasks outlive their runtime: {left}"))
    reader = Runtime(store=link_for(world, None)) if world.store else world.hosts[0].runtime
    world.stored = world.dump() if world.erasure else b""
    for account in world.accounts:
        world.accounts[account] = await world.ask_store(None, "reserve", account, "none", 0, 0, 1)
    for job in world.jobs.values():
        if job.plan.conversation:
            job.messages = await reader.messages(job.plan.conversation, owner=job.plan.owner)
        with suppress(UnknownRun):
            job.final = job.run_id and await reader.outcome(job.run_id)
        world.show("a stored outcome", job.final)
        if world.store and job.run_id and job.status != "erased":
            job.ledger = list(map(_decode_event, await reader.store.events(job.run_id)))
            job.journal = await reader.store.effects(job.run_id)


def _tasks_left(world):
    owners = world.loop.process_of.items()
    return sorted(
        f"{host}: {getattr(task, 'name', task)}" for task, host in owners if isinstance(host, Host)
    )


async def _strike_anywhere(world):
    """The world's own awaits have their strikes. These come at the runtime's."""
    while world.strikes:
        await world.loop.after_steps(1 + int(world.rng.expovariate(world.plan.danger / 2)))
        if world.strikes:
            busy = [job.holder for job in world.jobs.values() if job.holder and job.holder.is_up]
            _strike(world, world.rng.choice(busy) if busy else callers.some_host(world))


def _strike(world, host):
    kind, job = world.strikes[-1], world.rng.choice(list(world.jobs.values()))
    handles = [stretch for stretch in job.stretches.values() if stretch.handle]
    stretch = handles and (handles[-1] if world.chance(0.5) else world.rng.choice(handles))
    if not (world.is_stormy() and _is_possible(kind, host, job, stretch)):
        return
    world.fault(world.strikes.pop(), host)
    if kind == "cancel" and stretch.host is world.loop.process and stretch.host.is_up:
        callers.cancel_now(world, job, stretch)
    elif kind in _BY_HANDLE:
        stretch.host.call(getattr(callers, kind), job, stretch)
    elif kind in _BY_ID:
        callers.some_host(world).call(getattr(callers, kind), job)
    elif kind == "old_decision":
        callers.some_host(world).call(callers.decide_again, job)
    elif kind == "caller_gives_up":
        world.rng.choice(host.scopes).cancel()
    elif kind == "clock_jump":
        world.loop.set_wall_clock(by := world.rng.choice((-7200, -40, 40, 900, 7200)))
        world.say("the wall clock moves by", by)
    elif kind == "halt":
        callers.halt_soon(world, world.hosts[0])
    elif kind in ("recover", "erase"):
        callers.some_host(world).call(getattr(callers, kind))
    else:
        _fell(world, host, kind)


def _is_possible(kind, host, job, stretch):
    if kind in _BY_HANDLE:
        return stretch and not stretch.host.dead
    if kind == "caller_gives_up":
        return host.scopes and not host.frozen
    if kind in ("clock_jump", "erase", "halt"):
        return True
    if kind == "old_decision":
        return job.answers
    if kind in _BY_ID:
        return job.run_id
    return host.opened.is_set() and not host.frozen and host.closed_at == math.inf


def _fell(world, host, kind):
    lease = world.plan.lease
    lasts = lease * world.rng.choice((0.1, 0.9, 1.1, 1.3, 1.5))
    if kind == "shutdown":
        host.was_shut_down = True
        host.leaving.set()
    elif kind == "outage":
        for cut_off in world.hosts if world.chance(0.4) else [host]:
            cut_off.link.down_until = world.loop.now + lasts
    else:
        host.freeze(None if kind == "kill" else lasts)
    others = [other for other in world.hosts if other.is_up and other is not host]
    heir = world.rng.choice(others) if others else Host(world)
    if kind in ("kill", "shutdown") or lasts > lease / 2:
        heir.call(callers.recover, after=0.05 if kind == "shutdown" else lease)
