"""Messages on their way to the host of a run. They pass through the store, and do not stay."""

from checkrein.stores import TellRequest
from checkrein_adapters._sql import limits, rows
from checkrein_adapters._sql.connection import Connection
from checkrein_adapters._sql.text import escape, unescape
from checkrein_adapters._sql.transaction import Transaction


def request(tell: TellRequest, transaction: Transaction) -> bool:
    connection, run_id = transaction.connection, escape(tell.run_id)
    found = connection.query(
        "SELECT host FROM checkrein_runs WHERE run_id = ? AND token = ? AND status = 'running'",
        (run_id, rows.whole(tell.token)),
    )
    if not found:
        return False
    ((host,),) = found
    connection.query(
        f"""INSERT INTO checkrein_tells VALUES (
        (SELECT COALESCE(MAX(seq), 0) + 1 FROM checkrein_tells),
        ?, ?, ?, ?, {connection.NOW}, NULL, ?)""",
        (escape(tell.key), host, run_id, tell.token, escape(tell.text)),
    )
    transaction.news.add(host)
    return True


def waiting(host: str, connection: Connection) -> list[TellRequest]:
    found = connection.query(
        """SELECT key, run_id, token, text FROM checkrein_tells
        WHERE host = ? AND answer IS NULL ORDER BY seq""",
        (escape(host),),
    )
    return [
        TellRequest(unescape(key), unescape(run_id), token, unescape(text))
        for key, run_id, token, text in found
    ]


def give_answer(key: str, text: str, transaction: Transaction) -> str | None:
    transaction.connection.query(
        "UPDATE checkrein_tells SET answer = ?, text = '' WHERE key = ? AND answer IS NULL",
        (escape(text), escape(key)),
    )
    transaction.news.add(escape(key))
    return answer(key, transaction.connection)


def answer(key: str, connection: Connection) -> str | None:
    found = connection.query("SELECT answer FROM checkrein_tells WHERE key = ?", (escape(key),))
    return unescape(found[0][0]) if found else None


def forget_old(connection: Connection) -> None:
    connection.query(
        f"DELETE FROM checkrein_tells WHERE left_at < {connection.NOW} - ?", (limits.TELL_SECONDS,)
    )
