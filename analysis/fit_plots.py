"""Plots of how a fit went and how well it predicts. Each takes ``ax=`` and returns the axes."""

import itertools
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from cobayes.analysis import metrics
from cobayes.data import InputError
from cobayes.data.core.errors import require_choice, tails
from cobayes.inference import BlockFit, Fit
from cobayes.inference.report.area_plots import plot_bands
from cobayes.inference.report.drawing import ACCENT, INK, MOST_TICKS, MUTED, axes_for, label_ticks, note, plain
from cobayes.inference.report.flow import plot_moves


def plot_elbo(result: Fit, *, ax: Any = None) -> Any:
    """The objective along each restart, with the best one dark."""
    if result.runs[0].external:
        raise InputError("This fit comes from a run of your own, whose losses it does not hold. Plot those instead.")
    ax = axes_for(ax)
    for at, run in reversed(list(enumerate(result.runs))):
        label = {0: "best restart", 1: "other restarts"}.get(at)
        ax.plot(
            np.arange(1, len(run.history) + 1), run.history, ".-", markersize=3, color=MUTED if at else INK, label=label
        )
    if len(result.runs) > 1:
        ax.legend(frameon=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    unit = "sweep" if isinstance(result, BlockFit) else "round of steps"
    ax.set(xlabel=unit, ylabel="ELBO" if result.method in ("vb", "svi") else "log joint")
    return ax


def plot_flow(result: Any, variable: Any = None, given: Any = None, *, ax: Any = None) -> Any:
    """Bands from each row to each column, as wide as their people. A band is pale if its interval is wider than it.

    For a dynamic block model, the bands go from each step's clusters to the next's, and ``variable`` is the axis.
    """
    return plot_moves(result, variable, ax) if isinstance(result, BlockFit) else plot_bands(result, variable, given, ax)


def plot_predictive(
    exported: Any, var_name: str | None = None, *, top: int = 30, level: float = 0.9, ax: Any = None
) -> Any:
    """A posterior predictive check of each pair, cell or record in ``result.to_arviz()``.

    It shows what was observed against the interval of its replicas, for the ``top`` that are most surprising.
    """
    if not hasattr(exported, "posterior_predictive"):
        raise InputError(
            "plot_predictive needs result.to_arviz() of a fit that has observations. A saved fit keeps its records "
            "only with include_data=True."
        )
    names = list(exported.posterior_predictive.data_vars)
    var_name = var_name or next((name for name in names if name != "present"), names[0])
    require_choice("var_name", var_name, names)
    observed = exported.observed_data[var_name]
    seen, labels = (
        observed.to_numpy().ravel(),
        [" | ".join(map(str, at)) for at in itertools.product(*(observed[dim].to_numpy() for dim in observed.dims))],
    )
    replicas = exported.posterior_predictive[var_name].to_numpy().reshape(-1, len(seen))
    low, high = np.quantile(replicas, tails(level), axis=0, method="nearest")
    tail = np.minimum((replicas <= seen).mean(axis=0), (replicas >= seen).mean(axis=0))
    gaps = np.abs(seen - replicas.mean(axis=0)) / (replicas.std(axis=0) + 1e-300)
    shown, is_outside = np.lexsort([-gaps, tail])[:top], (seen < low) | (seen > high)
    ax, rows = axes_for(ax, (7.6, 2.2 + 0.2 * min(len(shown), MOST_TICKS))), np.arange(len(shown))
    ax.hlines(rows, low[shown], high[shown], color=MUTED, linewidth=5, label=f"{level:.0%} of replicas")
    ax.plot([low[shown], high[shown]], [rows, rows], "o", color=MUTED, markersize=4)  # so that one of no width shows
    for chosen, colour, label in ((~is_outside, INK, "observed"), (is_outside, ACCENT, "observed, outside")):
        ax.plot(seen[shown][chosen[shown]], rows[chosen[shown]], "o", color=colour, markersize=5, label=label)
    label_ticks(ax.yaxis, [labels[at] for at in shown])
    ax.set(xlabel=plain(var_name), ylim=(len(shown) - 0.4, -0.6))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=8)
    share = f"Of all, {is_outside.mean():.0%} are outside; up to {1 - level:.0%} should be."
    if var_name == "present":  # the export picks cells for being present, and an unlikely one is always outside
        share = "To check the chances of presence, use plot_calibration."
    picked = " Some would be outside by chance." * (len(shown) < len(seen))
    note(ax, f"The {len(shown):,} most surprising of {len(seen):,}.{picked}", share)
    return ax


def plot_roc(truth: Any, scores: Any, *, label: str = "model", ax: Any = None) -> Any:
    """The ROC curve of scores for presence. Call it again with the same ``ax`` to compare models."""
    ax, curve = axes_for(ax, (5.0, 4.8)), metrics.roc_curve(truth, scores)
    ax.plot([0, 1], [0, 1], color=MUTED, linewidth=1)
    ax.plot(*curve.to_numpy().T, label=f"{plain(label)} (AUC {metrics.auc(truth, scores):.3f})")
    ax.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(0, 1), ylim=(0, 1.01))
    ax.legend(loc="lower right", frameon=False)
    return ax


def plot_calibration(truth: Any, chances: Any, *, bins: int = 10, label: str = "model", ax: Any = None) -> Any:
    """The share of cells present against their predicted probability, with two standard errors."""
    ax, table = axes_for(ax, (5.0, 4.8)), metrics.calibration(truth, chances, bins)
    error = 2 * np.sqrt(table["predicted"] * (1 - table["predicted"]) / table["cells"])
    ax.plot([0, 1], [0, 1], color=MUTED, linewidth=1)
    ax.errorbar(table["predicted"], table["observed"], error, marker="o", markersize=4, capsize=2, label=plain(label))
    ax.set(xlabel="predicted probability", ylabel="share present", xlim=(0, 1), ylim=(0, 1))
    ax.legend(loc="upper left", frameon=False)
    return ax
