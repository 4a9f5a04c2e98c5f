"""Whatever a tool returns reaches the model whole, or with a note of what is missing."""

import collections
import concurrent.futures
import dataclasses
import io
import itertools
import json
import math
import re
import sqlite3
import threading
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import anyio
import httpx2
import numpy
import pandas
import polars
import pyarrow
import pydantic
import pytest

from checkrein import Image, NotApplied, hooks, tool
from checkrein.testing import call
from support import make, play, results, statuses

pytestmark = pytest.mark.anyio
PNG = Image(b"\x89PNG\r\n\x1a\n")


def tools_that_return(build, **options):
    async def on_the_loop():
        return build()

    return {
        "async": tool(on_the_loop, name="work", **options),
        "thread": tool(lambda: build(), name="work", **options),
    }


async def run(build, where="async", hooks=(), **options):
    made = tools_that_return(build, **options)[where]
    return await play(make([call("work"), "done"], made, hooks=hooks))


async def shown(value, where="async"):
    """The result before it is cut to size."""
    seen = []

    @hooks.after_tool
    async def look(result, ctx):
        seen.append(result.content)

    await run(lambda: value, where, [look])
    return seen[0]


@dataclasses.dataclass
class Holder:
    it: object


class Framed(pydantic.BaseModel, arbitrary_types_allowed=True):
    it: numpy.ndarray
    hidden: str = pydantic.Field("secret", exclude=True)


class Account:
    def __init__(self):
        self.name, self._balance, self._pin = "Ada", 5, "1234"

    @property
    def balance(self):
        return self._balance


class Abbreviated:
    __slots__ = ("text",)

    def __init__(self, text):
        self.text = text

    def __repr__(self):
        return f"Abbreviated({self.text[:2]}...)"


class Page:
    def __iter__(self):
        return iter(range(5))

    def __repr__(self):
        return "<Page [0, 1, ...]>"


def database_row(columns):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    row = connection.execute(f"select {columns}").fetchone()
    connection.close()
    return row


def written(buffer, data):
    buffer.write(data)
    return buffer


