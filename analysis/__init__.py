"""What one asks of a fit: plots, metrics, baselines and the papers' protocols."""

from typing import TYPE_CHECKING, Any

from cobayes.analysis.baselines import (
    absent_cells,
    count_product,
    hide_cells,
    hide_entries,
    independence,
    ridge_offsets,
)
from cobayes.analysis.comparing import compare
from cobayes.analysis.estimators import PAIR_METHODS, compare_methods, estimate_pairs
from cobayes.analysis.fit_plots import plot_calibration, plot_elbo, plot_flow, plot_predictive, plot_roc
from cobayes.analysis.metrics import (
    auc,
    average_precision,
    calibration,
    class_coverage,
    cooccurrence_error,
    interval_coverage,
    pair_errors,
    purity,
    rmse,
    true_tables,
)
from cobayes.analysis.tables import goodman_table, independent_table, raked_table
from cobayes.inference.core.diagnosis import adjusted_rand_index
from cobayes.inference.report.area_plots import plot_areas, plot_rates
from cobayes.inference.report.block_plots import plot_blocks, plot_cluster_sizes, plot_coassignment, plot_matrix
from cobayes.inference.report.hierarchy import plot_hierarchy
from cobayes.inference.report.outcome_pages import plot_outcome
from cobayes.inference.report.pair_plots import plot_crosstab, plot_lift, plot_pairs

if TYPE_CHECKING:
    from cobayes.analysis.coclustering import Coclustering

__all__ = [
    "PAIR_METHODS",
    "Coclustering",
    "absent_cells",
    "adjusted_rand_index",
    "auc",
    "average_precision",
    "calibration",
    "class_coverage",
    "compare",
    "compare_methods",
    "cooccurrence_error",
    "count_product",
    "estimate_pairs",
    "goodman_table",
    "hide_cells",
    "hide_entries",
    "independence",
    "independent_table",
    "interval_coverage",
    "pair_errors",
    "plot_areas",
    "plot_blocks",
    "plot_calibration",
    "plot_cluster_sizes",
    "plot_coassignment",
    "plot_crosstab",
    "plot_elbo",
    "plot_flow",
    "plot_hierarchy",
    "plot_lift",
    "plot_matrix",
    "plot_outcome",
    "plot_pairs",
    "plot_predictive",
    "plot_rates",
    "plot_roc",
    "purity",
    "raked_table",
    "ridge_offsets",
    "rmse",
    "true_tables",
]


def __getattr__(name: str) -> Any:
    """scikit-learn takes a second to import, so its estimator waits until it is asked for."""
    if name != "Coclustering":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cobayes.analysis.coclustering import Coclustering

    return Coclustering
