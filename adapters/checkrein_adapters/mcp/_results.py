"""A server's result, as text, images and PDFs for a model."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from mcp import types

from checkrein import Document, Image
from checkrein_adapters.mcp import _limits as limits

_Part = str | Image | Document
_BAD_OUTPUT = re.compile(r"(MCP error -32602: )*Output validation error")


def came_after_the_work(error: str) -> bool:
    """The SDKs check a tool's output once it has run, and report that like a bad argument."""
    return _BAD_OUTPUT.match(error) is not None


def content(result: types.CallToolResult, scrub: Callable[[str], str]) -> str | list[_Part]:
    texts, images, documents = [], list[Image](), list[Document]()
    for block in result.content:
        part = _read(block, scrub)
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, Document):
            if result.is_error or len(documents) == limits.DOCUMENTS:
                texts.append("[A PDF is left out.]")
            else:
                documents.append(part)
        elif result.is_error or len(images) == limits.IMAGES:
            texts.append("[An image is left out.]")
        else:
            images.append(part)
    if result.structured_content is not None and (result.is_error or _adds_something(result)):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = scrub("\n".join(texts))
    if images or documents:
        return [text, *images, *documents] if text else [*images, *documents]
    return text


def _read(block: types.ContentBlock, scrub: Callable[[str], str]) -> _Part:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        about = f": {block.description}" if block.description else ""
        return f"[Resource {block.name} at {block.uri}{about}]"
    if not isinstance(block, types.EmbeddedResource):
        return _image(block.data, block.mime_type)
    if isinstance(block.resource, types.TextResourceContents):
        return f"[Resource {block.resource.uri}]\n{block.resource.text}"
    if (block.resource.mime_type or "").lower().startswith("application/pdf"):
        return _document(block.resource.blob, scrub(unquote(str(block.resource.uri))))
    return _image(block.resource.blob, block.resource.mime_type)


def _document(encoded: str, uri: str) -> str | Document:
    try:
        document = Document(base64.b64decode(encoded))
    except ValueError as error:
        return f"[Content of type application/pdf is left out. {error}.]"
    with suppress(ValueError):  # the address may not end in a usable name
        return Document(document.data, uri.partition("?")[0].rpartition("/")[2])
    return document


def _image(encoded: str, media_type: str | None) -> str | Image:
    """The call has done its work, so content that cannot be shown does not fail it."""
    try:
        return Image(base64.b64decode(encoded))
    except ValueError as error:
        kind = media_type or "unknown"
        why = f" {error}." if kind.startswith("image/") else ""
        return f"[Content of type {kind} is left out.{why}]"


def _adds_something(result: types.CallToolResult) -> bool:
    """Most servers say everything twice, which a model should not pay for."""
    if not result.content:
        return True
    said: set[object] = set()
    for block in result.content:
        said.update(_values(block.model_dump(mode="json")))
        if isinstance(block, types.TextContent):
            with suppress(ValueError, RecursionError):
                said.update(_values(json.loads(block.text)))
    return not said.issuperset(_values(result.structured_content))


def _values(value: Any) -> Iterator[object]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield value
