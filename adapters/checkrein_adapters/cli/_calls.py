"""Showing a call that a person is to decide on, or to look into."""

import json
from typing import Any

from rich.cells import chop_cells

from checkrein import PendingCall
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import as_json, visible

_DIFF_STYLES = {"+": "green", "-": "red"}


def reached(call: PendingCall) -> str:
    """The tool's name, after those of the sub-agents' tools that lead to it."""
    return " > ".join((*call.path, call.tool))


def show_ids(screen: Screen, run_id: str, call_id: str, agent: str, owner: str | None) -> None:
    screen.field("Run", visible(run_id))
    screen.field("Call", visible(call_id))
    screen.field("Agent", visible(agent if owner is None else f"{agent}, for {owner}"))


def show_call(screen: Screen, call: PendingCall, arguments: dict[str, Any]) -> None:
    """The preview is of the call as it was asked about, so an edit is shown without it."""
    show_arguments(screen, reached(call), arguments)
    if call.preview is not None and arguments == call.arguments:
        show_preview(screen, call.preview)


def show_arguments(screen: Screen, tool: str, arguments: dict[str, Any]) -> None:
    """Every argument in full. Lines are cut, not wrapped, so that no space is lost."""
    _line(screen, visible(tool), "bold")
    for name, value in arguments.items():
        shown = f"{as_json(name)}: {as_json(value)}"
        _line(screen, shown, indent=2)
        if not shown.isascii():  # letters can look alike, or change the order of others
            _line(screen, f"in ASCII, {json.dumps(name)}: {json.dumps(value)}", "dim", indent=2)
    if not arguments:
        _line(screen, "no arguments", "dim", indent=2)


def show_preview(screen: Screen, preview: str) -> None:
    """In full, behind a margin of its own, so that none of its lines can pass for an argument."""
    _line(screen, "Preview:", "bold")
    for line in preview.removesuffix("\n").split("\n"):
        pieces = chop_cells(visible(line.expandtabs(4)), screen.width - 6) or [""]
        for number, piece in enumerate(pieces):
            margin = "| \\ " if number else "| > "
            screen.write((margin, "yellow"), (piece, _DIFF_STYLES.get(line[:1], "")), "\n")


def _line(screen: Screen, text: str, style: str = "", *, indent: int = 0) -> None:
    for piece in chop_cells(text, screen.width - 6):
        screen.write(("| ", "yellow"), " " * indent, (piece, style), "\n")
        indent = 4
