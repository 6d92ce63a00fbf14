"""What kind of number some values are: their range, their steps, and the scale on which they are most nearly normal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

NUMBERS = ("real", "positive", "count", "ordinal")
_MOST_GRADES = 12
_FEW_VALUES = 10
"""Fewer say nothing of their kind."""
_OWN_KIND = 30, 1e-3
"""A label with fewer values, or with a smaller share of all, has the kind and the range of the whole."""
_SMALL_COUNT = 20
"""Whole numbers that are never so small are taken as continuous."""
_RARE = 0.03
"""Low whole numbers whose highest is rarer than this are counts, and no grades."""
_LOG_GAIN = 0.03
"""In nats a value: how much better a normal must fit the logs for them to be taken."""
_FAR = 1e6
"""In standard deviations: where a range ends that has no end."""
_UNLIKE = np.array([0.3, 10])
"""Labels differ in scale if the logs of their standard deviations vary by this much beyond chance, or if their means
vary by so many standard deviations.
"""
_MILD = np.array([0.9, 1.5])
"""Blocks alone can give differences up to these, so such labels' scales all start from one centre and spread."""
_MOST = 0.9


def step_of(levels: np.ndarray) -> float:
    """Of the grid of a few grades on which some sorted levels lie, or 0."""
    if not 1 < len(levels) <= _MOST_GRADES:
        return 0.0
    grades = (levels - levels[0]) / (step := np.diff(levels).min())
    return float(step) if grades[-1] < _MOST_GRADES and np.allclose(grades, grades.round(), atol=1e-6) else 0.0


def kind_of(values: np.ndarray) -> str:
    """One of `NUMBERS`, for values without blanks."""
    if not len(values) or (least := values.min()) == (most := values.max()):
        return "real"
    levels = np.unique(values[:1000])
    levels = levels if len(levels) > _MOST_GRADES else np.unique(values)
    is_count = 0 <= least < _SMALL_COUNT and not (levels % 1).any() and not (values % 1).any()
    tails_off = is_count and (values == most).mean() < _RARE and values.mean() < (2 * least + most) / 3
    if len(values) >= max(_FEW_VALUES, 3 * len(levels)) and step_of(levels) and not tails_off:
        return "ordinal"
    return "count" if is_count else "real" if least < 0 else "positive"


def _unit(values: np.ndarray, kind: str, takes_logs: bool = True) -> dict[str, Any]:
    least, most = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    far = _FAR * ((values.std() if len(values) else 0) or abs(most) or 1)
    unit = {"kind": kind, "low": least - far, "high": most + far, "step": 0.0, "is_log": False, "shift": 0.0}
    if kind == "ordinal":
        unit |= {"low": least, "high": most, "step": step_of(np.unique(values)) or 1.0}
    elif kind == "count":
        unit |= {"low": float(least == 1), "high": np.ceil(most + far), "step": 1.0, "shift": float(least != 1)}
    elif kind == "positive":
        shift = np.quantile(values[values > 0], 0.1) if least == 0 < most else 0.0
        unit |= {"low": least / 2, "high": 1.0 if most <= 1 and least > 0.01 else most + far, "shift": shift}
    if takes_logs and kind in ("count", "positive") and len(values) >= _FEW_VALUES and least < most:
        logs = np.log(values + unit["shift"])
        unit["is_log"] = bool(np.log(values.std() / logs.std()) - logs.mean() > _LOG_GAIN)
    return unit


def _normal(values: np.ndarray, units: pd.DataFrame, labels: Any) -> np.ndarray:
    is_log, shift = (units[name].to_numpy()[labels] for name in ("is_log", "shift"))
    return np.log(values + shift, out=values.copy(), where=is_log.astype(bool))


def standard_values(values: np.ndarray, units: pd.DataFrame, labels: Any) -> np.ndarray:
    """On the normal scale. ``labels`` has each value's row of the units."""
    low, high, centre, spread = (units[name].to_numpy()[labels] for name in ("low", "high", "centre", "spread"))
    return (_normal(values.clip(low, high), units, labels) - centre) / spread


def common_units(values: np.ndarray, takes_logs: bool = True) -> pd.DataFrame:
    """One row, for all the values. They are not standardised."""
    known = values[~np.isnan(values)]
    kind = kind_of(known) if len(known) >= _FEW_VALUES else "real"
    return pd.DataFrame([_unit(known, kind, takes_logs) | {"centre": 0.0, "spread": 1.0}])


