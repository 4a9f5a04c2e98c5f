"""Erasure. Records become stubs, as in pruning, and digests keep the runs from returning."""

import math
from collections.abc import Sequence
from contextlib import closing

import msgspec

from checkrein.stores import EffectRecord, Erasure, Write
from checkrein_adapters._sql import conversations, halts, pruning, rows
from checkrein_adapters._sql.chain import Record, digest
from checkrein_adapters._sql.connection import Connection, Row, chunks, marks
from checkrein_adapters._sql.text import escape
from checkrein_adapters._sql.transaction import LookUp, Transaction

_FOR_EVER = 1e18
_LATEST = "ON CONFLICT (id) DO UPDATE SET at = excluded.at WHERE checkrein_erased.at < excluded.at"


def look_up(creating: Sequence[Write]) -> LookUp:
    keys = {key for write in creating for key in _keys_of(write)}
    return LookUp("id, at", "checkrein_erased", "id", [*keys], is_exact=True)


def ruled_out(found: Sequence[Row], creating: Sequence[Write]) -> set[str]:
    """The ids of those of these runs that must not be created, given what `look_up` found."""
    if not found:
        return set()
    keys, erased = map(_keys_of, creating), {row[0]: row[1] for row in found}
    return {
        write.run_id
        for write, own in zip(creating, keys, strict=True)
        if write.record and any(write.record.started_at < erased.get(k, -math.inf) for k in own)
    }


def begin(owner: str, requester: str | None, by: str, at: float, transaction: Transaction) -> None:
    """Record who asked, and shut out the runs that have started but are not stored yet."""
    connection, subject = transaction.connection, _subject(owner, requester)
    connection.insert("checkrein_erased", [(subject, float(at))], _LATEST)
    event = msgspec.json.encode({"type": "erased", "at": at, "by": escape(by)})
    ((latest,),) = connection.query("SELECT at FROM checkrein_erased WHERE id = ?", (subject,))
    transaction.append("erasure", subject, rows.Note("", 0, state=float.hex(latest)), 0, [event])
    if requester is None:  # rows are found by the digest of their name
        connection.query(
            "UPDATE checkrein_accounts SET name = '' WHERE replace(name, ?, '') <> name",
            (escape(f"\t{owner}\t"),),
        )


def list_runs(owner: str, requester: str | None, connection: Connection) -> list[str]:
    theirs = "" if requester is None else "AND requester = ?"
    found = connection.query(
        f"""SELECT run_id FROM checkrein_runs
        WHERE status IN ('running', 'paused', 'ended', 'expired') AND owner = ? {theirs}""",
        [escape(each) for each in (owner, requester) if each is not None],
    )
    return [run_id for (run_id,) in found]


def list_conversations(owner: str, requester: str | None, connection: Connection) -> list[str]:
    found = connection.query(
        "SELECT name, requesters FROM checkrein_conversations WHERE owner = ?", (escape(owner),)
    )
    return [
        name
        for name, requesters in found
        if requester is None or escape(requester) in msgspec.json.decode(requesters)
    ]


def remove_conversations(owner: str, names: Sequence[str], transaction: Transaction) -> Erasure:
    """Together with all their runs, since an open one could not go on without them."""
    holders = [conversations.holder_of(name, escape(owner)) for name in names]
    conversations.remove(holders, transaction.connection)
    _stub(holders, transaction)
    found = transaction.connection.query(
        f"SELECT run_id FROM checkrein_runs WHERE conversation IN {marks(names)} AND owner = ?",
        (*names, escape(owner)),
    )
    removed = [remove_runs(owner, [row[0] for row in page], transaction) for page in chunks(found)]
    return total([Erasure(0, len(names)), *removed])


def remove_runs(owner: str, run_ids: Sequence[str], transaction: Transaction) -> Erasure:
    connection = transaction.connection
    owners = transaction.look_up("run_id, owner", "checkrein_runs", "run_id", run_ids)
    if not (run_ids := [run_id for run_id, its_owner in owners if its_owner == escape(owner)]):
        return Erasure(0, 0)
    these = marks(run_ids)
    found = connection.query(
        f"""SELECT {rows.EFFECT} FROM checkrein_effects
        WHERE run_id IN {these} AND status = 'unknown' ORDER BY seq""",
        run_ids,
    )
    for statement in (
        f"DELETE FROM checkrein_runs WHERE run_id IN {these}",
        f"DELETE FROM checkrein_parts WHERE holder IN {these}",
        f"DELETE FROM checkrein_tells WHERE run_id IN {these}",
        f"DELETE FROM checkrein_effects WHERE run_id IN {these} AND shared = 0",
        f"""UPDATE checkrein_effects SET seq = NULL, run_id = '', call_id = '', arguments = '',
        result = '' WHERE run_id IN {these}""",
    ):
        connection.query(statement, run_ids)
    _stub(run_ids, transaction)
    fences = [(digest(run_id.encode()), _FOR_EVER) for run_id in run_ids]
    connection.insert("checkrein_erased", fences, _LATEST)
    transaction.news.update(run_ids)
    return Erasure(len(run_ids), 0, [*map(rows.effect_from, found)])


def remove_lifted_halts(owner: str, transaction: Transaction) -> None:
    """Those in force stay, and so does one that only an edit of its row says was lifted."""
    connection = transaction.connection
    found = connection.query(
        f"{halts.WITH_NOTES} WHERE status = ? AND owner = ?", (halts.LIFTED, escape(owner))
    )
    for holders in chunks([row[0] for row in found if halts.is_sound(row)]):
        halts.remove(holders, connection)
        _stub(holders, transaction)


def total(pages: Sequence[Erasure]) -> Erasure:
    unknown: list[EffectRecord] = [effect for page in pages for effect in page.unknown]
    return Erasure(sum(p.runs for p in pages), sum(p.conversations for p in pages), unknown)


def _stub(holders: Sequence[str], transaction: Transaction) -> None:
    """Unlike pruning, it takes an altered record too. Its stub still fails verification."""
    found = transaction.connection.stream(
        f"SELECT {rows.LEDGER} FROM checkrein_ledger WHERE run_id IN {marks(holders)}", holders
    )
    with closing(found):
        stubs = [transaction.chain.stub(Record(*row)) for row in found]
    pruning.leave_stubs(holders, stubs, transaction.connection)


def _keys_of(write: Write) -> list[str]:
    keys = [digest(escape(write.run_id).encode())]
    if write.record and (owner := write.record.owner) is not None:
        keys.append(_subject(owner, None))
        if write.labels and write.labels.requester is not None:
            keys.append(_subject(owner, write.labels.requester))
    return keys


def _subject(owner: str, requester: str | None) -> str:
    """It also stands in the ledger in place of a run's id. No escaped text begins so."""
    return f"\x01e{rows.digest_of_labels((escape(owner), escape(requester)))}"
