"""Scores against a known truth."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data import InputError
from cobayes.data.core.labels import require_columns, require_known

CELLS = ["neither", "only_b", "only_a", "both"]


def true_tables(pairs: pd.DataFrame, everyone: pd.DataFrame) -> pd.DataFrame:
    """The true four counts of each row of ``pairs``, from complete 0/1 records with a column an item."""
    require_columns(pairs, ["item_a", "item_b"], "pairs")
    a, b = (require_known(everyone.columns, pairs[side], "item") for side in ("item_a", "item_b"))
    if everyone.isna().any(axis=None):
        raise InputError("The truth must be complete records. Drop the rows that have blanks.")
    named, places = np.unique(np.concatenate([a, b]), return_inverse=True)
    records, (a, b) = everyone.iloc[:, named].to_numpy(dtype=float), np.split(places, 2)
    both, totals = (records.T @ records)[a, b], records.sum(axis=0)
    cells = [len(records) - totals[a] - totals[b] + both, totals[b] - both, totals[a] - both, both]
    return pd.DataFrame(dict(zip(CELLS, cells, strict=True)), index=pairs.index)


def pair_errors(pairs: pd.DataFrame, everyone: pd.DataFrame) -> pd.Series:
    """Each pair's absolute error, summed over its four cell probabilities.

    An estimate with all four cells is scored on them; one with only ``both`` is taken to meet the totals.
    """
    truth = true_tables(pairs, everyone)
    if set(CELLS) <= set(pairs.columns):
        return (pairs[CELLS] - truth).abs().sum(axis=1) / len(everyone)
    return 4 * (pairs["both"] - truth["both"]).abs() / len(everyone)


def cooccurrence_error(pairs: pd.DataFrame, everyone: pd.DataFrame) -> float:
    """The mean of `pair_errors`: Eq. 11 of Iwata and Marumo (2020).

    Examples
    --------
    >>> everyone = pd.DataFrame({"tea": [1, 1, 0, 0], "jam": [1, 1, 0, 0]})
    >>> cooccurrence_error(pd.DataFrame({"item_a": ["tea"], "item_b": ["jam"], "both": [1.0]}), everyone)
    1.0
    """
    return float(pair_errors(pairs, everyone).mean())


def interval_coverage(truth: Any, low: Any, high: Any) -> float:
    """The share of true values inside their intervals, ends included."""
    return float(np.mean((np.asarray(low) <= np.asarray(truth)) & (np.asarray(truth) <= np.asarray(high))))


def _scikit() -> Any:
    from sklearn import metrics  # it takes a second to import

    return metrics


def _outcomes(truth: Any, scores: Any) -> tuple[np.ndarray, np.ndarray]:
    present, scores = np.asarray(truth, dtype=bool), np.asarray(scores, dtype=float)
    if present.shape != scores.shape or present.all() or not present.any() or np.isnan(scores).any():
        raise InputError("Give one score for each outcome, with at least one present and one absent.")
    return present, np.nan_to_num(scores, posinf=1e300, neginf=-1e300)


def auc(truth: Any, scores: Any) -> float:
    """The area under the ROC curve; ties count half.

    Examples
    --------
    >>> auc([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    return float(_scikit().roc_auc_score(*_outcomes(truth, scores)))


def roc_curve(truth: Any, scores: Any) -> pd.DataFrame:
    """The ``false_positive_rate`` and ``true_positive_rate`` at each distinct score, from the highest down."""
    wrong, right, _ = _scikit().roc_curve(*_outcomes(truth, scores), drop_intermediate=False)
    return pd.DataFrame({"false_positive_rate": wrong, "true_positive_rate": right})


def average_precision(truth: Any, scores: Any) -> float:
    """The area under the precision-recall curve, as a sum over thresholds."""
    return float(_scikit().average_precision_score(*_outcomes(truth, scores)))


def calibration(truth: Any, chances: Any, bins: int = 10) -> pd.DataFrame:
    """For equal bins of probability: the mean ``predicted``, the share ``observed``, and the number of ``cells``."""
    present, chances = _outcomes(truth, chances)
    groups = pd.DataFrame({"predicted": chances, "observed": present}).groupby(
        np.minimum(chances * bins, bins - 1).astype(int)
    )
    return groups.mean().assign(cells=groups.size()).reset_index(drop=True)


def rmse(truth: Any, predicted: Any) -> float:
    """The root mean squared error, over the true values that are not blank."""
    truth, predicted = np.asarray(truth, dtype=float), np.asarray(predicted, dtype=float)
    return float(np.sqrt(np.mean((truth - predicted)[~np.isnan(truth)] ** 2)))


def _class_counts(clusters: pd.DataFrame, classes: pd.Series | pd.DataFrame) -> tuple[pd.DataFrame, int]:
    table = pd.get_dummies(classes) if isinstance(classes, pd.Series) else classes
    rows = table.iloc[require_known(table.index, clusters["label"], "label")]
    return rows.groupby(clusters["cluster"].to_numpy()).sum(), len(rows)


def purity(clusters: pd.DataFrame, classes: pd.Series | pd.DataFrame) -> float:
    """The share of labels that have their cluster's commonest class (Suzuki et al. 2012, Section 4.2).

    ``clusters`` is a fit's table; ``classes`` is a class for each label, or 0/1 columns if a label can have several.
    """
    counts, size = _class_counts(clusters, classes)
    return float(counts.max(axis=1).sum() / size)


def class_coverage(clusters: pd.DataFrame, classes: pd.Series | pd.DataFrame) -> int:
    """How many classes are the commonest of some cluster: the coverage of Suzuki et al. (2012)."""
    return int(_class_counts(clusters, classes)[0].idxmax(axis=1).nunique())