def units_of(values: np.ndarray, axes: Mapping[str, tuple[np.ndarray, pd.Index]]) -> pd.DataFrame:
    """One row, or one for each label of the axis that differs most in scale. ``axes`` has their codes and labels."""
    common = common_units(values)
    if common["kind"].item() == "ordinal":
        return common
    normal = _normal(values, common, 0)
    unlike = {axis: _differences(normal, codes) for axis, (codes, _) in axes.items()}
    axis = max(unlike, key=lambda axis: (unlike[axis] / _UNLIKE).max(), default="")
    if not axis or (unlike[axis] <= _UNLIKE).all():
        return common
    found = units_by_label(values, axes[axis][0], axes[axis][1].rename(axis))
    if (unlike[axis] > _MILD).any():
        return found
    shared = common[["is_log", "shift"]].iloc[0].to_dict()
    return found.assign(**shared, centre=np.nanmean(normal), spread=np.nanstd(normal))


def units_by_label(values: np.ndarray, labels: np.ndarray, index: pd.Index, kinds: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each label, of the kind that is given or that its values show. One with few borrows the others'."""
    is_known = ~np.isnan(values)
    values, labels = values[is_known], labels[is_known]
    counts = np.bincount(labels, minlength=len(index))
    ordered, ends = values[labels.argsort(kind="stable")], counts.cumsum()
    common = common_units(values)
    centre, spread = _moments(_normal(values, common, 0), labels, len(index))
    spread = np.exp(_shrunk(np.log(spread), 0.5 / (counts - 1).clip(min=1)))
    centre = _shrunk(centre, spread**2 / counts.clip(min=1))
    rows = common.iloc[[0] * len(index)].assign(centre=centre, spread=spread).to_dict("records")
    for at in np.flatnonzero(counts >= (1 if kinds else max(_OWN_KIND[0], _OWN_KIND[1] * len(values)))).tolist():
        own = ordered[ends[at] - counts[at] : ends[at]]
        rows[at] = unit = _unit(own, kinds[at] if kinds else kind_of(own))
        own = np.log(own + unit["shift"]) if unit["is_log"] else own
        unit |= {"centre": own.mean(), "spread": own.std(ddof=1) if np.ptp(own) else 1e-6 * (abs(own[0]) or 1)}
    return pd.DataFrame(rows, index)


def _moments(values: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each label's mean and standard deviation, or NaN."""
    found = pd.Series(values).groupby(labels).agg(["mean", "std"]).reindex(range(count))
    return found["mean"].to_numpy(), found["std"].where(found["std"] > 0).to_numpy()


def _shrunk(estimates: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Their posterior means, under a normal prior that is as wide as they lie apart."""
    known = estimates[~np.isnan(estimates)]
    usual = known.mean() if len(known) else 0.0
    apart = known.var() if len(known) else 0.0
    return usual + np.nan_to_num(estimates - usual) * apart / (apart + variances)


def _differences(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of the labels' spreads and of their means, as `_UNLIKE` has them; 0 if too few labels can tell."""
    found = pd.Series(values).groupby(labels).agg(["mean", "std", "count"])
    told = found[(found["count"] >= _FEW_VALUES) & (found["std"] > 0)]
    if len(told) < 2 or found["count"][found["count"] >= _FEW_VALUES].sum() < _MOST * found["count"].sum():
        return np.zeros(2)
    # Twice what chance gives a normal sample, for heavier tails.
    excess = max(0.0, np.log(told["std"]).var() - (1 / (told["count"] - 1)).mean())
    differences = np.array([excess**0.5, told["mean"].std() / told["std"].median()])
    # A scale for each of many short labels costs more than a mild difference repays.
    return differences * ((differences > _MILD).any() or told["count"].median() >= _OWN_KIND[0])


def in_words(unit: pd.Series) -> str:
    """One row of the units."""
    if unit["kind"] == "ordinal":
        return f"from {unit['low']:g} to {unit['high']:g}, in steps of {unit['step']:g}"
    words = {"real": "any number", "count": f"whole, from {unit['low']:g}"}
    words["positive"] = "between 0 and 1" if unit["high"] == 1 else "above 0" if unit["low"] else "from 0"
    return words[unit["kind"]] + ", on the log scale" * bool(unit["is_log"])
