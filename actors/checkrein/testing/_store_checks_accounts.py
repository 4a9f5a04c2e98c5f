"""Checks of spend accounts."""

import anyio

from checkrein.stores import Balance, Store
from checkrein.testing._store_checks_aids import expect, race

_HOUR = 3600


async def _balance(store: Store, account: str = "account") -> tuple[float, float]:
    balance = await store.reserve(account, "reading", 0, 0, _HOUR)
    return balance.spent, balance.held


async def holds_are_granted_up_to_the_limit(store: Store) -> None:
    for key, amount, wanted, rule in [
        ("a", 1.5, Balance(True, 0, 0), "the first hold"),
        ("b", 2.75, Balance(False, 0, 1.5), "a hold past the limit"),
        ("b", 2.5, Balance(True, 0, 1.5), "a hold up to the limit"),
        ("a", 9, Balance(True, 0, 2.5), "the same key again"),
        ("c", 0, Balance(True, 0, 4), "an amount of 0"),
    ]:
        expect(await store.reserve("account", key, amount, 4, _HOUR), wanted, rule)
    await store.reserve("tenths", "a", 0.1, 0.3, _HOUR)
    expect((await store.reserve("tenths", "b", 0.2, 0.3, _HOUR)).granted, True, "rounding")


async def a_hold_is_charged_once(store: Store) -> None:
    await store.reserve("account", "a", 2, 4, _HOUR)
    await store.reserve("account", "b", 1, 4, _HOUR)
    await race(lambda _: store.charge("account", "a", 0.5))
    expect(await _balance(store), (0.5, 1), "a charge that is repeated")
    for account, key in ("account", "unknown"), ("account", "reading"), ("other", "b"):
        await store.charge(account, key, 1)
        expect(await _balance(store), (0.5, 1), "a charge without a hold")
    expect(await _balance(store, "other"), (0, 0), "an account without a hold")
    await store.charge("account", "b", 8)
    found = await store.reserve("account", "c", 0.25, 4, _HOUR)
    expect(found, Balance(False, 8.5, 0), "a cost above its hold")


async def an_old_hold_counts_as_spent(store: Store) -> None:
    await store.reserve("account", "lasting", 1, 4, _HOUR)
    await store.reserve("account", "brief", 2, 4, 0.02)
    await anyio.sleep(0.05)
    expect(await race(lambda _: _balance(store), 2), [(2, 1)] * 2, "a lapsed hold")
    await store.charge("account", "brief", 0.5)
    expect(await _balance(store), (2, 1), "a charge after the lapse")


async def racing_holds_keep_the_limit(store: Store) -> None:
    async def spend(number: int) -> bool:
        balance = await store.reserve("account", str(number), 1, 10, _HOUR)
        if number % 2:
            await store.charge("account", str(number), 1)
        return balance.granted

    expect(sum(await race(spend, 40)), 10, "the holds granted")
    expect(sum(await _balance(store)), 10, "what is spent and held")


async def any_text_names_an_account(store: Store) -> None:
    long = "".join(chr(0x10000 + number * 1999) for number in range(499))
    names = ["", "a", "A", "a\x00", "'?%s", "\ud800", long + "a", long + "b"]
    for amount, name in enumerate(names, 1):
        await store.reserve(name, long, amount, 99, _HOUR)
        await store.charge(name, long, amount)
    for amount, name in enumerate(names, 1):
        expect(await _balance(store, name), (amount, 0), f"the account {name!r:.20}")


CHECKS = (
    holds_are_granted_up_to_the_limit,
    a_hold_is_charged_once,
    an_old_hold_counts_as_spent,
    racing_holds_keep_the_limit,
    any_text_names_an_account,
)
