"""Hosting the turns of one conversation, each a run, until the person leaves."""

import os
from contextlib import suppress
from typing import NoReturn

import anyio
import typer
from rich.text import Text

from checkrein import (
    ConversationBusy,
    Halted,
    NotResumable,
    Outcome,
    Run,
    Runtime,
    StopReason,
    UnknownRun,
)
from checkrein_adapters.cli._approval import Approver, NobodyThere
from checkrein_adapters.cli._errors import (
    EXIT_CODES,
    FAILURE,
    HALTED,
    REFUSED,
    CommandError,
    explain,
    reporting,
)
from checkrein_adapters.cli._follow import follow
from checkrein_adapters.cli._host import Host
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._text import visible
from checkrein_adapters.cli._timeline import TurnTimeline

_RECALLED_MESSAGES = 6
_RECALLED_CHARS = 1_000
_INTERRUPTED = EXIT_CODES[StopReason.CANCELLED]


class Chat(Host):
    def __init__(
        self, target: str, store: str | None, by: str, roles: tuple[str, ...], name: str | None
    ) -> None:
        super().__init__(target, store, by, as_json=False)
        self._name = os.urandom(6).hex() if name is None else name
        self._person, self._roles = Approver(self.notes, by, roles), roles
        self._is_kept = False

    def talk(self) -> NoReturn:
        raise typer.Exit(anyio.run(self._talk))

    async def _talk(self) -> int:
        async with (
            self._location.open(create=True) as store,
            Runtime([self.agent], store=store) as runtime,
        ):
            interrupts = Interrupts(self._by)
            await self._recall(runtime)
            try:
                code = await self._take_turns(runtime, interrupts)
            except (NotResumable, UnknownRun, ConversationBusy) as refusal:
                self.notes.error(visible(str(refusal)))
                code = REFUSED
            except Halted as refusal:
                self.notes.error(explain(refusal))
                code = HALTED
            if self._is_kept:
                self.notes.say("\nThe conversation is kept. To go on:")
                roles = [word for role in self._roles for word in ("--role", role)]
                again = "--conversation", self._name, "--by", self._by, *roles
                self._suggest("chat", self._target, *again)
            interrupts.leave(code)  # a stuck tool can delay leaving the block
        return code

    async def _recall(self, runtime: Runtime) -> None:
        with reporting(ValueError):
            messages = await runtime.messages(self._name, owner=self._by)
        found = await runtime.store.conversation(self._name, self._by, parts=False)
        self._is_kept = found is not None
        self.notes.say(
            f"{'Conversation' if found else 'New conversation'} {visible(self._name)} with "
            f"{visible(self.agent.name)}. Ctrl-C cancels a turn, and Ctrl-D leaves.",
            "dim",
        )
        said = [m for m in messages if m.role != "tool" and m.content.strip() and not m.notice]
        for message in said[-_RECALLED_MESSAGES:]:
            text = message.content[:_RECALLED_CHARS] + "..." * (
                len(message.content) > _RECALLED_CHARS
            )
            lead = Text("you    " if message.role == "user" else "model  ", "dim")
            self.notes.say(text, "dim", lead=lead)

    async def _take_turns(self, runtime: Runtime, interrupts: Interrupts) -> int:
        turn = await self._unfinished(runtime)
        while turn := turn or await self._next(runtime, interrupts):
            timeline, self._is_kept = TurnTimeline(self._screen), True
            outcome = await follow(
                runtime, turn, timeline, self._person.decide, interrupts, self._by
            )
            timeline.conclude(outcome, self.agent.name)
            self._advise(outcome)
            if failure := self._screen.output.failure:
                raise CommandError(f"The output was lost: {failure}", FAILURE)
            if outcome.reason.is_pause:
                return EXIT_CODES[outcome.reason]
            if not interrupts.dismiss():
                break
            turn = None
        return _INTERRUPTED if interrupts.came else 0

    async def _unfinished(self, runtime: Runtime) -> Run | Outcome | None:
        """The turn that was left paused, or whose host was lost."""
        found = await runtime.store.conversation(self._name, self._by, parts=False)
        if found is None or not found.is_busy:
            return None
        for run in await runtime.recover(found.run_id):
            return run
        if (outcome := await runtime.outcome(found.run_id)) is None:
            raise ConversationBusy(self._name, found.run_id)
        return outcome

    async def _next(self, runtime: Runtime, interrupts: Interrupts) -> Run | None:
        while True:
            prompt = None
            with interrupts.until_signalled(), suppress(NobodyThere):
                self.notes.say()
                prompt = await self._person.ask("> ")
            if prompt is None:
                return None
            if prompt:
                with reporting(ValueError):
                    return await runtime.start(
                        self.agent,
                        prompt,
                        owner=self._by,
                        requester=self._by,
                        conversation=self._name,
                    )
