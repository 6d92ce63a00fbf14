"""Should a co-occurrence fit be trusted? Cross-validation on the records, and the records against the totals."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from cobayes.data import Aggregates
from cobayes.data.core.errors import listing
from cobayes.inference.core.diagnosis import Diagnosis, Finding

_ITEMS = 100
_FEWEST = 4


def check(data: Aggregates, estimate: Callable[[Aggregates], np.ndarray], folds: int, seed: int) -> Diagnosis:
    """``estimate`` refits the model, and gives its matrix of counts with both."""
    if len(data.records) < _FEWEST:
        text = (
            f"With {len(data.records)} record(s) nothing can be checked: the estimates rest on the priors. {_FEWEST} "
            "is the least."
        )
        return Diagnosis(
            [Finding("records", None, text, {"beats_independence": None, "features_help": None, "sample_agrees": None})]
        )
    return Diagnosis([*_cross_validate(_most_varied(data), estimate, folds, seed), _against_totals(data)])


def _most_varied(data: Aggregates) -> Aggregates:
    kept = np.sort(np.argsort(-data.shares * (1 - data.shares), kind="stable")[:_ITEMS])
    features = None if data.features is None else data.features.iloc[kept]
    tables = {name: getattr(data, name).iloc[:, kept] for name in ("records", "validation")}
    return data.replace(totals=data.totals.iloc[kept], features=features, **tables)


def _scores(data: Aggregates, both: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each record's log probability, averaged over its pairs. Half a person is added to each cell."""
    totals, records = data.totals.to_numpy(), data.records.to_numpy()[rows]
    has, lacks, apart = 1.0 * (records == 1), 1.0 * (records == 0), 1 - np.eye(len(totals))
    cells = [(has, has, both), (has, lacks, totals[:, None] - both), (lacks, has, totals - both)]
    cells.append((lacks, lacks, data.population - totals[:, None] - totals + both))
    logs = sum(
        ((left @ (np.log((cell.clip(min=0) + 0.5) / (data.population + 2)) * apart)) * right).sum(axis=1)
        for left, right, cell in cells
    )
    return logs / apart.sum()


def _mean_and_error(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    return mean, float(np.sqrt(np.average((values - mean) ** 2, weights=weights) / max(weights.sum() - 1, 1e-9)))


def _verdict(gains: np.ndarray, weights: np.ndarray) -> tuple[bool | None, float, str]:
    mean, error = _mean_and_error(gains, weights)
    verdict = None if abs(mean) <= 1.65 * error else mean > 0
    return verdict, mean, f"(held-out log score {mean:+.2g} a pair, standard error {error:.2g})"


def _cross_validate(
    data: Aggregates, estimate: Callable[[Aggregates], np.ndarray], folds: int, seed: int
) -> list[Finding]:
    size, totals = len(data.records), data.totals.to_numpy()
    variants = [data, data.replace(features=None)] if data.feature_matrix.size else [data]
    scores, fold_of = np.zeros((len(variants), size)), np.random.default_rng(seed).permutation(size) % folds
    for fold in np.unique(fold_of):
        for at, variant in enumerate(variants):
            both = estimate(variant.keep_records(np.flatnonzero(fold_of != fold)))
            scores[at, fold_of == fold] = _scores(data, both, fold_of == fold)
    independent = _scores(data, np.outer(totals, totals) / data.population, np.arange(size))
    verdict, gain, figures = _verdict(scores[0] - independent, data.record_weights)
    text = {
        True: "The model beats independence on held-out records {}.",
        None: "The records cannot tell the model from independence {}. Mind the intervals, or get more records.",
        False: "The model does worse than independence on held-out records {}. Do not rely on its lifts.",
    }[verdict]
    findings = [Finding("independence", verdict, text.format(figures), {"beats_independence": verdict, "gain": gain})]
    if len(variants) == 1:
        return [*findings, Finding("features", None, "There are no features that vary.", {"features_help": None})]
    verdict, gain, figures = _verdict(scores[0] - scores[1], data.record_weights)
    text = {
        True: "The features helped {}.",
        None: "The features made no clear difference {}.",
        False: "The features did harm {}. Fit without them.",
    }[verdict]
    return [
        *findings,
        Finding("features", verdict, text.format(figures), {"features_help": verdict, "feature_gain": gain}),
    ]


def _against_totals(data: Aggregates) -> Finding:
    records, weights, shares = data.records.to_numpy(), data.record_weights, data.shares
    known = ~np.isnan(records)
    excess, error = _mean_and_error(np.nansum(records - shares, axis=1), weights)
    expected = float(np.average(known @ shares, weights=weights))
    # A sample can miss the few large baskets, and so understate its own error; chance alone sets a floor.
    error = max(error, float(np.sqrt(np.average(known @ (shares * (1 - shares)), weights=weights) / weights.sum())))
    skewed = abs(excess) > stats.t.ppf(0.995, max(1.0, weights.sum() - 1)) * error + 1e-9
    counted = stats.binom(np.ceil(weights @ known - 1e-9), shares)
    held = weights @ np.nan_to_num(records)
    odd = data.items[
        np.minimum(counted.cdf(np.ceil(held - 1e-9)), counted.sf(np.floor(held + 1e-9) - 1)) < 0.005 / len(shares)
    ]
    text = f"The records hold {expected + excess:.3g} items each, where the totals imply {expected:.3g}."
    if skewed:
        text += f" The sample disagrees with the totals: it leans to {'heavy' if excess > 0 else 'light'} buyers."
    if len(odd):
        text += f" It disagrees with the totals of {listing(odd)}."
    agrees = not skewed and not len(odd)
    text += " That is within chance." if agrees else " Give it survey weights, or expect biased lifts."
    return Finding(
        "sample",
        agrees,
        text,
        {"sample_agrees": agrees, "basket_size": expected + excess, "expected_basket_size": expected},
    )
