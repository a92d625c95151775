"""The box plots of a scenario, laid out like its transition table."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from mrpei.core.errors import format_count
from mrpei.study.methods import METHODS

# Okabe and Ito's hues. Lightness and position also identify a method, for greyscale print.
_COLOURS = dict(zip(METHODS, ("#F9DFA0", "#E69F00", "#FFFFFF", "#8FCDF0", "#0072B2"), strict=True))
_LETTERS = dict(zip(METHODS, "ABCDE", strict=True))


def plot_differences(cells: pd.DataFrame, fits: pd.DataFrame, title: str) -> Figure:
    """Draw a panel for each cell, with a box for each method. A row's panels share their scale."""
    rows, columns = cells["from"].unique(), cells["to"].unique()
    methods = list(fits["method"].unique())
    figure = Figure(figsize=(10, 1.5 + 1.25 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), len(columns), sharey="row", squeeze=False)
    by_cell = cells.groupby(["from", "to"])
    for row, row_panels in zip(rows, panels, strict=True):
        for column, panel in zip(columns, row_panels, strict=True):
            _draw_cell(panel, by_cell.get_group((row, column)), methods)
            panel.set_facecolor("0.94" if row == column else "white")
        row_panels[0].set_ylabel(f"from {row}")
    for column, panel in zip(columns, panels[0], strict=True):
        panel.set_title(f"to {column}", fontsize="medium")
    figure.align_ylabels()
    data_sets = format_count(fits["data_set"].nunique(), "data set")
    figure.suptitle(f"{title}\nEstimated minus true voters in {data_sets}")
    keys = [_make_legend_patch(method, fits[fits["method"].eq(method)]) for method in methods]
    figure.legend(
        handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize="small"
    )
    return figure


def _draw_cell(panel: Axes, cell: pd.DataFrame, methods: list[str]) -> None:
    panel.axhline(0, color="0.45", linewidth=0.8, zorder=1)
    boxes = panel.boxplot(
        [cell.loc[cell["method"].eq(method), "difference"] for method in methods],
        widths=0.7,
        patch_artist=True,
        showcaps=False,
        boxprops={"linewidth": 0.6},
        whiskerprops={"linewidth": 0.6},
        medianprops={"color": "black", "linewidth": 1.1},
        flierprops={"marker": ".", "markersize": 2, "markerfacecolor": "black"},
    )
    for box, method in zip(boxes["boxes"], methods, strict=True):
        box.set_facecolor(_COLOURS[method])
    panel.set_xticks(range(1, len(methods) + 1), [_LETTERS[method] for method in methods])
    panel.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}".replace("-", "−")))
    panel.tick_params(labelsize="small", length=0)
    panel.spines[:].set_color("0.8")
    panel.label_outer()


def _make_legend_patch(method: str, fits: pd.DataFrame) -> Patch:
    convergence = f"{fits['converged'].sum()} of {len(fits)} converged"
    label = f"{_LETTERS[method]}: {METHODS[method].title}\n{convergence}"
    return Patch(facecolor=_COLOURS[method], edgecolor="black", linewidth=0.6, label=label)
