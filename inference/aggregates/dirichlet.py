"""Algorithm 1 of Iwata and Marumo (2020): minibatches of pairs, with early stopping on held-out records."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Aggregates, InputError
from cobayes.inference.aggregates import quadrature
from cobayes.inference.core import nuts
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.svi import Stepper, continued
from cobayes.models.core.mean_field import Rows
from cobayes.models.core.tracing import read_site, require_fixed_supports, typical_values
from cobayes.models.families.pair_model import FIRST_SCALES, PairModel, PairProgram
from cobayes.models.families.pairs import Answers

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
_FEWEST_TO_SPLIT = 6
_WEIGHTS = (0.1, 0.3, 0.5, 0.7, 0.9)


def concentrations(program: PairProgram, values: Mapping[str, Tensor]) -> Tensor:
    """beta for each pair, shape (pairs, 4), read from the program."""
    batches = torch.arange(program.pairs.count).split(2**15)
    with torch.no_grad():
        return torch.cat(
            [read_site(program.of(at), "concentration", program.held(values, at))["value"] for at in batches]
        )


class Training:
    """One run, which stops on the validation records, after a number of ``steps``, or when the objective levels off.

    Attributes
    ----------
    posterior : Posterior
    places : Tensor
        Each pair's point estimate; see `PairProgram`.
    score, steps
        The best score, and the steps that it took.
    """

    def __init__(
        self, model: PairModel, data: Aggregates, driver: Driver, earlier: Posterior, steps: int | None = None
    ) -> None:
        self.model, self._driver, self._wanted = model, driver, steps
        self._learned = Learned(own := model.fresh(), lambda: own.model(data, torch.tensor([0])), earlier.params)
        with self._learned.active():
            self._program = PairProgram(own, data)
            require_fixed_supports(self._program.of(torch.tensor([0])))
            self._prepare(earlier)
            self.run = self._train()
            self.posterior, self.places = self._stepper.posterior(), self._places().cpu()

    def _prepare(self, earlier: Posterior) -> None:
        program, options, count = self._program, self._driver.options, self._program.pairs.count
        size = min(count, options.batch_size or int(np.clip(math.ceil(count / _BATCHES), *_BATCH_RANGE)))
        size = size if options.guide is None else count
        self._batches = math.ceil(count / size)
        # The paper sums its loss over a batch, where Pyro scales it up to all pairs; the decay is scaled to match.
        decay = getattr(self.model, "weight_decay", 0.0) * count / size
        # Dense Adam would carry a pair this much further on its momentum between two visits.
        self._full_rate = _RATE * math.sqrt(count / size)
        sites = program.at_independence()
        with torch.no_grad():
            self._knows_more = quadrature.knows_more(program, values := typical_values(sites))
            if self._knows_more:  # from independence, early stopping would end before the counts had got there
                places = torch.as_tensor(quadrature.marginals(program, [values])[0])
                sites["position"] = replace(
                    sites["position"], centre=program.positions(values, places, torch.arange(count))
                )
        centred, scales = continued(sites, earlier)
        self._stepper: Any = None  # a guide of the user's runs the program while the stepper is being built
        self._stepper = Stepper(
            lambda data: program.model.model(data, self._stepper and self._stepper.batch),
            program.data,
            sites | centred,
            replace(options, batch_size=size if options.guide is None else None),
            self._learned,
            pace=lambda name, _: {"lr": _RATE} | ({"weight_decay": decay} if "$$$" in name else {}),
            rows=Rows("pairs", count, sparse=options.optim is None),
            scales=FIRST_SCALES | scales,
        )

    def _step(self) -> float:
        for each in self._stepper.optimisers:
            if isinstance(each, torch.optim.SparseAdam):
                group = each.param_groups[0]
                group["lr"] = min(self._full_rate, group["lr"] + (self._full_rate - _RATE) / _WARM_UP)
        return self._stepper.step()

    def _tables(self) -> Tensor:
        """Each pair's estimated table, up to a factor, with half a person added to each cell of a counted one."""
        pairs = self._program.pairs
        if self._ignores_counts:
            return concentrations(self._program, Posterior(self._stepper.factors(16)).means())
        return pairs.tables(torch.lerp(*pairs.bounds(*pairs.items), self._places()), *pairs.items) + 0.5

    @property
    def _ignores_counts(self) -> bool:
        return getattr(self.model, "latent_weight", None) == 0 and not self._knows_more

    def _places(self) -> Tensor:
        """Without the counts in the objective, the paper takes the Dirichlet's mean."""
        program, everything = self._program, torch.arange(self._program.pairs.count)
        if self._ignores_counts:
            tables = self._tables()
            return program.place_of(tables[:, 3] / tables.sum(1) * program.pairs.population, everything)
        values = Posterior(self._stepper.factors(16)).means()
        return torch.cat([program.places(values, batch) for batch in everything.split(2**18)])

    def _train(self) -> Run:
        pairs, validation, batches = self._program.pairs, self._program.data.validation, self._batches
        held_out = None
        if len(validation):
            answers = Answers(validation)
            held_out = torch.cat([answers.tables(*chunk) for chunk in pairs.items.split(2**16, dim=1)])
        least_gain = (self._driver.options.tolerance or (1e-2 if held_out is None else 2e-3)) * pairs.count
        round_size = math.ceil(_STEPS_A_CHECK / batches) * batches
        recent: deque[Tensor] = deque(maxlen=math.ceil(_PATIENCE / max(_STEPS_A_CHECK, batches)) + 1)
        self.score, self.steps, go_back, gained = -math.inf, 0, None, (-math.inf, 0)

        def has_converged(run: Run) -> bool:
            nonlocal go_back, gained
            score, steps = run.objective, len(run.history) * round_size
            if held_out is not None:
                tables = self._tables()
                score = float((held_out * (tables / tables.sum(-1, keepdim=True)).log()).sum())
            if score > self.score:
                self.score, self.steps = score, steps
                go_back = None if held_out is None else self._learned.checkpoint()
            if score > gained[0] + least_gain:
                gained = score, steps
            # A second training, on all the records, may follow the first.
            end = self._wanted or gained[1] + max(_PATIENCE, 4 * batches)
            self._driver.progress.reach((steps / end + bool(self._wanted)) / 2)
            if self._wanted is not None:
                return steps >= self._wanted
            if held_out is None:
                # Alone, the objective creeps up with alpha long after the estimates have come to rest.
                recent.append(self._places())
                if len(recent) == recent.maxlen and float((recent[0] - recent[-1]).abs().mean()) < 2e-3:
                    return True
            return steps - gained[1] >= max(_PATIENCE, 4 * batches)

        run = self._driver.ascend(self._step, has_converged, _MAX_EPOCHS * batches, round_size)
        if go_back is not None:
            go_back()
        return run


