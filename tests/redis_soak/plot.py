"""Draws resident memory over time as an SVG, in colours that read on white and on black."""

from limit import LIMIT, MIB
from server import Sample

WIDTH, HEIGHT = 760, 340
LEFT, RIGHT, TOP, BOTTOM = 70, 740, 64, 300
# An image cannot ask the page for its background, so each colour has contrast with both.
GREY, RED, BLUE = "#767b83", "#d9532c", "#2b7fdb"


def text(x: float, y: float, words: str, colour: str = GREY, anchor: str = "start",
         weight: str = "normal") -> str:
    return (f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" text-anchor="{anchor}" '
            f'font-weight="{weight}">{words}</text>')


def draw(jemalloc: list[Sample], gleaner: list[Sample], minutes: int, limit: str,
         parked: int) -> str:
    def x(seconds: float) -> float:
        return LEFT + (RIGHT - LEFT) * min(seconds / 60 / minutes, 1)

    def y(size: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * size / LIMIT

    def curve(samples: list[Sample], colour: str) -> str:
        points = " ".join(f"{x(one.seconds):.1f},{y(one.resident):.1f}" for one in samples)
        return (f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.8" '
                'stroke-linejoin="round"/>')

    title = f"Resident memory of a leaking Redis, over {minutes} minutes"
    parts = [f"<title>{title}</title>", text(LEFT, 22, title, weight="bold"),
             text(RIGHT, TOP - 8, f"{LIMIT // MIB} MiB, {limit}", anchor="end")]
    for size in range(0, LIMIT + 1, 64 * MIB):
        look = 'stroke-dasharray="6 4"' if size == LIMIT else 'stroke-opacity=".3"'
        parts += [f'<path d="M{LEFT} {y(size):.0f}H{RIGHT}" stroke="{GREY}" {look}/>',
                  text(LEFT - 8, y(size) + 5, f"{size // MIB} MiB", anchor="end")]
    parts += [text(x(minute * 60), BOTTOM + 22, f"{minute} min",
                   anchor="end" if minute == minutes else "middle")
              for minute in range(0, minutes + 1, -(-minutes // 6))]
    end, peak = jemalloc[-1], max(one.resident for one in gleaner)
    parts += [
        curve(jemalloc, RED), curve(gleaner, BLUE),
        f'<path d="M{x(end.seconds) - 5:.0f} {y(end.resident) - 5:.0f}l10 10m0 -10l-10 10" '
        f'stroke="{RED}" stroke-width="2.5"/>',
        text(min(x(end.seconds) + 12, 300), TOP - 12,
             f"jemalloc: killed after {end.seconds:.0f} s", RED, weight="bold"),
        text(RIGHT, y(peak) - 10, f"gleaner: at most {peak / MIB:.0f} MiB, "
             f"with {parked // MIB:,} MiB of leaks parked", BLUE, "end", "bold"),
    ]
    return (f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
            f'width="{WIDTH}" height="{HEIGHT}" role="img" font-family="sans-serif" '
            'font-size="14">\n' + "\n".join(parts) + "\n</svg>\n")
