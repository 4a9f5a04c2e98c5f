"""A token budget holds for text of any script or density, wherever that text enters a request."""

import base64
import random

import pytest

from checkrein import Agent, Budget, Message, ToolCall, events
from checkrein.models import ModelError, Reply, Tokens
from checkrein.testing import call
from support import VIRTUAL, Recording, make, of, play

pytestmark = VIRTUAL

NOISE = random.Random(0).randbytes(3000)
SAMPLES = {  # with the tokens that the model here counts for each character
    "English": ("A pipe has burst, please send somebody soon. ", 0.25),
    "Chinese": ("水管爆裂了。请尽快派人来修理。", 1),
    "Japanese": ("水道管が破裂しました。すぐに来てください。", 1),
    "Korean": ("수도관이 터졌어요. 빨리 와 주세요. ", 1),
    "Thai": ("ท่อน้ำแตก กรุณาส่งคนมาซ่อม ", 1),
    "Hindi": ("पाइप फट गया है, किसी को भेजिए। ", 1),
    "Russian": ("Прорвало трубу, пришлите кого-нибудь. ", 0.7),
    "Arabic": ("انفجر الأنبوب، أرسلوا أحدا. ", 0.7),
    "emoji": ("🚰💥🙏", 3),
    "base64": (base64.b64encode(NOISE).decode(), 0.75),
    "hex": (NOISE.hex(), 0.9),
    "numbers": (",".join(map(str, NOISE)), 1),
}
BUDGET = Budget(tokens=2000)


def text_of(name, tokens):
    sample, rate = SAMPLES[name]
    chars = int(tokens / rate)
    return (sample * (chars // len(sample) + 1))[:chars]


def counting(name, steps):
    """A model that reports the tokens of the whole request."""

    def script(request):
        parts = [request.instructions, *(spec.description for spec in request.tools)]
        for message in request.messages:
            parts += [str(made.arguments) for made in message.calls]
            parts.append("" if message.notice else message.content)
        step = steps[min(request.turn, len(steps)) - 1]
        tokens = Tokens(int(len("".join(parts)) * SAMPLES[name][1]) + 1, 5)
        return Reply(step, tokens=tokens) if type(step) is str else Reply("", (step,), tokens)

    return script


async def run_with(name, place, text):
    async def fetch() -> str:
        return text

    options, tools, steps, history = {}, [], ["ok"], []
    if place == "instructions":
        options["instructions"] = text
    elif place == "tool spec":
        fetch.__doc__, tools = text, [fetch]
    elif place == "result":
        tools, steps = [fetch], [call("fetch"), "ok"]
    elif place == "history":
        history = [Message("user", text), Message("assistant", "ok")]
    elif place == "old arguments":
        asked = Message("assistant", "", (ToolCall("1", "note", {"text": text}),))
        history = [Message("user", "hi"), asked, Message("tool", "ok", call_id="1")]
    agent = make(counting(name, steps), *tools, budget=BUDGET, **options)
    return await play(agent, text if place == "prompt" else "go", history=history)


@pytest.mark.parametrize("name", SAMPLES)
async def test_no_size_of_text_overshoots_by_half_and_one_that_fits_is_answered(name):
    for place in "prompt", "instructions", "tool spec", "result", "history", "old arguments":
        assert (await run_with(name, place, text_of(name, 600))).reason == "completed", place
        for tokens in 1900, 2500, 3050, 4000, 7000:
            outcome = await run_with(name, place, text_of(name, tokens))
            assert outcome.usage.tokens <= 3000, (place, tokens)


@pytest.mark.parametrize("stretch", [1, 100, 200_000])
async def test_a_long_mixed_text_is_judged_by_all_of_it(stretch):
    text = ("a" * stretch + "水" * stretch) * (200_000 // stretch)
    outcome = await play(make(["ok"]), text)
    assert outcome.usage.tokens == pytest.approx(250_000, rel=0.1)


async def test_output_that_nobody_counted_is_estimated_by_its_script():
    async def note(text: str) -> None: ...

    class Dropping(Recording):
        async def reply(self, request, on_text):
            on_text("水" * 1000)
            raise ModelError("dropped")

    assert (await play(make(["水" * 1000]))).usage.tokens > 1000
    assert (await play(Agent("test", model=Dropping(["-"])))).usage.tokens > 1000
    outcome = await play(make([call("note", text="水" * 1000), "ok"], note))
    asked, answered = of(outcome, events.ModelReplied)
    assert min(asked.tokens - asked.input_tokens, answered.input_tokens) > 1000


async def test_a_scripted_reply_is_cut_off_within_the_budget():
    outcome = await play(make(["水" * 7000], budget=BUDGET))
    assert (outcome.limit, 1900 < outcome.usage.tokens <= 2000) == ("tokens", True)


async def test_a_summary_of_chinese_is_asked_for_before_the_window_fills_and_fits_in_it():
    model = Recording(["ok"])
    model.context_window = 2000
    agent = Agent("test", model=model)
    history = [Message(role, text_of("Chinese", 300)) for role in ("user", "assistant") * 5]
    assert (await play(agent, history=history)).reason == "completed"
    summary, _ = agent.model.requests
    assert summary.summarising and 500 < len(summary.messages[0].content) < 1300
