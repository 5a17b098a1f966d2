"""Draws quantization.svg from the first table of quantization.md: python docs/quantization_plot.py"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

WIDTH, PANEL_HEIGHT, MARGIN = 760, 270, 64
SIZE_TICKS = [250, 500, 750, 1000]
BLUE, ORANGE, GREY = "#1f66b3", "#d9730d", "#767676"


@dataclass
class Row:
    name: str
    megabytes: float
    divergence: float
    prefill: float
    decode: float


def read_table(page: Path) -> list[Row]:
    lines = [line for line in page.read_text(encoding="utf-8").splitlines() if line.startswith("| `")]
    cells = [[cell.strip(" `").replace(",", "") for cell in line.split("|")[1:-1]] for line in lines]
    return [Row(row[0], float(row[1]), float(row[2]), float(row[-2]), float(row[-1])) for row in cells]


def text(x: float, y: float, content: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{content}</text>'


def panel(top: int, title: str, ticks: list[float], rows: list[Row], series: dict[str, Callable[[Row], float]]) -> str:
    """Each series against file size, on a logarithmic scale. A single series has its points labelled."""

    def x(megabytes: float) -> float:
        return MARGIN + (megabytes - SIZE_TICKS[0]) / (SIZE_TICKS[-1] - SIZE_TICKS[0]) * (WIDTH - 2 * MARGIN)

    def y(value: float) -> float:
        return top + 40 + (PANEL_HEIGHT - 70) * math.log(ticks[-1] / value) / math.log(ticks[-1] / ticks[0])

    parts = [text(MARGIN, top + 22, title, "start")]
    parts += [text(x(size), top + PANEL_HEIGHT - 10, f"{size:,} MB", colour=GREY) for size in SIZE_TICKS]
    for tick in ticks:
        parts.append(f'<path d="M{MARGIN} {y(tick):.0f}H{WIDTH - MARGIN}" stroke="#ddd"/>')
        parts.append(text(MARGIN - 8, y(tick) + 4, f"{tick:g}", "end", GREY))
    for (name, value), colour in zip(series.items(), [BLUE, ORANGE], strict=False):
        for row in rows:
            parts.append(f'<circle cx="{x(row.megabytes):.0f}" cy="{y(value(row)):.0f}" r="4" fill="{colour}"/>')
            if len(series) == 1:
                parts.append(text(x(row.megabytes) + 6, y(value(row)) - 6, row.name, "start"))
        parts.append(text(WIDTH - MARGIN + 6, y(value(rows[0])) + 4, name, "start", colour))
    return "\n".join(parts)


def main() -> None:
    folder = Path(__file__).parent
    rows = read_table(folder / "quantization.md")
    quality: dict[str, Callable[[Row], float]] = {"": lambda row: row.divergence}
    speed: dict[str, Callable[[Row], float]] = {"prefill": lambda row: row.prefill, "decode": lambda row: row.decode}
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {2 * PANEL_HEIGHT}"',
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        panel(0, "KL divergence from F16 (lower is better)", [0.01, 0.1, 1, 5], rows, quality),
        panel(PANEL_HEIGHT, "Tokens a second (higher is better)", [20, 50, 100, 200, 500], rows, speed),
        "</svg>\n",
    ]
    (folder / "quantization.svg").write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    main()
