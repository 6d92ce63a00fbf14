"""What all block models share: the dense Pyro program that composes a story, its guide, and simulation."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import InputError, Relation
from cobayes.data.core.errors import require_choice, require_count, require_memory
from cobayes.models.core.distributions import PartlyObserved, require_prior, tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.core.mean_field import MeanField
from cobayes.models.core.priors import hold, prior_table, require_sites
from cobayes.models.core.settings import Configurable
from cobayes.models.core.simulation import Simulation
from cobayes.models.core.tracing import Coordinates, find_coordinates, latent_sites, source_digest
from cobayes.models.families.blocks import Cell, CellParameters, Globals, open_grid, sample_per_label
from cobayes.models.families.informing import PriorNetwork, moved, shift_of


class BlockModel(Configurable):
    """A block model states its story in two methods, `sample_globals` and `cell`. All else follows from them."""

    concentration: Any = 1.0
    max_clusters: int | Mapping[str, int] = 20
    network: Any = None
    default_restarts: ClassVar[int] = 4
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

    def model(self, relation: Relation) -> None:
        """The whole program, over every cell: for small data, hand-written SVI and ``Predictive``."""
        present, known, values = dense_cells(relation)
        drawn = self.sample_globals(relation)
        plates = label_plates(relation)
        clusters = {}
        for axis in relation.clusterings:
            chances = cluster_chances(self, relation, axis, drawn.weights[axis])
            with plates[axis]:
                clusters[axis] = pyro.sample(f"{axis}_cluster", dist.Categorical(chances))  # Z, Eq. 5-6
        cells = open_grid(relation.shape)
        by_axis = [
            clusters[owner] if owner == axis else clusters[owner].reshape(position.shape)
            for axis, owner, position in zip(relation.axes, relation.owners, cells, strict=True)
        ]
        cell = self.cell(drawn.at(relation, by_axis, cells))
        with ExitStack() as stack:
            for plate in plates.values():
                stack.enter_context(plate)
            if relation.absences:
                pyro.sample("present", cell.present.mask(known), obs=present)
            if cell.value is not None:
                pyro.sample("value", PartlyObserved(cell.value), obs=values)

    def guide(self, relation: Relation) -> None:
        """A mean-field guide for `model`. Under ``TraceEnum_ELBO`` the assignments are summed out exactly."""
        MeanField(continuous_sites(self, relation))()
        plates = label_plates(relation)
        for axis in relation.clusterings:
            size = self.truncation(relation, axis)
            logits = pyro.param(f"{axis}_logits", lambda: _first_logits(relation, axis, size))
            sample_assignments(relation, plates[axis], axis, logits)

    def priors(self, relation: Relation) -> pd.Series:
        """Each global site's prior for this data, with the defaults that depend on the data filled in."""
        return prior_table(lambda: self.sample_globals(relation))

    def simulate(
        self,
        like: Relation | Mapping[str, int],
        *,
        values: Sequence[str] = ("value",),
        given: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> Simulation[Relation]:
        """Draw data from the program.

        Parameters
        ----------
        like : Relation or dict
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
        template = like if isinstance(like, Relation) else _template(like, values)
        with isolated(seed):
            held = hold(given, [f"{axis}_cluster" for axis in template.clusterings])
            for axis, position in zip(template.axes, open_grid(template.shape), strict=True):
                if f"{axis}_cluster" in held:
                    held[f"{axis}_cluster"] = held[f"{axis}_cluster"].reshape(position.shape)
            trace = poutine.trace(poutine.condition(poutine.uncondition(self.fresh().model), held)).get_trace(template)
        require_sites(held, trace)
        drawn = {name: site["value"].numpy() for name, site in latent_sites(trace)} | {
            name: value.numpy() for name, value in held.items()
        }
        codes = np.array(np.nonzero(drawn.pop("present")), dtype=np.int32) if template.absences else template.codes
        codes = codes[:, template.is_known(codes)]
        found = drawn.pop("value")[tuple(codes)] if "value" in drawn else np.zeros((codes.shape[1], 0))
        names = template.value_names if found.shape[1] else ()
        for axis in template.clusterings:
            drawn[f"{axis}_cluster"] = pd.Series(drawn[f"{axis}_cluster"].ravel(), index=template.labels[axis])
        return Simulation(
            replace(template, codes=codes, values=found.astype(float), value_names=names, notes=()), drawn
        )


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


def assigned(relation: Relation, clusters: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
    """Values for the assignments' sites, from a vector for each clustering. By default all labels are in cluster 0."""
    grid = dict(zip(relation.axes, open_grid(relation.shape), strict=True))
    return {
        f"{axis}_cluster": clusters[axis][grid[axis]] if clusters else 0 * grid[axis] for axis in relation.clusterings
    }


def continuous_sites(model: BlockModel, relation: Relation) -> dict[str, Coordinates]:
    """The sites of the whole program, but for the assignments."""
    if not has_own_program(model):
        return find_coordinates(lambda: model.sample_globals(relation))
    return find_coordinates(lambda: poutine.condition(model.model, assigned(relation))(relation))


def label_plates(relation: Relation) -> dict[str, Any]:
    """A plate over the labels of each axis."""
    return {
        axis: pyro.plate(f"{axis}_labels", size, dim=at - len(relation.axes))
        for at, (axis, size) in enumerate(zip(relation.axes, relation.shape, strict=True))
    }


def sample_assignments(relation: Relation, plate: Any, axis: str, logits: Tensor) -> None:
    """The guide's site for an axis's assignments, from logits of shape (labels, K)."""
    # A clustering that two axes share meets itself in every cell, which enumeration cannot express.
    infer = {} if relation.shared else {"enumerate": "parallel"}
    with plate:
        shaped = logits.reshape(len(logits), *[1] * (-plate.dim - 1), -1)
        pyro.sample(f"{axis}_cluster", dist.Categorical(logits=shaped), infer=infer)


def dense_cells(relation: Relation) -> tuple[Tensor, Tensor, Tensor]:
    """Which cells are present, which are known, and their values (NaN where there is none)."""
    components = max(1, len(relation.value_names))
    size = 64 * math.prod(relation.shape) * components
    require_memory(size, f"The dense program over {relation.shape} cells", "Use fit(), which works on sparse data")
    present, values = np.zeros(relation.shape), np.full((*relation.shape, components), np.nan)
    present[tuple(relation.codes)] = 1
    if relation.value_names:
        values[tuple(relation.codes)] = relation.values
    known = relation.is_known(np.indices(relation.shape).reshape(len(relation.axes), -1)).reshape(relation.shape)
    return tensor(present), torch.tensor(known), tensor(values)


def _first_logits(relation: Relation, axis: str, clusters: int) -> Tensor:
    """Lean each label towards the most similar of a few far-apart ones: equal logits are a saddle point."""
    present, _, values = dense_cells(relation)
    if relation.value_names:
        values = (values - tensor(relation.centre)) / tensor(relation.spread)
    rows = torch.cat([present.unsqueeze(-1), values.nan_to_num()], -1).movedim(relation.axes.index(axis), 0).flatten(1)
    left, strength, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    points = (left * strength)[:, :clusters]
    seeds = [int(torch.randint(len(points), ()))]
    while len(seeds) < clusters:
        seeds.append(int(torch.cdist(points, points[seeds]).amin(1).argmax()))
    return 4 * torch.nn.functional.one_hot(torch.cdist(points, points[seeds]).argmin(1), clusters).double()


def _template(sizes: Mapping[str, int], values: Sequence[str]) -> Relation:
    """Empty data of this shape, on which priors that scale to the data take unit scale."""
    for axis, size in sizes.items():
        require_count(f"The size of {axis!r}", size)
    corner = pd.DataFrame({name: [0] for name in [*sizes, *values]})
    template = Relation.from_frame(corner, list(sizes), values, labels={axis: range(n) for axis, n in sizes.items()})
    vars(template)["levels"] = np.arange(1.0, 6.0)
    return template


def has_own_program(model: BlockModel) -> bool:
    """Whether `model` was overridden or edited, so that it may say more than the two story methods."""
    parts = getattr(model.model, "__func__", None), label_plates, dense_cells, cluster_chances
    return [source_digest(part) for part in parts] != _SHIPPED


_SHIPPED = ["99f6eec4a73e", "dc9bc920fe0f", "86e2196118db", "027509bf7f7c"]
"""The digests of the code that the sparse sweep is tested to equal. No run on some values could show that."""
for _part in (BlockModel.model, label_plates, dense_cells, cluster_chances):
    source_digest(_part)  # now, while the file still says what was imported
