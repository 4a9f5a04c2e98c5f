"""The file that gives `checkrein serve` its tokens."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from checkrein_adapters.service import _limits
from checkrein_adapters.service._identity import ROLES, Identity, require_token

_VERSION = 1


class _File(Struct, forbid_unknown_fields=True):
    version: int
    tokens: list[dict[str, Any]] = []


class _Entry(Struct, forbid_unknown_fields=True):
    token: str
    name: str
    roles: list[str]
    owner: str | None = None
    every_owner: bool = False


def read_tokens(path: Path) -> dict[str, Identity]:
    """Raises `OSError`, or a `ValueError` that names the cause and holds no token."""
    with path.open("rb") as file:
        data = file.read(_limits.TOKEN_FILE_BYTES + 1)
    if len(data) > _limits.TOKEN_FILE_BYTES:
        raise ValueError(f"it is larger than {_limits.TOKEN_FILE_BYTES:,} bytes")
    try:
        document = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML: {error}") from None
    if "version" not in document:
        raise ValueError(f"it must begin with the line `version = {_VERSION}`")
    if isinstance(version := document["version"], int) and version != _VERSION:
        raise ValueError(f"it has version {version}, and this checkrein reads {_VERSION}")
    try:
        entries = msgspec.convert(document, _File).tokens
    except msgspec.ValidationError as error:
        raise ValueError(_explain(error, _File)) from None
    if not entries:
        raise ValueError("it has no [[tokens]] table")
    tokens: dict[str, Identity] = {}
    for number, entry in enumerate(entries, 1):
        try:
            _add(tokens, msgspec.convert(entry, _Entry))
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"in [[tokens]] number {number}: {_explain(error, _Entry)}") from None
    return tokens


def _add(tokens: dict[str, Identity], entry: _Entry) -> None:
    require_token(entry.token)
    if entry.token in tokens:
        raise ValueError(f"Its token is also that of {tokens[entry.token].name!r}")
    if set(ROLES).isdisjoint(entry.roles):
        raise ValueError(f"Its roles must include one of {', '.join(ROLES)}")
    tokens[entry.token] = Identity(entry.name, entry.roles, entry.owner, entry.every_owner)


def _explain(error: Exception, table: type[Struct]) -> str:
    """An unknown key is not repeated, since it may be a token in the wrong place."""
    if "unknown field" in str(error):
        return f"There is a key other than {', '.join(table.__struct_fields__)}"
    return str(error)
