"""Writing to a terminal or a pipe. No string is ever read as markup."""

import json
import os
import select
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO, cast

import msgspec
from rich.console import Console
from rich.text import Text

from checkrein_adapters.cli._text import prose

_NARROWEST, _WIDEST = 40, 120


class Output:
    """An unbuffered file descriptor that never raises: lost output must not stop a run."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.encoding = getattr(sys.__stdout__, "encoding", None) or "utf-8"
        self.failure: OSError | None = None
        """Why output was lost, unless its reader merely left."""

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def flush(self) -> None:
        pass

    def write(self, text: str) -> int:
        data = memoryview(text.encode(self.encoding, "backslashreplace"))
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError as error:
                if not isinstance(error, BrokenPipeError):
                    self.failure = error
                self._discard()
                break
        return len(text)

    def write_json(self, value: object) -> None:
        """One line of ASCII, so that it is harmless on a terminal too."""
        self.write(json.dumps(msgspec.to_builtins(value, enc_hook=_plain)) + "\n")

    def _discard(self) -> None:
        """From now on a tool's own `print` goes nowhere too, where it would have raised."""
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self._descriptor)


class Screen:
    def __init__(self, descriptor: int) -> None:
        self.output = Output(descriptor)
        self.width = min(max(_columns(descriptor), _NARROWEST), _WIDEST)
        self.console = Console(
            file=cast(TextIO, self.output),
            width=self.width,
            markup=False,
            emoji=False,
            highlight=False,
        )

    def write(self, *parts: str | tuple[str, str]) -> None:
        """Write text, or pairs of text and style, as given. The caller has made them visible."""
        self.console.print(Text.assemble(*parts), end="", soft_wrap=True)

    def say(self, text: str = "", style: str = "", *, lead: Text | None = None) -> None:
        """Write a paragraph. Its lines all start to the right of `lead`."""
        lead = lead or Text()
        for line in Text(prose(text), style).wrap(self.console, self.width - lead.cell_len):
            line.rstrip()
            self.console.print(Text.assemble(lead, line), soft_wrap=True)
            lead = Text(" " * lead.cell_len)

    def field(self, name: str, text: str, style: str = "") -> None:
        self.say(text, style, lead=Text(f"{name:<10}", "bold"))

    def table(self, rows: Sequence[Sequence[str | tuple[str, str]]], *, right: int = 0) -> None:
        """Headings and rows, never cut. The last `right` columns are aligned to the right."""
        cells = [[Text.assemble(cell) for cell in row] for row in rows]
        widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
                cell.align("right" if place >= len(row) - right else "left", width)
            line = Text("  ", "" if number else "bold").join(row)
            line.rstrip()
            self.console.print(line, soft_wrap=True)

    def error(self, message: str) -> None:
        self.write(("Error: ", "bold red"), prose(message), "\n")


def _plain(value: object) -> object:
    """An agent's typed output may be a Pydantic model, or a type that only Pydantic knows."""
    dump = getattr(value, "model_dump", None)
    return dump(mode="json", by_alias=True) if callable(dump) else str(value)


def _columns(descriptor: int) -> int:
    with suppress(KeyError, ValueError):
        return int(os.environ["COLUMNS"])
    with suppress(OSError):
        return os.get_terminal_size(descriptor).columns or 80
    return 80
