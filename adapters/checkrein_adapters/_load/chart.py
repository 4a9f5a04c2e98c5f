"""Small charts as one SVG. It follows the reader's light or dark theme, and has no script."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _MARGIN, _ROW, _PLOT = 420, 20, 21, 130
_STYLE = """
svg{--paper:#fff;--ink:#1f2328;--faint:#59636e;--rule:#d8dee4;--c0:#0969da;--c1:#bc4c00;
--c2:#1a7f37;--other:#8c959f;font:12px system-ui,sans-serif}
@media (prefers-color-scheme:dark){svg{--paper:#0d1117;--ink:#e6edf3;--faint:#9198a1;
--rule:#30363d;--c0:#4493f8;--c1:#f0883e;--c2:#3fb950;--other:#656c76}}
text{fill:var(--ink,#1f2328)}.faint{fill:var(--faint,#59636e)}.title{font-size:14px;font-weight:600}
.end{text-anchor:end}.middle{text-anchor:middle}.paper{fill:var(--paper,#fff)}
line{stroke:var(--rule,#d8dee4)}polyline{fill:none;stroke:currentColor;stroke-width:2}
circle,.bar{fill:currentColor}.other{color:var(--other,#8c959f)}.c0{color:var(--c0,#0969da)}
.c1{color:var(--c1,#bc4c00)}.c2{color:var(--c2,#1a7f37)}polyline.c1{stroke-dasharray:6 3}
"""


class Bars(NamedTuple):
    title: str
    unit: str
    values: Mapping[str, float]
    stressed: Sequence[str] = ()

    @property
    def height(self) -> int:
        return len(self.values) * _ROW

    def draw(self) -> Iterator[str]:
        left = max(125, 7 * max(map(len, self.values), default=0))
        most = max(self.values.values(), default=0) or 1
        for row, (name, value) in enumerate(self.values.items()):
            y, width = row * _ROW, max(1, (_WIDTH - left - 55) * value / most)
            colour = "c0" if name in self.stressed else "other"
            yield _text(left - 8, y + 12, name, "end")
            yield f'<rect class="bar {colour}" x="{left}" y="{y}" width="{width:.1f}" height="15"/>'
            yield _text(left + width + 6, y + 12, figure(value))


class Lines(NamedTuple):
    """Up to three series of points, on axes that start at zero."""

    title: str
    unit: str
    x_unit: str
    series: Mapping[str, Sequence[tuple[float, float]]]

    @property
    def height(self) -> int:
        return _PLOT + 42

    def draw(self) -> Iterator[str]:
        points = [point for line in self.series.values() for point in line]
        xs, ys = (_ticks(max((point[axis] for point in points), default=0)) for axis in (0, 1))
        left, right = 50, _WIDTH - 25

        def place(x: float, y: float) -> tuple[float, float]:
            return round(left + (right - left) * x / xs[-1], 1), round(
                _PLOT * (1 - y / ys[-1]) + 4, 1
            )

        for tick in ys:
            y = place(0, tick)[1]
            yield f'<line x1="{left}" x2="{right}" y1="{y}" y2="{y}"/>'
            yield _text(left - 6, y + 4, f"{tick:,.10g}", "faint end")
        for tick in xs:
            yield _text(place(tick, 0)[0], _PLOT + 20, f"{tick:,.10g}", "faint middle")
        yield _text((left + right) / 2, _PLOT + 37, self.x_unit, "faint middle")
        for number, (name, line) in enumerate(self.series.items()):
            placed = [place(*point) for point in line]
            yield _polyline(number, placed)
            if len(placed) <= 20:
                yield from (
                    f'<circle class="c{number}" cx="{x}" cy="{y}" r="3"/>' for x, y in placed
                )
            if len(self.series) > 1:
                start = right - 85 * (len(self.series) - number) + 10
                yield _polyline(number, [(start, -16), (start + 16, -16)])
                yield _text(start + 21, -12, name)


def svg(title: str, caption: str, panels: Sequence[Bars | Lines]) -> str:
    """The panels, two abreast."""
    parts = [_text(_MARGIN, 28, title, "title"), _text(_MARGIN, 46, caption, "faint")]
    top = 80
    for start in range(0, len(panels), 2):
        pair = panels[start : start + 2]
        for column, panel in enumerate(pair):
            parts += [
                f'<g transform="translate({_MARGIN + column * _WIDTH} {top + 30})">',
                _text(0, -30, panel.title, "title"),
                _text(0, -12, panel.unit, "faint"),
                *panel.draw(),
                "</g>",
            ]
        top += max(panel.height for panel in pair) + 62
    width, height = 2 * (_WIDTH + _MARGIN), top - 16
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}"'
            f' viewBox="0 0 {width} {height}">',
            f"<title>{_safe(title)}</title><style>{_STYLE}</style>",
            '<rect class="paper" width="100%" height="100%" rx="6"/>',
            *parts,
            "</svg>\n",
        ]
    )


def figure(value: float) -> str:
    """A count, or about three significant digits, and never an exponent."""
    whole = isinstance(value, int) or abs(value) >= 100
    return f"{value:,.{0 if whole else 1 if abs(value) >= 10 else 2}f}"


def _ticks(most: float) -> list[float]:
    most = most if most > 0 else 1
    power = 10.0 ** math.floor(math.log10(most / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= most)
    return [step * number for number in range(math.ceil(most / step) + 1)]


def _polyline(number: int, points: Sequence[tuple[float, float]]) -> str:
    return f'<polyline class="c{number}" points="{" ".join(f"{x},{y}" for x, y in points)}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}">{_safe(text)}</text>'


def _safe(text: str) -> str:
    return escape("".join(c if c.isprintable() else "\ufffd" for c in text))
