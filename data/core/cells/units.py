"""What kind of number some values are: their range, their steps, and the scale on which they are most nearly normal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

NUMBERS = ("real", "positive", "count", "ordinal")
_MOST_GRADES = 12
_FEW_VALUES = 10
"""Fewer say nothing of their kind."""
_SMALL_COUNT = 20
"""Whole numbers that are never so small are taken as continuous."""
_RARE = 0.03
"""Low whole numbers whose highest is rarer than this are counts, and no grades."""
_LOG_GAIN = 0.03
"""In nats a value: how much better a normal must fit the logs for them to be taken."""
_FAR = 1e6
"""In standard deviations: where a range ends that has no end."""
_UNLIKE = 0.3
"""Labels differ in scale if the logs of their standard deviations vary by this much, beyond chance."""


def step_of(levels: np.ndarray) -> float:
    """Of the grid of a few grades on which some sorted levels lie, or 0."""
    if not 1 < len(levels) <= _MOST_GRADES:
        return 0.0
    grades = (levels - levels[0]) / (step := np.diff(levels).min())
    return float(step) if grades[-1] < _MOST_GRADES and np.allclose(grades, grades.round(), atol=1e-6) else 0.0


def kind_of(values: np.ndarray) -> str:
    """One of `NUMBERS`, for values without blanks."""
    levels = np.unique(values)
    if not len(levels):
        return "real"
    is_count = 0 <= levels[0] < _SMALL_COUNT and not (levels % 1).any()
    tails_off = is_count and (values == levels[-1]).mean() < _RARE and values.mean() < (2 * levels[0] + levels[-1]) / 3
    if len(values) >= max(_FEW_VALUES, 3 * len(levels)) and step_of(levels) and not tails_off:
        return "ordinal"
    return "count" if is_count else "real" if levels[0] < 0 else "positive"


def _unit(values: np.ndarray, kind: str) -> dict[str, Any]:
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
    if kind in ("count", "positive") and len(values) >= _FEW_VALUES and least < most:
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


def common_units(values: np.ndarray) -> pd.DataFrame:
    """One row, for all the values. They are not standardised."""
    known = values[~np.isnan(values)]
    return pd.DataFrame([_unit(known, kind_of(known)) | {"centre": 0.0, "spread": 1.0}])


def units_by_label(values: np.ndarray, labels: np.ndarray, index: pd.Index, kinds: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each label. Unless its kind is given, one with few values is real, and borrows the others' spread."""
    is_known = ~np.isnan(values)
    values, labels = values[is_known], labels[is_known]
    counts = np.bincount(labels, minlength=len(index))
    groups = np.split(values[labels.argsort(kind="stable")], counts.cumsum()[:-1])
    guessed = kinds or [kind_of(own) if len(own) >= _FEW_VALUES else "real" for own in groups]
    units = pd.DataFrame(list(map(_unit, groups, guessed)), index)
    normal = pd.Series(_normal(values, units, labels)).groupby(labels)
    centre, spread = (each.reindex(range(len(index))).to_numpy() for each in (normal.mean(), normal.std()))
    usual = np.median(spread[spread > 0]) if (spread > 0).any() else 1.0
    return units.assign(centre=np.nan_to_num(centre, nan=values.mean()), spread=np.where(spread > 0, spread, usual))


def differ_in_scale(values: np.ndarray, labels: np.ndarray) -> float:
    """How far the logs of the labels' standard deviations vary beyond chance, if that is much; and else 0."""
    found = pd.Series(values).groupby(labels).agg(["std", "count"])
    found = found[(found["count"] >= _FEW_VALUES) & (found["std"] > 0)]
    if len(found) < 2:
        return 0.0
    # Twice what chance gives a normal sample, for heavier tails.
    excess = np.log(found["std"]).var() - (1 / (found["count"] - 1)).mean()
    return float(excess**0.5) if excess > _UNLIKE**2 else 0.0


def in_words(unit: pd.Series) -> str:
    """One row of the units."""
    if unit["kind"] == "ordinal":
        return f"from {unit['low']:g} to {unit['high']:g}, in steps of {unit['step']:g}"
    words = {"real": "any number", "count": f"whole, from {unit['low']:g}"}
    words["positive"] = "between 0 and 1" if unit["high"] == 1 else "above 0" if unit["low"] else "from 0"
    return words[unit["kind"]] + ", on the log scale" * bool(unit["is_log"])
