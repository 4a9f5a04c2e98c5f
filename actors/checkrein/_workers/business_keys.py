"""The journal's key for a business key, which holds in the whole store or within one owner.

The key within an owner is the store-wide one with a digest of the owner after it. Each is the
other's twin, and an intent under one also gives way to the other, so a tool may change its scope.
"""

from hashlib import blake2b

from checkrein.stores import Receipt, StoreError, Write

_JOINT = "-"


def journal_key(tool: str, key: str, *, per_owner: bool, owner: str | None) -> str:
    digest = blake2b(f"{tool} {key}".encode(), digest_size=16).hexdigest()
    return _within(owner, digest) if per_owner else digest


def twin_of(key: str, owner: str | None) -> str:
    store_wide, joint, _ = key.partition(_JOINT)
    return store_wide if joint else _within(owner, key)


def require_twin_checked(write: Write, receipt: Receipt) -> None:
    """A store that passes over twins may keep store-wide keys, as long as it has no others."""
    is_written = receipt.accepted and not (receipt.cancel or receipt.earlier or receipt.halt)
    if is_written and write.twin and _JOINT not in write.twin and not receipt.twin_checked:
        raise StoreError(
            'key_scope="owner" needs a store whose write method honours Write.twin '
            "and sets Receipt.twin_checked"
        )


def _within(owner: str | None, key: str) -> str:
    return key + _JOINT + blake2b(f"{key} {owner or ''}".encode(), digest_size=12).hexdigest()
