"""Any model of Pydantic AI as a checkrein model. See docs/models.md."""

from checkrein_adapters._extras import needing as _needing

with _needing("pydantic-ai"):
    import pydantic_ai as _pydantic_ai  # noqa: F401

from checkrein_adapters.pydantic_ai._model import PydanticAIModel

__all__ = ["PydanticAIModel"]
