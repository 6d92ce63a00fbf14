"""Should a fit be trusted? Cross-validation on the records, and the records against the totals."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from cobayes.data import Aggregates, Margins
from cobayes.data.core.counts.constraints import rake
from cobayes.data.core.errors import listing
from cobayes.inference.aggregates.contradictions import surprises
from cobayes.inference.core.diagnosis import Finding
from cobayes.models.distributions.pair_tables import both_at

_ITEMS = 100
FEWEST = 4
_GAINS = {"independence": "gain", "raking": "raking_gain"}


def check(data: Aggregates, estimate: Callable[[Aggregates], np.ndarray], folds: int, seed: int) -> list[Finding]:
    """``estimate`` refits the model, and gives each segment's matrix of counts with both."""
    if len(data.records) < FEWEST:
        return [_too_few()]
    varied = np.sort(np.argsort(-data.shares * (1 - data.shares), kind="stable")[:_ITEMS])
    return _cross_validate(data.keep_items(varied), estimate, folds, seed)


def _too_few() -> Finding:
    text = f"The checks need {FEWEST} records or more, so the estimates rest on the priors."
    unknown = dict.fromkeys(["beats_independence", "beats_raking", "features_help", "sample_agrees"])
    return Finding("records", None, text, unknown)


def check_table(
    data: Margins, estimate: Callable[[Margins, Any], list[np.ndarray]], folds: int, seed: int
) -> list[Finding]:
    """``estimate`` refits the model, and gives the flattened table of each of some pairs of variables."""
    if len(data.records) < FEWEST:
        return [_too_few()]
    records, weights = data.records.to_numpy(), data.record_weights
    pairs = list(itertools.islice(itertools.combinations(range(len(data.shape)), 2), 300))
    gains, fold_of = np.zeros((2, len(records))), np.random.default_rng(seed).permutation(len(records)) % folds
    is_selected = _is_selected(data, against_margins(data))
    for held in (fold_of == fold for fold in np.unique(fold_of)):
        fitted = data.keep_records(np.flatnonzero(~held))
        for axes, table in zip(pairs, estimate(fitted, pairs), strict=True):
            rows, seen = held & ~np.isnan(records[:, axes]).any(axis=1), _weighted_table(fitted, axes) + 0.5
            # Selected people have the population's odds ratios, and the margins of the records that were fitted.
            margins = [seen.sum(axis=1), seen.sum(axis=0)] if is_selected else [data.known[(axis,)] for axis in axes]
            for gain, start in zip(gains, (table.reshape(seen.shape) + 0.5, seen), strict=True):
                shares = rake(start, [(each + 0.5) / (each + 0.5).sum() for each in margins], 200)
                lifts = shares / np.outer(shares.sum(axis=1), shares.sum(axis=0))
                gain[rows] += np.log(lifts[tuple(records[rows][:, axes].astype(int).T)]) / len(pairs)
    return [_against("independence", gains[0], weights), _against("raking", gains[0] - gains[1], weights)]


def _weighted_table(data: Margins, axes: tuple[int, int]) -> np.ndarray:
    codes, table = data.records.to_numpy()[:, axes], np.zeros([data.shape[axis] for axis in axes])
    is_known = ~np.isnan(codes).any(axis=1)
    np.add.at(table, tuple(codes[is_known].astype(int).T), data.record_weights[is_known])
    return table


def _is_selected(data: Aggregates | Margins, sample: Finding | None) -> bool:
    return data.outside or (sample is not None and not sample.ok)


def against_margins(data: Margins) -> Finding | None:
    """Whether the records have each level as often as the margins say, if they are enough to tell."""
    if len(data.records) < FEWEST:
        return None
    records, weights, odd = data.records.to_numpy(), data.record_weights, []
    for axis, name in (each for each in enumerate(data.variables) if each[1] not in data.outcomes):
        known = ~np.isnan(records[:, axis])
        seen, shares = (
            np.bincount(records[known, axis].astype(int), weights[known], data.shape[axis]),
            data.known[(axis,)] / data.population,
        )
        odd += [name] * bool(
            surprises(seen, np.full(len(seen), seen.sum()), shares, shares).min() < 0.005 / sum(data.shape)
        )
    text = f"The sample disagrees with the margins of {listing(odd)}." if odd else "The sample agrees with the margins."
    return Finding("sample", not odd, text, {"sample_agrees": not odd})


