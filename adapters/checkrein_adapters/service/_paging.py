"""A page's `next`: the place of its last item, as text that is safe in an address."""

import base64
from typing import TypeVar

import msgspec

from checkrein_adapters.service._problems import Refusal

T = TypeVar("T")


def cursor_at(place: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(place)).decode().rstrip("=")


def place_of(cursor: str, kind: type[T]) -> T | None:
    if not cursor:
        return None
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(f"{cursor}=="), type=kind)
    except (ValueError, msgspec.DecodeError):
        raise Refusal("invalid", "The cursor is not the `next` of an earlier page") from None
