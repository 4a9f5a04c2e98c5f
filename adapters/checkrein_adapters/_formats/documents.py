"""What happens when a provider rejects a request for its PDFs."""

import logging
import re
from collections.abc import Sequence

from msgspec.structs import replace

from checkrein import Message
from checkrein.models import ModelError
from checkrein_adapters._formats.images import SentImages

_log = logging.getLogger("checkrein")

_THING = r"(\b(input_)?files?\b|file_data|\bdocuments?\b|content.{0,6}type|content.part)"
_FAULT = r"(support|invalid|not valid|unknown|unexpected|expected|must be|allowed|not match)"
_ABOUT_A_PDF = re.compile(rf"\bpdfs?\b|{_THING}.{{0,80}}{_FAULT}|{_FAULT}.{{0,80}}{_THING}", re.I)
_TAKES_NONE = re.compile(r"unsupported|not support", re.I)
"""Some servers say so with a status that would otherwise be worth a retry."""
_NOTE = "[A PDF here cannot be shown: the provider rejected it.]"


def drop_or_explain(sent: SentImages, messages: Sequence[Message], error: ModelError) -> bool:
    """Leave out the PDFs from before the last prompt, and return whether there were any.

    So one bad file does not spoil the rest of a conversation. A newer one is needed for the
    answer, so then the error is made to say what is wrong.
    """
    text = str(error)
    is_final = error.kind == "permanent" or (error.kind == "transient" and _TAKES_NONE.search(text))
    places = [place for place, message in enumerate(messages) if sent.of(message).documents]
    if not (places and is_final and _ABOUT_A_PDF.search(text)):
        return False
    prompts = (place for place, m in enumerate(messages) if m.role == "user" and not m.notice)
    if places[-1] >= max(prompts, default=0) or error.billed:
        error.kind, error.retry_after = "permanent", None
        error.args = (
            "The model takes no PDFs, or not this one. Use a model that does, or give it the "
            f"document's text. The provider said: {text}",
        )
        return False
    _log.warning("Earlier PDFs left out of a request. The provider said: %s", text)
    for place in places:
        shown = sent.of(messages[place])
        content = f"{shown.content}\n\n{_NOTE}".lstrip("\n")
        sent.substitute(messages[place], replace(shown, content=content, documents=()))
    return True
