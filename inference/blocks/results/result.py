"""A fitted block model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError, Relation
from cobayes.data.core.errors import require_choice, require_count
from cobayes.data.core.labels import locate, require_columns
from cobayes.data.core.parsing import numbers
from cobayes.data.core.steps import steps_ahead
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.results import checks, export, fold_in
from cobayes.inference.blocks.results.clusters import ClusterFit
from cobayes.inference.blocks.results.external import restart_of
from cobayes.inference.blocks.results.flow import plot_moves
from cobayes.inference.blocks.results.newcomers import locate_cells
from cobayes.inference.blocks.results.outline import Outline
from cobayes.inference.blocks.results.plots import plot_blocks, plot_matrix
from cobayes.inference.blocks.results.predictive import Draws, Predictor
from cobayes.inference.blocks.results.profiles import factor_table
from cobayes.inference.blocks.results.ranking import best_cells
from cobayes.inference.blocks.results.summary import block_table
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.report import Figure
from cobayes.inference.core.result import kept, question
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import Coordinates
from cobayes.models.families.block_model import has_own_program, taken

Features = Mapping[str, Any] | None


@dataclass(eq=False, repr=False)
class BlockFit(ClusterFit):
    """A fitted IRM. Predictions average the restarts; clusters and blocks come from the one with the best bound."""

    data: Relation
    _block_entries: np.ndarray | None = None

    kind = "blocks"

    @classmethod
    def _program_of(cls, model: Any, data: Any) -> Callable[[], Any]:
        return Program(model, taken(model, data)).released(networks=True).witness

    @classmethod
    def _of_draws(
        cls, model: Any, data: Any, chains: list[Posterior], others: list[Any], method: str, seed: int
    ) -> Self:
        data = taken(model, data)
        return cls(model, data, method, seed, list(map(partial(restart_of, Program(model, data)), chains, others)))

    @property
    def is_dense(self) -> bool:
        """Whether the model has its own ``model`` method, which was fitted over every cell."""
        return has_own_program(self.model)

    def _witness(self) -> None:
        self._program.released(networks=True).witness()

    def _kept_sites(self) -> Mapping[str, Coordinates]:
        return self._program.all_sites

    @cached_property
    def _program(self) -> Program:
        with isolated(self.seed), torch.no_grad():
            return Program(self.model, self.data)

    @cached_property
    def _predictor(self) -> Predictor:
        with isolated(self.seed), torch.no_grad():
            return Predictor(self._program, [each for restart in self.restarts for each in restart.members])

    def _leading(self, axis: str) -> "BlockFit":
        return self

    @question
    def factors(self, axis: str) -> pd.DataFrame:
        """A row for each label, with the posterior means of its activity, offset and any latent factors.

        They are the best restart's. Factors come in no order, and tastes are fixed only up to a rotation.
        """
        self._owner(axis)
        return factor_table(self._program, self.restarts[0].posterior, axis)

    @question
    def recommend(
        self, label: Any, k: int = 10, *, by: str | None = None, axis: str | None = None, value: str | None = None
    ) -> pd.DataFrame:
        """The ``k`` best of a label's cells that are not present, as rows of `predict` with their ``score``.

        In a dynamic fit they are those of the last step.

        Parameters
        ----------
        by : {"presence", "value", "both"}, optional
            Both is presence x value: the expected value if an absent cell counts 0. The default is presence, or
            value if the data has no absences.
        axis : str, optional
            The label's axis; by default the first that has it.
        value : str, optional
            The component to rank by; by default the first.
        """
        axis, at = self._find(label, axis)
        held = {self.data.axes.index(axis): at}
        if self.data.moving:
            held.setdefault(self._time, self.data.shape[self._time] - 1)
        codes, scores = self._best(self._predictor, held, k, by, value)
        return self.predict(self.data.cell_frame(codes)).drop(columns="new_label").assign(score=scores)

    def _best(self, predictor: Predictor, held: dict[int, int], k: int, by: str | None, value: str | None) -> Any:
        by, names = by or ("presence" if self.data.absences else "value"), self.data.value_names
        require_count("k", k)
        require_choice("by", by, ["presence", "value", "both"] if self._program.has_values else ["presence"])
        require_choice("value", value, [None, *names])
        return best_cells(predictor, held, k, by, names.index(value) if value else 0)

    @property
    def _time(self) -> int:
        return self.data.axes.index(self._require_moving())

    @question
    def forecast(self, cells: pd.DataFrame | None = None, level: float | None = 0.9, *, k: int = 100) -> pd.DataFrame:
        """As `predict`, for the step after the last: for some cells, which need no step, or for the ``k`` likeliest."""
        time, steps = self.data.axes[self._time], self.data.shape[self._time]
        predictor, last = self._predictor.ahead([1]), self.data.labels[time][-1]
        if time in getattr(cells, "columns", ()):
            raise InputError(
                f"forecast is for the next step. Drop the column {time!r}, or use predict for those steps."
            )
        if cells is None:
            codes = self._best(predictor, {self._time: steps}, k, None, None)[0]
            cells = self.data.cell_frame(codes % np.array(self.data.shape)[:, None])
        require_columns(cells, self.data.moving, "cells")
        codes = locate_cells(self.data, cells := cells.assign(**{time: last}), None)[0]
        is_new, codes[self._time] = (codes < 0).any(axis=0), steps
        return self._predict(cells, level, codes, predictor).drop(columns=time).assign(new_label=is_new)

    @question
    def extend(
        self, entries: pd.DataFrame, unknown: pd.DataFrame | None = None, *, features: Features = None
    ) -> "BlockFit":
        """A fit that also knows the new labels in these entries, so that it can predict and recommend for them.

        The blocks and the known labels stay as they are. A new label's other cells are absent, unless ``unknown``.
        ``features`` has the new labels', by axis.
        """
        if self.is_dense:
            raise InputError("A model with its own `model` method cannot take new labels. Refit it.")
        if self.data.moving or self.data.listed:
            raise InputError("This fit cannot take further entries as it stands. Add them, and refit with init=result.")
        relation = fold_in.extended(self.data, entries, unknown, features)
        with torch.enable_grad():
            restarts = fold_in.fold_in(Program(self.model, relation), self.data, self.restarts, self.method)
        return BlockFit(self.model, relation, self.method, self.seed, restarts)

    @question
    def assign(
        self,
        entries: pd.DataFrame,
        axis: str | None = None,
        *,
        unknown: pd.DataFrame | None = None,
        features: Features = None,
    ) -> pd.DataFrame:
        """The clusters of the new labels in these entries, in this fit's numbering, without refitting.

        Returns
        -------
        pandas.DataFrame
            ``axis``, ``label``, ``cluster`` and ``probability``, for all axes or for the one named.
        """
        wider, best, tables = self.extend(entries, unknown, features=features), self.restarts[0], {}
        for name in self.data.clusterings if axis is None else [axis]:
            owner, labels = self._owner(name), wider.data.labels[name]
            new = np.flatnonzero(locate(self.data.labels[name], labels) < 0)
            chance, cluster = wider.restarts[0].responsibilities[owner][new.tolist()][:, best.occupied[owner]].max(1)
            tables[name] = pd.DataFrame(
                {"label": labels[new], "cluster": cluster.numpy(), "probability": chance.numpy()}
            )
        filled = {name: table for name, table in tables.items() if len(table)} or tables
        return pd.concat(filled, names=["axis"]).reset_index("axis").reset_index(drop=True)

    @question
    def blocks(self, level: float = 0.9) -> pd.DataFrame:
        """A row for each block: its size, and a typical cell's presence and mean value, with credible intervals."""
        ends, best = self._ends(level), self.restarts[0]
        count = int(np.clip(2e7 / max(1, best.posterior.size), 100, 200 if self.is_dense else 1000))
        return block_table(Draws(self._program, best, count), ends, self._block_entries)

    @kept
    def _blocks_at(self, level: float) -> pd.DataFrame:
        return self.blocks(level)

    def _figures(self, level: float) -> dict[str, Figure]:
        data, found = self.data, {}
        if data.absences:
            caption = "How likely a cell is to be present, for each two clusters. Like clusters are adjacent."
            found["blocks"] = Figure(caption, lambda ax: plot_blocks(self, level=level, ax=ax))
        if data.value_names and f"{data.value_names[0]}_mean" in self._blocks_at(level):
            caption = f"The mean {data.value_names[0]} of the present cells, for each two clusters."
            found["values"] = Figure(caption, lambda ax: plot_blocks(self, data.value_names[0], level=level, ax=ax))
        if data.moving:
            found["flow"] = Figure("How labels move between clusters.", lambda ax: plot_moves(self, None, ax), (10, 6))
        if not isinstance(data, Outline):
            found["matrix"] = Figure("", lambda ax: plot_matrix(self, ax=ax), shows_entries=True)
        return found

    def _calls(self) -> list[str]:
        axis = (self.data.moving or self.data.axes)[0]
        label = next(
            iter(self.data.labels[axis][:1].astype(str if self.data.labels[axis].dtype.kind not in "iuf" else object))
        )
        entries = [f"result.recommend({label!r}, k=5, axis={axis!r})"] * (not isinstance(self.data, Outline))
        return [*super()._calls(), "result.blocks()", *entries, "analysis.plot_blocks(result)"]

    def _locate(self, cells: pd.DataFrame, features: Features) -> tuple[np.ndarray, Predictor]:
        """The cells' positions, and the predictor that knows them."""
        if not self.data.moving:
            codes, newcomers = locate_cells(self.data, cells, features)
            return codes, self._predictor.with_newcomers(newcomers)
        require_columns(cells, self.data.axes, "cells")
        time = self.data.axes[self._time]
        steps = self.data.labels[time]
        places = locate(steps, cells[time])
        is_later = (places < 0) & cells[time].notna().to_numpy()
        known = cells.assign(**{time: pd.Series(steps[places], cells.index).where(cells[time].notna().to_numpy())})
        codes = locate_cells(self.data, known, features)[0]
        if not is_later.any():
            return codes, self._predictor
        horizons, which = np.unique(steps_ahead(steps, cells[time][is_later], time), return_inverse=True)
        codes[self._time, is_later] = len(steps) + which
        return codes, self._predictor.ahead(horizons.tolist())

    def _values_of(self, cells: pd.DataFrame) -> np.ndarray:
        values = np.full((len(cells), len(self.data.value_names)), np.nan)
        for at, name in enumerate(self.data.value_names):
            if name in cells:
                values[:, at] = numbers(cells[name], lambda row: f"Row {cells.index[row]}, column {name!r}")
        return values

    @question
    def predict(self, cells: pd.DataFrame, level: float | None = 0.9, *, features: Features = None) -> pd.DataFrame:
        """Predict whether cells are present and, if they are, their values.

        Parameters
        ----------
        cells : pandas.DataFrame
            A column for each axis. A row that gives some, but not all, of a vector's components is conditioned on them.
            In a dynamic fit, a step after the last is forecast.
        level : float or None
            Of the predictive intervals. None skips them, which is faster.
        features : dict, optional
            By axis, those of labels that the fit has not seen, from which alone they are then predicted.

        Returns
        -------
        pandas.DataFrame
            In the order given: the axes, ``presence``, each value's ``_mean``, ``_low`` and ``_high``, and
            ``new_label``, which is true where the fit has not seen one of the labels.
        """
        return self._predict(cells, level, *self._locate(cells, features))

    def _predict(
        self, cells: pd.DataFrame, level: float | None, codes: np.ndarray, predictor: Predictor
    ) -> pd.DataFrame:
        ends, codes = None if level is None else self._ends(level), self.data.as_kept(codes)
        given = self._values_of(cells)
        given[~np.isnan(given).any(axis=1)] = np.nan
        # Each distinct question is asked once, in a fixed order, so that the order of the rows changes nothing.
        questions = np.column_stack([codes.T, np.nan_to_num(given, nan=np.inf)])
        order = np.lexsort(questions.T[::-1])
        fresh = np.r_[True, (questions[order][1:] != questions[order][:-1]).any(axis=1)][: len(order)]
        first, back = order[fresh], (fresh.cumsum() - 1)[np.argsort(order)]
        result = cells[list(self.data.axes)].copy()
        told, (chance, mean), quantiles = torch.as_tensor(given[first]), predictor.means(codes[:, first]), None
        if mean.shape[1] and (ends or not told.isnan().all()):
            conditional, quantiles = predictor.values(codes[:, first], told, ends or (0.5, 0.5))
            mean = torch.where(told.isnan().all(1, keepdim=True), mean, conditional)
        low, high = self._interval(mean, ends and quantiles)
        result["presence"] = chance.numpy()[back]
        for at, name in enumerate(self.data.value_names[: mean.shape[1]]):
            for suffix, column in (("mean", mean.numpy()), ("low", low), ("high", high)):
                result[f"{name}_{suffix}"] = column[back, at]
        return result.assign(new_label=((codes < 0) | (codes >= np.array(self.data.shape)[:, None])).any(axis=0))

    @question
    def log_score(self, cells: pd.DataFrame, *, features: Features = None) -> pd.Series:
        """The log predictive density of held-out cells' values, given that they are present. Higher is better."""
        if not self._program.has_values:
            raise InputError("This model has no values to score. Score its presence with predict().")
        require_columns(cells, self.data.value_names, "cells")
        (codes, predictor), values = self._locate(cells, features), self._values_of(cells)
        scores = predictor.log_density(codes, torch.as_tensor(values)).numpy()
        return pd.Series(np.where(np.isnan(values).all(axis=1), np.nan, scores), index=cells.index, name="log_score")

    @question
    def to_arviz(self, cells: pd.DataFrame | None = None, *, draws: int = 500, restarts: bool = False) -> Any:
        """Export to ArviZ: posterior, prior, posterior_predictive, log_likelihood and observed_data.

        Parameters
        ----------
        cells : pandas.DataFrame, optional
            The present or absent cells to export. The default depends on the data alone: all of them up to 1,000,
            and otherwise 500 present and 500 absent ones.
        draws : int
        restarts : bool
            False gives one chain, from the best restart, with its blocks and clusters. True gives a chain for each
            restart, with only what is free of cluster numbering.
        """
        chosen, size = self._export(cells, restarts)
        chains = self.restarts if restarts else self.restarts[:1]
        return self._to_arviz(draws, size, chains, chosen.groups, chosen.coords, chosen.attrs)

    def _export(self, cells: pd.DataFrame | None, restarts: bool) -> tuple[export.Export, float]:
        """With about how many numbers a draw has."""
        codes = export.default_cells(self.data) if cells is None else export.chosen_cells(self.data, cells)
        chosen = export.Export(self._program, codes, numbered=not restarts)
        return chosen, self.restarts[0].posterior.size / 2 + codes.shape[1] * (1 + len(chosen.names)) ** 2

    def _spread(self) -> dict[str, float]:
        if isinstance(self.data, Outline):
            cells = np.random.default_rng(0).integers(self.data.shape, size=(1000, len(self.data.axes))).T
        else:
            cells = export.default_cells(self.data)
        return checks.spread(self.data, *(each.numpy() for each in self._predictor.by_restart(cells)))

    def _notes(self) -> list[Finding]:
        return (
            checks.scale(self._program)
            + checks.direction(self.data)
            + checks.lasting(self._predictor, self.restarts[0])
        )

    def _pack(self, include_data: bool) -> dict[str, Any]:
        packed = super()._pack(include_data) | {"is_dense": self.is_dense}
        if isinstance(self.data, Outline):
            return packed | {"outline": self.data.pack(), "block_entries": self._block_entries}
        return packed | {"data": {field.name: getattr(self.data, field.name) for field in fields(self.data)}}

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        relation = Outline(**state["outline"]) if "outline" in state else Relation(**state["data"])
        if has_own_program(model) != state["is_dense"]:
            had = "had a `model` method of its own" if state["is_dense"] else "had the shipped `model` method"
            raise InputError(f"The fitted model {had}, and this one has not. Undo the edit, or fit again.")
        return cls(model, relation, *cls._unpacked(model, relation, state), state.get("block_entries"))
