"""What every fit of a block model answers about its clusterings, whatever relations they are of."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import InputError
from cobayes.data.core import pages
from cobayes.data.core.errors import require_choice, require_count, require_memory, warn
from cobayes.data.core.labels import locate, require_known
from cobayes.data.core.pages import Part
from cobayes.data.core.parsing import is_number
from cobayes.inference.blocks.fit import Fitter
from cobayes.inference.blocks.loosening import loosen, weights_of
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.results import checks
from cobayes.inference.blocks.results.moving import move_table, transitions_of, with_attendance
from cobayes.inference.blocks.results.profiles import ONE_CLUSTER, largest_clusters, profile_table
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.result import Fit, question
from cobayes.models.families.block_model import BlockModel, taken, truncations
from cobayes.models.families.linking import Data, clustering_of, moving_clusterings


@dataclass(eq=False, repr=False)
class ClusterFit(Fit):
    """The base of `BlockFit` and `JointFit`. Clusters come from the restart with the best bound."""

    restarts: list[Restart]

    methods, _subject = ("vb",), "What belongs together"
    _fitter: ClassVar[type[Fitter]] = Fitter

    def __post_init__(self) -> None:
        if moving_clusterings(self.data):
            self.restarts = [each if each.attending else with_attendance(self.data, each) for each in self.restarts]

    @classmethod
    def fit(cls, model: BlockModel, data: Data, driver: Driver) -> Self:
        options, init, data = driver.options, driver.options.init, taken(model, data)
        if init is not None and not (isinstance(init, ClusterFit) and init.data.clusterings == data.clusterings):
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

    @staticmethod
    def _unpacked(model: BlockModel, data: Data, state: dict[str, Any]) -> tuple[str, int, list[Restart]]:
        """A file's method, seed and restarts. The model gets what the fit's first start settled."""
        restarts, data = [Restart.unpack(each) for each in state["restarts"]], taken(model, data)
        clusters = {axis: shares.shape[1] for axis, shares in restarts[0].responsibilities.items()}
        if truncations(model, data) != clusters:
            model.max_clusters = clusters
        loosen(model, data, state.get("mean_weights", {}))
        return state["method"], state["seed"], restarts

    def _pack(self, include_data: bool) -> dict[str, Any]:
        return {"restarts": [each.pack() for each in self.restarts], "mean_weights": weights_of(self.model, self.data)}

    @abstractmethod
    def _leading(self, axis: str) -> Any:
        """The fit of the one relation that speaks for an axis."""

    @abstractmethod
    def _spread(self) -> dict[str, float]:
        """See `checks.spread`."""

    @abstractmethod
    def _notes(self) -> list[Finding]:
        """Suggestions about the data."""

    def _findings(self) -> list[Finding]:
        return checks.findings(self.data, self.restarts, self.method, self._spread()) + self._notes()

    def _story(self, level: float) -> list[Part]:
        parts, moving = list[Part](), moving_clusterings(self.data)
        for axis in self.data.clusterings:
            if moving and axis == self._require_moving():
                continue
            shown, stability = largest_clusters(self.profiles(axis)), self.stability(axis)["stability"].mean()
            if len(shown) == 1:
                parts.append(f"{axis}: {ONE_CLUSTER}")
                continue
            text = f"{axis}: {len(self.data.labels[axis]):,} labels in {len(shown)} clusters."
            if not np.isnan(stability):
                text += f" Another start keeps, on average, {stability:.0%} of a label's companions"
                text += "." if stability >= 0.8 else ", so read these as one of several ways to divide them."
            if axis in moving:
                text += f" There are {len(self.moves(axis)):,} move(s); a label counts in each cluster that it was in."
            shown.loc[shown["size"] == 1, "such as"] = "(not named)"  # its blocks are one label's own entries
            parts += [text, pages.table(shown if shown["set apart by"].any() else shown.iloc[:, :3], most=8)]
        return parts

    def _calls(self) -> list[str]:
        axis = self.data.axes[0]
        moves = ["result.moves()"] * bool(moving_clusterings(self.data))
        return [f"result.clusters({axis!r})", f"result.profiles({axis!r})", *moves]

    def _all_chains(self) -> Any:
        return self.to_arviz(restarts=True)  # type: ignore[call-arg]

    @property
    def runs(self) -> list[Run]:
        return [restart.run for restart in self.restarts]

    @property
    def _posteriors(self) -> list[Posterior]:
        return [each.posterior for restart in self.restarts for each in restart.members]

    def _owner(self, axis: str) -> str:
        require_choice("axis", axis, self.data.axes)
        return clustering_of(self.data, axis)

    def _require_moving(self) -> str:
        """The time axis."""
        if not (moving := moving_clusterings(self.data)):
            raise InputError(f"In {type(self.model).__name__} nothing moves. Fit DynamicIRM, to data with time=.")
        return str(self._leading(moving[0]).data.time)

    def _members(self, axis: str) -> pd.DataFrame:
        """Each ``label``, and each step at which it is there if it moves. The index is their responsibilities' row."""
        labels, attending = self.data.labels[axis], self.restarts[0].attending.get(self._owner(axis))
        if attending is None:
            return pd.DataFrame({"label": labels})
        (places, steps), time = np.nonzero(attending.view(-1, len(labels)).T.numpy()), self._require_moving()
        return pd.DataFrame(
            {"label": labels[places], time: self.data.labels[time][steps]}, steps * len(labels) + places
        )

    def _clusters(self, axis: str) -> pd.DataFrame:
        owner, best = self._owner(axis), self.restarts[0]
        rows = (table := self._members(axis)).index
        chances = best.responsibilities[owner].amax(1).numpy()[rows]
        return table.assign(cluster=best.assignments(owner).numpy()[rows], probability=chances)

    @question
    def clusters(self, axis: str) -> pd.DataFrame:
        """Each label's likeliest cluster. Clusters are numbered from 0, largest first.

        Returns
        -------
        pandas.DataFrame
            ``label``, ``cluster``, and the ``probability`` of that cluster. In a dynamic fit, a label has a row for
            each step at which it is there.
        """
        return self._clusters(axis).reset_index(drop=True)

    @question
    def stability(self, axis: str) -> pd.DataFrame:
        """How well the restarts agree on each label's companions: ``label``, ``cluster`` and ``stability``.

        Stability is the Jaccard overlap of a label's cluster with its cluster in another restart, averaged over the
        others: 1 if they all agree. It is empty after a single start.
        """
        table = self._clusters(axis).drop(columns="probability")
        best, overlaps = table["cluster"].to_numpy(), []
        for restart in self.restarts[1:]:
            other = restart.assignments(self._owner(axis)).numpy()[table.index]
            pair = best * (other.max() + 1) + other
            shared = np.bincount(pair)[pair]
            overlaps.append(shared / (np.bincount(best)[best] + np.bincount(other)[other] - shared))
        return table.assign(stability=np.mean(overlaps, axis=0) if overlaps else np.nan).reset_index(drop=True)

    @question
    def memberships(self, axis: str) -> pd.DataFrame:
        """Each label's probability of being in each occupied cluster."""
        owner, best = self._owner(axis), self.restarts[0]
        members = self._members(axis).rename(columns={"label": axis})
        shares = best.responsibilities[owner][:, best.occupied[owner]].numpy()[members.index]
        return pd.DataFrame(shares, members.set_index(list(members)).index).rename_axis(columns="cluster")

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
        axis = axis or moving_clusterings(self.data)[0]
        require_choice(
            "axis", axis, [each for each in self.data.axes if self._owner(each) in self.restarts[0].attending]
        )
        part, shares = self._leading(axis), self.restarts[0].responsibilities[self._owner(axis)]
        own = next(each for each in part.data.clusterings if self._owner(each) == self._owner(axis))
        transitions = transitions_of(part._program.trained(part.restarts[0].posterior.params), part.restarts[0], own)
        return move_table(
            self._clusters(axis), shares.view(-1, len(self.data.labels[axis]), shares.shape[1]), transitions
        )

    @question
    def profiles(self, axis: str) -> pd.DataFrame:
        """What sets each cluster apart: a row for each cluster and feature, the most telling first.

        Returns
        -------
        pandas.DataFrame
            ``cluster``, its ``size`` and its ``typical`` members; the ``feature``'s mean ``inside`` and ``outside`` it;
            their ``difference`` in standard deviations; and ``z``, the same in standard errors. Without features,
            a cluster has one row, which is blank after ``typical``. In time, its size counts all who were in it.
        """
        table = self._clusters(axis).assign(stability=self.stability(axis)["stability"].to_numpy())
        size, relation = len(self.data.labels[axis]), self._leading(axis).data
        if self._owner(axis) in self.restarts[0].attending:
            stays, steps = (
                table.groupby([table.index % size, table["cluster"].to_numpy()]),
                1 + table.index.max() // size,
            )
            table = stays.agg({"label": "first", "cluster": "first", "probability": "sum", "stability": "mean"})
            table = table.droplevel(1).assign(probability=lambda own: own["probability"] / steps)
        own = next(
            each for each in (axis, *relation.axes) if each in relation.axes and self._owner(each) == self._owner(axis)
        )
        return profile_table(relation, own, table)

    def _together(self, axis: str, rows: Any, columns: Any) -> Tensor:
        """The chance that labels share a cluster: over the restarts, and over any steps at which both are there."""
        owner, size = self._owner(axis), len(self.data.labels[axis])
        there = self.restarts[0].attending.get(owner, torch.ones(size)).view(-1, size, 1).double()

        def products(each: Tensor) -> Tensor:
            by_label = (each.view(len(there), size, -1) * there).transpose(0, 1).flatten(1)
            return by_label[rows] @ by_label[columns].T

        total = products(self.restarts[0].responsibilities[owner])
        for restart in self.restarts[1:]:
            total += products(restart.responsibilities[owner])
        return total.div_(products(there).clamp_(min=1).mul_(len(self.restarts))).clamp_(max=1)

    @question
    def coassignment(self, axis: str, labels: Iterable[Any] | None = None) -> pd.DataFrame:
        """The chance that two labels share a cluster, averaged over the restarts, for all labels or for these."""
        known = self.data.labels[self._owner(axis)]
        rows = np.arange(len(known)) if labels is None else require_known(known, labels, axis)
        require_memory(16.0 * len(rows) ** 2, f"A table of {len(rows):,} x {len(rows):,} labels", "Name fewer labels")
        return pd.DataFrame(self._together(axis, rows, rows).fill_diagonal_(1).numpy(), known[rows], known[rows])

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
        chances = self._together(axis, [at], slice(None))[0].numpy()
        table = pd.DataFrame({"label": self.data.labels[axis], "probability": chances}).drop(index=at)
        return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)[:k]
