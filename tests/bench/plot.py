"""Line plots side by side, with a logarithmic vertical axis, as SVG."""

import math
from dataclasses import dataclass

COLOURS = ["#6b6b6b", "#0072b2", "#d55e00"]  # from Okabe and Ito's set, which colour-blind readers can tell apart
DASHES = ["5 3", "none", "none"]
WIDTH, HEIGHT = 378, 210  # of a panel's axes
LEGEND_STEP = 250
LEFT, GAP, TOP, BOTTOM = 68, 50, 62, 48


@dataclass(frozen=True)
class Panel:
    title: str
    lines: dict[str, list[tuple[float, float]]]


def text(x: float, y: float, words: object, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{words}</text>'


def stroke(number: int, points: list[tuple[float, float]]) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    style = f'stroke="{COLOURS[number]}" stroke-dasharray="{DASHES[number]}"'
    return f'<polyline points="{path}" fill="none" stroke-width="2" {style}/>'


def draw_panel(panel: Panel, left: float, x_label: str) -> list[str]:
    xs, ys = zip(*(point for line in panel.lines.values() for point in line), strict=True)
    step = next(step for step in (10, 20, 50, 100, 200, 500) if max(xs) - min(xs) <= 5 * step)
    first, last = math.floor(min(xs) / step), math.floor(max(xs) / step) + 1
    low, high = min(ys) / 1.3, max(ys) * 1.3

    def place(x: float, y: float) -> tuple[float, float]:
        return left + WIDTH * (x / step - first) / (last - first), TOP + HEIGHT * math.log(high / y, high / low)

    parts = [text(left + WIDTH / 2, TOP - 10, panel.title, more=' font-weight="bold"')]
    parts.append(text(left + WIDTH / 2, TOP + HEIGHT + 36, x_label))
    parts += [text(place(n * step, low)[0], TOP + HEIGHT + 17, n * step) for n in range(first, last + 1)]
    for tick in (digit * 10.0**power for power in range(-5, 2) for digit in (1, 3)):
        if low <= tick <= high:
            y = place(0, tick)[1]
            parts += [f'<path d="M{left},{y:.1f}h{WIDTH}" stroke="#ddd"/>', text(left - 5, y + 4, f"{tick:g}", "end")]
    parts.append(f'<path d="M{left},{TOP}v{HEIGHT}h{WIDTH}" stroke="#888" fill="none"/>')
    for number, line in enumerate(panel.lines.values()):
        points = [place(*point) for point in line]
        parts.append(stroke(number, points))
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{COLOURS[number]}"/>' for x, y in points]
    return parts


def draw(panels: list[Panel], x_label: str, y_label: str) -> str:
    """One or two panels, which have the same lines, at most three."""
    width, height = LEFT + 2 * (WIDTH + GAP) - GAP // 2, TOP + HEIGHT + BOTTOM
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    parts.append(text(-TOP - HEIGHT / 2, 18, y_label, more=' transform="rotate(-90)"'))
    for number, label in enumerate(panels[0].lines):
        left = LEFT + number * LEGEND_STEP
        parts += [stroke(number, [(left, 18), (left + 22, 18)]), text(left + 28, 22, label, "start")]
    for number, panel in enumerate(panels):
        parts += draw_panel(panel, LEFT + number * (WIDTH + GAP), x_label)
    style = 'font-family="sans-serif" font-size="12" fill="#222"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])
