"""What tenants may learn of a halt, and how many they may make."""

import pytest

from checkrein import Halt, Halted, Runtime
from checkrein.stores import MemoryStore
from support import VIRTUAL, make

pytestmark = VIRTUAL


async def test_the_reason_is_not_in_the_message_of_a_refusal():
    async with Runtime() as runtime:
        halt = await runtime.halt(everything=True, by="sam", reason="a customer's data leaks")
        with pytest.raises(Halted) as refusal:
            await runtime.run(make(["hi"]), "go")
    assert (refusal.value.halt, "leaks" in str(refusal.value)) == (halt, False)


async def test_owners_cannot_use_up_the_halts_of_others():
    async with Runtime(store=(store := MemoryStore())) as runtime:
        for n in range(999):
            await store.halt(Halt(str(n), None, str(n // 50), "pay", "sam", "", 0))
        with pytest.raises(ValueError, match="50 halts of this owner"):
            await runtime.halt(owner="0", by="sam")
        await runtime.halt(owner="new", by="sam")
        with pytest.raises(ValueError, match="1000 halts"):
            await runtime.halt(owner="another", by="sam")
        assert await runtime.halt(everything=True, by="sam") in await runtime.halts()
