"""Passes a reply's reasoning on as it streams, with a blank line between its blocks."""

from collections.abc import Callable

from checkrein_adapters._http.secrets import Secrets


class Thoughts:
    def __init__(self, on_reasoning: Callable[[str], object], secrets: Secrets) -> None:
        self.any_shown = False
        self._on_reasoning, self._secrets = on_reasoning, secrets
        self._is_open = False
        self._gap = ""

    def show(self, text: object) -> None:
        if text and isinstance(text, str):
            self._on_reasoning(self._gap + self._secrets.scrub_reply(text))
            self._gap, self._is_open, self.any_shown = "", True, True

    def begin_block(self) -> None:
        self._gap = "\n\n" if self._is_open else ""

    def interrupt(self) -> None:
        """After text, the runtime itself begins a new paragraph."""
        self._gap, self._is_open = "", False