def _with_held_out(data: Aggregates, seed: int) -> Aggregates:
    """The data with a third of its records held out, if it has no validation records and enough others."""
    if len(data.validation) or len(data.records) < _FEWEST_TO_SPLIT:
        return data
    order = np.random.default_rng(seed).permutation(len(data.records))
    held, kept = np.split(order, [len(order) // 3])
    return data.keep_records(np.sort(kept)).replace(validation=data.records.iloc[np.sort(held)])


def fit_pairs(model: PairModel, data: Aggregates, driver: Driver, earlier: Posterior) -> list[Training]:
    """Each restart, best first. With ``latent_weight="auto"``, each keeps the lambda with the best held-out score."""
    if driver.options.guide is not None:
        driver.options.refuse("batch_size", "A guide of your own covers all the pairs at each step")
    split, candidates = _with_held_out(data, driver.options.seed), [model]
    if getattr(model, "latent_weight", None) == "auto":
        if not len(split.validation):
            raise InputError(f"latent_weight='auto' needs validation records, or at least {_FEWEST_TO_SPLIT} records.")
        candidates = [model.fresh() for _ in _WEIGHTS]
        for candidate, weight in zip(candidates, _WEIGHTS, strict=True):
            vars(candidate)["latent_weight"] = weight

    def start(number: int) -> Training:
        def train(model: PairModel, data: Aggregates, steps: int | None = None) -> Training:
            with driver.isolated(number):
                return Training(model, data, driver, earlier, steps)

        tried = (train(each, split) for each in candidates if each is candidates[0] or not driver.interrupted)
        best = max(tried, key=lambda training: training.score)
        if split is data or driver.interrupted:
            return best
        # The held-out third only tells when to stop. All the records are then trained on for that long.
        whole = train(best.model, data, best.steps)
        whole.score, whole.run.converged = best.score, whole.run.converged and best.run.converged
        return whole

    return driver.restarts(start, 1, lambda training: training.score)


def sample_pairs(
    model: PairModel, data: Aggregates, driver: Driver, earlier: Posterior
) -> tuple[PairModel, list[tuple[Posterior, Run]]]:
    """The model, and chains over its sites. Its networks and parameters are first trained by SVI, and then held."""
    trainer = Driver(replace(driver.options, method="svi", restarts=None))
    trainer.returns_partial = False
    trained = fit_pairs(model, data, trainer, earlier)[0]

    def start(_: int) -> tuple[Posterior, Run]:
        own = trained.model.fresh()
        with Learned(own, lambda: own.model(data), trained.posterior.params).active():
            return nuts.chain(lambda: own.model(data), trained.posterior, driver)

    return trained.model, nuts.whole(driver.restarts(start, nuts.CHAINS, lambda each: each[1].objective))
