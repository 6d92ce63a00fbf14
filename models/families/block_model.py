"""What all block models share: the dense Pyro program its guide, and simulation."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import InputError, Relation, Relations
from cobayes.data.core.errors import require_count
from cobayes.models.core.chain import MarkovChain
from cobayes.models.core.distributions import LOWEST, PartlyObserved, require_prior
from cobayes.models.core.handlers import guide_leaves_out
from cobayes.models.core.mean_field import MeanField
from cobayes.models.core.model import Model
from cobayes.models.core.priors import prior_table
from cobayes.models.core.simulation import Simulation
from cobayes.models.core.tracing import Coordinates, find_coordinates
from cobayes.models.families import simulating
from cobayes.models.families.blocks import Cell, CellParameters, Globals, open_grid, sample_per_label
from cobayes.models.families.dense import (
    assigned,
    clusters_of_cells,
    dense_cells,
    every_block,
    first_logits,
    label_plate,
    label_plates,
    sample_assignments,
)
from cobayes.models.families.informing import cluster_chances, feature_shift, moved
from cobayes.models.families.linking import Data, scopes_of
from cobayes.models.families.relating import cluster_counts, parts_of, sample_all_globals, taken


class AtFirst(int):
    """A truncation that `fit` may raise where it is reached. A plain number is a ceiling."""


class BlockModel(Model):
    """A block model is stated in two methods, `sample_globals` and `cell`. All else follows from them."""

    concentration: Any = 1.0
    max_clusters: int | Mapping[str, int] = 20
    network: Any = None
    default_restarts: ClassVar[int] = 4
    follows_time: ClassVar[bool] = False
    predicts_unmerged: ClassVar[bool] = False
    """Whether predictions also average each restart's finer clusters, from before any were merged."""
    of_numbers: ClassVar[Any] = None
    of_levels: ClassVar[Any] = None
    """The likelihoods of an ordinary table's columns, but for those that ``likelihood`` names."""

    @abstractmethod
    def sample_globals(self, relation: Relation) -> Globals:
        """Sample the clusters' weights, the blocks' parameters and any per-label parameters."""

    @abstractmethod
    def cell(self, at: CellParameters) -> Cell:
        """The distribution of cells, given the parameters that govern them."""

    def validate(self) -> None:
        require_prior("concentration", self.concentration, constraints.positive, number=True)
        for limit in self.max_clusters.values() if isinstance(self.max_clusters, Mapping) else [self.max_clusters]:
            require_count("max_clusters", limit)
        for network in self.network.values() if isinstance(self.network, Mapping) else [self.network]:
            if network is not None and not isinstance(network, torch.nn.Module):
                raise InputError(f"network must be a torch.nn.Module, or a dict of them by axis, not {network!r}.")

    def truncation(self, relation: Relation, axis: str) -> int:
        """The most clusters that an axis may have."""
        if not isinstance(self.max_clusters, Mapping):
            return self.max_clusters
        owner = relation.owners[relation.axes.index(axis)]
        limits = [
            self.max_clusters.get(name) for name, of in zip(relation.axes, relation.owners, strict=True) if of == owner
        ]
        if not any(limits) or not set(self.max_clusters) <= set(relation.axes):
            raise InputError(f"max_clusters must name the axes {list(relation.axes)}, not {list(self.max_clusters)}.")
        return max(filter(None, limits))

    def sample_labels(self, name: str, relation: Relation, axis: str, prior: Any, unit: Any = 1.0) -> Tensor:
        """As `sample_per_label`. If the axis has features, a network moves each label's prior, in steps of ``unit``."""
        if axis not in relation.features:
            return sample_per_label(name, relation, axis, prior)
        shift = feature_shift(self, name, relation, axis, prior.event_shape)
        return sample_per_label(name, relation, axis, moved(prior, unit * shift), before_features=(prior, unit))

    def require_fit_for(self, relations: Sequence[Relation]) -> None:
        """Raise `InputError` if the model cannot be fitted to these relations together."""

    def moving_axes(self, relation: Relation) -> tuple[str, ...]:
        """The axes whose labels have a cluster at each step."""
        return ()

    def model(self, relation: Data) -> None:
        """The whole program, over every cell: for small data, hand-written SVI and ``Predictive``."""
        data = taken(self, relation)
        parts, scopes, drawn = parts_of(self, data), scopes_of(data), sample_all_globals(self, data)
        plates, clusters = {}, {}
        for name, part in data.items():
            with scopes[name]:
                plates[name] = label_plates(part)
        if not overrides_program(self) and guide_leaves_out([f"{each}_cluster" for each in data.clusterings]):
            return sum_out_assignments(self, data, drawn, plates, scopes)

        for clustering, (name, axis) in data.leaders.items():
            with scopes[name]:
                prior = cluster_prior(*parts[name], drawn[name], axis)
                with plates[name][axis]:
                    clusters[clustering] = pyro.sample(f"{axis}_cluster", prior)  # Z, Eq. 5-6
        for name, (own, part) in parts.items():
            with scopes[name]:
                observe_cells(own, part, drawn[name], clusters_of_cells(data, name, clusters), plates[name])

    def guide(self, relation: Data) -> None:
        """A mean-field guide for `model`. Under ``TraceEnum_ELBO`` plain assignments are summed out exactly."""
        data = taken(self, relation)
        MeanField(continuous_sites(self, data))()
        scopes = scopes_of(data)
        for clustering, (name, axis) in data.leaders.items():
            logits = assignment_logits(self, data, clustering)
            with scopes[name]:
                sample_assignments(data[name], label_plate(data[name], axis), axis, logits, data.is_alone)

    def priors(self, relation: Data) -> pd.Series:
        """Each global site's prior for this data, with the defaults that depend on the data filled in."""
        return prior_table(lambda: sample_all_globals(self, taken(self, relation)))

    def _enough_of(self, data: Data) -> Data:
        if isinstance(data, Relations):
            return Relations({name: simulating.corner_of(each) for name, each in data.items()})
        return simulating.corner_of(data)

    def simulate(
        self,
        like: Data | Mapping[str, int],
        *,
        values: Sequence[str] = ("value",),
        given: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> Simulation[Any]:
        """Draw data from the program.

        Parameters
        ----------
        like : Relation, Relations or dict
            Data whose labels and scale to take, or the size of each axis.
        values : list of str
            The names of the value's components, when ``like`` is a dict.
        given : dict, optional
            Sites to hold at these values, such as ``"presence"`` or ``"user_cluster"``.

        Examples
        --------
        >>> from cobayes.models import IRM
        >>> IRM().simulate({"user": 30, "movie": 20}, seed=1).truth["user_cluster"].shape
        (30,)
        """
        template = taken(self, like if isinstance(like, Data) else simulating.template(like, values, self.follows_time))
        return simulating.simulate(self.fresh().model, template, given, seed)


def cluster_prior(model: BlockModel, relation: Relation, drawn: Globals, axis: str) -> Any:
    """Of a label's cluster or, if it moves, of its cluster at each step."""
    chances = cluster_chances(model, relation, axis, drawn.weights[axis])
    if axis not in relation.moving:
        return dist.Categorical(chances)
    return MarkovChain(chances, drawn.transitions_of(axis), relation.steps)


def observe_cells(model: BlockModel, relation: Relation, drawn: Globals, clusters: list[Tensor], plates: Any) -> None:
    """Whether each cell is present, and its value, given its clusters."""
    (present, known, values), cells = dense_cells(relation), open_grid(relation.shape)
    cell = model.cell(drawn.at(relation, clusters, cells))
    with ExitStack() as stack:
        for plate in plates.values():
            stack.enter_context(plate)
        if relation.absences:
            pyro.sample("present", cell.present.mask(known), obs=present)
        if cell.value is not None:
            pyro.sample("value", PartlyObserved(cell.value), obs=values)


def sum_out_assignments(model: BlockModel, data: Relations, drawn: Any, plates: Any, scopes: Any) -> None:
    """For a guide of the continuous sites alone: their part of the ELBO, under learned `assignment_logits`."""
    if data.moving:
        raise InputError("Paths of clusters need a guide that has them. Use model.guide, or fit(..., guide=).")
    parts, memberships, total = parts_of(model, data), {}, 0.0
    for clustering, (name, axis) in data.leaders.items():
        logs = assignment_logits(model, data, clustering).log_softmax(-1)
        with scopes[name]:
            prior = cluster_prior(*parts[name], drawn[name], axis).logits.reshape(-1, logs.shape[1])
        memberships[clustering] = logs.exp()
        total += (logs.exp() * (prior - logs)).sum()
    for name, (own, part) in parts.items():
        clusters, chances = every_block(part, [memberships[owner] for owner in data.owners(name)])
        with scopes[name], poutine.block(hide_types=["sample", "observe"]), poutine.trace() as tracer:
            observe_cells(own, part, drawn[name], clusters, plates[name])
        tracer.trace.compute_log_prob()
        for site in tracer.trace.observation_nodes:
            total += (chances * tracer.trace.nodes[site]["log_prob"].clamp(min=LOWEST)).sum()
    pyro.factor("cells", total)


def assignment_logits(model: BlockModel, data: Relations, clustering: str) -> Tensor:
    """The parameter of a clustering's responsibilities."""
    name, axis = data.leaders[clustering]
    return pyro.param(
        f"{clustering}_logits", lambda: first_logits(data[name], axis, cluster_counts(model, data)[clustering])
    )


def continuous_sites(model: BlockModel, data: Relations) -> dict[str, Coordinates]:
    """The sites of the whole program, but for the assignments."""
    if not data.is_alone or data.moving:
        return find_coordinates(lambda: sample_all_globals(model, data))
    return find_coordinates(lambda: poutine.condition(model.model, assigned(data[""]))(data[""]))


def overrides_program(model: BlockModel) -> bool:
    """Whether a subclass or the instance has a `model` of its own."""
    return getattr(model.model, "__func__", None) is not BlockModel.model
