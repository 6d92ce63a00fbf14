"""Algorithm 1 of Iwata and Marumo (2020): minibatches of pairs, with early stopping on held-out records."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import Aggregates
from cobayes.inference.core import factors
from cobayes.inference.core.optimisers import Adam
from cobayes.inference.core.options import Options, Run
from cobayes.inference.core.svi import Stepper
from cobayes.models.core.mean_field import find_coordinates
from cobayes.models.families.pair_model import PairModel, independent_logits, position_guide
from cobayes.models.families.pairs import Answers, Pairs

_BATCH_RANGE = (512, 8192)
_BATCHES = 16
"""The default batch is the paper's, or as much larger as keeps an epoch to this many steps."""
_WARM_UP = 100
"""Steps over which the counts come up to full pace, so that they do not run after untrained networks."""
_RATE = 0.01
_MAX_EPOCHS = 1000
_STEPS_A_CHECK = 10
_PATIENCE = 100
"""Steps, and at least four epochs, without a clearly better score before training stops."""


class _PaperAdam(pyro.optim.PyroOptim):
    """Adam, with weight decay on the networks alone, and sparse steps for the pairs' own parameters."""

    def __init__(self, weight_decay: float, batches: float) -> None:
        self._optimisers = {
            # The paper sums its loss over a batch, where Pyro scales it up to all pairs; the decay is scaled to match.
            "networks": Adam(_RATE, weight_decay=weight_decay * batches),
            "sparse": Adam(_RATE),
            "other": Adam(_RATE),
        }
        # Dense Adam would carry a pair this much further on its momentum between two visits.
        self._sparse_rate = _RATE * math.sqrt(batches)

    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        counts = self._optimisers["sparse"]
        counts.rate = min(self._sparse_rate, counts.rate + (self._sparse_rate - _RATE) / _WARM_UP)
        groups: dict[str, list[Tensor]] = {kind: [] for kind in self._optimisers}
        for name, param in pyro.get_param_store().named_parameters():
            sparse = param.grad is not None and param.grad.is_sparse
            groups["sparse" if sparse else "networks" if "$$$" in name else "other"].append(param)
        for kind, optimiser in self._optimisers.items():
            optimiser(groups[kind])


def networks_of(model: PairModel) -> list[torch.nn.Module]:
    """The networks that a model has built."""
    return list(vars(model).get("_networks", {}).values())


def _live_state(model: PairModel) -> dict[str, Tensor]:
    buffers = {f"buffer.{name}": value for network in networks_of(model) for name, value in network.named_buffers()}
    return dict(pyro.get_param_store().named_parameters()) | buffers


def snapshot(model: PairModel) -> dict[str, Tensor]:
    """A copy of every parameter."""
    return {name: value.detach().cpu().clone() for name, value in _live_state(model).items()}


def restore(model: PairModel, data: Aggregates, saved: Mapping[str, Tensor]) -> None:
    """Put a snapshot's parameters into the current param store."""
    with poutine.block():
        model.model(data, torch.zeros(1, dtype=torch.long))
    for name, value in _live_state(model).items():
        if name in saved and saved[name].shape == value.shape:
            value.data.copy_(saved[name])


