"""The methods of Iwata and Marumo (2020), Table 3, with raking and the copula, behind one interface."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cobayes.analysis.baselines import independence
from cobayes.analysis.metrics import CELLS, cooccurrence_error
from cobayes.data import Aggregates, InputError
from cobayes.data.core.errors import require_choice
from cobayes.inference import fit
from cobayes.models import CopulaCooccurrence, DirichletCooccurrence


def _totals(data: Aggregates) -> np.ndarray:
    return data.totals.to_numpy()[np.array(np.triu_indices(len(data.items), 1))]


def _meeting_totals(data: Aggregates, both: Any) -> np.ndarray:
    (a, b), both = _totals(data), np.asarray(both)
    return np.column_stack([data.population - a - b + both, b - both, a - both, both])


def _record_tables(data: Aggregates) -> np.ndarray:
    records, upper = data.records.to_numpy(), np.triu_indices(len(data.items), 1)
    return np.column_stack(
        [(((records == a).T * data.record_weights) @ (records == b))[upper] for a in (0, 1) for b in (0, 1)]
    )


def _scaled(data: Aggregates, tables: np.ndarray) -> np.ndarray:
    if not tables.sum(axis=1).all():
        raise InputError("This method uses only the records, and some pair is in none of them.")
    return data.population * tables / tables.sum(axis=1, keepdims=True)


def _raking(data: Aggregates, seed: int) -> np.ndarray:
    """The records' table plus a half in each cell, raked. Raking keeps the odds ratio, which fixes the table."""
    (a, b), (neither, only_b, only_a, both) = _totals(data), (_record_tables(data) + 0.5).T
    odds = neither * both / (only_a * only_b)
    middle = data.population + (a + b) * (odds - 1)
    root = np.sqrt((middle**2 - 4 * odds * (odds - 1) * a * b).clip(min=0))
    return _meeting_totals(data, 2 * odds * a * b / (middle + root).clip(min=1e-300))


def program_estimate(data: Aggregates, seed: int, **settings: Any) -> np.ndarray:
    """The paper's program by MAP. Without the population's term, the estimate is the Dirichlet's mean."""
    model = DirichletCooccurrence(**settings)
    result = fit(model, data, method="map", seed=seed, progress=False)
    if model.latent_weight == 0:
        return _scaled(data, result.concentrations()[CELLS].to_numpy())
    return _meeting_totals(data, result.pairs()["both"])


_METHODS: dict[str, Callable[[Aggregates, int], np.ndarray]] = {
    "IND": lambda data, seed: _meeting_totals(data, independence(data)["both"]),
    "ML": lambda data, seed: _scaled(data, _record_tables(data)),
    "EB": partial(program_estimate, latent_weight=0.0, free_concentrations=True),
    "CGM": partial(program_estimate, latent_weight=1.0, free_concentrations=True),
    "EB+CGM": partial(program_estimate, free_concentrations=True),
    "EB+A": partial(program_estimate, latent_weight=0.0),
    "CGM+A": partial(program_estimate, latent_weight=1.0),
    "Proposed": program_estimate,
    "Raking": _raking,
    "Copula": lambda data, seed: _meeting_totals(
        data, fit(CopulaCooccurrence(), data, seed=seed, progress=False).pairs()["both"]
    ),
}
PAIR_METHODS = tuple(_METHODS)
"""The paper's eight methods, and then two more."""


def as_table(data: Aggregates, cells: np.ndarray) -> pd.DataFrame:
    """Each pair's four cells, labelled."""
    return independence(data).drop(columns="both").join(pd.DataFrame(cells, columns=CELLS))


def estimate_pairs(method: str, data: Aggregates, seed: int = 0) -> pd.DataFrame:
    """Each pair's table by one of `PAIR_METHODS`: the two items, ``neither``, ``only_b``, ``only_a`` and ``both``.

    Examples
    --------
    >>> estimate_pairs("IND", Aggregates(pd.Series({"tea": 60, "jam": 50}), 100))["both"].tolist()
    [30.0]
    """
    require_choice("method", method, PAIR_METHODS)
    return as_table(data, _METHODS[method](data, seed))


def compare_methods(
    everyone: pd.DataFrame,
    features: pd.DataFrame | None = None,
    *,
    records: int = 20,
    validation: int = 10,
    repetitions: int = 5,
    methods: Iterable[str] = PAIR_METHODS,
) -> pd.DataFrame:
    """The paper's comparison on your own complete 0/1 data: the error of Eq. 11, a row a repetition."""
    names, rows = list(methods), []
    for seed in range(repetitions):
        data = Aggregates.from_population(everyone, records, features, validation=validation, seed=seed)
        rows.append([cooccurrence_error(estimate_pairs(name, data, seed), everyone) for name in names])
    return pd.DataFrame(rows, columns=names).rename_axis("repetition")
