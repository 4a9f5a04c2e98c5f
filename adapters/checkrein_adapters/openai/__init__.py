"""Models behind OpenAI's Chat Completions and Responses APIs, or a compatible server."""

from checkrein_adapters._http import require_libraries as _require_libraries

_require_libraries("openai")

from checkrein_adapters.openai._chat import OpenAIChat  # noqa: E402
from checkrein_adapters.openai._responses import OpenAIResponses  # noqa: E402

__all__ = ["OpenAIChat", "OpenAIResponses"]
