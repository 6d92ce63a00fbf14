"""Frozen: what the sites of the areas' model meant in format 2, as today's parameters. Never change these formulas."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from cobayes.inference.aggregates.draws import Draws
from cobayes.inference.aggregates.population.areas import AreaEvidence, each_raked
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.areas import Areas

Values = Mapping[str, Tensor]


def with_answers(result: Any, sites: Sequence[Values], fixed: Values) -> Any:
    """Each area then had a site of its own. Its mean becomes the evidence, and its spread the correlation."""
    data = result.data
    if result.model.given is None:
        result.model.given = data.variables.tolist()[_given(data)]
    areas = result._areas
    excess = _Regression(areas.rows.numpy(), areas.columns.numpy(), areas.features.numpy()).design_effect - 1
    unit = (0.06 + 4 * min(0.3, excess / float(areas.sizes.mean()))) ** 0.5
    every = [{**fixed, **each} for each in sites]
    scalars = [{name: value for name, value in each.items() if not value.dim()} for each in sites]
    result = replace(result, _draws=Draws.stacked([_parameters(areas, at, unit) for at in every], scalars))

    def with_own(at: Values, people: Any) -> Tensor:
        shape = len(areas), *areas.barred.shape
        own = at["own"] if "own" in at else torch.randn(shape)
        return people.logits + unit * at["variation"] * own

    then = sum(each_raked(data, areas, map(with_own, every, result._records)))
    tilts = np.zeros_like(then)
    for _ in range(2):
        now = sum(each_raked(data, areas, (each.logits + tensor(tilts) for each in result._records)))
        tilts += np.log((then + 1e-9) / (now + 1e-9))
    result._evidence = AreaEvidence(np.zeros(len(areas)), tilts)
    return result


def _parameters(areas: Areas, at: Values, unit: float) -> dict[str, Tensor]:
    logits = (0.3 * areas.log_shares + at["association"] @ areas.terms).unsqueeze(0)
    if areas.features.shape[1]:
        logits = torch.cat([logits, at["feature"] * at["feature_weights"] @ areas.terms])
    variance = (unit * at["variation"]) ** 2
    by_variable = at.get("outside_shifts", torch.zeros(sum(areas.shape))).split(areas.shape)
    return {
        "logits": logits,
        "peoples_logits": torch.cat([logits[:1] + at["context"] * at["unseen"] @ areas.terms, logits[1:]]),
        "swing": tensor(0.0),
        "correlation": variance / (variance + areas.barred.numel()),
        "dispersion": tensor(1.0),
        "shifts": torch.cat([by_variable[place] for place in np.argsort(areas.axes)]),
    }


class _Regression:
    """Goodman's, by whose scatter that model chose its rows and scaled its areas' variation."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, features: Any = ()) -> None:
        sizes = rows.sum(axis=1, keepdims=True)
        known = np.hstack([rows, *(rows * each[:, None] for each in np.transpose(features))])
        rates, _, rank, _ = np.linalg.lstsq(known / np.sqrt(sizes), columns / np.sqrt(sizes), rcond=None)
        squares, freedom = (columns - known @ rates) ** 2, len(rows) - int(rank)
        chances = rates[: rows.shape[1]].clip(0.01, 0.99)
        ratios = (squares / (rows @ (chances * (1 - chances)) + 0.25))[:, columns.any(axis=0)]
        imagined = 2 * (1 + 0.01 * sizes.mean())
        self.design_effect = max(1.0, float(ratios.mean(axis=1).sum() + imagined) / (freedom + 2))

        inverse = np.linalg.inv((rows / sizes).T @ rows + 1e-6 * np.eye(rows.shape[1])).diagonal()
        residual = float((squares / sizes).sum(axis=0).max()) / max(1, freedom) + imagined / len(rows)
        scatter = min(self.design_effect / 4, residual)
        is_possible = np.abs(rates[: rows.shape[1]] - 0.5) < 0.5 + 3 * np.sqrt(inverse * scatter)[:, None]
        errors = np.sqrt(inverse * (scatter + 0.007**2 * sizes.sum()))
        is_vague = errors > 0.3 * (1 - rows.sum(axis=0) / rows.sum())
        self.claims_little = is_possible.all() and rows[:, is_vague].sum() > 0.9 * rows.sum()


def _given(data: Any) -> int:
    margins = np.split(data.area_counts[data.area_counts.any(axis=1)], np.cumsum(data.shape)[:-1], axis=1)
    found = []
    for counts in margins:
        shares, freedom = counts / counts.sum(), (len(counts) - 1) * (counts.any(axis=0).sum() - 1)
        independent = shares.sum(axis=0) * shares.sum(axis=1, keepdims=True)
        found.append(special.rel_entr(shares, independent).sum() - freedom / 2 / counts.sum())
    first = int(np.argmax(found))
    is_slight = len(margins) == 2 and found[first] <= 0.03
    return 1 - first if is_slight and _Regression(margins[1 - first], margins[first]).claims_little else first
