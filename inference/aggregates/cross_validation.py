"""Should a fit be trusted? Cross-validation on the records, and the records against the totals."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from cobayes.data import Aggregates, Margins
from cobayes.data.core.constraints import rake
from cobayes.data.core.errors import listing
from cobayes.inference.aggregates.contradictions import surprises
from cobayes.inference.core.diagnosis import Diagnosis, Finding
from cobayes.models.families.pairs import both_at

_ITEMS = 100
FEWEST = 4


def check(data: Aggregates, estimate: Callable[[Aggregates], np.ndarray], folds: int, seed: int) -> Diagnosis:
    """``estimate`` refits the model, and gives each segment's matrix of counts with both."""
    if len(data.records) < FEWEST:
        return Diagnosis([_too_few()])
    varied = np.sort(np.argsort(-data.shares * (1 - data.shares), kind="stable")[:_ITEMS])
    return Diagnosis([*_cross_validate(data.keep_items(varied), estimate, folds, seed), against_totals(data)])


def _too_few() -> Finding:
    text = f"The checks need {FEWEST} records or more, so the estimates rest on the priors."
    return Finding("records", None, text, {"beats_independence": None, "features_help": None, "sample_agrees": None})


def check_table(
    data: Margins, estimate: Callable[[Margins, Any], list[np.ndarray]], folds: int, seed: int
) -> list[Finding]:
    """``estimate`` refits the model, and gives the flattened table of each of some pairs of variables."""
    if len(data.records) < FEWEST:
        return [_too_few()]
    records, weights = data.records.to_numpy(), data.record_weights
    pairs = list(itertools.islice(itertools.combinations(range(len(data.shape)), 2), 300))
    gains, fold_of = np.zeros(len(records)), np.random.default_rng(seed).permutation(len(records)) % folds
    for held in (fold_of == fold for fold in np.unique(fold_of)):
        for axes, table in zip(pairs, estimate(data.keep_records(np.flatnonzero(~held)), pairs), strict=True):
            table, rows = table.reshape(data.shape[axes[0]], -1) + 0.5, held & ~np.isnan(records[:, axes]).any(axis=1)
            if data.outside:  # other people have the same odds ratios, and the margins of the records that were fitted
                own = [data.tally([axis], records[~held]) + 0.5 for axis in axes]
                table = rake(table, [each / each.sum() for each in own])
            lifts = table * table.sum() / np.outer(table.sum(axis=1), table.sum(axis=0))
            gains[rows] += np.log(lifts[tuple(records[rows][:, axes].astype(int).T)]) / len(pairs)
    return [_against_independence(gains, weights), against_margins(data)]


def against_margins(data: Margins) -> Finding:
    """Whether the records have each level as often as the margins say."""
    records, weights, odd = data.records.to_numpy(), data.record_weights, []
    for axis, name in enumerate(data.variables):
        known = ~np.isnan(records[:, axis])
        seen, shares = (
            np.bincount(records[known, axis].astype(int), weights[known], data.shape[axis]),
            data.known[(axis,)] / data.population,
        )
        odd += [name] * bool(
            surprises(seen, np.full(len(seen), seen.sum()), shares, shares).min() < 0.005 / sum(data.shape)
        )
    text = f"The sample disagrees with the margins of {listing(odd)}." if odd else "The sample agrees with the margins."
    return _sample(data, not odd, text, {})


def _against_independence(gains: np.ndarray, weights: np.ndarray) -> Finding:
    verdict, gain, figures = _verdict(gains, weights)
    text = {
        True: "The model beats independence on held-out records {}.",
        None: "The records cannot tell the model from independence {}. Mind the intervals, or get more records.",
        False: "The model does worse than independence on held-out records {}. Do not rely on its lifts.",
    }[verdict]
    return Finding("independence", verdict, text.format(figures), {"beats_independence": verdict, "gain": gain})


def _sample(data: Aggregates | Margins, agrees: bool, text: str, figures: dict[str, Any]) -> Finding:
    advice = (
        "The fit allows for that."
        if data.outside
        else "Give it survey weights or outside=True, or expect biased lifts."
    )
    ok = agrees or (None if data.outside else False)
    return Finding("sample", ok, text if agrees else f"{text} {advice}", {"sample_agrees": agrees} | figures)


