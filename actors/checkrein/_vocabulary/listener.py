"""A callback that can sit in a struct which users compare, copy and encode."""

from typing import Protocol

from msgspec import Struct


class Hearer(Protocol):
    def on_reasoning(self, text: str) -> None: ...


HEARERS: dict[int, Hearer] = {}
"""By the `id` of a listener, while its request is with the model."""


class Listener(Struct, frozen=True, gc=False):
    """It holds nothing, so all are equal, a deep copy hears nothing, and it keeps no run alive."""

    def __call__(self, text: str) -> None:
        if (hearer := HEARERS.get(id(self))) is not None:
            hearer.on_reasoning(text)
