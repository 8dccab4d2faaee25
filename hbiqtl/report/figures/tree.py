"""A lineage drawn from left to right, its leaves on rows 0, 1, ... in their own order."""

from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.axes import Axes

from hbiqtl.models.lineage import Lineage
from hbiqtl.report.figures.style import SLATE


class Placed(NamedTuple):
    node: Lineage
    x: float
    y: float


def depth(node: Lineage) -> int:
    return max((1 + depth(child) for child in node.children), default=0)


def draw_tree(axes: Axes, tree: Lineage) -> list[Placed]:
    """The leaves are at x = 0 and each node one unit left of its deepest child."""
    placed = list(_draw(axes, tree, tree.leaves))
    axes.set_xlim(-depth(tree) - 0.2, 0.05)
    axes.set_ylim(len(tree.leaves) - 0.4, -0.6)
    axes.set_axis_off()
    return placed


def _draw(axes: Axes, node: Lineage, leaves: tuple[str, ...]) -> Iterator[Placed]:
    """Yields the node itself last."""
    children = []
    for child in node.children:
        below = list(_draw(axes, child, leaves))
        children.append(below[-1])
        yield from below
    x = -depth(node)
    y = (children[0].y + children[-1].y) / 2 if children else leaves.index(node.label)
    for one in children:
        axes.plot([x, x, one.x], [y, one.y, one.y], color=SLATE, linewidth=1.1)
    yield Placed(node, x, y)
