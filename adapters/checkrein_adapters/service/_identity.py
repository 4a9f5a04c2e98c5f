"""Who is calling, and finding that out from a bearer token."""

import hashlib
import hmac
import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping

from msgspec import Struct
from msgspec.structs import force_setattr
from starlette.requests import Request

ROLES = ("start", "approve", "operate")
CANCELLERS = ("start", "operate")
STAFF = ("approve", "operate")
"""The roles to which all of an owner's conversations are open."""


class Identity(Struct, frozen=True):
    """A caller, as your application vouches for it."""

    name: str
    """Recorded as the requester of its runs, and as the person behind its decisions."""
    roles: Collection[str]
    """`start`, `approve` and `operate` open routes. An agent's approver rules see all of them."""
    owner: str | None = None
    """Whose runs it starts and sees, such as a team's. By default, its own name."""
    every_owner: bool = False
    """It sees the runs of all owners."""

    def __post_init__(self) -> None:
        roles = (self.roles,) if isinstance(self.roles, str) else tuple(self.roles)
        force_setattr(self, "roles", roles)
        if self.owner is None:
            force_setattr(self, "owner", self.name)
        names = [("name", self.name), ("owner", self.owner), *(("role", role) for role in roles)]
        for what, text in names:
            if not isinstance(text, str):
                raise TypeError(f"An identity's {what} must be text, not {type(text).__name__}")
            if not 0 < len(text) <= 200 or not text.isprintable() or text != text.strip():
                raise ValueError(
                    f"An identity's {what} must be 1 to 200 printable characters, "
                    f"with no space at either end, not {text[:200]!r}"
                )
        if not isinstance(self.every_owner, bool):
            raise TypeError(f"every_owner must be True or False, not {self.every_owner!r}")


Authenticate = Callable[[Request], Identity | Awaitable[Identity | None] | None]


def bearer_tokens(tokens: Mapping[str, Identity]) -> Authenticate:
    """An `authenticate` function that reads `Authorization: Bearer TOKEN`."""
    secret = os.urandom(32)

    def disguise(token: str) -> bytes:
        """Only these are kept and compared, so a lookup's time says nothing about a token."""
        return hmac.digest(secret, token.encode(), hashlib.sha256)

    for token, identity in tokens.items():
        if not isinstance(identity, Identity):
            raise TypeError(f"Each token needs an Identity, not a {type(identity).__name__}")
        require_token(token)
    known = {disguise(token): identity for token, identity in tokens.items()}

    def authenticate(request: Request) -> Identity | None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        return known.get(disguise(token.strip())) if scheme.lower() == "bearer" else None

    return authenticate


def require_token(token: str) -> None:
    if not re.fullmatch(r"[!-~]{1,4096}", token):
        raise ValueError("A token must be 1 to 4,096 visible ASCII characters, with no spaces")
