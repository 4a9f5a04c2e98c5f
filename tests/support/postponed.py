"""Tools whose annotations are strings, and tools that another process must be able to import."""

from __future__ import annotations

import enum
import os
import time
from typing import TYPE_CHECKING

from checkrein import Context as Ctx
from checkrein import NotApplied, tool

if TYPE_CHECKING:
    from decimal import Decimal


class Colour(enum.Enum):
    RED = "red"


async def paint(colour: Colour, whatever: Ctx[str]) -> Decimal:
    return f"{colour!r} {whatever.deps}"


async def price(item: str, amount: Decimal) -> None: ...


def misbehave(how: str, ctx: Ctx) -> object:
    print("noise on stdout")
    if how == "raise":
        raise ValueError("bad")
    if how == "refuse":
        raise NotApplied("closed")
    if how == "die":
        os._exit(7)
    if how == "hang":
        time.sleep(600)
    return {"pid": os.getpid(), "deps": ctx.deps}


@tool(isolation="process")
async def asynchronous(colour: Colour) -> str:
    return colour.name
