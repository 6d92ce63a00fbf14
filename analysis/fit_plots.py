"""Plots of how a fit went and how well it predicts. Each takes ``ax=`` and returns the axes."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from cobayes.analysis import metrics
from cobayes.analysis.drawing import INK, MUTED, axes_for, plain
from cobayes.data import InputError
from cobayes.inference import BlockFit, Fit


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
