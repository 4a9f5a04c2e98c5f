"""Asking a person about a pending call. Only an explicit yes approves."""

import json
from typing import Any

import msgspec
from rich.cells import chop_cells
from rich.text import Text

from checkrein import Approve, Decline, PendingCall
from checkrein_adapters.cli._keyboard import Keyboard
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import as_json, visible

_HELP = 'Answer y, n with an optional reason, or e with changes such as e {"name": "value"}.'


class _NobodyThere(Exception):
    pass


class Approver:
    def __init__(self, screen: Screen, by: str) -> None:
        self._screen = screen
        self._by = by
        self._keyboard = Keyboard()
        self._edited: tuple[str, dict[str, Any]] | None = None
        """The last call as it was before its edit. It comes back if the edit is refused."""

    async def decide(self, call: PendingCall) -> Approve | Decline | None:
        """The decision, or `None` if there is nobody to give one."""
        if self._edited == (call.tool, call.arguments) and not self._keyboard.is_terminal:
            self._screen.say(visible(call.reason), "red")
            return None
        arguments, edited = call.arguments, False
        while True:
            self._keyboard.discard_unread()
            self._show(call, arguments, edited)
            try:
                answer = await self._ask(f"Run {visible(call.tool)}? [y]es, [e]dit, [n]o: ")
                word, _, rest = answer.partition(" ")
                match word.lower():
                    case "y" | "yes" | "approve" if not rest:
                        self._edited = (call.tool, call.arguments) if edited else None
                        return Approve(
                            call.id, by=self._by, arguments=arguments if edited else None
                        )
                    case "n" | "no" | "decline":
                        return Decline(call.id, by=self._by, reason=rest.strip())
                    case "e" | "edit":
                        changes = rest or await self._ask("Arguments to change, as a JSON object: ")
                        arguments, edited = arguments | _parse(changes), True
                    case _:
                        raise ValueError(_HELP)
            except _NobodyThere:
                return None
            except ValueError as mistake:
                self._screen.say(str(mistake), "red")
                if not self._keyboard.is_terminal:  # its next line was meant for another question
                    return None

    def _show(self, call: PendingCall, arguments: dict[str, Any], edited: bool) -> None:
        """Every argument in full. Lines are cut, not wrapped, so that no space is lost."""
        self._screen.say()
        reason = "Your edit needs approval" if edited else visible(call.reason)
        self._screen.say(reason, "yellow", lead=Text("? ", "bold yellow"))
        self._line(visible(call.tool), "bold")
        for name, value in arguments.items():
            shown = f"{as_json(name)}: {as_json(value)}"
            self._line(shown, indent=2)
            if not shown.isascii():  # letters can look alike, or change the order of others
                self._line(f"in ASCII, {json.dumps(name)}: {json.dumps(value)}", "dim", indent=2)
        if not arguments:
            self._line("no arguments", "dim", indent=2)

    def _line(self, text: str, style: str = "", *, indent: int = 0) -> None:
        for piece in chop_cells(text, self._screen.width - 6):
            self._screen.write(("| ", "yellow"), " " * indent, (piece, style), "\n")
            indent = 4

    async def _ask(self, question: str) -> str:
        self._screen.write((question, "bold"))
        answer = None
        try:
            answer = await self._keyboard.read_line()
        finally:
            if answer is None or not (self._keyboard.is_terminal and self._screen.output.isatty()):
                self._screen.write(visible(answer or ""), "\n")
        if answer is None:
            raise _NobodyThere
        return answer.strip()


def _parse(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"Nothing was changed, since that is no JSON object: {error}") from None
