"""What went wrong in Pydantic AI, as a `ModelError` of the right kind."""

import json
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter

from pydantic_ai import ModelResponse, exceptions
from pydantic_ai.models import Model

from checkrein.models import ModelError
from checkrein_adapters._http import failures, limits
from checkrein_adapters._http.secrets import Secrets
from checkrein_adapters.pydantic_ai._messages import tokens_of

_TOO_MANY = exceptions.ModelRateLimitError, exceptions.ConcurrencyLimitExceeded
_PASSING = (
    exceptions.ModelConnectionError,
    exceptions.ModelEmptyResponseError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelServerError,
    exceptions.ModelUnavailableError,
    *_TOO_MANY,
)
_KEYS = "client.api_key", "client.auth_token", "client._api_client.api_key"
"""Where the SDKs keep a key that they send as it is. The last is Google's."""


def secrets_of(models: Sequence[Model]) -> Secrets:
    """What a server may repeat in an error."""
    found: list[tuple[str, object]] = []
    for model in models:
        headers = (model.settings or {}).get("extra_headers") or {}
        found += [(name.lower(), value) for name, value in headers.items()]
        for path in _KEYS:
            with suppress(AttributeError):
                found.append(("key", attrgetter(path)(model)))
    return Secrets((name, value) for name, value in found if isinstance(value, str))


def of_error(error: Exception, so_far: ModelResponse | None, secrets: Secrets) -> ModelError:
    """`so_far` is the reply, if one had begun."""
    while isinstance(error, ExceptionGroup):  # every model of a FallbackModel failed
        error = error.exceptions[-1]
    headers = getattr(error, "headers", None) or {}
    if isinstance(error, exceptions.ModelHTTPError):
        failure = failures.from_status(error.status_code, headers, _body(error.body))
    else:
        failure = ModelError(f"{type(error).__name__}: {error}")

    if isinstance(error, exceptions.ModelContextWindowExceededError):
        failure.kind = "overflow"
    elif isinstance(error, exceptions.ModelQuotaExceededError):
        failure.kind = "permanent"
    elif isinstance(error, exceptions.ContentFilterError):
        failure.kind = "refused"
    elif isinstance(error, _PASSING) and not isinstance(error, exceptions.ModelHTTPError):
        failure.kind = "transient"
        failure.rate_limited = isinstance(error, _TOO_MANY)
    elif type(error) is exceptions.ModelAPIError:  # in the stream, and of no category there
        found = failures.from_body(str(error))
        failure.kind, failure.rate_limited = found.kind, found.rate_limited
    if failure.kind == "transient" and failure.retry_after is None:
        failure.retry_after = getattr(error, "retry_after", None)
    failures.add_wait(failure, headers)

    if so_far is not None and (
        so_far.parts or not isinstance(error, exceptions.ModelRateLimitError)
    ):
        failure.billed = True
    text = secrets.scrub_error(str(failure))[: limits.MESSAGE_CHARS]
    failure.args = (text + failures.request_ids(headers),)
    return failure


def _body(parsed: object) -> bytes:
    if isinstance(parsed, dict):  # boto adds all the response's headers
        parsed = {name: value for name, value in parsed.items() if name != "ResponseMetadata"}
    text = parsed if isinstance(parsed, str) else json.dumps(parsed, default=str)
    return text.encode(errors="replace")


def check(response: ModelResponse) -> None:
    """Raise if the reply did not end as one that can be used."""
    reason = response.finish_reason
    said = str((response.provider_details or {}).get("finish_reason") or "")
    tokens = tokens_of(response)
    failure = ModelError(f"the reply ended with {said or reason}", tokens=tokens, billed=True)
    if reason == "content_filter":
        failure.kind = "refused"
    elif "context_window" in said:
        failure.kind = "overflow"
    elif reason == "error":
        failure.kind = "malformed" if "malformed" in said.lower() else "transient"
    elif response.provider_url and not said and not (reason and tokens):
        # Pydantic AI supplies a missing reason itself, so that alone does not show a whole reply.
        failure = ModelError("the stream ended before the reply did", kind="transient", billed=True)
    else:
        return
    raise failure
