import json
import os
import subprocess

import pytest

from checkrein.stores import MemoryStore
from checkrein_adapters.postgres import PostgresStore
from support.chat import Replica
from support.databases import SERVER, new_schema
from support.paths import SUPPORT

MODULES = "CHECKREIN_TEST_CHAT_MODULES"


@pytest.fixture(scope="package")
def replicas():
    if not (server := os.environ.get(SERVER)):
        pytest.skip(f"needs a PostgreSQL server: set {SERVER}")
    with (
        new_schema(server) as url,
        Replica(PostgresStore(url)) as one,
        Replica(PostgresStore(url), "trio") as two,
    ):
        yield one, two


@pytest.fixture(scope="package")
def hasty():
    """A service whose approvals soon expire."""
    with Replica(MemoryStore(), approval_timeout=0.2) as replica:
        yield replica


@pytest.fixture(scope="package")
def node():
    """Sends an action to `chat_clients.cjs`, and gives the chat's state."""
    if not (modules := os.environ.get(MODULES)):
        pytest.skip(f"{MODULES} does not name a node_modules folder with @ag-ui/client and ai")
    with subprocess.Popen(
        ["node", SUPPORT / "chat_clients.cjs"],
        env=os.environ | {"NODE_PATH": modules},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    ) as process:

        def act(*action):
            print(json.dumps(action), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield act
        process.kill()
