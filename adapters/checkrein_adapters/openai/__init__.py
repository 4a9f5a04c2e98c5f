"""Models behind OpenAI's Chat Completions API, or a server that is compatible with it."""

try:
    import httpx2 as _httpx2  # noqa: F401
except ImportError as error:
    raise ImportError(
        "checkrein_adapters.openai needs httpx2. Install it with: pip install 'checkrein[openai]'"
    ) from error

from checkrein_adapters.openai._chat import OpenAIChat

__all__ = ["OpenAIChat"]
