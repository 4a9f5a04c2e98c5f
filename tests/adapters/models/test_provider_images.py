"""An image that breaks one of a provider's limits gives way to a note, and the run goes on."""

import base64
import json
import re
import struct

import pytest

from checkrein import Image, StopReason, events
from support.forecaster import run, traced
from support.mock_formats import FORMATS, Call, MockProvider, Reply, Thought
from support.mock_openai import error, stream

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name),
]

ANSWER = Reply("Sunny.")
NOTE = "cannot be shown"


def png(width=10, height=10, size=0):
    head = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)
    return Image(head.ljust(size, b"\0"))


def shown(body):
    found = re.findall(r'(?:base64,|"data": ")([\w+/=]+)', json.dumps(body))
    return [Image(base64.b64decode(text)) for text in found]


async def looking_at(format, images, complaint, status=400, prompt=()):
    """A tool returns the images, and the model takes one more turn before it answers."""

    async def look() -> list[Image]:
        return images

    turns = [Reply(Thought("Hm"), Call(name="look")), Reply(Call(id="b", name="rest")), ANSWER]

    async def rest() -> None:
        pass

    def step(request):
        words = complaint(shown(request.body))
        return error(status, words) if words else turns.pop(0)(request)

    with MockProvider(step) as server:
        outcome = await run(server.agent(format, tools=[look, rest]), images=prompt)
    assert server.rejected == []
    return outcome, [request.body for request in server.requests]


@pytest.mark.long(keep=4)
async def test_an_image_with_too_many_bytes_is_left_out_once_and_small_ones_go(format, caplog):
    def complaint(images):
        if any(len(image.data) * 4 / 3 > 5242880 for image in images):
            return (
                "messages.2.content.0.tool_result.content.1.image.source.base64: "
                "image exceeds 5 MB maximum: 8337392 bytes > 5242880 bytes"
            )

    images = [png(1), png(size=6_000_000), png(2)]
    outcome, sent = await looking_at(format, images, complaint, prompt=[png(3)])
    assert (outcome.output, traced(outcome, events.ModelFailed), len(sent)) == ("Sunny.", [], 4)
    assert shown(sent[-1]) == [png(3), png(1), png(2)]
    assert f"1 of the 3 images here {NOTE}" in str(sent[-1])
    assert [len(message.images) for message in outcome.messages if message.images] == [1, 3]
    assert "exceeds 5 MB" in caplog.text


TALL = [
    png(10, 8001),
    Image(b"GIF89a" + struct.pack("<HH", 8001, 10)),
    Image(b"\xff\xd8\xff\xe0\0\4ab\xff\xc2\0\x11\x08" + struct.pack(">HH", 8001, 10)),
    Image(b"RIFF0000WEBPVP8X" + bytes(8) + (8000).to_bytes(3, "little") + bytes(3)),
    Image(b"RIFF0000WEBPVP8L" + bytes(5) + struct.pack("<I", 8000 << 14)),
    Image(b"RIFF0000WEBPVP8 " + bytes(10) + struct.pack("<HH", 10, 8001)),
]
SIDE = "image.source.base64.data: At least one of the image dimensions exceed max allowed size"
MANY = f"{SIDE} for many-image requests: 2000 pixels"
SMALL = [png(side) for side in range(1, 23)]
WIDE = [png(2000 + side) for side in range(1, 23)]
HEAVY = [png(size=900), png(size=800)]
LIMITS = {
    "a side": (f"{SIDE}: 8000 pixels", [*TALL, png(8000, size=99)], [png(8000, size=99)], 1),
    "the area": (
        "Image too large - images can contain at most 33177600 pixels",
        [png(7000, 7000), png(9000)],
        [png(9000)],
        1,
    ),
    "one wide among many": (MANY, [*SMALL, WIDE[0]], SMALL, 1),
    "many that are wide": (MANY, WIDE, WIDE[2:], 1),
    "too much media": ("Too much media: 0 document pages + 22 images > 5", SMALL, SMALL[-5:], 1),
    "at most": ("At most 1 image(s) may be provided in one request.", SMALL, SMALL[-1:], 1),
    "no number": ("Too many images in request", SMALL, SMALL[-11:], 1),
    "no size": ("Invalid image: too large (image_too_large)", [*HEAVY, png()], [png()], 2),
}


@pytest.mark.parametrize("limit", LIMITS)
async def test_only_the_images_over_a_limit_are_left_out(format, limit):
    words, images, fitting, rejections = LIMITS[limit]
    outcome, sent = await looking_at(
        format, images, lambda seen: len(seen) > len(fitting) and words
    )
    assert (outcome.output, shown(sent[-1]), len(sent)) == ("Sunny.", fitting, 3 + rejections)


async def test_a_prompt_s_image_is_left_out_too_also_after_a_413(format):
    def complaint(images):
        return HEAVY[0] in images and "The image is too large"

    outcome, sent = await looking_at(format, [png()], complaint, 413, prompt=HEAVY[:1])
    assert (outcome.output, shown(sent[-1]), NOTE in str(sent[-1])) == ("Sunny.", [png()], True)


@pytest.mark.long(keep=4)
async def test_a_rejection_inside_a_200_is_charged_and_the_retry_has_no_image(format):
    rejection = stream({"error": {"code": "image_too_large", "message": "No."}})
    with MockProvider(rejection, ANSWER) as server:
        outcome = await run(server.agent(format), images=[png()])
    assert (outcome.output, traced(outcome, events.ModelFailed)[0].tokens > 0) == ("Sunny.", True)
    assert [shown(request.body) for request in server.requests] == [[png()], []]


async def test_another_error_about_an_image_costs_none(format):
    outcome, sent = await looking_at(format, [png()], lambda seen: seen and "No image input here")
    assert (outcome.reason, len(sent)) == (StopReason.MODEL_FAILED, 2)
