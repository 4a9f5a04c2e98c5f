"""The tables. docs/ledger.md describes them; any change to what is stored needs a new version."""

from checkrein.stores import StoreError
from checkrein_adapters._sql import migration
from checkrein_adapters._sql.chain import Chain
from checkrein_adapters._sql.connection import Connection, Database, Row

VERSION = 2

_VERSION_1 = """
CREATE TABLE checkrein_meta (
    version {int} NOT NULL,
    ledger {text} NOT NULL,
    key_check {text},
    base {int} NOT NULL,
    base_hash {text} NOT NULL,
    seq {int} NOT NULL,
    hash {text} NOT NULL,
    seal {text} NOT NULL
);
CREATE TABLE checkrein_ledger (
    seq {int} PRIMARY KEY,
    kind {text} NOT NULL,
    run_id {text},
    first_event {int} NOT NULL,
    events {int} NOT NULL,
    note {text} NOT NULL,
    hash {text} NOT NULL,
    body {bytes} NOT NULL
);
CREATE INDEX checkrein_ledger_run ON checkrein_ledger (run_id, seq) WHERE run_id IS NOT NULL;
CREATE TABLE checkrein_runs (
    run_id {text} NOT NULL PRIMARY KEY,
    host {text} NOT NULL,
    token {int} NOT NULL,
    cancel {text},
    revision {int} NOT NULL,
    status {text} NOT NULL,
    agent {text} NOT NULL,
    owner {text},
    started_at {real} NOT NULL,
    updated_at {real} NOT NULL,
    reason {text},
    expires_at {real},
    data {bytes} NOT NULL
);
CREATE INDEX checkrein_runs_status ON checkrein_runs (status, started_at, run_id);
CREATE INDEX checkrein_runs_agent ON checkrein_runs (status, agent, started_at, run_id);
CREATE INDEX checkrein_runs_reason ON checkrein_runs (status, reason, started_at, run_id)
    WHERE reason IS NOT NULL;
CREATE INDEX checkrein_runs_both ON checkrein_runs (status, agent, reason, started_at, run_id)
    WHERE reason IS NOT NULL;
CREATE INDEX checkrein_runs_owner ON checkrein_runs (status, owner, started_at, run_id)
    WHERE owner IS NOT NULL;
CREATE INDEX checkrein_runs_expiry ON checkrein_runs (status, (COALESCE(expires_at, 0)), run_id)
    WHERE status = 'paused';
CREATE INDEX checkrein_runs_live ON checkrein_runs (status, run_id) WHERE status = 'running';
CREATE INDEX checkrein_runs_cancel ON checkrein_runs (status, host)
    WHERE status = 'running' AND cancel IS NOT NULL;
CREATE TABLE checkrein_effects (
    id {text} NOT NULL PRIMARY KEY,
    seq {int},
    key {text} NOT NULL,
    run_id {text} NOT NULL,
    call_id {text} NOT NULL,
    tool {text} NOT NULL,
    arguments {text} NOT NULL,
    status {text} NOT NULL,
    result {text} NOT NULL,
    shared {int} NOT NULL
);
CREATE INDEX checkrein_effects_run ON checkrein_effects (run_id, seq);
CREATE TABLE checkrein_leases (
    host {text} NOT NULL PRIMARY KEY,
    expires_at {real} NOT NULL
);
CREATE TABLE checkrein_tells (
    seq {int} PRIMARY KEY,
    key {text} NOT NULL UNIQUE,
    host {text} NOT NULL,
    run_id {text} NOT NULL,
    token {int} NOT NULL,
    left_at {real} NOT NULL,
    answer {text},
    text {text} NOT NULL
);
CREATE INDEX checkrein_tells_waiting ON checkrein_tells (host, seq) WHERE answer IS NULL;
CREATE TABLE checkrein_accounts (
    id {text} NOT NULL PRIMARY KEY,
    name {text} NOT NULL,
    spent {real} NOT NULL
);
CREATE TABLE checkrein_holds (
    id {text} NOT NULL PRIMARY KEY,
    account {text} NOT NULL,
    amount {real} NOT NULL,
    expires_at {real} NOT NULL
);
CREATE INDEX checkrein_holds_account ON checkrein_holds (account, expires_at, amount)
"""
_VERSION_2 = """
CREATE TABLE checkrein_parts (
    holder {text} NOT NULL,
    name {text} NOT NULL,
    data {bytes} NOT NULL,
    PRIMARY KEY (holder, name)
);
ALTER TABLE checkrein_runs ADD COLUMN indexed {text};
ALTER TABLE checkrein_runs ADD COLUMN requester {text};
ALTER TABLE checkrein_runs ADD COLUMN reference {text};
ALTER TABLE checkrein_runs ADD COLUMN conversation {text};
CREATE INDEX checkrein_runs_requester ON checkrein_runs (requester, owner)
    WHERE requester IS NOT NULL;
CREATE INDEX checkrein_runs_reference ON checkrein_runs (reference, started_at)
    WHERE reference IS NOT NULL;
CREATE INDEX checkrein_runs_conversation ON checkrein_runs (conversation, started_at)
    WHERE conversation IS NOT NULL;
CREATE TABLE checkrein_conversations (
    holder {text} NOT NULL PRIMARY KEY,
    name {text} NOT NULL,
    owner {text},
    requesters {text} NOT NULL,
    updated_at {real} NOT NULL,
    run_id {text} NOT NULL,
    is_busy {int} NOT NULL,
    revision {int} NOT NULL
);
CREATE INDEX checkrein_conversations_owner ON checkrein_conversations (owner);
CREATE TABLE checkrein_erased (
    id {text} NOT NULL PRIMARY KEY,
    at {real} NOT NULL
);
CREATE TABLE checkrein_halts (
    holder {text} NOT NULL PRIMARY KEY,
    owner {text},
    halt {text} NOT NULL,
    status {text} NOT NULL,
    updated_at {real} NOT NULL
);
CREATE INDEX checkrein_halts_status ON checkrein_halts (status, holder);
CREATE INDEX checkrein_effects_unknown ON checkrein_effects (run_id) WHERE status = 'unknown'
"""
"""What version 2 adds, to a new store and to one that is migrated alike."""


def prepare(connection: Connection, chain: Chain, database: Database) -> None:
    """Create the store if it is not there, migrate it if it is old, and refuse a newer one."""
    added = _statements(_VERSION_2, connection)
    statements: list[tuple[str, Row]] = [
        (sql, ()) for sql in (*_statements(_VERSION_1, connection), *added)
    ]
    first = (VERSION, *chain.begin())
    statements.append(("INSERT INTO checkrein_meta VALUES (?, ?, ?, ?, ?, ?, ?, ?)", first))
    connection.set_up(statements)
    for (version,) in connection.query("SELECT version FROM checkrein_meta"):
        if version == 1:
            if not database.migrates:
                return
            version = migration.migrate(connection, added, database)
        require_version(version)


def _statements(script: str, connection: Connection) -> list[str]:
    return [sql.strip() for sql in script.format_map(connection.TYPES).split(";")]


def require_version(version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise StoreError(
            f"it has format version {version}, from a newer checkrein, and this one knows only "
            f"version {VERSION}: upgrade checkrein"
        )
    if version == 1:
        raise StoreError("it has format version 1, and was opened with migrate=False")
    if version != VERSION:
        raise StoreError(f"it has the unknown format version {version!r}")
