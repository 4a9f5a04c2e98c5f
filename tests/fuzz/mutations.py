"""Changes to lines of text that leave the JSON in them well formed, most of the time."""

import json
from collections.abc import Iterator
from random import Random
from typing import Any

_ODD = [
    *(None, True, False, 0, 1, -1, 2, 1000, 2**31, 2**63, 10**400, -0.0, 0.5, 1e308, -1e308),
    *("", " ", "\0", "\ud800", "\U0001f600", "{", "{}", "[]", "null", "error", "x" * 300),
    *([], [[]], [None], {}, {"": {}}, json.loads("[" * 70 + "]" * 70)),
]
_BYTES = [b"\r", b"\n", b"\r\n", b" ", b":", b'"', b"\\", b"\0", b"\xff", b"\xef\xbb\xbf", b"9"]


def mutate(data: bytes, chance: Random) -> bytes:
    lines = data.split(b"\n")
    at, kind = chance.choice([n for n, line in enumerate(lines) if line] or [0]), chance.random()
    if kind < 0.7 and (changed := _within_json(lines[at], chance)):
        lines[at] = changed
    elif kind < 0.8:
        lines[at : at + 1] = chance.choice([[], [lines[at], b"", chance.choice(lines)]])
    else:
        start = chance.randint(0, len(data))
        end = chance.choice([start, start + 1, start + 8, len(data)])
        return data[:start] + chance.choice([b"", *_BYTES]) + data[end:]
    return b"\n".join(lines)


def _within_json(line: bytes, chance: Random) -> bytes | None:
    prefix = b"data: " if line.startswith(b"data: ") else b""
    try:
        root = [json.loads(line.removeprefix(prefix))]
        places = [*_places(root[0])] if chance.random() < 0.95 else []
        places = places or [(root, 0)]
        (parent, key), (other, name) = chance.choice(places), chance.choice(places)
        value, borrowed = parent[key], json.loads(json.dumps(other[name]))
        alike = [each[at] for each, at in places if type(each[at]) is type(value)]
        match chance.randrange(6):
            case 0 if parent is not root:
                del parent[key]
            case 1 if isinstance(parent, list):
                parent.append(json.loads(json.dumps(value)))
            case 1:
                parent[str(name)] = borrowed
            case 2 if isinstance(value, str):
                parent[key] = mutate(value.encode(), chance).decode(errors="replace")
            case 2 | 3:
                parent[key] = json.loads(json.dumps(chance.choice(alike)))
            case 4:
                parent[key] = chance.choice([odd for odd in _ODD if type(odd) is type(value)])
            case _:
                parent[key] = chance.choice(_ODD)
        return prefix + json.dumps(root[0]).encode()
    except (ValueError, RecursionError):
        return None


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
