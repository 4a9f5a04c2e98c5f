"""Hosting one run in this process, from its start or from a decision, to its next stop."""

import io
import os
import shlex
import sys
from collections.abc import Awaitable, Callable
from typing import NoReturn, Unpack

import anyio
import typer

from checkrein import Halted, NotResumable, Outcome, Run, Runtime, StartOptions, StopReason, Store
from checkrein_adapters.cli._errors import EXIT_CODES, FAILURE, HALTED, REFUSED, explain, reporting
from checkrein_adapters.cli._follow import Decide, follow
from checkrein_adapters.cli._location import Location
from checkrein_adapters.cli._screen import Output, Screen
from checkrein_adapters.cli._signals import Interrupts
from checkrein_adapters.cli._target import load_agent
from checkrein_adapters.cli._text import visible
from checkrein_adapters.cli._timeline import Timeline
from checkrein_adapters.cli._times import moment

Begin = Callable[[Runtime, Store], Awaitable[Run]]


class Host:
    def __init__(
        self, target: str, store: str | None, by: str, *, as_json: bool, given: str = "decision"
    ) -> None:
        self._target, self._by, self._given = target, by, given
        self._location = Location(store)
        self._document = reserve_stdout() if as_json else None
        if isinstance(sys.stdout, io.TextIOWrapper):  # keeps what tools print in its place
            sys.stdout.reconfigure(line_buffering=True)
        self._screen, self.notes = Screen(1), Screen(2)
        self.agent = load_agent(target)

    def start(self, prompt: str, decide: Decide, **options: Unpack[StartOptions]) -> NoReturn:
        """Start a run that the person owns, and exit with its code."""

        async def begin(runtime: Runtime, _: Store) -> Run:
            options["owner"] = options["requester"] = self._by
            with reporting(ValueError):
                return await runtime.start(self.agent, prompt, **options)

        raise typer.Exit(anyio.run(self._host, begin, decide, True))

    def resume(self, begin: Begin) -> NoReturn:
        """Follow the stretch that `begin` opens, ask nothing, and exit with its code."""
        raise typer.Exit(anyio.run(self._host, begin, None, False))

    async def _host(self, begin: Begin, decide: Decide | None, create: bool) -> int:
        async with (
            self._location.open(create=create) as store,
            Runtime([self.agent], store=store) as runtime,
        ):
            timeline, interrupts = Timeline(self._screen), Interrupts(self._by)
            run = None
            try:
                run = await begin(runtime, store)
                outcome = await follow(runtime, run, timeline, decide, interrupts, self._by)
            except NotResumable as refusal:
                self.notes.error(f"The {self._given} was refused ({refusal.why}).")
                self.notes.say(visible(str(refusal)))
                if run is not None and refusal.why == "not_allowed":
                    self._advise(await runtime.outcome(run.id))
                code = REFUSED
            except Halted as refusal:
                self.notes.error(explain(refusal))
                if run is not None:
                    self._advise(await runtime.outcome(run.id))
                code = HALTED
            else:
                timeline.summarise(outcome)
                self._screen.field("Run", visible(outcome.run_id))
                self._advise(outcome)
                code = self._deliver(outcome)
            interrupts.leave(code)  # a stuck tool can delay leaving the block
        return code

    def _advise(self, outcome: Outcome | None) -> None:
        if outcome is None:
            return
        if outcome.pending:
            is_gated = outcome.reason is StopReason.AWAITING_APPROVAL
            other = ", or the same with decline" if is_gated else ""
            self.notes.say(f"\nThe pause is kept. To go on, use this{other}:")
            for call in outcome.pending:
                if call.kind == "approval":
                    self._suggest("approve", self._target, outcome.run_id, call.id)
                else:
                    self._suggest("answer", self._target, outcome.run_id, call.id, "TEXT")
            if timers := [call.due_at for call in outcome.pending if call.due_at is not None]:
                self.notes.say(f"Or, to go on without an answer from {moment(min(timers))}:")
                self._suggest("recover", self._target)
        elif unknown := [effect for effect in outcome.effects if effect.status == "unknown"]:
            self.notes.say("\nFind out what happened, and record it as applied or not-applied:")
            for effect in unknown:
                self._suggest("settle", outcome.run_id, effect.call_id, "FINDING")

    def _suggest(self, *words: str) -> None:
        """On one line, however long, so that it can be copied."""
        command = shlex.join(["checkrein", *words, *self._location.option])
        self.notes.write("  ", (visible(command), "bold"), "\n")

    def _deliver(self, outcome: Outcome) -> int:
        if self._document is not None:
            self._document.write_json(outcome)
        code = EXIT_CODES[outcome.reason]
        if failure := (self._document or self._screen.output).failure:
            self.notes.error(f"The run is {outcome.reason}, but its output was lost: {failure}")
            return code or FAILURE
        return code


def reserve_stdout() -> Output:
    """Send all else that is written to stdout, by any code or child process, to stderr."""
    reserved = os.dup(1)
    os.dup2(2, 1)
    return Output(reserved)
