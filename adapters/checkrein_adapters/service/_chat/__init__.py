"""The routes for chat front ends.

`_thread` decides what a request means, and `_reply` what of a run's events the chat is shown.
`_ag_ui` and `_ai_sdk` only translate: a body into a `Request`, and a `Writer`'s calls into frames.
"""

from checkrein_adapters.service._chat import _ag_ui, _ai_sdk
from checkrein_adapters.service._endpoint import Endpoint

_ROLES = ("start", "approve")
_EVENTS = "Each frame's `data` is an AG-UI event. Bad input gets `RUN_ERROR`."
_CHUNKS = "Each frame's `data` is a UI message chunk, or `[DONE]`. Bad input gets an `error` chunk."

ENDPOINTS = [
    Endpoint(
        "POST",
        "/agents/{name:path}/ag-ui",
        _ag_ui.chat_by_ag_ui,
        _ROLES,
        bad_input=_ag_ui.refuse,
        frames=_EVENTS,
    ),
    Endpoint(
        "POST",
        "/agents/{name:path}/ai-sdk",
        _ai_sdk.chat_by_ai_sdk,
        _ROLES,
        bad_input=_ai_sdk.refuse,
        frames=_CHUNKS,
    ),
    Endpoint(
        "GET",
        "/agents/{name:path}/ai-sdk/{conversation:path}/stream",
        _ai_sdk.resume_ai_sdk_stream,
        statuses=(200, 204),
        bad_input=_ai_sdk.refuse,
        frames=_CHUNKS,
    ),
]
