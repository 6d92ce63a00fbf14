"""Values as their Fisher scores (Jaakkola and Haussler 1998): how each pulls at the parameters of one common block.

Their order says little about values such as counts with surplus zeros. Their scores say what the likelihood heeds.
"""

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.core.rprop import Rprop
from cobayes.models.core.distributions import LOWEST, PartlyObserved, tensor
from cobayes.models.families.blocks import Globals

_STEPS, _SAMPLE, _CHUNK = 40, 100_000, 2**18


def fisher_scores(probe: Probe) -> np.ndarray:
    """Shape (entries, a block's numbers), NaN where blank. The labels' own sites are fitted too."""
    program, relation = probe.program, probe.program.relation
    used = [name for name in program.sites if name in probe.uses("value")]
    codes, values = torch.as_tensor(relation.codes).long(), tensor(relation.values)
    some = slice(None, None, 1 + relation.entries // _SAMPLE)
    with torch.enable_grad():
        drawn = program.globals(_mode(program, used, codes[:, some], values[some]))
        parts = [
            _scores(program, drawn, *each) for each in zip(codes.split(_CHUNK, 1), values.split(_CHUNK), strict=True)
        ]
    scores = torch.cat(parts).nan_to_num().cpu().numpy()
    return np.where(np.isnan(relation.values).all(axis=1, keepdims=True), np.nan, scores[:, np.ptp(scores, axis=0) > 0])


def _mode(program: Program, names: list[str], codes: Tensor, values: Tensor) -> dict[str, Tensor]:
    """With every cell in the first block."""
    sites, first = program.sites, [0] * len(program.clusters)
    free = {name: torch.zeros_like(sites[name].centre, requires_grad=True) for name in names}
    steps = Rprop(list(free.values()))

    def at() -> dict[str, Tensor]:
        return {name: site.transform(site.centre + site.unit * free.get(name, 0.0)) for name, site in sites.items()}

    for _ in range(_STEPS):
        trace = poutine.trace(poutine.condition(program.sample, at())).get_trace()
        value = program.cell_at(trace.nodes["_RETURN"]["value"], first, codes).value
        density = PartlyObserved(value).log_prob(values).clamp(min=LOWEST).sum()
        steps.ascend(density + trace.log_prob_sum(lambda name, _: name in program.label_sites), [10.0] * len(free))
    return {name: each.detach() for name, each in at().items()}


def _scores(program: Program, drawn: Globals, codes: Tensor, values: Tensor) -> Tensor:
    first = [0] * len(program.clusters)
    own = {
        name: each[(*first,)].expand(len(values), *each.shape[len(first) :]).clone().requires_grad_()
        for name, each in drawn.blocks.items()
    }
    at = drawn.at(program.relation, first, list(codes))
    value = program.cell_of(at.with_blocks(own)).value
    total = PartlyObserved(value).log_prob(values).clamp(min=LOWEST).sum()
    gradients = torch.autograd.grad(total, list(own.values()), allow_unused=True)
    return torch.cat([each.reshape(len(values), -1) for each in gradients if each is not None], 1)
