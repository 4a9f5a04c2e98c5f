import pytest

from checkrein import Image, Runtime, hooks, tool
from checkrein.stores import MemoryStore
from checkrein.testing import call
from support import approve_all, make, play, probe

pytestmark = pytest.mark.anyio
PNG = Image(b"\x89PNG\r\n\x1a\n pixels")


def photograph() -> list[str | Image]:
    return ["The valve:", PNG]


@pytest.mark.parametrize("isolation", [None, "process"])
async def test_images_reach_the_model_across_a_pause_and_stay_out_of_the_ledger(isolation):
    store, script = MemoryStore(), [call("photograph"), call("peek"), "done"]
    agent = make(script, tool(photograph, isolation=isolation), probe("peek", approval=True))
    paused = await play(agent, images=[PNG], store=store)
    async with Runtime([agent], store=store) as runtime:
        outcome = await approve_all(runtime, paused)
    shown = [(m.content, m.images) for m in agent.model.requests[-1].messages if m.images]
    assert shown == [("go", (PNG,)), ("The valve:", (PNG,))]
    assert outcome.usage.tokens > 5 * 1600
    assert b"iVBOR" not in b"".join(await store.events(outcome.run_id))


@pytest.mark.parametrize(
    ("verdict", "kept"),
    [(None, (PNG,)), (hooks.Redact("x"), ()), (hooks.Deny("no", stop=False), ())],
)
async def test_a_hook_sees_them_and_can_withhold_them(verdict, kept):
    judge = hooks.after_tool(lambda result, ctx: verdict if result.images == (PNG,) else 1 / 0)
    outcome = await play(make([call("photograph"), "done"], photograph, hooks=[judge]))
    assert (outcome.output, outcome.messages[-2].images) == ("done", kept)


@pytest.mark.parametrize(
    ("images", "error"),
    [
        (lambda: [Image(b"<svg/>")], "not a PNG, JPEG, GIF or WebP"),
        (lambda: [Image("leak.png")], "takes a file's bytes"),
        (lambda: [Image(PNG.data + bytes(20_000_000))], "the limit is 20000000"),
        (lambda: [PNG.data], "must hold Image"),
        (lambda: [PNG] * 101, "the limit is 100"),
    ],
)
async def test_what_is_no_image_is_refused(images, error):
    with pytest.raises((TypeError, ValueError), match=error):
        await play(make(["hi"]), images=images())
