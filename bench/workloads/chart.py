"""Draws times as an SVG bar chart."""

import math
from collections.abc import Mapping
from html import escape

_ROW = 22
_LABELS = 185
_BARS = 190
_PANEL = _LABELS + _BARS + 55


def bars(title: str, panels: Mapping[str, Mapping[str, float | None]]) -> str:
    """Two panels to a line, each with its own scale from zero and its first bar picked out."""
    panel_height = (max(map(len, panels.values())) + 1) * _ROW + 14
    width = 2 * _PANEL + 20
    height = 44 + math.ceil(len(panels) / 2) * panel_height
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        _text(14, 26, title, 'font-size="15" font-weight="bold"'),
    ]
    for position, (name, times) in enumerate(panels.items()):
        left = 10 + position % 2 * _PANEL + _LABELS
        top = 56 + position // 2 * panel_height
        longest = max(filter(None, times.values()), default=1)
        parts.append(_text(left, top, name, 'font-weight="bold"'))
        for row, (label, seconds) in enumerate(times.items(), start=1):
            y, length = top + row * _ROW, round((seconds or 0) / longest * _BARS)
            colour = "#0969da" if row == 1 else "#afb8c1"
            parts += [
                _text(left - 8, y, label, 'text-anchor="end"'),
                f'<rect x="{left}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
                _text(left + length + 6, y, f"{seconds:.2f}" if seconds else "no answer"),
            ]
    return "\n".join([*parts, "</svg>\n"])


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
