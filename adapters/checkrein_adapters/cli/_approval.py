"""Asking a person about a pending call. Only an explicit yes approves."""

from typing import Any

import msgspec
from rich.text import Text

from checkrein import Answer, Approve, Decline, PendingCall
from checkrein_adapters.cli._calls import show_call
from checkrein_adapters.cli._keyboard import Keyboard
from checkrein_adapters.cli._screen import Screen
from checkrein_adapters.cli._text import visible

_HELP = 'Answer y, n with an optional reason, or e with changes such as e {"name": "value"}.'


class NobodyThere(Exception):
    """The input has ended."""


class Approver:
    def __init__(self, screen: Screen, by: str, roles: tuple[str, ...]) -> None:
        self._screen = screen
        self._by, self._roles = by, roles
        self._keyboard = Keyboard()
        self._edited: tuple[str, dict[str, Any]] | None = None
        """The last call as it was before its edit. It comes back if the edit is refused."""

    async def decide(self, call: PendingCall) -> Approve | Decline | Answer | None:
        """The decision or the answer, or `None` if there is nobody to give one."""
        if call.kind == "input":
            return await self._answer(call)
        if self._edited == (call.tool, call.arguments) and not self._keyboard.is_terminal:
            self._screen.say(visible(call.reason), "red")
            return None
        arguments, edited = call.arguments, False
        while True:
            self._keyboard.discard_unread()
            self._show(call, arguments, edited)
            try:
                answer = await self.ask(f"Run {visible(call.tool)}? [y]es, [e]dit, [n]o: ")
                word, _, rest = answer.partition(" ")
                match word.lower():
                    case "y" | "yes" | "approve" if not rest:
                        self._edited = (call.tool, call.arguments) if edited else None
                        return Approve(
                            call.id,
                            by=self._by,
                            roles=self._roles,
                            arguments=arguments if edited else None,
                        )
                    case "n" | "no" | "decline":
                        return Decline(call.id, by=self._by, roles=self._roles, reason=rest.strip())
                    case "e" | "edit":
                        changes = rest or await self.ask("Arguments to change, as a JSON object: ")
                        arguments, edited = arguments | parse_edit(changes), True
                    case _:
                        raise ValueError(_HELP)
            except NobodyThere:
                return None
            except ValueError as mistake:
                self._screen.say(str(mistake), "red")
                if not self._keyboard.is_terminal:  # its next line was meant for another question
                    return None

    async def _answer(self, call: PendingCall) -> Answer | None:
        self._keyboard.discard_unread()
        self._show(call, call.arguments, edited=False)
        try:
            text = await self.ask("Your answer, or nothing to leave it waiting: ")
        except NobodyThere:
            return None
        except ValueError as mistake:
            self._screen.say(str(mistake), "red")
            return None
        return Answer(call.id, text, by=self._by) if text else None

    def _show(self, call: PendingCall, arguments: dict[str, Any], edited: bool) -> None:
        self._screen.say()
        reason = "Your edit needs approval" if edited else visible(call.reason)
        self._screen.say(reason, "yellow", lead=Text("? ", "bold yellow"))
        show_call(self._screen, call, arguments)

    async def ask(self, question: str) -> str:
        self._screen.write((question, "bold"))
        answer = None
        try:
            answer = await self._keyboard.read_line()
        finally:
            if answer is None or not (self._keyboard.is_terminal and self._screen.output.isatty()):
                self._screen.write(visible(answer or ""), "\n")
        if answer is None:
            raise NobodyThere
        return answer.strip()


def parse_edit(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"Nothing was changed, since that is no JSON object: {error}") from None
