import zlib

import pytest

from checkrein import Agent, Budget, Document, Image, Message, Runtime, hooks, tool
from checkrein.models import ModelError
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import approve_all, make, play, probe

pytestmark = pytest.mark.anyio
PAGE = b"<< /Type /Page >>"
PDF = Document(b"%PDF-1.7 << /Type /Pages /Count 2 >>" + 2 * PAGE, name="plan.pdf")
PNG = Image(b"\x89PNG\r\n\x1a\n pixels")


def fetch() -> list[str | Image | Document]:
    return ["The plan:", PDF, PNG]


def packed(objects):
    return b"<</Type/ObjStm/Filter/FlateDecode>>stream\n" + zlib.compress(objects) + b"endstream"


@pytest.mark.parametrize("isolation", [None, "process"])
@pytest.mark.long(keep=3)
async def test_documents_reach_the_model_across_a_pause_and_stay_out_of_the_ledger(isolation):
    store, script = MemoryStore(), [call("fetch"), call("peek"), "done"]
    agent = make(script, tool(fetch, isolation=isolation), probe("peek", approval=True))
    paused = await play(agent, documents=[PDF], store=store)
    async with Runtime([agent], store=store) as runtime:
        outcome = await approve_all(runtime, paused)
    await play(later := make(["hi"]), history=outcome.messages)
    for request in agent.model.requests[-1], later.model.requests[0]:
        shown = [(m.content, m.documents, m.images) for m in request.messages if m.documents]
        assert shown == [("go", (PDF,), ()), ("The plan:", (PDF,), (PNG,))]
    assert b"JVBER" not in b"".join(await store.events(outcome.run_id))


async def test_a_result_may_hold_them_at_any_depth_and_up_to_a_limit():
    outcome = await play(
        make([call("many"), "done"], tool(lambda: {"found": [PDF] * 22}, name="many")),
        budget=Budget(tokens=None),
    )
    result = outcome.messages[-2]
    assert result.documents == (PDF,) * 20
    assert result.content.startswith('{"found":["[document 1]",')
    assert result.content.endswith("[truncated: 2 more documents]")


@pytest.mark.parametrize(
    ("body", "pages"),
    [
        (b"<</Type/Pages>>" + 3 * PAGE + bytes(900_000), 3),
        (PAGE + packed(4 * PAGE) + packed(2 * PAGE), 7),
        (b"<</Type/ObjStm>>stream\n encrypted" + bytes(220_000), 5),
        (packed(bytes(30_000_000)), 1),
    ],
    ids=["plain", "compressed", "unreadable", "inflates without end"],
)
async def test_each_page_is_estimated(body, pages):
    outcome = await play(make(["hi"]), documents=[Document(b"%PDF-1.7" + body)])
    assert outcome.usage.tokens // 2_500 == pages


async def test_one_that_the_budget_cannot_pay_for_is_not_sent():
    agent = make(["hi"], budget=Budget(tokens=4_000))
    assert ((await play(agent, documents=[PDF])).limit, agent.model.requests) == ("tokens", [])


@pytest.mark.parametrize(
    ("verdict", "kept"),
    [(None, (PDF,)), (hooks.Redact("x"), ()), (hooks.Deny("no", stop=False), ())],
)
async def test_a_hook_sees_them_and_can_withhold_them(verdict, kept):
    judge = hooks.after_tool(lambda result, ctx: verdict if result.documents == (PDF,) else 1 / 0)
    outcome = await play(make([call("fetch"), "done"], fetch, hooks=[judge]))
    assert (outcome.output, outcome.messages[-2].documents) == ("done", kept)


async def test_one_that_was_denied_to_the_model_leaves_the_conversation():
    deny = hooks.before_model(lambda request, ctx: hooks.Deny("no") if request.turn > 1 else None)
    outcome = await play(make([call("fetch")], fetch, hooks=[deny]))
    assert (outcome.messages[-1].role, outcome.messages[-1].documents) == ("tool", ())


async def test_compaction_takes_them_out_of_a_result():
    def script(request):
        if any(message.documents for message in request.messages):
            return ModelError("too long", kind="overflow")
        return call("fetch") if request.turn == 1 else request.messages[-1].content

    assert "documents did not fit" in (await play(make(script, fetch))).output


@pytest.mark.parametrize("later", [False, True], ids=["from the start", "after a deploy"])
async def test_names_are_redacted(later):
    named, store = Document(PDF.data, "id-7.pdf"), MemoryStore()
    longest = Document(PDF.data, "id-7".rjust(200))
    tools = tool(lambda: named, name="get"), probe("peek", approval=True)
    agent = make([call("get"), call("peek"), "done"], *tools, hooks=[hooks.redact(r"id-\d")])
    history = [Message("user", "Hi", documents=(longest,)), Message("assistant", "Hello")]
    first = Agent("test", model=agent.model, tools=tools) if later else agent
    paused = await play(first, documents=[named], history=history, store=store)
    async with Runtime([agent], store=store) as runtime:
        outcome = await approve_all(runtime, paused)
    names = [document.name for message in outcome.messages for document in message.documents]
    assert names == ["[redacted].pdf", "[redacted-1].pdf", "[redacted-1].pdf"]


@pytest.mark.parametrize(
    ("documents", "error"),
    [
        (lambda: [Document(b"")], "it is empty"),
        (lambda: [Document(b"words")], "put it in the prompt"),
        (lambda: [Document(PNG.data)], "Write Image"),
        (lambda: [Document(b"PK\x03\x04")], "Convert it to PDF"),
        (lambda: [Document(b"JVBERi0x")], "base64"),
        (lambda: [Document("plan.pdf")], "takes a file's bytes"),
        (lambda: [Document(PDF.data + bytes(20_000_000))], "the limit is 20000000"),
        (lambda: [Document(PDF.data, name="a\nb")], "one line"),
        (lambda: [Document(PDF.data, name=None)], "must be a str"),
        (lambda: [PNG], "must hold Document"),
        (lambda: PDF, "takes a list"),
        (lambda: [PDF] * 21, "the limit is 20"),
    ],
)
async def test_what_is_no_document_is_refused(documents, error):
    with pytest.raises((TypeError, ValueError), match=error):
        await play(make(["hi"]), documents=documents())
