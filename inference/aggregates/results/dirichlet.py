"""Fitting a program over separate pairs, and the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import Aggregates, InputError
from cobayes.data.core.errors import require_memory
from cobayes.inference.aggregates import quadrature, training
from cobayes.inference.aggregates.measures import KNOT_LEVELS, chance_above, quantile_of
from cobayes.inference.aggregates.results.pairs import PairFit
from cobayes.inference.core import factors
from cobayes.inference.core.diagnosis import Finding, pareto_k
from cobayes.inference.core.export import Variables
from cobayes.inference.core.options import Options
from cobayes.models.core.isolation import isolated
from cobayes.models.families.pair_model import PairModel
from cobayes.models.families.pairs import Answers, Pairs

_FEWEST_TO_SPLIT = 6
_WEIGHTS = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(eq=False, repr=False)
class DirichletFit(PairFit):
    """A fitted `DirichletCooccurrence`.

    Attributes
    ----------
    parameters : dict
        Every learned parameter, unconstrained.
    position, knots : numpy.ndarray
        The mean and the quantiles of each pair's place between its bounds. A MAP fit has no quantiles.
    """

    parameters: dict[str, Tensor]
    posterior: factors.Posterior
    position: np.ndarray
    knots: np.ndarray | None

    kind = "dirichlet"

    @contextmanager
    def _restored(self) -> Iterator[PairModel]:
        with isolated(self.seed), torch.no_grad():
            model = self.model.fresh()
            training.restore(model, self.data, self.parameters)
            yield model

    def _refit(self, data: Aggregates) -> PairFit:
        return fit_dirichlet(self.model, data, Options(self.method, self.seed))

    def _where(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pair's number, lower bound and range."""
        pairs, first, second = Pairs.of(self.data), torch.as_tensor(a), torch.as_tensor(b)
        low, high = pairs.bounds(first, second)
        return pairs.number(first, second).clamp(0, pairs.count - 1).numpy(), low.numpy(), (high - low).numpy()

    def _means(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        number, low, width = self._where(rows[:, None], columns[None])
        return low + width * self.position[number]

    def _summaries(self, a: np.ndarray, b: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
        number, low, width = self._where(a, b)
        mean = low + width * self.position[number]
        if self.knots is None:
            return np.stack([mean, *np.full((3, len(mean)), np.nan)])
        knots, totals = low[:, None] + width[:, None] * self.knots[number], self.data.totals.to_numpy()
        above = chance_above(knots, totals[a] * totals[b] / self.data.population)
        return np.stack([mean, *(quantile_of(knots, end).round() for end in ends), above])

    def concentrations(self) -> pd.DataFrame:
        """The Dirichlet parameters beta of Eq. 5 for each pair: ``neither``, ``only_b``, ``only_a`` and ``both``."""
        with self._restored() as model:
            pairs = Pairs.of(self.data)
            beta = training.concentrations(model, self.data, factors.means(self.posterior), torch.arange(pairs.count))
        table = pd.DataFrame(
            {name: self.data.items[at] for name, at in zip(["item_a", "item_b"], pairs.items.numpy(), strict=True)}
        )
        return table.join(pd.DataFrame(beta.numpy(), columns=["neither", "only_b", "only_a", "both"]))

    def _export(self, a: np.ndarray, b: np.ndarray, draws: int) -> tuple[dict[str, Variables], dict[str, Any], str]:
        number, low, width = self._where(a, b)
        pairs, first, second = Pairs.of(self.data), torch.as_tensor(a), torch.as_tensor(b)
        levels = torch.rand(draws, len(a)).numpy()
        position = self.position[number] + 0 * levels if self.knots is None else quantile_of(self.knots[number], levels)
        both = torch.as_tensor(low + width * position)
        shared = factors.draw(self.posterior, draws)
        with self._restored() as model:
            traces = [
                poutine.trace(model.model).get_trace(self.data, torch.as_tensor(number)) for _ in range(min(draws, 100))
            ]
        prior = {name: torch.stack([trace.nodes[name]["value"] for trace in traces]) for name in ["both", *shared]}
        groups: dict[str, Variables] = {
            "posterior": {"both": (["pair"], both)} | {name: ([], value) for name, value in shared.items()},
            "prior": {name: (["pair"] if name == "both" else [], value) for name, value in prior.items()},
        }
        if len(self.data.records):
            chances = pairs.tables(both, first, second).clamp(min=1e-9) / pairs.population
            indicators = Answers(self.data.records).indicators
            cells = (indicators[first].unsqueeze(2) * indicators[second].unsqueeze(1)).flatten(1, 2)
            asked = cells.sum((1, 2)).expand(draws, -1).contiguous()
            groups["observed_data"] = {"records_both": (["pair"], cells[:, 3].sum(1).long())}
            groups["posterior_predictive"] = {
                "records_both": (["pair"], torch.binomial(asked, chances[..., 3].clamp(max=1)).long())
            }
            groups["log_likelihood"] = {"records": (["record"], torch.einsum("spc,pcr->sr", chances.log(), cells))}
        return groups, {}, "pairwise composite over the selected pairs, not a joint likelihood"

    def _findings(self) -> list[Finding]:
        restarts = Finding(
            "restarts", None, "There is one start. Fit with another seed to see how far the networks vary."
        )
        if self.knots is None:
            return [
                restarts,
                Finding("Pareto k", None, "A MAP fit has no posterior to check. method='svi' gives intervals."),
            ]
        number = self._where(*self._exported_pairs(None))[0]
        with self._restored() as model:
            # Within each gap between two quantiles the stored posterior is taken as flat.
            gaps = torch.as_tensor(np.diff(self.knots[number]))
            mass = torch.as_tensor(np.diff(KNOT_LEVELS))
            gap, rows = torch.multinomial(mass, 1000 * len(number), True).reshape(1000, -1), torch.arange(len(number))
            position = torch.as_tensor(self.knots[number])[rows, gap] + gaps[rows, gap] * torch.rand(gap.shape)
            target = quadrature.log_density(
                model, self.data, factors.means(self.posterior), torch.as_tensor(number), position
            )
        logs = (target - (mass[gap] / gaps[rows, gap].clamp(min=1e-300)).log()).numpy()
        shape = float(np.median([pareto_k(column) for column in logs.T]))
        advice = (
            "each count's posterior is close to the one that Eq. 10 defines"
            if shape < 0.7
            else "the guide misses Eq. 10's posterior; use the default guide"
        )
        text = (
            f"Its median over {len(number)} pairs is {shape:.2f}: {advice}. Intervals leave out doubt about the "
            "networks."
        )
        return [restarts, Finding("Pareto k", shape < 0.7, text, {"pareto_k": shape})]

    def _pack(self, include_data: bool) -> dict[str, Any]:
        own = {"parameters": self.parameters, "position": self.position, "knots": self.knots}
        return super()._pack(include_data) | own | {"posterior": factors.pack(self.posterior)}

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        shared = cls._unpack_shared(state)
        with isolated(0):
            posterior = factors.bind(factors.unpack(state["posterior"]), model.fresh().global_sites(shared["data"]))
        return cls(
            model, **shared, posterior=posterior, **{name: state[name] for name in ("parameters", "position", "knots")}
        )


def _with_held_out(data: Aggregates, seed: int) -> Aggregates:
    """The data with a third of its records held out, if it has no validation records and enough others."""
    if len(data.validation) or len(data.records) < _FEWEST_TO_SPLIT:
        return data
    order = np.random.default_rng(seed).permutation(len(data.records))
    held, kept = np.split(order, [len(order) // 3])
    return data.keep_records(np.sort(kept)).replace(validation=data.records.iloc[np.sort(held)])


def _train(
    model: PairModel, data: Aggregates, options: Options, steps: int | None = None
) -> tuple[DirichletFit, training.Trainer]:
    with isolated(options.seed_of(0), options.device):
        trainer = training.Trainer(model.fresh(), data, options)
        if options.init is not None:
            training.restore(trainer.model, data, options.init.parameters)
        trainer.train(steps)
        posterior, position, knots = trainer.stepper.posterior(), trainer.point_estimate().cpu().numpy(), None
        if options.guide is not None:
            drawn = posterior.pop("position").tensors()["draws"].cpu().numpy()
            position, knots = drawn.mean(axis=1), np.quantile(drawn, KNOT_LEVELS, axis=1).T
        parameters = training.snapshot(trainer.model)
    method = options.method or "svi"
    knots = None if method == "map" else knots
    return DirichletFit(
        model, data, method, options.seed, [trainer.run], parameters, factors.to_cpu(posterior), position, knots
    ), trainer


def _choose_weight(model: Any, data: Aggregates, options: Options) -> tuple[DirichletFit, training.Trainer]:
    """Train with each candidate lambda, and keep the one under which the held-out records are likeliest."""
    if not len(data.validation):
        raise InputError(f"latent_weight='auto' needs validation records, or at least {_FEWEST_TO_SPLIT} records.")
    trained = []
    for weight in _WEIGHTS:
        candidate = model.fresh()
        candidate.latent_weight = weight
        options.progress.stage(f"lambda {weight}")
        trained.append(_train(candidate, data, options))
        if trained[-1][1].run.interrupted:
            return trained[-1]
    return max(trained, key=lambda pair: pair[1].best_score)


def fit_dirichlet(model: PairModel, data: Aggregates, options: Options) -> DirichletFit:
    """Train with early stopping and, for SVI, give each pair its best factor under the trained networks."""
    count = len(data.items) * (len(data.items) - 1) // 2
    require_memory(800.0 * count, f"A table for each of {count:,} pairs", "Use CopulaCooccurrence or fewer items")
    if options.init is not None and not (
        isinstance(options.init, DirichletFit) and options.init.data.items.equals(data.items)
    ):
        raise InputError("init must be an earlier fit of this model to the same items.")
    split = _with_held_out(data, options.seed)
    if (options.restarts or 1) > 1:
        raise InputError("DirichletCooccurrence makes one start. Fit it with several seeds to compare starts.")
    if getattr(model, "latent_weight", None) == "auto":
        result, trainer = _choose_weight(model, split, options)
        model = result.model
    else:
        result, trainer = _train(model, split, options)
    if split is not data and not result.runs[0].interrupted:
        # The held-out third only tells when to stop. All the records are then trained on for that long.
        stopped = result.runs[0].converged
        result, _ = _train(model, data, options, trainer.best_steps)
        result.runs[0].converged &= stopped
    result.data = data
    if result.method == "svi" and options.guide is None:
        with result._restored() as trained:
            draws = factors.draw(result.posterior, 8, paired=True)
            shared = [{name: value[at] for name, value in draws.items()} for at in range(8 if draws else 1)]
            result.position, result.knots = quadrature.marginals(trained, data, shared)
    return result
