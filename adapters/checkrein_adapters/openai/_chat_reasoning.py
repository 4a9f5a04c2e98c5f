"""Collects a reply's reasoning in the form that the provider wants back."""

from typing import Any

from checkrein_adapters.openai._chat_wire import Delta

_STREAMED_FIELD = {"reasoning.text": "text", "reasoning.summary": "summary"}


class Reasoning:
    def __init__(self) -> None:
        self._content: list[str] | None = None
        self._text: list[str] = []
        self._blocks: list[list[Any]] = []
        """For each block of `reasoning_details`, the pieces that it came in."""

    def add(self, delta: Delta, *, whole: bool) -> bool:
        """Take a delta's reasoning, and say whether it had any."""
        if delta.reasoning_content is not None:
            self._content = self._content or []
            self._content.append(delta.reasoning_content)
        if isinstance(delta.reasoning, str):
            self._text.append(delta.reasoning)
        for piece in delta.reasoning_details or ():
            if not whole and self._blocks and _continues(self._blocks[-1][-1], piece):
                self._blocks[-1].append(piece)
            else:
                self._blocks.append([piece])
        return bool(delta.reasoning_content or delta.reasoning_details or delta.reasoning)

    def content(self) -> str | None:
        return None if self._content is None else "".join(self._content)

    def text(self) -> str:
        return "".join(self._text)

    def details(self) -> list[Any]:
        return [_join(pieces) for pieces in self._blocks]


def readable(delta: Delta) -> str:
    """A delta's reasoning for a person to read. Some servers send the same in two fields."""
    for text in delta.reasoning_content, delta.reasoning:
        if text and isinstance(text, str):
            return text
    pieces = list(delta.reasoning_details or ())
    for part in delta.content if isinstance(delta.content, list) else ():
        pieces += part.thinking if isinstance(part.thinking, list) else ()
    texts = (each.get("text") or each.get("summary") for each in pieces if isinstance(each, dict))
    return "".join(text for text in texts if isinstance(text, str))


def _continues(last: Any, piece: Any) -> bool:
    """A block's text streams in pieces, and its signature ends it."""
    return (
        isinstance(last, dict)
        and isinstance(piece, dict)
        and isinstance(piece.get("type"), str)
        and piece["type"] in _STREAMED_FIELD
        and (last.get("type"), last.get("index")) == (piece["type"], piece.get("index"))
        and not last.get("signature")
    )


def _join(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    block: dict[str, Any] = {}
    for piece in pieces:
        block |= {name: value for name, value in piece.items() if value or name not in block}
    field = _STREAMED_FIELD[block["type"]]
    block[field] = "".join(piece[field] for piece in pieces if isinstance(piece.get(field), str))
    return block
