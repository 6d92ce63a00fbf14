"""Cells of which the records hold far more, or far fewer, than a fit allows."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from cobayes.inference.core.diagnosis import Finding

_FALSE_ALARMS = 0.002
"""The chance, over all the cells, that records drawn from the fit itself are said to contradict it."""


def surprises(seen: np.ndarray, asked: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The binomial tail of each count, at whichever share between ``low`` and ``high`` suits it best."""
    size = np.ceil(asked - 1e-9)
    fewer = stats.binom.cdf(np.ceil(seen - 1e-9), size, low.clip(0, 1))
    return np.minimum(fewer, stats.binom.sf(np.floor(seen + 1e-9) - 1, size, high.clip(0, 1)))


def finding(tails: np.ndarray, tests: int, describe: Callable[[int], str]) -> Finding:
    """From the `surprises` of some cells, out of ``tests`` that were looked at."""
    odd = [at for at in np.argsort(tails) if tails[at] < _FALSE_ALARMS / (2 * tests)]
    if not odd:
        return Finding("records", True, "No pair in the records contradicts the fit.", {"contradictions": 0})
    advice = "Check the records, and any prior that you changed."
    more = f", and {len(odd) - 3} more" * (len(odd) > 3)
    text = f"The records contradict the fit: {'; '.join(map(describe, odd[:3]))}{more}. Do not rely on those counts."
    return Finding("records", False, f"{text} {advice}", {"contradictions": len(odd)})
