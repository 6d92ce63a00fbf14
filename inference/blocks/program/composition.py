"""Whether a model's ``model`` method only composes `sample_globals` and `cell`, as the sparse sweep assumes."""

from typing import Any

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.inference.blocks.program.formulas import Formulas
from cobayes.models.core.distributions import base_of, tensor, unmasked
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import latent_sites, trace_of
from cobayes.models.families.block_model import BlockModel, overrides_program
from cobayes.models.families.blocks import Cell, CellParameters, Globals, block_of, block_plates

_CELLS = 4000


class _Plain(BlockModel):
    """It has every kind of part, and inherits ``model``."""

    def moving_axes(self, relation: Relation) -> tuple[str, ...]:
        return relation.moving

    def sample_globals(self, relation: Relation) -> Globals:
        drawn, even = Globals({}, {}), dist.Dirichlet(torch.ones(2))
        for axis in relation.clusterings:
            drawn.weights[axis] = pyro.sample(f"{axis}_weights", even)
            if axis in relation.moving:
                drawn.transitions[axis] = pyro.sample(f"{axis}_transitions", even.expand([2]).to_event(1))
        with block_plates(relation, drawn.weights):
            drawn.blocks["chance"] = pyro.sample("chance", dist.Beta(2.0, 2.0))
        return drawn

    def cell(self, at: CellParameters) -> Cell:
        return Cell(dist.Bernoulli(at["chance"]), dist.Cauchy(at["chance"], 1.0))


def has_own_program(model: BlockModel, relation: Relation) -> bool:
    """Whether ``model`` was overridden, or edited to say more. An edit is found by running it on made-up cells."""
    if overrides_program(model):
        return True
    with isolated(0):
        try:
            return not _composes(_made_up(relation))
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):  # it reads what `_Plain` lacks
            return True


def _made_up(like: Relation) -> Relation:
    """With the same axes, and up to as many labels. Its values are of any size, and one is blank."""
    shape = [min(size, round(_CELLS ** (1 / len(like.axes)))) for size in like.shape]
    labels = {axis: pd.RangeIndex(size) for axis, size in zip(like.axes, shape, strict=True)}
    options: dict[str, Any] = {name: getattr(like, name) for name in ("shared", "directed", "time", "moving")}
    cells = np.indices(shape, np.int32).reshape(len(shape), -1)
    cells = cells if like.directed else cells[:, np.less_equal(*cells[like.pair])]
    codes, unknown = cells[:, ::3], cells[:, 1::6]
    values = np.sinh(20 * np.sin(np.arange(codes.shape[1])))[:, None]
    values[1:2] = np.nan
    return Relation(like.axes, labels, codes, values, ("value",), unknown, absences=like.absences, **options)


def _composes(relation: Relation) -> bool:
    model = _Plain()
    trace = trace_of(lambda: model.model(relation))
    drawn = {name: site["value"] for name, site in latent_sites(trace)}
    if not abs(float(trace.log_prob_sum()) - _log_density(relation, drawn)) < 1e-6:
        return False
    # No run could show a clamp that lies beyond its values. The operations do.
    with Formulas() as formulas:
        chance = formulas.named("chance", drawn["chance"])
        nodes = trace_of(lambda: model.model(relation), drawn | {"chance": chance}).nodes
        stated = formulas.of(chance[(*[torch.zeros(1, dtype=torch.long)] * len(relation.axes),)])
    used = [base_of(nodes["value"]["fn"].base).loc]
    if relation.absences:
        used.append(unmasked(nodes["present"]["fn"]).probs)
    return not formulas.escaped and all(formulas.of(each) == stated for each in used)


def _log_density(relation: Relation, drawn: dict[str, Tensor]) -> float:
    """Of `_Plain`, from the list of entries."""
    total, assignments = dist.Beta(2.0, 2.0).log_prob(drawn["chance"]).sum(), {}
    for axis in relation.clusterings:
        paths = drawn[f"{axis}_cluster"].reshape(len(relation.labels[axis]), -1)
        total += drawn[f"{axis}_weights"][paths[:, 0]].log().sum()
        if axis in relation.moving:
            total += drawn[f"{axis}_transitions"][paths[:, :-1], paths[:, 1:]].log().sum()
        assignments[axis] = paths.T.flatten()

    def chances(codes: np.ndarray) -> Tensor:
        members = relation.members_at(torch.as_tensor(codes).long())
        clusters = [assignments[owner][at] for owner, at in zip(relation.owners, members, strict=True)]
        return drawn["chance"][(*block_of(relation, clusters),)]

    present, values = chances(relation.codes), tensor(relation.values[:, 0])
    total += dist.Cauchy(present, 1.0).log_prob(values).nansum()
    if relation.absences:
        every = np.indices(relation.shape).reshape(len(relation.axes), -1)
        total += present.logit().sum() + chances(every[:, relation.is_known(every)]).neg().log1p().sum()
    return float(total)