COLUMNS = {"n": list(range(200)), "street": [f"s{n}" for n in range(200)]}
RECORDS = [{"n": n, "street": f"s{n}"} for n in range(200)]
SALES = pandas.DataFrame({"town": ["a", "a", "b"], "year": [1, 2, 2], "sum": [1, 2, 3]})
VALUES = {
    "frame": (
        pandas.DataFrame(COLUMNS),
        {"columns": ["n", "street"], "rows": [[n, f"s{n}"] for n in range(200)]},
    ),
    "grouped": (
        SALES.groupby(["town", "year"]).sum(),
        {"columns": ["town", "year", "sum"], "rows": [["a", 1, 1], ["a", 2, 2], ["b", 2, 3]]},
    ),
    "series": (
        SALES.groupby("town")["sum"].sum(),
        {"columns": ["town", "sum"], "rows": [["a", 3], ["b", 3]]},
    ),
    "twin columns": (
        pandas.DataFrame([[2**60 + 1, 0.5]], columns=["a", "a"]),
        {"columns": ["a", "a"], "rows": [[2**60 + 1, 0.5]]},
    ),
    "gaps": (
        pandas.DataFrame({"at": pandas.to_datetime(["2026-03-04", None]), "x": [1.5, math.nan]}),
        {"columns": ["at", "x"], "rows": [["2026-03-04 00:00:00", 1.5], ["NaT", "NaN"]]},
    ),
    "array": (numpy.arange(70000, 72000), list(range(70000, 72000))),
    "nested": ({"a": [Holder(numpy.eye(2, dtype=int))]}, {"a": [{"it": [[1, 0], [0, 1]]}]}),
    "in a model": (Framed(it=numpy.arange(2000)), {"it": list(range(2000))}),
    "scalars": ([numpy.int64(3), numpy.float64(0.5), numpy.bool_(True)], [3, 0.5, True]),
    "times": (numpy.array(["2026-03-04"], "M8[ns]"), ["2026-03-04T00:00:00.000000000"]),
    "named": (numpy.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), {"a": [1], "b": [2.5]}),
    "polars": (polars.DataFrame(COLUMNS), RECORDS),
    "query": (polars.DataFrame(COLUMNS).lazy(), RECORDS),
    "polars series": (polars.Series(range(200)), list(range(200))),
    "arrow": (pyarrow.table(COLUMNS), RECORDS),
    "arrow column": (pyarrow.table(COLUMNS)["n"], list(range(200))),
    "not finite": (
        {"a": [None, math.nan, math.inf, -math.inf]},
        {"a": [None, "NaN", "Infinity", "-Infinity"]},
    ),
    "keys": (
        {(1, "a"): 1, None: 2, numpy.int64(7): 3, 1.5: 4},
        {'[1,"a"]': 1, "null": 2, "7": 3, "1.5": 4},
    ),
    "views": ([{"a": 1}.values(), collections.deque([2]), range(2)], [[1], [2], [0, 1]]),
    "row": (database_row("1 as a, 2 as A"), {"a": 1, "A": 2}),
    "joined row": (database_row("1 as a, 2 as a, 3 as a_2"), {"a": 1, "a_3": 2, "a_2": 3}),
    "buffers": ([written(io.StringIO(), "a\nb"), written(io.BytesIO(), b"abc")], ["a\nb", "YWJj"]),
    "response": (httpx2.Response(404, text="Gone"), {"status_code": 404, "text": "Gone"}),
    "silent error": ([1, TimeoutError()], [1, "TimeoutError"]),
    "default repr": (Account(), {"name": "Ada", "balance": 5, "[not shown]": ["_pin"]}),
    "abbreviated": (Abbreviated("all of it"), {"text": "all of it"}),
    "abbreviated items": (Page(), [0, 1, 2, 3, 4]),
    "match": (re.match("(a)+", "a" * 80), {"match": "a" * 80, "span": [0, 80], "groups": ["a"]}),
    "like text": ([re.compile("a" * 250), collections.UserString("b")], ["a" * 250, "b"]),
    "namespace": (SimpleNamespace(a=numpy.arange(1500)), {"a": list(range(1500))}),
    "xml": (
        ElementTree.fromstring("<a x='1'><b>u</b>v</a>"),
        {
            "tag": "a",
            "attributes": {"x": "1"},
            "children": [{"tag": "b", "text": "u", "tail": "v"}],
        },
    ),
    "nothing to show": (object(), "<object that cannot be shown>"),
    "long": ([{"n": n} for n in range(30_000)], [{"n": n} for n in range(30_000)]),
}


@pytest.mark.parametrize("name", VALUES)
async def test_the_model_gets_every_value(name):
    value, expected = VALUES[name]
    assert json.loads(await shown(value)) == expected


@pytest.mark.parametrize("wrap", [numpy.asarray, pandas.Series, polars.Series, pyarrow.array])
async def test_a_table_far_over_the_limit_gives_its_length_and_both_ends(wrap):
    text = await shown(wrap(numpy.arange(1_000_000)), "thread")
    assert '{"length":1000000,"first":[' in text[:60]
    assert text.rstrip("]}").endswith("999999")


async def test_an_ordered_dict_keeps_its_order():
    recent = collections.OrderedDict(a=1, b=2)
    recent.move_to_end("a")
    assert await shown(recent) == '{"b":2,"a":1}'
    assert await shown({"recent": [recent]}) == '{"recent":[{"b":2,"a":1}]}'


async def test_bytes_that_are_not_text_are_marked_and_kept():
    assert await shown("é".encode()) == "é"
    note, text = (await shown(b"caf\xe9")).split("\n")
    assert ("not UTF-8" in note, text) == (True, "caf\\xe9")


async def test_an_image_is_found_at_any_depth():
    outcome = await run(lambda: {"chart": PNG, "more": iter([PNG])})
    (message,) = [message for message in outcome.messages if message.role == "tool"]
    assert json.loads(message.content) == {"chart": "[image 1]", "more": ["[image 2]"]}
    assert message.images == (PNG, PNG)


