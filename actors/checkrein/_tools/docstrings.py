"""A docstring as the description of a tool, and of each of its parameters."""

import re
import textwrap

_PARAMETERS = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters"
_HEADINGS = f"(?:({_PARAMETERS})|Returns|Raises|Yields)"
_INDENTED = r"(?:(?:\n[ \t]*)+(?<=[ \t])\S.*)"
_NUMPY_ENTRY = r"(?!.+\n-{3,})(?:(?<!\n\n)\S.*|\S.*(?=\n[ \t]+\S)|\w+ :.*)"
"""After a blank line, one that is neither typed nor followed by an indented one is prose."""
_SECTION = re.compile(
    rf"^{_HEADINGS}:[ \t]*(?P<google>{_INDENTED}+|(?:\n\S.*{_INDENTED}*)+)"
    rf"|^{_HEADINGS}[ \t]*\n-{{3,}}[ \t]*(?P<numpy>(?:\n+{_NUMPY_ENTRY}{_INDENTED}*)+)"
    rf"|^(?P<field>[:@](?:(param|parameter|arg|argument|key|keyword)|type|returns?|rtype|raises?)"
    rf"\b[^:\n]*:.*{_INDENTED}*)",
    re.MULTILINE,
)


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Split a cleaned docstring. What is not about a parameter or the result stays description.

    The parser is given one section at a time, since from a whole docstring it drops the text that
    stands between and after the sections.
    """
    description, parameters, position = [], {}, 0
    for section in _SECTION.finditer(text):
        description.append(text[position : section.start()].strip("\n"))
        position = section.end()
        if section[1] or section[3] or section[6]:
            found = _parameters(section)
            parameters.update(found)
            if not found:
                description.append(section[0].strip())
    description.append(text[position:].strip("\n"))
    return "\n\n".join(filter(None, description)).strip(), parameters


def _parameters(section: re.Match[str]) -> dict[str, str]:
    """Nothing, unless the whole section is understood."""
    from docstring_parser import DocstringStyle, ParseError, parse

    if body := section["google"]:
        indented = textwrap.indent(textwrap.dedent(body), "    ")
        text, style = f"Args:{indented}", DocstringStyle.GOOGLE
    elif body := section["numpy"]:
        text, style = f"Parameters\n----------{body}", DocstringStyle.NUMPYDOC
    else:
        text, style = f":{section[0][1:]}", DocstringStyle.REST
    try:
        entries = parse(f"\n{text}", style).params
    except ParseError:
        return {}
    found = {
        name.strip(): _unwrapped(entry.description or (entry.type_name if body else "") or "")
        for entry in entries
        for name in entry.arg_name.split(",")
    }
    return found if all(name.lstrip("\\*").isidentifier() for name in found) else {}


def _unwrapped(text: str) -> str:
    return " ".join(text.split())