def _against(plain: str, gains: np.ndarray, weights: np.ndarray) -> Finding:
    """From each record's gain over a plain method."""
    verdict, gain, figures = _verdict(gains, weights)
    text = {
        True: f"The model beats {plain} on held-out records {figures}.",
        None: f"The records cannot tell the model from {plain} {figures}.",
        False: f"The model does worse than {plain} on held-out records {figures}. Do not rely on its lifts.",
    }[verdict]
    return Finding(plain, verdict, text, {f"beats_{plain}": verdict, _GAINS[plain]: gain})


def _scores(data: Aggregates, tables: np.ndarray, rows: np.ndarray, is_selected: bool) -> np.ndarray:
    """Each record's log probability under its segment's counts, averaged over its pairs."""
    sizes, scores = [*data.published.sizes, data.population], np.zeros(len(data.records))
    for segment in np.unique(data.record_segments[rows]):
        both, own = [*tables, tables.sum(axis=0)][segment], data.record_segments == segment
        cells = _cells(both, both.diagonal(), sizes[segment])
        records = data.records.to_numpy()
        if is_selected:  # such people have the same odds ratios, and the shares of the records that were fitted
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


def _raked(data: Aggregates) -> np.ndarray:
    """Each pair's table in a segment's records, with half a person in each cell, raked to that segment's totals."""
    found = []
    for at, (size, totals) in enumerate(zip(*data.published[:2], strict=True)):
        rows = np.isin(data.record_segments, [at, -1])
        answers = [1.0 * (data.records.to_numpy()[rows] == answer) for answer in (1, 0)]
        both, first, second, neither = (
            (left.T * data.record_weights[rows]) @ right + 0.5 for left, right in itertools.product(answers, repeat=2)
        )
        counts = both_at(both * neither / (first * second), totals[:, None], totals, size)
        found.append(np.where(np.eye(len(totals), dtype=bool), totals, counts))
    return np.array(found)


def _cross_validate(
    data: Aggregates, estimate: Callable[[Aggregates], np.ndarray], folds: int, seed: int
) -> list[Finding]:
    size, (sizes, totals, *_) = len(data.records), data.published
    variants = [data, data.replace(features=None)] if data.feature_matrix.size else [data]
    scores, fold_of = np.zeros((len(variants), size)), np.random.default_rng(seed).permutation(size) % folds
    (independent, raked), is_total = np.zeros((2, size)), np.eye(len(data.items), dtype=bool)
    apart = np.where(is_total, totals[:, None], totals[:, None] * totals[..., None] / sizes[:, None, None])
    is_selected = _is_selected(data, against_totals(data))
    for rows in (fold_of == fold for fold in np.unique(fold_of)):
        independent[rows] = _scores(data, apart, rows, is_selected)
        raked[rows] = _scores(data, _raked(data.keep_records(np.flatnonzero(~rows))), rows, is_selected)
        for at, variant in enumerate(variants):
            scores[at, rows] = _scores(data, estimate(variant.keep_records(np.flatnonzero(~rows))), rows, is_selected)
    findings = [
        _against("independence", scores[0] - independent, data.record_weights),
        _against("raking", scores[0] - raked, data.record_weights),
    ]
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


def against_totals(data: Aggregates) -> Finding | None:
    """Whether the records have as many items, and each as often, as the totals say, if they are enough to tell."""
    if len(data.records) < FEWEST:
        return None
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
    return Finding("sample", agrees, text + " That is within chance." * agrees, {"sample_agrees": agrees} | figures)