async def test_a_table_is_redacted():
    frame = pandas.DataFrame({"to": ["Dear\nada@example.org"]})
    outcome = await run(lambda: frame, hooks=[hooks.redact(hooks.EMAILS)])
    assert json.loads(results(outcome)[0])["rows"] == [["Dear\n[redacted-1]"]]


async def later(send, name):
    await anyio.sleep(0)
    return send(name)


async def each(send):
    for name in "ab":
        yield await later(send, name)


def twice(send):
    lazy = map(send, "ab")
    return [lazy, lazy]


def in_a_pool(send):
    pool = concurrent.futures.ThreadPoolExecutor(1)
    futures = [pool.submit(send, name) for name in "ab"]
    pool.shutdown(wait=False)
    return futures


async def gives_a_generator(send):
    return (later(send, name) for name in "ab")


LAZY = {
    "generator": (lambda send: (send(name) for name in "ab"), ["A", "B"]),
    "filter": (lambda send: filter(send, "ab"), ["a", "b"]),
    "nested": (lambda send: {"x": [Holder(map(send, "ab"))]}, {"x": [{"it": ["A", "B"]}]}),
    "beside an odd key": (lambda send: {1: map(send, "ab"), None: 0}, {"1": ["A", "B"], "null": 0}),
    "twice": (twice, [["A", "B"], ["A", "B"]]),
    "async generator": (each, ["A", "B"]),
    "coroutines": (lambda send: {n: later(send, n) for n in "ab"}, {"a": "A", "b": "B"}),
    "layers": (gives_a_generator, ["A", "B"]),
    "futures": (in_a_pool, ["A", "B"]),
}


@pytest.mark.parametrize("where", ["async", "thread"])
@pytest.mark.parametrize("name", LAZY)
async def test_lazy_work_is_done_once(name, where):
    sent, (build, expected) = [], LAZY[name]

    def send(name):
        sent.append(name)
        return name.upper()

    outcome = await run(lambda: build(send), where, effect=True)
    assert (sent, statuses(outcome)) == (["a", "b"], [("work", "applied")])
    assert json.loads(results(outcome)[0]) == expected


async def test_text_from_a_forgotten_await_is_still_text():
    assert results(await run(lambda: later(str.upper, "a"))) == ["A"]


async def test_a_generator_runs_in_its_tool_s_thread():
    def build():
        mine = threading.get_ident()
        return (threading.get_ident() == mine for _ in "a")

    assert results(await run(build, "thread")) == ["[true]"]


def lazily_elsewhere() -> object:
    return {"sync": map(str.upper, "ab"), "async": each(str.upper)}


@pytest.mark.long
async def test_lazy_work_is_done_in_a_tool_s_process():
    made = tool(lazily_elsewhere, isolation="process")
    outcome = await play(make([call(made.name), "done"], made))
    assert json.loads(results(outcome)[0]) == {"sync": ["A", "B"], "async": ["A", "B"]}


@pytest.mark.parametrize("where", ["async", "thread"])
@pytest.mark.parametrize(("error", "status"), [(OSError, "unknown"), (NotApplied, "failed")])
async def test_lazy_work_that_fails_is_not_applied(error, status, where):
    def fail(_):
        raise error("no line")

    outcome = await run(lambda: [later(str, "a"), map(fail, "a")], where, effect=True)
    assert (statuses(outcome), "no line" in results(outcome)[0]) == ([("work", status)], True)


async def for_ever():
    while True:
        yield "x" * 10_000


@pytest.mark.parametrize("build", [itertools.count, for_ever, lambda: [iter([itertools.count()])]])
async def test_an_endless_result_fails(build):
    outcome = await run(build, effect=True)
    assert statuses(outcome) == [("work", "unknown")]
    assert "stopped unfinished" in results(outcome)[0]


@pytest.mark.parametrize("where", ["async", "thread"])
async def test_a_timeout_stops_lazy_work(where):
    closed = threading.Event()

    def slowly():
        try:
            while True:
                yield time.sleep(0.005)
        finally:
            closed.set()

    outcome = await run(slowly, where, effect=True, timeout=0.2)
    assert (statuses(outcome), "Timed out" in results(outcome)[0]) == ([("work", "unknown")], True)
    assert await anyio.to_thread.run_sync(closed.wait, 10)
