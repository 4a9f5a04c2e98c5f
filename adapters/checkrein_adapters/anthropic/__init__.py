"""Models behind Anthropic's Messages API, or a server that is compatible with it."""

from checkrein_adapters._http import require_libraries as _require_libraries

_require_libraries("anthropic")

from checkrein_adapters.anthropic._messages import AnthropicMessages  # noqa: E402

__all__ = ["AnthropicMessages"]
