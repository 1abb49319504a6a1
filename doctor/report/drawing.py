"""The few nodes around a faulty one, laid out in rows for the HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass

from doctor.formats.source import Link

WIDTH, HEIGHT, _GAP = 168, 40, 14
_MOST_IN_ROW, _MOST_ROWS = 3, 9


@dataclass(frozen=True)
class Box:
    link: Link
    x: float
    y: float
    is_marked: bool


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    edges: list[tuple[Box, Box]]
    width: float
    height: float


def draw_around(links: Sequence[Link], name: str) -> Drawing | None:
    """A node that a lowering replaced lives on as `name__1`, `name__2` and so on."""
    marked = [link for link in links if link.name == name or link.name.rpartition("__")[0] == name][:_MOST_ROWS]
    if not marked:
        return None
    names = {link.name for link in marked}
    before = {source for link in marked for source in link.sources}
    shown = [link for link in links if link.name in names or link.name in before or names.intersection(link.sources)]
    depths: dict[str, int] = {}
    rows: dict[int, list[Link]] = {}
    for link in sorted(shown, key=lambda link: (link.name not in before - names, link.name not in names)):
        depth = 1 + max((depths.get(source, -1) for source in link.sources), default=-1)
        if link.name not in depths and (link.name in names or len(rows.get(depth, ())) < _MOST_IN_ROW):
            depths[link.name] = depth
            rows.setdefault(depth, []).append(link)
    width = max(map(len, rows.values())) * (WIDTH + _GAP)
    boxes = {
        link.name: Box(
            link,
            (width - len(row) * (WIDTH + _GAP) + _GAP) / 2 + n * (WIDTH + _GAP),
            2 + depth * (HEIGHT + _GAP),
            link.name in names,
        )
        for depth, row in rows.items()
        for n, link in enumerate(row)
    }
    edges = [(boxes[source], box) for box in boxes.values() for source in box.link.sources if source in boxes]
    return Drawing(list(boxes.values()), edges, width, (max(rows) + 1) * (HEIGHT + _GAP) - _GAP + 4)
