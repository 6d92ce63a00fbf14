"""What a fit answers about the cells of one relation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError, Relation
from cobayes.data.core.cells.covariates import encoded
from cobayes.data.core.cells.steps import steps_ahead
from cobayes.data.core.errors import require_choice, require_count
from cobayes.data.core.labels import locate, require_columns
from cobayes.data.core.parsing import numbers
from cobayes.data.outline import Outline
from cobayes.inference.blocks.answers import checks, export
from cobayes.inference.blocks.answers.newcomers import locate_cells
from cobayes.inference.blocks.answers.predictive import Predictor
from cobayes.inference.blocks.answers.ranking import Choices, allowed_cells, best_cells
from cobayes.inference.blocks.answers.response import Response, linear_response
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.result import Fit
from cobayes.models.core.isolation import isolated

_EFFECT_DRAWS = 10_000

Features = Mapping[str, Any] | None
Ends = tuple[float, float] | None
"""The probabilities at the ends of an interval, if one is wanted."""


@dataclass(eq=False)
class CellAnswers:
    """The ``model`` and the ``restarts`` are this relation's, under its own names."""

    model: Any
    relation: Relation
    restarts: Sequence[Restart]
    seed: int
    _responses: dict[int, Response | None] = field(default_factory=dict)

    @cached_property
    def program(self) -> Program:
        """With none of its parameters trained."""
        with isolated(self.seed), torch.no_grad():
            return Program(self.model, self.relation)

    @cached_property
    def _predictor(self) -> Predictor:
        with isolated(self.seed), torch.no_grad():
            return Predictor(self.program, [each for restart in self.restarts for each in restart.members])

    @property
    def _time(self) -> int:
        return self.relation.axes.index(str(self.relation.time))

    def _locate(self, cells: pd.DataFrame, features: Features) -> tuple[np.ndarray, Predictor]:
        """The cells' positions, and the predictor that knows them."""
        relation = self.relation
        if not relation.moving:
            codes, newcomers = locate_cells(relation, cells, features)
            return codes, self._predictor.with_newcomers(newcomers)
        require_columns(cells, relation.axes, "cells")
        time = str(relation.time)
        steps, is_given = relation.labels[time], cells[time].notna().to_numpy()
        places = locate(steps, cells[time])
        is_later = (places < 0) & is_given
        known = cells.assign(**{time: pd.Series(steps[places], cells.index).where(is_given)})
        codes = locate_cells(relation, known, features)[0]
        if not is_later.any():
            return codes, self._predictor
        horizons, which = np.unique(steps_ahead(steps, cells[time][is_later], time), return_inverse=True)
        codes[self._time, is_later] = len(steps) + which
        return codes, self._predictor.ahead(horizons.tolist())

    def _values_of(self, cells: pd.DataFrame) -> np.ndarray:
        values = np.full((len(cells), len(self.relation.value_names)), np.nan)
        for at, name in enumerate(self.relation.value_names):
            if name in cells:
                values[:, at] = numbers(cells[name], lambda row: f"Row {cells.index[row]}, column {name!r}")
        return values

    def _covariates_of(self, cells: pd.DataFrame) -> np.ndarray:
        """Less their means."""
        relation = self.relation
        if relation.covariates.empty:
            return np.zeros((len(cells), 0))
        return (encoded(cells, relation.covariates) - relation.covariate_means).fillna(0).to_numpy(float)

    def at_average(self, cells: pd.DataFrame) -> pd.DataFrame:
        """With blank covariates."""
        return cells.assign(**dict.fromkeys(self.relation.covariates, np.nan))

    def response(self, number: int = 0) -> Response | None:
        """One restart's; see `linear_response`."""
        if number not in self._responses:
            with isolated(self.seed):
                applies = self.restarts[0].is_rival and not isinstance(self.relation, Outline)
                self._responses[number] = linear_response(self.program, self.restarts[number]) if applies else None
        return self._responses[number]

    def effects(self, ends: Ends) -> pd.DataFrame:
        """See `BlockFit.effects`."""
        relation, posterior, response = self.relation, self.restarts[0].posterior, self.response()
        if "effects" not in posterior:
            raise InputError("This fit has no effects. Name the data's covariates with covariates= (--covariates).")
        drawn = posterior.only(["effects"]).draw(_EFFECT_DRAWS, paired=True)
        values = (response.applied(drawn, True) if response else drawn)["effects"].flatten(1).numpy()
        names = {"value": relation.value_names, "covariate": relation.encoded_covariates.columns}
        table = pd.MultiIndex.from_product(names.values(), names=list(names)).to_frame(index=False)
        low, high = Fit._interval(values.mean(0), ends and np.quantile(values, ends, axis=0))
        table = table.assign(effect=values.mean(0), effect_low=low, effect_high=high)
        return table if len(relation.value_names) > 1 else table.drop(columns="value")

    def predict(self, cells: pd.DataFrame, ends: Ends, features: Features = None) -> pd.DataFrame:
        """See `BlockFit.predict`."""
        return self._predict(cells, ends, *self._locate(cells, features))

    def _predict(self, cells: pd.DataFrame, ends: Ends, codes: np.ndarray, predictor: Predictor) -> pd.DataFrame:
        relation, given = self.relation, self._values_of(cells)
        codes = relation.as_kept(codes)
        given[~np.isnan(given).any(axis=1)] = np.nan
        # Each distinct question is asked once, in a fixed order, so that the order of the rows changes nothing.
        covariates = self._covariates_of(cells)
        questions = np.column_stack([codes.T, np.nan_to_num(given, nan=np.inf), covariates])
        order = np.lexsort(questions.T[::-1])
        fresh = np.r_[True, (questions[order][1:] != questions[order][:-1]).any(axis=1)][: len(order)]
        first, back = order[fresh], (fresh.cumsum() - 1)[np.argsort(order)]

        predictor = predictor.with_covariates(covariates[first])
        chance, mean = predictor.means(codes[:, first])
        told, quantiles = torch.as_tensor(given[first]), None
        if mean.shape[1] and (ends or not told.isnan().all()):
            conditional, quantiles = predictor.values(codes[:, first], told, ends or (0.5, 0.5))
            mean = torch.where(told.isnan().all(1, keepdim=True), mean, conditional)
        low, high = Fit._interval(mean, ends and quantiles)
        result = cells[list(relation.axes)].assign(presence=chance.numpy()[back])
        for at, name in enumerate(relation.value_names[: mean.shape[1]]):
            for suffix, column in (("mean", mean.numpy()), ("low", low), ("high", high)):
                result[f"{name}_{suffix}"] = column[back, at]
        return result.assign(new_label=((codes < 0) | (codes >= np.array(relation.shape)[:, None])).any(axis=0))

    def log_score(self, cells: pd.DataFrame, features: Features) -> pd.Series:
        """See `BlockFit.log_score`."""
        if not self.program.has_values:
            raise InputError("This model has no values to score. Score its presence with predict().")
        require_columns(cells, self.relation.value_names, "cells")
        codes, predictor = self._locate(cells, features)
        values, predictor = self._values_of(cells), predictor.with_covariates(self._covariates_of(cells))
        scores = predictor.log_density(codes, torch.as_tensor(values)).numpy()
        return pd.Series(np.where(np.isnan(values).all(axis=1), np.nan, scores), index=cells.index, name="log_score")

    def _best(
        self, predictor: Predictor, choices: Choices, k: int, by: str | None, value: str | None, barred: Any = None
    ) -> Any:
        by, names = by or ("presence" if self.relation.absences else "value"), self.relation.value_names
        require_count("k", k)
        require_choice("by", by, ["presence", "value", "both"] if self.program.has_values else ["presence"])
        require_choice("value", value, [None, *names])
        return best_cells(predictor, choices, barred, k, by, names.index(value) if value else 0)

    def best_for(
        self, axis: str, labels: np.ndarray, k: int, by: str | None, value: str | None, among: Any, exclude: Any
    ) -> tuple[pd.DataFrame, Any]:
        """The best cells that each of some labels lacks, at any last step, and their scores."""
        relation, own = self.relation, self.relation.axes.index(axis)
        choices, barred = allowed_cells(relation, axis, among, exclude)
        found = [self._best(self._predictor, choices | {own: int(at)}, k, by, value, barred) for at in labels]
        codes, scores = (np.concatenate(each, -1) for each in zip(*found, strict=True))
        return self.at_average(relation.cell_frame(codes)), scores

    def forecast(self, cells: pd.DataFrame | None, ends: Ends, k: int) -> pd.DataFrame:
        """See `BlockFit.forecast`."""
        relation, predictor, time = self.relation, self._predictor.ahead([1]), str(self.relation.time)
        if time in getattr(cells, "columns", ()):
            raise InputError(
                f"forecast is for the next step. Drop the column {time!r}, or use predict for those steps."
            )
        if cells is None:
            codes = self._best(predictor, {self._time: relation.steps}, k, None, None)[0]
            cells = self.at_average(relation.cell_frame(codes % np.array(relation.shape)[:, None]))
        require_columns(cells, relation.moving, "cells")
        cells = cells.assign(**{time: relation.labels[time][-1]})
        codes = locate_cells(relation, cells, None)[0]
        is_new, codes[self._time] = (codes < 0).any(axis=0), relation.steps
        return self._predict(cells, ends, codes, predictor).drop(columns=time).assign(new_label=is_new)

    def spread(self) -> dict[str, float]:
        """See `checks.spread`."""
        relation = self.relation
        if isinstance(relation, Outline):
            cells = np.random.default_rng(0).integers(relation.shape, size=(1000, len(relation.axes))).T
        else:
            cells = export.default_cells(relation)
        return checks.spread(relation, *(each.numpy() for each in self._predictor.by_restart(cells)))

    def notes(self) -> list[Finding]:
        """Suggestions about the data."""
        lasting = [] if self.program.reads_history else checks.lasting(self._predictor, self.restarts[0])
        return [*checks.scale(self.program), *checks.direction(self.relation), *lasting]
