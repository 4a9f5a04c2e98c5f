"""The runtime retries, traces and charges each attempt, so an SDK must make just one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from pydantic_ai import ModelSettings
from pydantic_ai.models import Model

_is_ours = ContextVar("checkrein_one_try", default=False)


def turn_off(models: Sequence[Model]) -> ModelSettings:
    """The settings for each request. Other users of the same SDK clients keep their retries."""
    for model in models:
        meta = getattr(getattr(model, "client", None), "meta", None)
        if events := getattr(meta, "events", None):  # boto has no setting for one request
            events.register_first("needs-retry.bedrock-runtime", _veto, unique_id=__name__)
    if all("max_retries" in model.unsupported_settings for model in models):
        return {}
    return {"max_retries": 0}


@contextmanager
def one_try() -> Iterator[None]:
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


def _veto(**_: object) -> bool | None:
    """To boto, the first answer that is not `None` decides."""
    return False if _is_ours.get() else None
