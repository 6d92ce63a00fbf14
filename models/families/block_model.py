"""What all block models share: the dense Pyro program that composes a story, its guide, and simulation."""

import copy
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
from cobayes.data.core.errors import require_choice, require_count
from cobayes.models.core.chain import MarkovChain
from cobayes.models.core.distributions import PartlyObserved, require_prior, tensor
from cobayes.models.core.draws import as_written
from cobayes.models.core.mean_field import MeanField
from cobayes.models.core.model import Model
from cobayes.models.core.priors import prior_table
from cobayes.models.core.simulation import Simulation
from cobayes.models.core.tracing import Coordinates, find_coordinates, source_digest
from cobayes.models.families import simulating
from cobayes.models.families.blocks import Cell, CellParameters, Globals, open_grid, sample_per_label
from cobayes.models.families.dense import (
    assigned,
    clusters_of_cells,
    dense_cells,
    first_logits,
    label_plate,
    label_plates,
    sample_assignments,
)
from cobayes.models.families.informing import PriorNetwork, moved, shift_of
from cobayes.models.families.linking import Data, leaders_of, scopes_of


class BlockModel(Model):
    """A block model states its story in two methods, `sample_globals` and `cell`. All else follows from them."""

    concentration: Any = 1.0
    max_clusters: int | Mapping[str, int] = 20
    network: Any = None
    default_restarts: ClassVar[int] = 4
    follows_time: ClassVar[bool] = False
    predicts_unmerged: ClassVar[bool] = False
    """Whether predictions also average each restart's finer clusters, from before any were merged."""

    @abstractmethod
    def sample_globals(self, relation: Relation) -> Globals:
        """Sample the clusters' shares, the blocks' parameters and any per-label parameters."""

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
        parts, scopes, clusters = parts_of(self, data), scopes_of(data), {}
        drawn, plates = {}, {}
        for name, (own, part) in parts.items():
            with scopes[name]:
                drawn[name], plates[name] = own.sample_globals(part), label_plates(part)
        for clustering, (name, axis) in leaders_of(data).items():
            with scopes[name]:
                prior = cluster_prior(*parts[name], drawn[name], axis)
                with plates[name][axis]:
                    clusters[clustering] = pyro.sample(f"{axis}_cluster", prior)  # Z, Eq. 5-6
        for name, (own, part) in parts.items():
            with scopes[name]:
                observe_cells(own, part, drawn[name], clusters_of_cells(data, part, clusters), plates[name])

    def guide(self, relation: Data) -> None:
        """A mean-field guide for `model`. Under ``TraceEnum_ELBO`` plain assignments are summed out exactly."""
        data = taken(self, relation)
        MeanField(continuous_sites(self, data))()
        parts, scopes = parts_of(self, data), scopes_of(data)
        for clustering, (name, axis) in leaders_of(data).items():
            own, part = parts[name]
            logits = pyro.param(f"{clustering}_logits", lambda: first_logits(part, axis, own.truncation(part, axis)))
            with scopes[name]:
                sample_assignments(part, label_plate(part, axis), axis, logits, is_alone=part is data)

    def priors(self, relation: Data) -> pd.Series:
        """Each global site's prior for this data, with the defaults that depend on the data filled in."""
        return prior_table(lambda: sample_stories(self, taken(self, relation)))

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


def taken(model: BlockModel, data: Any) -> Any:
    """The data as this model reads it, which is with or without clusters that move."""
    parts = dict(data) if isinstance(data, Relations) else {"": data}
    model.require_fit_for(list(parts.values()))
    if isinstance(named := getattr(model, "likelihood", None), Mapping):
        if not isinstance(data, Relations):
            raise InputError("A dict of likelihoods is for Relations. For one relation, give the likelihood itself.")
        for name in named:
            require_choice("The relation of a likelihood", name, [each for each in data if data[each].value_names])
    for name, part in parts.items():
        if (moving := model.moving_axes(part)) != part.moving:
            parts[name] = copy.copy(part)
            vars(parts[name])["moving"] = moving
    return Relations._of_parts(parts) if isinstance(data, Relations) else parts[""]


