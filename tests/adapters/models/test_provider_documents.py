"""PDFs in each wire format, and what a provider's rejection of one leads to."""

import base64
import json

import pytest

from checkrein import Document, Message, StopReason
from support.forecaster import run
from support.mock_formats import FORMATS, Call, MockProvider, Reply
from support.mock_openai import error

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name),
]

PDF = Document(b"%PDF-1.7 a plan", name="plan.pdf")
DATA = base64.b64encode(PDF.data).decode()
FILE = {"filename": "plan.pdf", "file_data": f"data:application/pdf;base64,{DATA}"}
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": DATA}
PARTS = {
    "chat": {"type": "file", "file": FILE},
    "responses": {"type": "input_file", **FILE},
    "messages": {"type": "document", "source": SOURCE, "title": "plan.pdf"},
}


def rejecting(status, words):
    return lambda request: (
        error(status, words) if DATA in json.dumps(request.body) else Reply("Read.")(request)
    )


async def test_a_prompt_and_a_result_carry_them(format):
    async def fetch() -> Document:
        return PDF

    with MockProvider(Reply(Call(name="fetch")), Reply("Read.")) as server:
        outcome = await run(server.agent(format, tools=[fetch]), documents=[PDF])
    assert (outcome.output, server.rejected) == ("Read.", [])
    part = json.dumps(PARTS[format.name])
    assert [json.dumps(request.body).count(part) for request in server.requests] == [1, 2]


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "unsupported content[].type"),
        (500, "'input_file' is not supported by llamacpp at this moment"),
        (400, "Invalid value: file. Supported values are: 'text','image_url'"),
        (422, "messages[0]: unknown variant `file`, expected `text`"),
        (400, "A maximum of 100 PDF pages may be provided."),
    ],
)
async def test_a_rejection_names_the_cause_and_is_not_retried(format, status, words):
    with MockProvider(rejecting(status, words)) as server:
        outcome = await run(server.agent(format), documents=[PDF])
    assert (outcome.reason, len(server.requests)) == (StopReason.MODEL_FAILED, 1)
    assert outcome.detail.startswith("The model takes no PDFs") and words in outcome.detail


async def test_another_failure_is_not_blamed_on_them(format):
    with MockProvider(rejecting(401, "Invalid API key")) as server:
        assert "PDF" not in (await run(server.agent(format), documents=[PDF])).detail


async def test_a_rejected_one_does_not_spoil_later_turns(format):
    with MockProvider(rejecting(400, "The PDF specified is password protected.")) as server:
        history = [Message("user", "Read it", documents=(PDF,))]
        outcome = await run(server.agent(format), history=history)
    assert (outcome.output, len(server.requests)) == ("Read.", 2)
    assert "A PDF here cannot be shown" in str(server.requests[-1].body)
