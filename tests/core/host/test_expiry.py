"""An unanswered approval, on the real databases."""

from pathlib import Path

import anyio
import pytest

from checkrein import NotResumable, Runtime, hooks
from checkrein.testing import call
from support import approve_all, make, probe
from support.databases import is_postgres, open_store, postgres_url, store_address  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.mark.long
async def test_any_host_s_sweep_ends_the_run_and_deletes_its_checkpoint(store_address):  # noqa: F811
    pay, store = probe("pay", approval=True), open_store(store_address)
    agent = make([call("pay")], pay, hooks=[hooks.redact("hunter2", restore_for=["pay"])])
    async with Runtime(store=store, approval_timeout=3) as first:
        paused = await first.run(agent, "My password is hunter2")
        assert b"hunter2" in (await store.load(paused.run_id)).record.data
    async with Runtime(store=store) as stranger:
        while (await store.load(paused.run_id)).record.status != "expired":
            await anyio.sleep(0.1)
        assert (await stranger.outcome(paused.run_id)).reason == "escalated_to_person"
        with pytest.raises(NotResumable, match="expired"):
            await approve_all(stranger, paused)
        assert b"hunter2" not in (await store.load(paused.run_id)).record.data
        assert (await store.verify()).problems == []
    files = [] if is_postgres(store_address) else Path(store_address).parent.iterdir()
    assert (pay.began, [file.name for file in files if b"hunter2" in file.read_bytes()]) == ([], [])
