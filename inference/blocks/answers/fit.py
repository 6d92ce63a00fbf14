"""A fitted block model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError, Relation, Relations
from cobayes.data.core.errors import listing, require_choice, require_count, require_memory, warn
from cobayes.data.core.labels import as_list, locate, require_known
from cobayes.data.core.parsing import is_number
from cobayes.data.outline import Outline
from cobayes.inference.blocks.answers import checks, export, fold_in, hierarchy
from cobayes.inference.blocks.answers.cells import CellAnswers, Features
from cobayes.inference.blocks.answers.clusters import Clustering
from cobayes.inference.blocks.answers.doubt import with_doubtful_blocks, with_rivals
from cobayes.inference.blocks.answers.external import restart_of
from cobayes.inference.blocks.answers.moving import move_table, transitions_of, with_attendance
from cobayes.inference.blocks.answers.predictive import Draws
from cobayes.inference.blocks.answers.profiles import factor_table
from cobayes.inference.blocks.answers.summary import block_table
from cobayes.inference.blocks.fitting import Fitter
from cobayes.inference.blocks.program.program import Program, programs_of, trace_programs
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.keeping import kept
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.result import Fit, question
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import Coordinates
from cobayes.models.families.block_model import BlockModel
from cobayes.models.families.linking import Data, Names
from cobayes.models.families.relating import parts_of, taken, truncations


@dataclass(eq=False, repr=False)
class BlockFit(Fit):
    """A fitted IRM. Predictions average the restarts; clusters and blocks come from the one with the best bound.

    Of several `Relations`, ``result["traits"]`` is the fit of one, with the joint clusters. Questions about cells take
    ``relation=``, which may be left out where only one has the axes that are named.
    """

    data: Data
    restarts: list[Restart]
    _block_entries: np.ndarray | None = None
    """Each block's number of entries, if the data is an `Outline`."""

    kind, methods = "blocks", ("vb",)
    _fitter: ClassVar[type[Fitter]] = Fitter

    def __post_init__(self) -> None:
        self._relations = self._parts()
        if self._relations.moving:
            self.restarts = [
                each if each.attending else with_attendance(self._relations, each) for each in self.restarts
            ]

    def _parts(self) -> Relations:
        return Relations.of(self.data)

    @classmethod
    def fit(cls, model: BlockModel, data: Data, driver: Driver) -> Self:
        options, init, relations = driver.options, driver.options.init, taken(model, data)
        if init is not None and not (isinstance(init, BlockFit) and init.data.clusterings == data.clusterings):
            raise InputError(f"init must be an earlier block-model fit of data with the axes {list(data.axes)}.")
        fitter, method = cls._fitter(model, relations, driver, init), "vb"
        restarts = with_rivals(fitter.restarts())
        if fitter.by_gradient:
            method = restarts[0].posterior.method("map" if options.method == "map" else "svi")
            if options.method == "vb":
                text = "This program has no closed-form updates, or an option asks for steps: SVI was used."
                driver.warn(UserWarning(text))
        return cls(fitter.model, relations.given, method, options.seed, restarts)

    @classmethod
    def _program_of(cls, model: Any, data: Any) -> Callable[[], Any]:
        relations = taken(model, data)
        return partial(trace_programs, relations, programs_of(model, relations))

    @classmethod
    def _of_draws(
        cls, model: Any, data: Any, chains: list[Posterior], others: list[Any], method: str, seed: int
    ) -> Self:
        relations = taken(model, data)
        restarts = map(partial(restart_of, relations, programs_of(model, relations)), chains, others)
        return cls(model, relations.given, method, seed, list(restarts))

    @property
    def runs(self) -> list[Run]:
        return [restart.run for restart in self.restarts]

    @property
    def _posteriors(self) -> list[Posterior]:
        return [each.posterior for restart in self.restarts for each in restart.members]

    @cached_property
    def _programs(self) -> dict[str, Program]:
        with isolated(self.seed), torch.no_grad():
            return programs_of(self.model, self._relations)

    @property
    def is_dense(self) -> bool:
        """Whether the model has its own ``model`` method, which was fitted over every cell."""
        return any(each.is_dense for each in self._programs.values())

    def _trace_all(self) -> None:
        trace_programs(self._relations, self._programs)

    def _kept_sites(self) -> Mapping[str, Coordinates]:
        names = {name: Names(self._relations, name) for name in self._relations}
        return {names[name](site): each for name, own in self._programs.items() for site, each in own.all_sites.items()}

    @cached_property
    def _cells(self) -> dict[str, CellAnswers]:
        found = {}
        for name, (model, relation) in parts_of(self.model, self._relations).items():
            restarts = [each.of_one(self._relations, name) for each in self.restarts]
            found[name] = CellAnswers(model.fresh(), relation, restarts, self.seed)
        return found

    def __getitem__(self, relation: str) -> "BlockFit":
        own = self._of(relation)
        return BlockFit(own.model, own.relation, self.method, self.seed, list(own.restarts))

    def _name(self, relation: str | None, fits: Callable[[Relation], bool] = lambda _: True) -> str:
        """The relation that is named, or the only one, or the only one that ``fits``."""
        if relation is not None:
            if self._relations.is_alone:
                raise InputError(f"This is a fit of one relation, so there is no {relation!r} to choose.")
            require_choice("relation", relation, self._relations)
            return relation
        fitting = [name for name, each in self._relations.items() if len(self._relations) == 1 or fits(each)]
        if len(fitting) != 1:
            raise InputError(f"Say which relation is meant, with relation=: {listing(fitting or self._relations, 12)}.")
        return fitting[0]

    def _of(self, relation: str | None, cells: Any = None) -> CellAnswers:
        columns = set(getattr(cells, "columns", ()))
        return self._cells[self._name(relation, lambda each: cells is None or set(each.moving or each.axes) <= columns)]

    def _clustering(self, axis: str, k: int | None = None) -> Clustering:
        require_choice("axis", axis, self._relations.axes)
        return Clustering(self._relations, self.restarts, axis, None if k is None else self._groups(axis, k))

    def _groups(self, axis: str, k: int | None) -> np.ndarray:
        """The group of each cluster."""
        sizes = np.bincount(self._clustering(axis).likeliest()["cluster"])
        return np.arange(len(sizes)) if k is None else hierarchy.cut(self.hierarchy(axis), sizes, k, axis)

    def _require_moving(self) -> None:
        if not self._relations.moving:
            raise InputError(f"In {type(self.model).__name__} nothing moves. Fit DynamicIRM, to data with time=.")

    def _find(self, label: Any, axis: str | None, data: Data) -> tuple[str, int]:
        """A label's axis, by default the first that has it, and its position there."""
        if axis is None:
            labels, first = data.labels, data.axes[0]
            axis = next((name for name in data.axes if locate(labels[name], [label])[0] >= 0), first)
            if axis != first and (is_number(label) or (locate(labels[first], labels[axis]) >= 0).any()):
                warn(f"There is no {first} {label!r}, so this is for the {axis} of that name. Say which with axis=.")
        require_choice("axis", axis, data.axes)
        return axis, int(require_known(data.labels[axis], [label], axis)[0])

    @question
    def clusters(self, axis: str, k: int | None = None) -> pd.DataFrame:
        """Each label's likeliest cluster, or its group where the `hierarchy` has ``k``. The largest is number 0.

        Returns
        -------
        pandas.DataFrame
            ``label``, ``cluster``, and the ``probability`` of that cluster. In a dynamic fit, a label has a row for
            each step at which it is there.
        """
        return self._clustering(axis, k).likeliest().reset_index(drop=True)

    def hierarchy(self, axis: str) -> np.ndarray:
        """A SciPy linkage of an axis's clusters. The height of a merge is how far the bound has fallen by then."""
        return self._linkage(self._clustering(axis).name).copy()

    @kept
    @question
    def _linkage(self, clustering: str) -> np.ndarray:
        return hierarchy.linkage_of(self.model, self._relations, self.restarts[0], clustering)

    @question
    def effects(self, level: float = 0.9, *, relation: str | None = None) -> pd.DataFrame:
        """What one unit of each covariate adds to a value, on the scale on which offsets move it.

        Returns
        -------
        pandas.DataFrame
            ``covariate``, ``effect``, ``effect_low`` and ``effect_high``; and the ``value``, if there are several.
        """
        return self._cells[self._name(relation, lambda each: not each.covariates.empty)].effects(self._ends(level))

    @question
    def stability(self, axis: str) -> pd.DataFrame:
        """How well the restarts agree on each label's companions: ``label``, ``cluster`` and ``stability``.

        Stability is the Jaccard overlap of a label's cluster with its cluster in another restart, averaged over the
        others: 1 if they all agree. It is empty after a single start.
        """
        return self._clustering(axis).with_stability().drop(columns="probability").reset_index(drop=True)

    @question
    def memberships(self, axis: str, k: int | None = None) -> pd.DataFrame:
        """Each label's probability of being in each occupied cluster, or in each of ``k`` groups of them.

        Its index is ``label``, and any step, by which it can be merged with `clusters`.
        """
        return self._clustering(axis, k).memberships()

    @question
    def moves(self, axis: str | None = None) -> pd.DataFrame:
        """Who moved, and when, in a dynamic fit: each change of a label's likeliest cluster, on the first axis or this.

        Returns
        -------
        pandas.DataFrame
            ``label``, the step, ``from_cluster``, ``to_cluster``, and the ``probability`` that it was in the one at its
            step before and in the other at this one. Coming and going are not moves.
        """
        self._require_moving()
        data, axis = self._relations, axis or self._relations.moving[0]
        require_choice("axis", axis, [each for each in data.axes if data.clustering_of[each] in data.moving])
        name, own = data.leaders[data.clustering_of[axis]]
        program, best = self._cells[name].program, self._cells[name].restarts[0]
        transitions = transitions_of(program.trained(best.posterior.params), best, own)
        by_step = best.responsibilities[own].view(-1, len(data.labels[axis]), len(transitions))
        return move_table(self._clustering(axis).likeliest(), by_step, transitions)

    @question
    def profiles(self, axis: str, k: int | None = None) -> pd.DataFrame:
        """What sets each cluster, or each of ``k`` groups, apart: a row for each feature, the most telling first.

        Returns
        -------
        pandas.DataFrame
            ``cluster``, its ``size`` and its ``typical`` members; the ``feature``'s mean ``inside`` and ``outside`` it;
            their ``difference`` in standard deviations; and ``z``, the same in standard errors. Without features,
            a cluster has one row, which is blank after ``typical``. In time, its size counts all who were in it.
        """
        return self._clustering(axis, k).profiles()

    @question
    def coassignment(self, axis: str, labels: Iterable[Any] | None = None) -> pd.DataFrame:
        """The chance that two labels share a cluster, averaged over the restarts, for all labels or for these."""
        clustering = self._clustering(axis)
        known = self.data.labels[clustering.name]
        rows = np.arange(len(known)) if labels is None else require_known(known, labels, axis)
        require_memory(16.0 * len(rows) ** 2, f"A table of {len(rows):,} x {len(rows):,} labels", "Name fewer labels")
        return pd.DataFrame(clustering.together(rows, rows).fill_diagonal_(1).numpy(), known[rows], known[rows])

    @question
    def similar(self, label: Any, k: int | None = 10, *, axis: str | None = None) -> pd.DataFrame:
        """The ``k`` labels most likely to share a cluster with this one: ``label`` and ``probability``.

        ``axis`` defaults to the first that has the label.
        """
        require_count("k", 1 if k is None else k)
        axis, at = self._find(label, axis, self.data)
        chances = self._clustering(axis).together([at], slice(None))[0].numpy()
        table = pd.DataFrame({"label": self.data.labels[axis], "probability": chances}).drop(index=at)
        return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)[:k]

    @question
    def factors(self, axis: str, *, relation: str | None = None) -> pd.DataFrame:
        """A row for each label, with the posterior means of its activity, offset and any latent factors.

        They are the best restart's. Factors come in no order, and tastes are fixed only up to a rotation.
        """
        own = self._cells[self._name(relation, lambda each: axis in each.axes)]
        require_choice("axis", axis, own.relation.axes)
        return factor_table(own.program, own.restarts[0].posterior, axis)

    def blocks(
        self, level: float = 0.9, *, k: int | Mapping[str, int] | None = None, relation: str | None = None
    ) -> pd.DataFrame:
        """A row for each block: its size, and a typical cell's presence and mean value, with credible intervals.

        With ``k``, for all axes or by axis, the blocks are those of so many groups in the `hierarchy`.
        """
        name = self._name(relation)
        axes = self._relations[name].moving or self._relations[name].axes
        counts: dict[str, int] = {}
        for axis, count in hierarchy.counts_by_axis(k, axes).items():
            if counts.setdefault(self._clustering(axis).name, count) != count:
                raise InputError(f"{axis!r} shares its clusters with another axis, so the two need the same k.")
        return self._blocks(name, self._ends(level), tuple(map(counts.get, self._relations.owners(name)))).copy()

    @kept
    @question
    def _blocks(self, name: str, ends: tuple[float, float] | None, counts: tuple[int | None, ...]) -> pd.DataFrame:
        own, groups = self._cells[name], None
        program, best = own.program, own.restarts[0]
        if any(count is not None for count in counts):
            groups = [self._groups(axis, count) for axis, count in zip(own.relation.axes, counts, strict=True)]
        count = int(np.clip(2e7 / max(1, best.posterior.size), 100, 200 if program.is_dense else 1000))
        response = None if own.relation.covariates.empty else own.response()
        draws = Draws(program, with_doubtful_blocks(program, best) if best.is_rival else best, count, response=response)
        return block_table(draws, ends, self._block_entries, groups, is_standard=bool(self._relations.unlike))

    @question
    def predict(
        self, cells: pd.DataFrame, level: float | None = 0.9, *, features: Features = None, relation: str | None = None
    ) -> pd.DataFrame:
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
        return self._of(relation, cells).predict(cells, None if level is None else self._ends(level), features)

    @question
    def log_score(self, cells: pd.DataFrame, *, features: Features = None, relation: str | None = None) -> pd.Series:
        """The log predictive density of held-out cells' values, given that they are present. Higher is better."""
        return self._of(relation, cells).log_score(cells, features)

    @question
    def recommend(
        self,
        label: Any = None,
        k: int = 10,
        *,
        among: Any = None,
        exclude: Any = None,
        by: str | None = None,
        axis: str | None = None,
        value: str | None = None,
        relation: str | None = None,
    ) -> pd.DataFrame:
        """The ``k`` best of each label's cells that are not present, as rows of `predict` with their ``score``.

        In a dynamic fit they are those of the last step.

        Parameters
        ----------
        label
            One label, a list of them, or None for all of the axis.
        among, exclude : list or dict, optional
            The only labels to recommend, and those never to; by axis, if there are several others. ``exclude`` may also
            be a table of cells.
        by : {"presence", "value", "both"}, optional
            Both is presence x value: the expected value if an absent cell counts 0. The default is presence, or
            value if the data has no absences.
        axis : str, optional
            The label's axis; by default the first that has it.
        value : str, optional
            The component to rank by; by default the first.
        """
        own = self._of(relation)
        if label is None:
            axis = axis or (own.relation.moving or own.relation.axes)[0]
            require_choice("axis", axis, own.relation.axes)
            labels = np.arange(len(own.relation.labels[axis]))
        else:
            listed = [label] if isinstance(label, tuple) else as_list(label)
            if not listed:
                raise InputError("Name at least one label, or pass None for all.")
            axis = self._find(listed[0], axis, own.relation)[0]
            labels = pd.unique(require_known(own.relation.labels[axis], listed, axis))
        cells, scores = own.best_for(axis, labels, k, by, value, among, exclude)
        return self.predict(cells, relation=relation).drop(columns="new_label").assign(score=scores)

    @question
    def forecast(
        self, cells: pd.DataFrame | None = None, level: float | None = 0.9, *, k: int = 100, relation: str | None = None
    ) -> pd.DataFrame:
        """As `predict`, for the step after the last: for some cells, which need no step, or for the ``k`` likeliest."""
        self._require_moving()
        return self._of(relation, cells).forecast(cells, None if level is None else self._ends(level), k)

    @question
    def extend(
        self, entries: pd.DataFrame, unknown: pd.DataFrame | None = None, *, features: Features = None
    ) -> "BlockFit":
        """A fit that also knows the new labels in these entries, so that it can predict and recommend for them.

        The blocks and the known labels stay as they are. A new label's other cells are absent, unless ``unknown``.
        ``features`` has the new labels', by axis.
        """
        if isinstance(self.data, Relations):
            raise InputError("A fit of several relations takes new labels by a refit. Add them, and pass init=result.")
        if self.is_dense:
            raise InputError("A model with its own `model` method cannot take new labels. Refit it.")
        if self.data.moving or self.data.listed:
            raise InputError("This fit cannot take further entries as it stands. Add them, and refit with init=result.")
        relation = fold_in.extended(self.data, entries, unknown, features)
        with torch.enable_grad():
            restarts = fold_in.fold_in(self.model, Relations.of(relation), self._relations, self.restarts, self.method)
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
            owner, labels = self._clustering(name).name, wider.data.labels[name]
            new = np.flatnonzero(locate(self.data.labels[name], labels) < 0)
            chance, cluster = wider.restarts[0].responsibilities[owner][new.tolist()][:, best.occupied[owner]].max(1)
            columns = {"label": labels[new], "cluster": cluster.numpy(), "probability": chance.numpy()}
            tables[name] = pd.DataFrame(columns)
        filled = {name: table for name, table in tables.items() if len(table)} or tables
        return pd.concat(filled, names=["axis"]).reset_index("axis").reset_index(drop=True)

    def impute(self, *arguments: Any, **options: Any) -> Any:
        """Only a `CaseFit` fills holes and finds odd cells."""
        raise InputError("That is asked of a table. Read it with Relation.from_table, or use predict for these cells.")

    def outliers(self, top: int | None = 20) -> pd.DataFrame:
        """See `impute`."""
        return self.impute()

    @question
    def to_arviz(
        self,
        cells: pd.DataFrame | None = None,
        *,
        draws: int = 500,
        restarts: bool = False,
        relation: str | None = None,
    ) -> Any:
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
        relation : str, optional
            Without it or ``cells``, a relation's own variables begin with its name, and all cells are scored.
        """
        is_all = relation is None and cells is None
        chosen = self._cells if is_all else {"": self._of(relation, cells)}
        parts = {
            name: export.Export(own.program, own.restarts, own.response, cells, not restarts)
            for name, own in chosen.items()
        }
        joined = export.Joined(self._relations, parts)
        chains = range(len(self.restarts) if restarts else 1)
        return self._to_arviz(draws, joined.size, chains, joined.groups, joined.coords, joined.attrs)

    def _all_chains(self) -> Any:
        return self.to_arviz(restarts=True)

    def _findings(self) -> list[Finding]:
        spreads, notes = dict[str, float](), []
        for name, own in self._cells.items():
            spreads |= {f"{name} {what}".strip(): each for what, each in own.spread().items()}
            notes += [replace(each, topic=f"{each.topic} of {name}") if name else each for each in own.notes()]
        return checks.findings(self._relations, self.restarts, self.method, spreads) + notes

    def _pack(self, include_data: bool) -> dict[str, Any]:
        data = {
            name: each.pack()
            if isinstance(each, Outline)
            else {own.name: getattr(each, own.name) for own in fields(each)} | {"_units": vars(each).get("units")}
            for name, each in self._relations.items()
        }
        restarts = [each.pack() for each in self.restarts]
        return {"data": data, "restarts": restarts, "is_dense": self.is_dense, "block_entries": self._block_entries}

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        """The model gets the truncation that the fit's first start settled."""
        kind = Relation if state["block_entries"] is None else Outline
        data = Relations._of_parts({name: kind(**each) for name, each in state["data"].items()})
        restarts = [Restart.unpack(each) for each in state["restarts"]]
        clusters = {axis: each.shape[1] for axis, each in restarts[0].responsibilities.items()}
        if truncations(model, taken(model, data)) != clusters:
            model.max_clusters = clusters
        result = cls(model, data.given, state["method"], state["seed"], restarts, state["block_entries"])
        if result.is_dense != state["is_dense"]:
            had = "had a `model` method of its own" if state["is_dense"] else "had the shipped `model` method"
            raise InputError(f"The fitted model {had}, and this one has not. Undo the edit, or fit again.")
        return result