class Trainer:
    """One run, inside `isolated`. A user's guide covers the pairs too, and then every step takes all of them."""

    def __init__(self, model: PairModel, data: Aggregates, options: Options) -> None:
        self.model, self.data, self.options, self.run = model, data, options, Run()
        count = Pairs.of(data).count
        size = options.batch_size or int(np.clip(math.ceil(count / _BATCHES), *_BATCH_RANGE))
        self.size = count if options.guide is not None else min(count, size)
        self._batch: Tensor | None = None
        self.steps = self.best_steps = 0
        self.best_score, self.ignores_counts = -math.inf, getattr(model, "latent_weight", None) == 0
        sites, extra_guide = model.global_sites(data), None
        if options.guide is not None:
            sites = find_coordinates(lambda: model.model(data), {"position": independent_logits(data).sigmoid()})
        else:

            def extra_guide(data: Aggregates) -> None:
                position_guide(data, self._batch, point=options.method == "map", sparse=options.optim is None)

            with poutine.block():
                extra_guide(data)
        optim = options.optim or _PaperAdam(getattr(model, "weight_decay", 0.0), count / self.size)
        self.stepper = Stepper(
            lambda data: model.model(data, self._batch),
            data,
            sites,
            replace(options, optim=optim),
            extra_guide=extra_guide,
        )

    def position(self) -> Tensor:
        """Each pair's current estimate."""
        if self.options.guide is not None:
            return self.stepper.posterior(16)["position"].mean
        return pyro.param("position.loc").detach()[:, 0].sigmoid()

    def tables(self) -> Tensor:
        """Each pair's estimated table, up to a factor, with half a person added to each cell of a counted one."""
        pairs = Pairs.of(self.data)
        if self.ignores_counts:
            shared = factors.means(self.stepper.posterior(16))
            return concentrations(self.model, self.data, shared, torch.arange(pairs.count))
        return pairs.tables(torch.lerp(*pairs.bounds(*pairs.items), self.position()), *pairs.items) + 0.5

    def point_estimate(self) -> Tensor:
        """Each pair's position by MAP. Without the counts in the objective, the paper takes the Dirichlet's mean."""
        if not self.ignores_counts:
            return self.position()
        pairs, tables = Pairs.of(self.data), self.tables()
        low, high = pairs.bounds(*pairs.items)
        return ((tables[:, 3] / tables.sum(1) * pairs.population - low) / (high - low)).nan_to_num().clamp(0, 1)

    def _held_out_score(self, held_out: Tensor) -> float:
        """The held-out records' log probability under the estimated tables."""
        tables = self.tables()
        return float((held_out * (tables / tables.sum(-1, keepdim=True)).log()).sum())

    def _epochs(self, count: int) -> float:
        """The mean objective over some epochs."""
        objectives = []
        for network in networks_of(self.model):
            network.train()
        try:
            for _ in range(count):
                for batch in torch.randperm(Pairs.of(self.data).count).split(self.size):
                    self._batch = None if self.options.guide is not None else batch
                    objectives.append(self.stepper.step())
        finally:
            self._batch = None
            for network in networks_of(self.model):
                network.eval()
        self.steps += len(objectives)
        self.options.progress.advance(objectives[-1], len(objectives))
        return float(np.mean(objectives))

    def train(self, steps: int | None = None) -> None:
        """Stop on the validation records, after this many ``steps``, or else when the objective levels off."""
        pairs, validation = Pairs.of(self.data), self.data.validation
        held_out = None
        if len(validation):
            answers = Answers(validation)
            held_out = torch.cat([answers.tables(*chunk) for chunk in pairs.items.split(2**16, dim=1)])
        batches = math.ceil(pairs.count / self.size)
        limit, best = self.options.max_steps or _MAX_EPOCHS * batches, None
        least_gain = (self.options.tolerance or (1e-2 if held_out is None else 2e-3)) * pairs.count
        gained_to, gained_at = -math.inf, 0
        recent: deque[Tensor] = deque(maxlen=math.ceil(_PATIENCE / max(_STEPS_A_CHECK, batches)) + 1)
        try:
            while self.steps < limit and not self.run.converged:
                epochs = math.ceil(min(_STEPS_A_CHECK, limit - self.steps) / batches)
                self.run.history.append(self._epochs(epochs))
                score = self.run.history[-1] if held_out is None else self._held_out_score(held_out)
                if score > self.best_score:
                    self.best_score, self.best_steps = score, self.steps
                    best = None if held_out is None else snapshot(self.model)
                if score > gained_to + least_gain:
                    gained_to, gained_at = score, self.steps
                stalled = self.steps - gained_at >= max(_PATIENCE, 4 * batches)
                if held_out is None:
                    # Alone, the objective creeps up with alpha long after the estimates have come to rest.
                    recent.append(self.position())
                    stalled |= len(recent) == recent.maxlen and float((recent[0] - recent[-1]).abs().mean()) < 2e-3
                self.run.converged = stalled if steps is None else self.steps >= steps
        except KeyboardInterrupt:
            self.run.interrupted = True
        if best is not None:
            restore(self.model, self.data, best)


def concentrations(model: PairModel, data: Aggregates, shared: Mapping[str, Tensor], batch: Tensor) -> Tensor:
    """beta for some pairs, shape (pairs, 4), read from the program."""
    held = {name: value for name, value in shared.items() if name != "position"}
    with poutine.block(), torch.no_grad():
        traces = [
            poutine.trace(poutine.condition(model.model, held)).get_trace(data, chunk) for chunk in batch.split(2**15)
        ]
    return torch.cat([trace.nodes["concentration"]["value"] for trace in traces])
