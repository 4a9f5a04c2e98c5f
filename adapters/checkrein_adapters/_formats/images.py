"""Replaces the images that a provider rejects, for their size or their number, by a note."""

import logging
import re
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from checkrein import Image, Message

_log = logging.getLogger("checkrein")

_OVER_A_LIMIT = re.compile(
    r"^(?!.*(token|context|quota))(?=.*image)"
    r".*(exceed|too.(large|big|many|much|long)|at most|up to|(larger|more) than|max(imum)?\b)"
)
_TOO_MANY = re.compile(r"too many images|too much media|number of images|\d images?\b")
_MOST = re.compile(r"(?:>|max|at most|up to|limit|more than)\D{0,30}(\d{1,9})")
_TOO_WIDE = re.compile(r"pixel|dimension|resolution|\d ?px")
_PIXELS = re.compile(r"(\d{1,12}) ?(?:pixels|px)")
_BYTES = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(bytes|mi?b)\b")
_FEW = 20
"""Anthropic's lower limit on dimensions applies only to a request with more images than this."""
_LONGEST_SIDE = 100_000
"""A higher limit in pixels is on the area."""
_JPEG_SEGMENTS = 1_000


class SentImages:
    """The images of one conversation, less those that were rejected."""

    def __init__(self) -> None:
        self._trimmed: dict[int, tuple[Message, Message]] = {}
        """By its `id`, a message that has lost images or PDFs, and what is sent in its place."""

    def of(self, message: Message) -> Message:
        return self._trimmed.get(id(message), (message, message))[1]

    def substitute(self, message: Message, sent: Message) -> None:
        self._trimmed[id(message)] = message, sent

    def drop(self, messages: Sequence[Message], rejection: str) -> bool:
        """Leave out the images that this rejection is about. Returns whether there were any."""
        text = rejection.lower()
        images = [image for message in messages for image in self.of(message).images]
        if not images or not _OVER_A_LIMIT.search(text):
            return False
        places = _rejected(images, text)
        _log.warning(
            "Images left out of a request: %d. The provider said: %s", len(places), rejection
        )
        first = 0
        for message in messages:
            sent = self.of(message)
            kept = tuple(i for place, i in enumerate(sent.images, first) if place not in places)
            first += len(sent.images)
            if len(kept) < len(sent.images):
                self.substitute(message, _with_only(message, kept))
        return True


def _with_only(message: Message, images: tuple[Image, ...]) -> Message:
    note = (
        f"[{len(message.images) - len(images)} of the {len(message.images)} images here cannot be "
        "shown: the provider's limit on the size or number of images was exceeded.]"
    )
    return replace(message, content=f"{message.content}\n\n{note}".lstrip("\n"), images=images)


def _rejected(images: list[Image], text: str) -> set[int]:
    """The places of those over the limit that the text states. If that is none, of the worst."""
    if _TOO_WIDE.search(text):
        limit = min(map(int, _PIXELS.findall(text)), default=None)
        by_area = limit is not None and limit > _LONGEST_SIDE
        places = _over(images, limit, lambda image: _extent(image, by_area))
        if "many-image" in text and 0 < len(images) - _FEW < len(places):
            return set(range(len(images) - _FEW))
        return places
    if sizes := _BYTES.findall(text):
        least = min(float(number) * (1 if unit == "bytes" else 2**20) for number, unit in sizes)
        return _over(images, least, lambda image: len(image.data))
    if _TOO_MANY.search(text):
        allowed = [most for most in map(int, _MOST.findall(text)) if most < len(images)]
        return set(range(len(images) - max(allowed, default=len(images) // 2)))
    return _over(images, None, lambda image: len(image.data))


def _over(images: list[Image], limit: float | None, measure: Callable[[Image], int]) -> set[int]:
    sizes = [(measure(image), len(image.data)) for image in images]
    over = {place for place, size in enumerate(sizes) if limit is not None and size[0] > limit}
    return over or {sizes.index(max(sizes))}


def _extent(image: Image, area: bool) -> int:
    with suppress(struct.error):
        width, height = _dimensions(image)
        return width * height if area else max(width, height)
    return 0


def _dimensions(image: Image) -> tuple[int, ...]:
    """The two sides in pixels, from the file's header."""
    data = image.data
    if image.media_type == "image/png":
        return struct.unpack_from(">II", data, 16)
    if image.media_type == "image/gif":
        return struct.unpack_from("<HH", data, 6)
    if image.media_type == "image/jpeg":
        at = 2
        for _ in range(_JPEG_SEGMENTS):
            marker, length = struct.unpack_from(">HH", data, at)
            if 0xFFC0 <= marker <= 0xFFCF and marker not in (0xFFC4, 0xFFC8, 0xFFCC):
                return struct.unpack_from(">HH", data, at + 5)
            at += 1 if marker == 0xFFFF else 2 + length
        return 0, 0
    if data[12:16] == b"VP8X":
        return tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
