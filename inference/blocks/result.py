"""A fitted block model."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError, InputWarning, Relation
from cobayes.data.errors import listing, require_choice, require_memory, tails
from cobayes.data.labels import locate, require_columns, require_known
from cobayes.data.parsing import numbers
from cobayes.inference import factors
from cobayes.inference.blocks import checks, dense, export
from cobayes.inference.blocks.predictive import Draws, Predictor
from cobayes.inference.blocks.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.summary import block_table
from cobayes.inference.diagnosis import Finding
from cobayes.inference.options import Run
from cobayes.inference.result import Fit
from cobayes.models.isolation import isolated


@dataclass(eq=False, repr=False)
class BlockFit(Fit):
    """A fitted IRM. Predictions average the restarts; clusters and blocks come from the one with the best bound."""

    data: Relation
    restarts: list[Restart]
    is_dense: bool = False

    kind = "blocks"

    @property
    def runs(self) -> list[Run]:
        return [restart.run for restart in self.restarts]

    @cached_property
    def _program(self) -> Program:
        with isolated(self.seed):
            return Program(self.model, self.data)

    @cached_property
    def _predictor(self) -> Predictor:
        with isolated(self.seed):
            return Predictor(self._program, self.restarts, self.is_dense)

    def _owner(self, axis: str) -> str:
        require_choice("axis", axis, self.data.axes)
        return self.data.owners[self.data.axes.index(axis)]

    def clusters(self, axis: str) -> pd.DataFrame:
        """Each label's likeliest cluster. Clusters are numbered from 0, largest first.

        Returns
        -------
        pandas.DataFrame
            ``label``, ``cluster``, and the ``probability`` of that cluster.
        """
        owner, best = self._owner(axis), self.restarts[0]
        chance = best.responsibilities[owner].amax(1).numpy()
        return pd.DataFrame({"label": self.data.labels[axis], "cluster": best.assignments(owner).numpy(), "probability": chance})

    def memberships(self, axis: str) -> pd.DataFrame:
        """Each label's probability of being in each occupied cluster."""
        owner, best = self._owner(axis), self.restarts[0]
        shares = best.responsibilities[owner][:, best.occupied[owner]].numpy()
        return pd.DataFrame(shares, index=self.data.labels[axis].rename(axis)).rename_axis(columns="cluster")

    def coassignment(self, axis: str, labels: Iterable[Any] | None = None) -> pd.DataFrame:
        """The chance that two labels share a cluster, averaged over the restarts, for all labels or for these."""
        owner, known = self._owner(axis), self.data.labels[axis]
        rows = np.arange(len(known)) if labels is None else require_known(known, labels, axis)
        require_memory(16.0 * len(rows) ** 2, f"A table of {len(rows):,} x {len(rows):,} labels", "Name fewer labels")
        shares = torch.cat([restart.responsibilities[owner][rows] for restart in self.restarts], 1)
        chances = (shares @ shares.T / len(self.restarts)).clamp(max=1).fill_diagonal_(1)
        return pd.DataFrame(chances.numpy(), index=known[rows], columns=known[rows])

    def blocks(self, level: float = 0.9) -> pd.DataFrame:
        """A row for each block: its size, and the presence and mean value of a typical cell, with credible intervals."""
        ends = tails(level)
        size = sum(factor.mean.numel() for factor in self.restarts[0].posterior.values())
        with isolated(self.seed):
            draws = Draws(self._program, self.restarts[0], int(np.clip(2e7 / size, 100, 200 if self.is_dense else 1000)), self.is_dense)
            return block_table(draws, None if self.method == "map" else ends)

    def _locate(self, cells: pd.DataFrame) -> np.ndarray:
        """The cells' positions, with -1 and one warning for labels that the fit has not seen."""
        require_columns(cells, self.data.axes, "cells")
        for axis in self.data.axes:
            if cells[axis].isna().any():
                raise InputError(f"Row {cells.index[cells[axis].isna()][0]} of the cells has no {axis!r}.")
        codes = np.stack([locate(self.data.labels[axis], cells[axis]) for axis in self.data.axes])
        new = [f"{axis} {listing(cells[axis][at < 0].unique(), 3)}" for axis, at in zip(self.data.axes, codes, strict=True) if (at < 0).any()]
        if new:
            message = f"New labels ({'; '.join(new)}) get the prior prediction, for a typical member of their axis."
            warnings.warn(message, InputWarning, stacklevel=3)
        return codes

    def _values_of(self, cells: pd.DataFrame) -> np.ndarray:
        values = np.full((len(cells), len(self.data.value_names)), np.nan)
        for at, name in enumerate(self.data.value_names):
            if name in cells:
                values[:, at] = numbers(cells[name], lambda row, name=name: f"Row {cells.index[row]}, column {name!r}")  # type: ignore[misc]
        return values

    def predict(self, cells: pd.DataFrame, level: float | None = 0.9) -> pd.DataFrame:
        """Predict whether cells are present and, if they are, their values.

        Parameters
        ----------
        cells : pandas.DataFrame
            A column for each axis. A row that gives some, but not all, of a vector's components is conditioned on them.
        level : float or None
            Of the predictive intervals. None skips them, which is faster.

        Returns
        -------
        pandas.DataFrame
            In the order given: the axes, ``presence``, each value's ``_mean``, ``_low`` and ``_high``, and
            ``new_label``, which is true where the fit has not seen one of the labels.
        """
        ends = () if level is None else tails(level)
        codes, given = self._locate(cells), self._values_of(cells)
        given[~np.isnan(given).any(axis=1)] = np.nan
        # Each distinct question is asked once, in a fixed order, so that the order of the rows changes nothing.
        questions = np.column_stack([codes.T, np.nan_to_num(given, nan=np.inf)])
        order = np.lexsort(questions.T[::-1])
        fresh = np.r_[True, (questions[order][1:] != questions[order][:-1]).any(axis=1)][: len(order)]
        first, back = order[fresh], (fresh.cumsum() - 1)[np.argsort(order)]
        result = cells[list(self.data.axes)].copy()
        with isolated(self.seed):
            told, with_intervals = torch.as_tensor(given[first]), bool(ends) and self.method != "map"
            chance, mean = self._predictor.means(codes[:, first])
            quantiles = torch.full((2, *mean.shape), torch.nan)
            if mean.shape[1] and (with_intervals or not told.isnan().all()):
                conditional, found = self._predictor.values(codes[:, first], told, ends or (0.5, 0.5))
                mean = torch.where(told.isnan().all(1, keepdim=True), mean, conditional)
                quantiles = torch.stack([found[0].minimum(mean), found[1].maximum(mean)]) if with_intervals else quantiles
        result["presence"] = chance.numpy()[back]
        for at, name in enumerate(self.data.value_names[: mean.shape[1]]):
            for suffix, column in (("mean", mean), ("low", quantiles[0]), ("high", quantiles[1])):
                result[f"{name}_{suffix}"] = column[:, at].numpy()[back]
        return result.assign(new_label=(codes < 0).any(axis=0))

    def log_score(self, cells: pd.DataFrame) -> pd.Series:
        """The log predictive density of held-out cells' values, given that they are present. Higher is better."""
        if not self._program.has_values:
            raise InputError("This model has no values to score. Score its presence with predict().")
        require_columns(cells, self.data.value_names, "cells")
        codes, values = self._locate(cells), self._values_of(cells)
        with isolated(self.seed):
            scores = self._predictor.log_density(codes, torch.as_tensor(values)).numpy()
        return pd.Series(np.where(np.isnan(values).all(axis=1), np.nan, scores), index=cells.index, name="log_score")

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
        codes = export.default_cells(self.data) if cells is None else export.chosen_cells(self.data, cells)
        with isolated(self.seed):
            chains = self.restarts if restarts else self.restarts[:1]
            return export.export(self._program, chains, self.is_dense, codes, draws, numbered=not restarts)

    def _findings(self) -> list[Finding]:
        with isolated(self.seed):
            chances, means = self._predictor.by_restart(export.default_cells(self.data))
        return checks.findings(self.data, self.restarts, self.method, chances.numpy(), means.numpy())

    def _pack(self, include_data: bool) -> dict[str, Any]:
        relation = {field.name: getattr(self.data, field.name) for field in fields(self.data)}
        return {"data": relation, "restarts": [restart.pack() for restart in self.restarts], "is_dense": self.is_dense}

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        relation, restarts = Relation(**state["data"]), [Restart.unpack(each) for each in state["restarts"]]
        clusters = {axis: shares.shape[1] for axis, shares in restarts[0].responsibilities.items()}
        if any(model.truncation(relation, axis) != count for axis, count in clusters.items()):
            model.max_clusters = clusters
        with isolated(0):
            sites = dense.dense_sites(model, relation) if state["is_dense"] else Program(model, relation).sites
        if set(sites) != set(restarts[0].posterior):
            raise InputError(f"The fit has the sites {sorted(restarts[0].posterior)}, but this model has {sorted(sites)}.")
        restarts = [replace(restart, posterior=factors.bind(restart.posterior, sites)) for restart in restarts]
        return cls(model, relation, state["method"], state["seed"], restarts, state["is_dense"])