def _scores(data: Aggregates, tables: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each record's log probability under its segment's counts, averaged over its pairs."""
    sizes, scores = [*data.published.sizes, data.population], np.zeros(len(data.records))
    for segment in np.unique(data.record_segments[rows]):
        both, own = [*tables, tables.sum(axis=0)][segment], data.record_segments == segment
        cells = _cells(both, both.diagonal(), sizes[segment])
        records = data.records.to_numpy()
        if data.outside:  # other people have the same odds ratios, and the shares of the records that were fitted
            shares = (np.nansum(records[own & ~rows], axis=0) + 0.5) / (
                np.isfinite(records[own & ~rows]).sum(axis=0) + 1
            )
            odds_ratios = cells[0] * cells[3] / (cells[1] * cells[2])
            cells = _cells(1e6 * both_at(odds_ratios, shares[:, None], shares, 1.0), 1e6 * shares, 1e6)
        answers, apart = [1.0 * (records[own & rows] == answer) for answer in (1, 0)], 1 - np.eye(len(both))
        pairs = zip(itertools.product(answers, repeat=2), cells, strict=True)
        logs = [((left @ (np.log(cell) * apart)) * right).sum(axis=1) for (left, right), cell in pairs]
        scores[own & rows] = np.sum(logs, axis=0) / apart.sum()
    return scores[rows]


def _cells(both: np.ndarray, totals: np.ndarray, size: float) -> np.ndarray:
    """The shares with both, only the first, only the second and neither. Half a person is added to each."""
    counts = [both, totals[:, None] - both, totals - both, size - totals[:, None] - totals + both]
    return (np.clip(counts, 0, None) + 0.5) / (size + 2)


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
    size, (sizes, totals, *_) = len(data.records), data.published
    variants = [data, data.replace(features=None)] if data.feature_matrix.size else [data]
    scores, fold_of = np.zeros((len(variants), size)), np.random.default_rng(seed).permutation(size) % folds
    independent, is_total = np.zeros(size), np.eye(len(data.items), dtype=bool)
    apart = np.where(is_total, totals[:, None], totals[:, None] * totals[..., None] / sizes[:, None, None])
    for rows in (fold_of == fold for fold in np.unique(fold_of)):
        independent[rows] = _scores(data, apart, rows)
        for at, variant in enumerate(variants):
            scores[at, rows] = _scores(data, estimate(variant.keep_records(np.flatnonzero(~rows))), rows)
    findings = [_against_independence(scores[0] - independent, data.record_weights)]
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


def against_totals(data: Aggregates) -> Finding:
    """Whether the records have as many items, and each as often, as the totals say."""
    records, weights, (sizes, totals, low, high, _) = data.records.to_numpy(), data.record_weights, data.published
    known, shares = ~np.isnan(records), np.vstack([totals / sizes[:, None], data.shares])[data.record_segments]
    known &= ~(low < high).any(axis=0)  # an uncertain total is no measure of the records
    records = np.where(known, records, np.nan)
    excess, error = _mean_and_error(np.nansum(records - shares, axis=1), weights)
    expected = float(np.average((known * shares).sum(axis=1), weights=weights))
    # A sample can miss the few large baskets, and so understate its own error; chance alone sets a floor.
    error = max(error, float(np.sqrt(weights @ (known * shares * (1 - shares)).sum(axis=1)) / weights.sum()))
    skewed = abs(excess) > stats.t.ppf(0.995, max(1.0, weights.sum() - 1)) * error + 1e-9
    counted = stats.binom(
        np.ceil(weights @ known - 1e-9), (weights @ (known * shares) / (weights @ known).clip(min=1e-9)).clip(0, 1)
    )
    held = weights @ np.nan_to_num(records)
    odd = data.items[
        np.minimum(counted.cdf(np.ceil(held - 1e-9)), counted.sf(np.floor(held + 1e-9) - 1)) < 0.005 / len(held)
    ]
    text = f"The records hold {expected + excess:.3g} items each, where the totals imply {expected:.3g}."
    if skewed:
        text += f" The sample disagrees with the totals: it leans to {'heavy' if excess > 0 else 'light'} buyers."
    if len(odd):
        text += f" It disagrees with the totals of {listing(odd)}."
    agrees = not skewed and not len(odd)
    figures = {"basket_size": expected + excess, "expected_basket_size": expected}
    return _sample(data, agrees, text + " That is within chance." * agrees, figures)
