"""How every figure looks, and how it becomes a file."""

import io
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from hbiqtl.errors import InputError
from hbiqtl.result import printable

log = logging.getLogger(__name__)

INK, SLATE, GREY, MIST, PALE = "#1f2933", "#52606d", "#9aa5b1", "#cbd2d9", "#e4e7eb"
ACCENT, LIGHT_ACCENT = "#5674c4", "#b4c0e6"
"""For what is no cell type, so that the colours below keep one meaning."""
# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, VERMILION, SKY, ORANGE = "#0072b2", "#d55e00", "#56b4e9", "#e69f00"
_DISTINCT = (BLUE, ORANGE, "#009e73", "#cc79a7", SKY, VERMILION, "#6b5b00")

NEG_LOG10_P = "\N{MINUS SIGN}log\N{SUBSCRIPT ONE}\N{SUBSCRIPT ZERO} p"
TIMES = "\N{MULTIPLICATION SIGN}"
HALF, FULL = 5.0, 10.4
"""Widths in inches; the page shows an inch as 96 pixels."""
LONGEST_LABEL, NAMED_PEAKS = 36, 6
INCHES_PER_LETTER = 0.065

_RC: dict[Any, Any] = {
    # Without this, two dollar signs in a name would start a formula.
    "text.parse_math": False,
    "font.family": ["sans-serif", "DejaVu Sans"],
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "figure.titlesize": 10.5,
    "figure.titleweight": "bold",
    "figure.labelsize": 9,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), GREY),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.4,
    # Text stays text, for editors and for the browser's own fonts.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "hbiqtl",
}
_UNDATED = {"png": None, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


class NothingToDrawError(InputError):
    """The results hold nothing for a figure. The page prints the message, so it has no path."""


def render(draw: Callable[[], Figure], form: str, dpi: int) -> bytes:
    """The same bytes for the same results, whatever the user's matplotlibrc says."""
    file = io.BytesIO()
    with mpl.rc_context(), warnings.catch_warnings(record=True) as caught:
        mpl.rcdefaults()
        mpl.rcParams.update(_RC)
        warnings.filterwarnings("always", "Glyph .* missing")
        draw().savefig(file, format=form, dpi=dpi, metadata=_UNDATED[form])
    for message in dict.fromkeys(str(one.message) for one in caught):
        if not (form == "svg" and message.startswith("Glyph")):
            log.warning("%s", message)
    return file.getvalue()


def new_figure(width: float, height: float, labels: Iterable[str] = ()) -> Figure:
    """labels: names at the side of the plot, which widen the figure if they are long."""
    extra = max(max(map(len, labels), default=0) - 12, 0) * INCHES_PER_LETTER
    return Figure(figsize=(width + extra, height), layout="constrained")


def short(name: str, most: int = LONGEST_LABEL) -> str:
    """Names often differ only at their end, so it is the middle that goes."""
    name = printable(name)
    if len(name) <= most:
        return name
    tail = most // 3
    return f"{name[: most - tail - 1]}\N{HORIZONTAL ELLIPSIS}{name[-tail:]}"


def short_names(names: Iterable[str], most: int = LONGEST_LABEL) -> dict[str, str]:
    """Labels that stay distinct."""
    labels = {name: short(name, most) for name in names}
    uses = Counter(labels.values())
    return {
        name: label if uses[label] == 1 else f"{short(name, most - 5)} [{i}]"
        for i, (name, label) in enumerate(labels.items(), 1)
    }


def palette(names: Sequence[str]) -> dict[str, str]:
    """No more than seven colours are told apart by everyone, so further names share one ramp."""
    if len(names) <= len(_DISTINCT):
        return dict(zip(names, _DISTINCT, strict=False))
    ramp = mpl.colormaps["viridis"](np.linspace(0.2, 0.88, len(names)))
    return dict(zip(names, map(to_hex, ramp), strict=True))


def name_rows(axes: Axes, labels: Iterable[str]) -> np.ndarray:
    """Label rows from the top down, and return their heights."""
    labels = list(labels)
    rows = np.arange(len(labels))
    axes.set_yticks(rows, labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return rows


def count_axis(axis: mpl.axis.Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def points(axes: Axes, x: Any, y: Any, colour: str, size: float = 3, **more: Any) -> None:
    """A cloud of one colour. Rasterised, so that a vector file stays small."""
    axes.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, rasterized=True, **more)


def thinned(x: np.ndarray, y: np.ndarray, columns: int, rows: int) -> np.ndarray:
    """Indices of one point in each occupied cell of a grid finer than the eye."""
    if not len(x):
        return np.empty(0, int)
    column = ((x - x.min()) / (np.ptp(x) or 1) * columns).astype(np.int64)
    row = ((y - y.min()) / (np.ptp(y) or 1) * rows).astype(np.int64)
    holder = np.full((columns + 1, rows + 1), -1)
    holder[column, row] = np.arange(len(x))
    return holder[holder >= 0]


def name_peaks(axes: Axes, x: np.ndarray, y: np.ndarray, names: Iterable[str]) -> None:
    """The strongest come first, and are named only where no stronger lies near."""
    share = (x - axes.get_xlim()[0]) / np.ptp(axes.get_xlim())
    clear = (
        (i, name) for i, name in enumerate(names) if (np.abs(share[:i] - share[i]) > 0.13).all()
    )
    for i, name in islice(clear, NAMED_PEAKS):
        side = "left" if share[i] < 0.05 else "right" if share[i] > 0.95 else "center"
        axes.annotate(name, (x[i], y[i]), (0, 4), textcoords="offset points", ha=side, size=8)


def key(label: str, colour: str = SLATE, marker: str = "o", **more: Any) -> Line2D:
    """An entry for a legend."""
    look: dict[str, Any] = {"linestyle": "", "markersize": 6} | more
    return Line2D([], [], color=colour, marker=marker, label=label, **look)


def legend_below(figure: Figure, keys: Sequence[Any], columns: int | None = None) -> None:
    figure.legend(handles=keys, loc="outside lower center", ncols=columns or len(keys))
