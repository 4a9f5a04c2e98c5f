"""Bounds the data of no fixed shape that is kept from one reply."""

from typing import Any

from checkrein.models import ModelError
from checkrein_adapters._http import limits


class Allowance:
    def __init__(self) -> None:
        self._left = limits.KEPT_VALUES

    def spend(self, level: list[Any]) -> None:
        """Count these values and all that are inside them."""
        while level:
            self._left -= len(level)
            if self._left < 0:
                raise ModelError(
                    f"reasoning data in the reply has over {limits.KEPT_VALUES:,} values"
                )
            level = [
                item
                for value in level
                if isinstance(value, dict | list)
                for item in (value.values() if isinstance(value, dict) else value)
            ]
