"""Draws the peers' times as an SVG bar chart."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

WIDTH, MARGIN, NAMES, FIGURES, ROW = 760, 16, 150, 150, 22
# A bar this many times longer than the one before it is drawn broken, or the others would vanish.
OUTLIER = 4
OURS = "Tapline"


def draw(workloads: Mapping[str, Mapping[str, float]], caption: str) -> str:
    """One group of bars for each workload, on a linear scale of its own."""
    left, available_width = MARGIN + NAMES, WIDTH - 2 * MARGIN - NAMES - FIGURES
    shapes, y = [], MARGIN
    for title, seconds in workloads.items():
        shapes.append(f'<text x="{MARGIN}" y="{y + 14}" font-weight="bold">{escape(title)}</text>')
        *_, second, longest = sorted(seconds.values())
        full = second * 1.15 if longest > OUTLIER * second else longest
        for name, value in sorted(seconds.items(), key=lambda item: item[1]):
            y += ROW
            length = max(1.0, available_width * min(value / full, 1))
            colour = "#0b6bcb" if name.startswith(OURS) else "#9aa4af"
            ratio = "" if name == OURS else f" ({value / seconds[OURS]:.1f}×)"
            shapes.append(f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>')
            shapes.append(f'<rect x="{left}" y="{y + 2}" width="{length:.1f}" height="16" fill="{colour}"/>')
            if value > full:
                shapes.append(
                    f'<path d="M{left + available_width - 24} {y + 20}l8 -20" stroke="#fff" stroke-width="5"/>'
                )
            shapes.append(f'<text x="{left + length + 6:.1f}" y="{y + 14}">{value:.2f} s{ratio}</text>')
        y += ROW + MARGIN
    shapes.append(f'<text x="{MARGIN}" y="{y + 8}" font-size="11" fill="#57606a">{escape(caption)}</text>')
    size = f'width="{WIDTH}" height="{y + ROW}" viewBox="0 0 {WIDTH} {y + ROW}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([start, '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])
