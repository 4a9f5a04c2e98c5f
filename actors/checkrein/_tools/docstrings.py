"""Descriptions from docstrings in the Google, NumPy and Sphinx styles."""

import re
import textwrap

_PARAMETER_SECTIONS = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments"
_HEADING = re.compile(
    rf"^({_PARAMETER_SECTIONS}|Returns|Raises|Yields)(?::[ \t]*|[ \t]*\n-{{3,}})$", re.MULTILINE
)
_ENTRY = re.compile(r"^(\w+)[ \t]*(?:\(.*?\))?[ \t]*(:?)(.*)((?:\n[ \t]+.*)*)", re.MULTILINE)
_FIELD = re.compile(
    r"^:(param|type|returns?|rtype|raises)\b([^:\n]*):(.*(?:\n[ \t]+.*)*)", re.MULTILINE
)


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Split a cleaned docstring into the description and a description for each parameter."""
    parameters = {
        words.split()[-1]: " ".join(about.split())
        for kind, words, about in _FIELD.findall(text)
        if kind == "param" and words.strip()
    }
    description, *sections = _HEADING.split(_FIELD.sub("", text))
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        indented = body.lstrip("\n")[:1].isspace()
        if indented:  # Google: the section ends where the indentation does
            body, *rest = re.split(r"\n(?=\S)", body, maxsplit=1)
            description = "\n\n".join([description.strip(), *rest])
        if re.fullmatch(_PARAMETER_SECTIONS, heading):
            for name, _, same_line, below in _ENTRY.findall(textwrap.dedent(body)):
                about = same_line + below if indented or not below else below
                parameters[name] = " ".join(about.split())
    return description.strip(), parameters