def parts_of(model: BlockModel, data: Data) -> dict[str, tuple[BlockModel, Relation]]:
    """Each relation by name, and the model with the settings that concern it. One alone has no name."""
    if not isinstance(data, Relations):
        return {"": (model, data)}
    parts = {}
    for name, relation in data.items():
        own = copy.copy(model)
        vars(own)["_networks"] = vars(model).setdefault("_networks", {}).setdefault(name, {})
        if isinstance(named := getattr(model, "likelihood", None), Mapping):
            default = getattr(type(model), "likelihood")  # noqa: B009 (not every block model has one)
            if name not in named and relation.value_names and isinstance(default, Mapping):
                raise InputError(f"likelihood has none for {name!r}, which has values.")
            vars(own)["likelihood"] = named.get(name, default)
        for setting in ("max_clusters", "network"):
            if isinstance(given := getattr(model, setting), Mapping):
                for axis in given:
                    require_choice(f"The axis of {setting}", axis, data.axes)
                by_clustering = {data.clustering_of[axis]: each for axis, each in given.items()}
                names = {axis: data.clustering_of[axis] for axis in relation.axes}
                vars(own)[setting] = {axis: by_clustering[of] for axis, of in names.items() if of in by_clustering}
        parts[name] = own, relation
    return parts


def truncations(model: BlockModel, data: Data) -> dict[str, int]:
    """The most clusters that each clustering may have."""
    parts = parts_of(model, data)
    return {of: parts[name][0].truncation(parts[name][1], axis) for of, (name, axis) in leaders_of(data).items()}


def sample_stories(model: BlockModel, data: Data) -> None:
    """The globals of every relation."""
    for scope, (own, part) in zip(scopes_of(data).values(), parts_of(model, data).values(), strict=True):
        with scope:
            own.sample_globals(part)


def prior_network(model: BlockModel, relation: Relation, axis: str, shape: torch.Size) -> PriorNetwork:
    """An untrained network for one prior of an axis's labels."""
    given = model.network
    if isinstance(given, Mapping):
        for name in given:
            require_choice("The axis of network", name, relation.axes)
        given = next(
            (given[name] for name in (axis, *relation.shared * (axis in relation.shared)) if name in given), None
        )
    return PriorNetwork(given, tensor(relation.encoded_features[axis].to_numpy()[:1]), shape)


def feature_shift(model: BlockModel, name: str, relation: Relation, axis: str, shape: torch.Size) -> Tensor:
    """What each label's features add to the prior of the site ``{axis}_{name}``. Each site has a network."""
    site = f"{axis}_{name}"

    def compute() -> Tensor:
        built, features = vars(model).setdefault("_networks", {}), tensor(relation.encoded_features[axis].to_numpy())
        if site not in built or built[site].sizes != (features.shape[1], shape):
            built[site] = prior_network(model, relation, axis, shape)
        return pyro.module(f"{site}_network", built[site], update_module_params=True)(features)

    return shift_of(site, compute)


def cluster_chances(model: BlockModel, relation: Relation, axis: str, weights: Tensor) -> Tensor:
    """The prior of a label's cluster: the clusters' shares, tilted by the label's features if the axis has any."""
    if axis not in relation.features:
        return weights
    logits = weights.clamp(min=1e-300).log() + feature_shift(model, "cluster", relation, axis, weights.shape[-1:])
    return logits.softmax(-1).reshape(
        -1, *[1] * (len(relation.axes) - relation.axes.index(axis) - 1), weights.shape[-1]
    )


def cluster_prior(model: BlockModel, relation: Relation, drawn: Globals, axis: str) -> Any:
    """Of a label's cluster or, if it moves, of its cluster at each step."""
    chances = cluster_chances(model, relation, axis, drawn.weights[axis])
    if axis not in relation.moving:
        return dist.Categorical(chances)
    return MarkovChain(chances, drawn.transitions_of(axis), len(relation.labels[str(relation.time)]))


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


def continuous_sites(model: BlockModel, data: Data) -> dict[str, Coordinates]:
    """The sites of the whole program, but for the assignments."""
    if not has_own_program(model) or isinstance(data, Relations) or data.moving:
        return find_coordinates(lambda: sample_stories(model, data))
    return find_coordinates(lambda: poutine.condition(model.model, assigned(data))(data))


def has_own_program(model: BlockModel) -> bool:
    """Whether `model` was overridden or edited, so that it may say more than the two story methods."""
    method = as_written(getattr(model.model, "__func__", None))
    parts = method, *(getattr(method, "__globals__", {}).get(part.__name__) for part in _PARTS)
    return [source_digest(part) for part in parts] != _SHIPPED


_PARTS = label_plates, dense_cells, cluster_chances, cluster_prior, clusters_of_cells, observe_cells
_SHIPPED = [
    "e8bd00b971ce",
    "5b2e27d1e832",
    "86e2196118db",
    "027509bf7f7c",
    "f97f359f2590",
    "b83675b45105",
    "9e5129e1bf7a",
]
"""The digests of the code that the sparse sweep is tested to equal. No run on some values could show that."""
for _part in (as_written(BlockModel.model), *_PARTS):
    source_digest(_part)  # now, while the file still says what was imported
