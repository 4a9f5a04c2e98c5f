"""A callback that can sit in a struct which users compare, copy and encode."""

from collections.abc import Callable

from msgspec import Struct


class Listener(Struct, frozen=True, dict=True):
    """Its function is no field, so all listeners are equal and a deep copy hears nothing."""

    def __call__(self, text: str) -> None:
        if (function := self.__dict__.get("function")) is not None:
            function(text)

    def close(self) -> None:
        """Whoever keeps the struct no longer keeps the function, and all that it leads to."""
        self.__dict__.clear()


def listener(function: Callable[[str], None]) -> Listener:
    made = Listener()
    made.__dict__["function"] = function
    return made
