"""One kind of chart, described as plain data and drawn by Matplotlib as SVG."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from resnetkit.reports.pictures import data_uri

BLUE, ORANGE, GREEN, PURPLE, GREY = "#2563eb", "#ea580c", "#059669", "#9333ea", "#94a3b8"
INK, FAINT, RULE = "#0f172a", "#556274", "#e6eaf0"

# Text stays text in the SVG, for the browser to draw; the fixed salt makes equal charts equal files.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "resnetkit",
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": RULE,
    "xtick.color": GREY,
    "xtick.labelcolor": FAINT,
    "ytick.labelcolor": FAINT,
    "ytick.left": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
WIDTH, PLOT_HEIGHT, LEGEND_ROW = 5.0, 2.35, 0.2  # inches
LEFT, RIGHT, TOP, BOTTOM = 0.72, 0.18, 0.42, 0.52

Scale = Literal["linear", "count", "percent", "powers"]  # "powers": the values are logarithms


@dataclass(frozen=True)
class Series:
    label: str  # empty for none in the legend
    x: ArrayLike
    y: ArrayLike
    colour: str = BLUE
    kind: Literal["line", "dashed", "dotted", "points", "marks", "cloud", "bars"] = "line"
    band: tuple[ArrayLike, ArrayLike] | None = None  # lowest and highest


@dataclass(frozen=True)
class Axis:
    label: str
    scale: Scale = "linear"
    limits: tuple[float | None, float | None] = (None, None)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    caption: str = ""
    legend_columns: int = 3

    @cached_property
    def svg(self) -> str:
        file = io.StringIO()
        with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser's fonts draw the text.
            self._figure().savefig(
                file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
            )
        return file.getvalue()

    @property
    def uri(self) -> str:
        return data_uri(self.svg.encode(), "image/svg+xml")

    def _figure(self) -> Figure:
        """Margins are fixed: Matplotlib's own layout would draw everything twice."""
        labelled = sum(bool(series.label) for series in self.series)
        legend_height = LEGEND_ROW * -(-labelled // self.legend_columns)
        height = TOP + legend_height + PLOT_HEIGHT + BOTTOM
        figure = Figure((WIDTH, height))
        axes = figure.add_axes(
            (LEFT / WIDTH, BOTTOM / height, 1 - (LEFT + RIGHT) / WIDTH, PLOT_HEIGHT / height)
        )
        figure.text(0.03, 1 - 0.24 / height, self.title, fontsize=10.5, fontweight="bold")
        for series in self.series:
            _draw(axes, series)
        axes.set(xlim=self.x.limits, ylim=self.y.limits)
        if self.y.scale == "percent" and self.y.limits[1] is None:  # no ticks above 100%
            axes.set_ylim(top=min(axes.get_ylim()[1], 1.005))
        _label(axes.xaxis, self.x)
        _label(axes.yaxis, self.y)
        if labelled:
            corner = (0.02, 1 - 0.3 / height)
            figure.legend(loc="upper left", bbox_to_anchor=corner, ncols=self.legend_columns, borderaxespad=0)
        return figure


def palette(count: int) -> list[str]:
    """Colours that are easy to tell apart, used again from the start if there are too few."""
    return list(islice(cycle((BLUE, ORANGE, GREEN, PURPLE, INK, "#db2777", "#ca8a04", "#0891b2")), count))


def _draw(axes: Axes, series: Series) -> None:
    x, y = np.asarray(series.x, float), np.asarray(series.y, float)
    if series.kind == "bars":
        axes.bar(x, y, color=series.colour, label=series.label)
        return
    if series.kind == "cloud":
        axes.plot(x, y, "o", color=series.colour, label=series.label, ms=4, alpha=0.45, mew=0)
        return
    axes.plot(
        x,
        y,
        color=series.colour,
        label=series.label,
        linewidth=1.6,
        linestyle={"dashed": "--", "dotted": ":", "marks": "none"}.get(series.kind, "-"),
        marker="o" if series.kind in ("points", "marks") or len(x) == 1 else "",
        markersize=5.5 if series.kind == "marks" else 3.5,
    )
    if series.band is not None:
        axes.fill_between(x, *series.band, color=series.colour, alpha=0.16, linewidth=0)


def _label(ticks: Any, axis: Axis) -> None:
    ticks.set_label_text(axis.label)
    whole = axis.scale in ("count", "powers")
    ticks.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    if axis.scale == "percent":
        ticks.set_major_formatter(lambda share, _: f"{round(100 * share, 4):g}%")
    elif axis.scale == "powers":
        ticks.set_major_formatter(lambda power, _: power_of_ten(power))


def power_of_ten(power: float) -> str:
    """`0.25`, `1e-30` or `6.3e-3`. The number itself may be past the range of a float."""
    if abs(power) < 2:
        return f"{10**power:.2g}"
    exponent, rest = divmod(round(power, 6), 1)
    return f"{10**rest:.2g}e{exponent:.0f}"
