"""About how many pages a PDF has, without a PDF library and in bounded time."""

import re
import zlib
from itertools import islice

_OBJECTS = re.compile(rb"/Type\s{0,8}/(Page|ObjStm)\b")
"""A page, or a stream in which other objects are compressed."""
_STREAM = re.compile(rb"stream\r?\n")
_MOST_OBJECTS = 10_000
_INFLATED_BYTES = 4_000_000
_HEADER_BYTES = 1_000
_PIECE_BYTES = 16_000
_BYTES_PER_PAGE = 50_000
"""For a file whose pages cannot be found, as when it is encrypted."""


def count_pages(data: bytes) -> int:
    """A page that a later revision of the file replaced counts twice."""
    pages, room = 0, _INFLATED_BYTES
    for found in islice(_OBJECTS.finditer(data), _MOST_OBJECTS):
        if found[1] == b"Page":
            pages += 1
        elif room > 0 and (start := _STREAM.search(data, found.end(), found.end() + _HEADER_BYTES)):
            objects, cost = _inflate(data, start.end(), room)
            pages, room = pages + _OBJECTS.findall(objects).count(b"Page"), room - cost
    if pages and room > 0:
        return pages
    return max(pages, 1 + len(data) // _BYTES_PER_PAGE)


def _inflate(data: bytes, start: int, room: int) -> tuple[bytes, int]:
    """What the stream at `start` holds, and how much of `room` it took to find out."""
    inflater, out, place = zlib.decompressobj(), bytearray(), start
    while not inflater.eof and len(out) < room and place < min(len(data), start + room):
        try:
            out += inflater.decompress(data[place : place + _PIECE_BYTES], room - len(out))
        except zlib.error:
            break
        place += _PIECE_BYTES
    return bytes(out), max(len(out), place - start - len(inflater.unused_data))
