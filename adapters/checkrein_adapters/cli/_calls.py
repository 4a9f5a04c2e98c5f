"""Showing a call that a person is to decide on."""

import json
from typing import Any

from rich.cells import chop_cells

from checkrein import PendingCall
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import as_json, visible


def reached(call: PendingCall) -> str:
    """The tool's name, after those of the sub-agents' tools that lead to it."""
    return " > ".join((*call.path, call.tool))


def show_call(screen: Screen, call: PendingCall, arguments: dict[str, Any]) -> None:
    """Every argument in full. Lines are cut, not wrapped, so that no space is lost."""
    _line(screen, visible(reached(call)), "bold")
    for name, value in arguments.items():
        shown = f"{as_json(name)}: {as_json(value)}"
        _line(screen, shown, indent=2)
        if not shown.isascii():  # letters can look alike, or change the order of others
            _line(screen, f"in ASCII, {json.dumps(name)}: {json.dumps(value)}", "dim", indent=2)
    if not arguments:
        _line(screen, "no arguments", "dim", indent=2)


def _line(screen: Screen, text: str, style: str = "", *, indent: int = 0) -> None:
    for piece in chop_cells(text, screen.width - 6):
        screen.write(("| ", "yellow"), " " * indent, (piece, style), "\n")
        indent = 4
