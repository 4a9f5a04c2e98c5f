"""Claims, leases and cancels. The clock is read after the lock is taken, so they cannot cross."""

from checkrein.stores import CancelRequest
from checkrein_adapters._sql import rows, tells
from checkrein_adapters._sql.text import escape
from checkrein_adapters._sql.transaction import Transaction


def claim(run_id: str, revision: int, host: str, transaction: Transaction) -> int | None:
    connection, run_id, host = transaction.connection, escape(run_id), escape(host)
    found = connection.query(
        f"""SELECT token + 1, {rows.EVENT_COUNT} FROM checkrein_runs r
        WHERE run_id = ? AND revision = ?
        AND (status = 'paused' OR {rows.orphaned(connection.NOW)})""",
        (run_id, rows.whole(revision)),
    )
    if not found:
        return None
    token, events = found[0]
    connection.query(
        """UPDATE checkrein_runs
        SET status = 'running', reason = NULL, revision = ?, host = ?, token = ?
        WHERE run_id = ?""",
        (revision + 1, host, token, run_id),
    )
    transaction.append("claim", run_id, rows.Note(host, token, revision + 1, "running"), events)
    return int(token)


def renew(host: str, seconds: float, transaction: Transaction) -> bool:
    connection, host = transaction.connection, escape(host)
    now = connection.NOW
    valid = connection.query(
        f"SELECT 1 FROM checkrein_leases WHERE host = ? AND expires_at > {now}", (host,)
    )
    connection.query(f"DELETE FROM checkrein_leases WHERE host = ? OR expires_at <= {now}", (host,))
    tells.forget_old(connection)
    if seconds > 0:
        connection.query(
            f"INSERT INTO checkrein_leases VALUES (?, {now} + ?)", (host, float(seconds))
        )
    return bool(valid)


def request_cancel(request: CancelRequest, transaction: Transaction) -> bool:
    query, run_id = transaction.connection.query, escape(request.run_id)
    running = "SELECT host FROM checkrein_runs WHERE run_id = ? AND status = 'running'"
    if not (found := query(running, (run_id,))):
        return False
    transaction.news.add(found[0][0])
    cancel = rows.cancel_text(request)
    query("UPDATE checkrein_runs SET cancel = ? WHERE run_id = ?", (cancel, run_id))
    return True
