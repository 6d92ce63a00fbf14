"""Findings about a fit, and the statistics behind them."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro.ops.stats import fit_generalized_pareto

from cobayes.data.core.pages import Part, page


@dataclass(frozen=True)
class Finding:
    """One check: whether it passed (None where it only informs), what that means, and its figures."""

    topic: str
    ok: bool | None
    message: str
    figures: dict[str, Any] = field(default_factory=dict)


def one_cluster(*axes: str) -> str:
    """What to say of axes that have no more."""
    names = " and of ".join(dict.fromkeys(axes))
    return f"All of {names} are one cluster. No groups could be shown, though there may be some."


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """A list of findings that prints as a short report. ``report["converged"]`` gives one figure."""

    findings: Sequence[Finding]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return all(finding.ok is not False for finding in self.findings)

    @property
    def figures(self) -> dict[str, Any]:
        """Every figure, by name."""
        return {name: value for finding in self.findings for name, value in finding.figures.items()}

    def __getitem__(self, name: str) -> Any:
        return self.figures[name]

    def _parts(self) -> list[Part]:
        marks = {True: "ok", False: "warning", None: "note"}
        return [
            {
                "kind": "check",
                "mark": marks[None if each.ok is None else bool(each.ok)],
                "topic": each.topic,
                "message": each.message,
            }
            for each in self.findings
        ]

    def _repr_html_(self) -> str:
        return page("Diagnosis", {"": self._parts()})

    def __repr__(self) -> str:
        marks = {True: "ok  ", False: "warn", None: "note"}
        lines = (f"{marks[finding.ok]}  {finding.topic}: {finding.message}" for finding in self.findings)
        return "\n".join(textwrap.fill(line, 110, subsequent_indent=" " * 6) for line in lines)


def adjusted_rand_index(first: Any, second: Any) -> float:
    """How far two clusterings of the same things agree: 1 if they are the same, about 0 by chance.

    Examples
    --------
    >>> adjusted_rand_index([0, 0, 1, 1], ["b", "b", "a", "a"])
    1.0
    """
    if isinstance(first, pd.Series) and isinstance(second, pd.Series) and not first.index.equals(second.index):
        both = first.index.intersection(second.index)
        first, second = first.loc[both], second.loc[both]
    from sklearn.metrics import adjusted_rand_score  # it takes a second to import

    return float(
        adjusted_rand_score(*(pd.factorize(np.asarray(each), use_na_sentinel=False)[0] for each in (first, second)))
    )


def pareto_k(log_weights: np.ndarray) -> float:
    """The shape of the importance weights' upper tail, by the estimator of Zhang and Stephens (2009)."""
    ordered = np.sort(log_weights - log_weights.max())
    size = int(min(len(ordered) / 5, 3 * math.sqrt(len(ordered))))
    tail = np.exp(ordered[-size:]) - np.exp(ordered[-size - 1])
    if tail[int(size / 4 + 0.5) - 1] <= 1e-200:  # the estimator divides by this quartile
        return -math.inf if tail[-1] < 1e-9 else math.inf
    return float(fit_generalized_pareto(torch.as_tensor(tail))[0])
