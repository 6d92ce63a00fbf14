"""The dense path, for a model whose ``model`` method says more than its two story methods."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.state import State
from cobayes.inference.core.factors import means, to_cpu
from cobayes.inference.core.options import Options
from cobayes.inference.core.svi import Stepper
from cobayes.models.core.distributions import PartlyObserved
from cobayes.models.core.mean_field import Coordinates, find_coordinates
from cobayes.models.families.block_model import BlockModel, dense_cells, label_plates, sample_assignments
from cobayes.models.families.blocks import open_grid

_MOST_TERMS = 5_000_000
"""Cells x blocks: every step of the dense path visits that many."""


def needs_dense_path(program: Program) -> bool:
    """Whether ``model`` was overridden or edited. If so, the data must be small enough to run it."""
    if getattr(program.model.model, "__func__", None) is BlockModel.model and _composes_story(program):
        return False
    terms = math.prod(program.relation.shape) * math.prod(program.clusters)
    if terms > _MOST_TERMS:
        raise InputError(
            f"{type(program.model).__name__} has its own `model`, so it is fitted densely, over every cell in every "
            f"block: {terms:,} terms, above the limit of {_MOST_TERMS:,}. State the change in `sample_globals` or "
            "`cell`, which work on sparse data, or lower max_clusters."
        )
    return True


def _composes_story(program: Program) -> bool:
    """Whether ``model`` gives a few of the entries the log density that the two story methods give them."""
    model, whole = program.model, program.relation
    rows = np.unique(np.linspace(0, whole.entries - 1, 3).astype(int))
    frame = whole.cell_frame(whole.codes[:, rows])
    frame = frame.assign(**dict(zip(whole.value_names, np.nan_to_num(whole.values[rows], nan=0.0).T, strict=True)))
    relation = Relation.from_frame(frame, whole.axes, whole.value_names, shared=whole.shared, absences=whole.absences)
    try:
        with poutine.block():
            sites = find_coordinates(lambda: model.sample_globals(relation))
            values = {
                name: site.transform(site.centre + site.unit * torch.rand_like(site.centre))
                for name, site in sites.items()
            }
            story = poutine.trace(poutine.condition(model.sample_globals, values)).get_trace(relation)
    except (ValueError, RuntimeError, IndexError, KeyError):
        return True  # Priors tied to this data's labels cannot run on a part of it; `model` is then taken as written.
    drawn, grid = story.nodes["_RETURN"]["value"], open_grid(relation.shape)
    clusters = {
        axis: torch.randint(len(weights), (len(relation.labels[axis]),)) for axis, weights in drawn.weights.items()
    }
    cell = model.cell(
        drawn.at(relation, [clusters[owner][at] for owner, at in zip(relation.owners, grid, strict=True)], grid)
    )
    present, known, observed = dense_cells(relation)
    expected = story.log_prob_sum() + sum(
        dist.Categorical(drawn.weights[axis]).log_prob(at).sum() for axis, at in clusters.items()
    )
    expected += cell.present.log_prob(present)[known].sum() if relation.absences else 0
    expected += 0 if cell.value is None else PartlyObserved(cell.value).log_prob(observed).sum()
    found = run_model(model, relation, values, clusters).log_prob_sum()
    return bool(torch.isclose(found, expected, rtol=1e-9, equal_nan=True))


def _shaped(relation: Relation, clusters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    grid = dict(zip(relation.axes, open_grid(relation.shape), strict=True))
    return {f"{axis}_cluster": at[grid[axis]] for axis, at in clusters.items()}


def run_model(
    model: BlockModel, relation: Relation, values: Mapping[str, Tensor], clusters: Mapping[str, Tensor]
) -> Any:
    """A trace of the dense program with its sites and assignments held."""
    with poutine.block():
        return poutine.trace(poutine.condition(model.model, {**values, **_shaped(relation, clusters)})).get_trace(
            relation
        )


def dense_sites(
    model: BlockModel, relation: Relation, given: Mapping[str, Tensor] | None = None
) -> dict[str, Coordinates]:
    """The dense program's continuous sites."""
    first = _shaped(
        relation, {axis: torch.zeros(len(relation.labels[axis]), dtype=torch.long) for axis in relation.clusterings}
    )
    return find_coordinates(lambda: poutine.condition(model.model, first)(relation), given)


def fit_dense(program: Program, start: State, options: Options) -> Restart:
    """SVI on ``model`` itself, with the assignments enumerated in the guide, from the clusters of a search."""
    model, relation = program.model, program.relation
    for axis, shares in start.responsibilities.items():
        pyro.param(f"{axis}_logits", (shares.double() + 0.01).log())

    def assignments(relation: Relation) -> None:
        plates = label_plates(relation)
        for axis in relation.clusterings:
            sample_assignments(relation, plates[axis], axis, pyro.param(f"{axis}_logits"))

    sites = dense_sites(model, relation, means(start.posterior))
    loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=len(relation.axes), strict_enumeration_warning=False)
    stepper = Stepper(model.model, relation, sites, options, extra_guide=assignments, loss=loss)
    run = stepper.run(options, 1e-4 * relation.entries, max_steps=5000)
    responsibilities = {axis: pyro.param(f"{axis}_logits").detach().softmax(1).cpu() for axis in relation.clusterings}
    return Restart(responsibilities, to_cpu(stepper.posterior()), run)
