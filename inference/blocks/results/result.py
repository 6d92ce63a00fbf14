"""A fitted block model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError, Relation
from cobayes.data.core.errors import require_choice, require_count, require_memory, warn
from cobayes.data.core.labels import locate, require_columns, require_known
from cobayes.data.core.parsing import is_number, numbers
from cobayes.inference.blocks.fit import Fitter
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.results import checks, export, fold_in
from cobayes.inference.blocks.results.external import restart_of
from cobayes.inference.blocks.results.newcomers import locate_cells
from cobayes.inference.blocks.results.outline import Outline
from cobayes.inference.blocks.results.predictive import Draws, Predictor
from cobayes.inference.blocks.results.profiles import factor_table, profile_table
from cobayes.inference.blocks.results.ranking import best_cells
from cobayes.inference.blocks.results.summary import block_table
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.result import Fit, question
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import Coordinates
from cobayes.models.families.block_model import BlockModel, has_own_program

Features = Mapping[str, Any] | None


@dataclass(eq=False, repr=False)
class BlockFit(Fit):
    """A fitted IRM. Predictions average the restarts; clusters and blocks come from the one with the best bound."""

    data: Relation
    restarts: list[Restart]
    _block_entries: np.ndarray | None = None

    kind, methods = "blocks", ("vb",)
    _fitter: ClassVar[type[Fitter]] = Fitter

    @classmethod
    def fit(cls, model: BlockModel, data: Relation, driver: Driver) -> Self:
        options, init = driver.options, driver.options.init
        if init is not None and not (isinstance(init, BlockFit) and init.data.clusterings == data.clusterings):
            raise InputError(f"init must be an earlier block-model fit of data with the axes {list(data.axes)}.")
        fitter = cls._fitter(model, data, driver, init)
        restarts = fitter.restarts()
        method = (
            restarts[0].posterior.method("map" if options.method == "map" else "svi") if fitter.by_gradient else "vb"
        )
        if options.method == "vb" and method != "vb":
            driver.warn(
                UserWarning("This program has no closed-form updates, or an option asks for steps: SVI was used.")
            )
        return cls(fitter.model, data, method, options.seed, restarts)

    @classmethod
    def _program_of(cls, model: Any, data: Any) -> Callable[[], Any]:
        return Program(model, data).released(networks=True).witness

    @classmethod
    def _of_draws(
        cls, model: Any, data: Any, chains: list[Posterior], others: list[Any], method: str, seed: int
    ) -> Self:
        return cls(model, data, method, seed, list(map(partial(restart_of, Program(model, data)), chains, others)))

    @property
    def is_dense(self) -> bool:
        """Whether the model has its own ``model`` method, which was fitted over every cell."""
        return has_own_program(self.model)

    @property
    def _posteriors(self) -> list[Posterior]:
        return [each.posterior for restart in self.restarts for each in restart.members]

    def _witness(self) -> None:
        self._program.released(networks=True).witness()

    def _kept_sites(self) -> Mapping[str, Coordinates]:
        return self._program.all_sites

    @property
    def runs(self) -> list[Run]:
        return [restart.run for restart in self.restarts]

    @cached_property
    def _program(self) -> Program:
        with isolated(self.seed), torch.no_grad():
            return Program(self.model, self.data)

    @cached_property
    def _predictor(self) -> Predictor:
        with isolated(self.seed), torch.no_grad():
            return Predictor(self._program, [each for restart in self.restarts for each in restart.members])

    def _owner(self, axis: str) -> str:
        require_choice("axis", axis, self.data.axes)
        return self.data.owners[self.data.axes.index(axis)]

    @question
    def clusters(self, axis: str) -> pd.DataFrame:
        """Each label's likeliest cluster. Clusters are numbered from 0, largest first.

        Returns
        -------
        pandas.DataFrame
            ``label``, ``cluster``, and the ``probability`` of that cluster.
        """
        owner, best = self._owner(axis), self.restarts[0]
        chance = best.responsibilities[owner].amax(1).numpy()
        return pd.DataFrame(
            {"label": self.data.labels[axis], "cluster": best.assignments(owner).numpy(), "probability": chance}
        )

    @question
    def stability(self, axis: str) -> pd.DataFrame:
        """How well the restarts agree on each label's companions: ``label``, ``cluster`` and ``stability``.

        Stability is the Jaccard overlap of a label's cluster with its cluster in another restart, averaged over the
        others: 1 if they all agree. It is empty after a single start.
        """
        table = self.clusters(axis).drop(columns="probability")
        best, overlaps = table["cluster"].to_numpy(), []
        for restart in self.restarts[1:]:
            other = restart.assignments(self._owner(axis)).numpy()
            pair = best * (other.max() + 1) + other
            shared = np.bincount(pair)[pair]
            overlaps.append(shared / (np.bincount(best)[best] + np.bincount(other)[other] - shared))
        return table.assign(stability=np.mean(overlaps, axis=0) if overlaps else np.nan)

    @question
    def memberships(self, axis: str) -> pd.DataFrame:
        """Each label's probability of being in each occupied cluster."""
        owner, best = self._owner(axis), self.restarts[0]
        shares = best.responsibilities[owner][:, best.occupied[owner]].numpy()
        return pd.DataFrame(shares, index=self.data.labels[axis].rename(axis)).rename_axis(columns="cluster")

    @question
    def factors(self, axis: str) -> pd.DataFrame:
        """A row for each label, with the posterior means of its activity, offset and any latent factors.

        They are the best restart's. Factors come in no order, and tastes are fixed only up to a rotation.
        """
        self._owner(axis)
        return factor_table(self._program, self.restarts[0].posterior, axis)

    @question
    def profiles(self, axis: str) -> pd.DataFrame:
        """What sets each cluster apart: a row for each cluster and feature, the most telling first.

        Returns
        -------
        pandas.DataFrame
            ``cluster``, its ``size`` and its ``typical`` members; the ``feature``'s mean ``inside`` and ``outside`` it;
            their ``difference`` in standard deviations; and ``z``, the same in standard errors. Without features,
            a cluster has one row, which is blank after ``typical``.
        """
        return profile_table(self.data, axis, self.clusters(axis).join(self.stability(axis)["stability"]))

    @question
    def coassignment(self, axis: str, labels: Iterable[Any] | None = None) -> pd.DataFrame:
        """The chance that two labels share a cluster, averaged over the restarts, for all labels or for these."""
        owner, known = self._owner(axis), self.data.labels[axis]
        rows = np.arange(len(known)) if labels is None else require_known(known, labels, axis)
        require_memory(16.0 * len(rows) ** 2, f"A table of {len(rows):,} x {len(rows):,} labels", "Name fewer labels")
        shares = torch.cat([restart.responsibilities[owner][rows] for restart in self.restarts], 1)
        chances = (shares @ shares.T / len(self.restarts)).clamp(max=1).fill_diagonal_(1)
        return pd.DataFrame(chances.numpy(), index=known[rows], columns=known[rows])

    def _find(self, label: Any, axis: str | None) -> tuple[str, int]:
        """A label's axis, by default the first that has it, and its position there."""
        if axis is None:
            labels, first = self.data.labels, self.data.axes[0]
            axis = next((name for name in self.data.axes if locate(labels[name], [label])[0] >= 0), first)
            if axis != first and (is_number(label) or (locate(labels[first], labels[axis]) >= 0).any()):
                warn(f"There is no {first} {label!r}, so this is for the {axis} of that name. Say which with axis=.")
        return axis, int(require_known(self.data.labels[self._owner(axis)], [label], axis)[0])

    @question
    def similar(self, label: Any, k: int | None = 10, *, axis: str | None = None) -> pd.DataFrame:
        """The ``k`` labels most likely to share a cluster with this one: ``label`` and ``probability``.

        ``axis`` defaults to the first that has the label.
        """
        require_count("k", 1 if k is None else k)
        axis, at = self._find(label, axis)
        each = [restart.responsibilities[self._owner(axis)] for restart in self.restarts]
        chances = torch.stack([shares @ shares[at] for shares in each]).mean(0).clamp(max=1).numpy()
        table = pd.DataFrame({"label": self.data.labels[axis], "probability": chances}).drop(index=at)
        return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)[:k]

    @question
    def recommend(
        self, label: Any, k: int = 10, *, by: str | None = None, axis: str | None = None, value: str | None = None
    ) -> pd.DataFrame:
        """The ``k`` best of a label's cells that are not present, as rows of `predict` with their ``score``.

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
        by, names = by or ("presence" if self.data.absences else "value"), self.data.value_names
        require_count("k", k)
        require_choice("by", by, ["presence", "value", "both"] if self._program.has_values else ["presence"])
        require_choice("value", value, [None, *names])
        axis, at = self._find(label, axis)
        component = names.index(value) if value else 0
        codes, scores = best_cells(self._predictor, self.data.axes.index(axis), at, k, by, component)
        return self.predict(self.data.cell_frame(codes)).drop(columns="new_label").assign(score=scores)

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

    def _locate(self, cells: pd.DataFrame, features: Features) -> tuple[np.ndarray, Predictor]:
        """The cells' positions, and the predictor that knows them."""
        codes, newcomers = locate_cells(self.data, cells, features)
        return codes, self._predictor.with_newcomers(newcomers)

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
        ends = None if level is None else self._ends(level)
        (codes, predictor), given = self._locate(cells, features), self._values_of(cells)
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
        codes = export.default_cells(self.data) if cells is None else export.chosen_cells(self.data, cells)
        chosen, best = export.Export(self._program, codes, numbered=not restarts), self.restarts[0]
        size = best.posterior.size / 2 + codes.shape[1] * (1 + len(chosen.names)) ** 2
        return self._to_arviz(
            draws, size, self.restarts if restarts else [best], chosen.groups, chosen.coords, chosen.attrs
        )

    def _all_chains(self) -> Any:
        return self.to_arviz(restarts=True)

    def _findings(self) -> list[Finding]:
        if isinstance(self.data, Outline):
            cells = np.random.default_rng(0).integers(self.data.shape, size=(1000, len(self.data.axes))).T
        else:
            cells = export.default_cells(self.data)
        chances, means = self._predictor.by_restart(cells)
        return checks.findings(self.data, self.restarts, self.method, chances.numpy(), means.numpy()) + checks.scale(
            self._program
        )

    def _pack(self, include_data: bool) -> dict[str, Any]:
        packed = {"restarts": [restart.pack() for restart in self.restarts], "is_dense": self.is_dense}
        if isinstance(self.data, Outline):
            return packed | {"outline": self.data.pack(), "block_entries": self._block_entries}
        return packed | {"data": {field.name: getattr(self.data, field.name) for field in fields(self.data)}}

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        relation = Outline(**state["outline"]) if "outline" in state else Relation(**state["data"])
        restarts = [Restart.unpack(each) for each in state["restarts"]]
        clusters = {axis: shares.shape[1] for axis, shares in restarts[0].responsibilities.items()}
        if any(model.truncation(relation, axis) != count for axis, count in clusters.items()):
            model.max_clusters = clusters
        if has_own_program(model) != state["is_dense"]:
            had = "had a `model` method of its own" if state["is_dense"] else "had the shipped `model` method"
            raise InputError(f"The fitted model {had}, and this one has not. Undo the edit, or fit again.")
        return cls(model, relation, state["method"], state["seed"], restarts, state.get("block_entries"))
