"""A fitted program over separate pairs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Aggregates, InputError
from cobayes.data.core.errors import require_memory
from cobayes.inference.aggregates import quadrature
from cobayes.inference.aggregates.dirichlet import concentrations, fit_pairs, sample_pairs
from cobayes.inference.aggregates.measures import KNOT_LEVELS, chance_above, quantile_of
from cobayes.inference.aggregates.results.pairs import PairFit
from cobayes.inference.core.diagnosis import Finding, pareto_k
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.result import SAMPLERS, question
from cobayes.models.core.tracing import Coordinates, trace_of
from cobayes.models.families.pair_model import PairModel, PairProgram, sites_of_a_pair
from cobayes.models.families.pairs import Pairs


class _NoJointDistribution(InputError, AttributeError):
    """To ``hasattr``, a question that the fit does not have."""


@dataclass(eq=False, repr=False)
class DirichletFit(PairFit):
    """A fitted `DirichletCooccurrence`. Its answers are those of the best restart.

    Attributes
    ----------
    position, knots : numpy.ndarray
        The mean and the quantiles of each pair's place between its bounds. A MAP fit has no quantiles.
    """

    position: np.ndarray
    knots: np.ndarray | None

    kind, methods = "dirichlet", ("nuts",)
    _own_fields = ("position", "knots")

    @classmethod
    def fit(cls, model: PairModel, data: Aggregates, driver: Driver) -> Self:
        count, options = len(data.items) * (len(data.items) - 1) // 2, driver.options
        require_memory(800.0 * count, f"A table for each of {count:,} pairs", "Use CopulaCooccurrence or fewer items")
        if options.init is not None and not (
            isinstance(options.init, cls) and options.init.data.items.equals(data.items)
        ):
            raise InputError("init must be an earlier fit of this model to the same items.")
        earlier = options.init.posterior if options.init else Posterior({})
        if options.method == "nuts":
            model, sampled = sample_pairs(model, data, driver, earlier)
            posteriors, runs = map(list, zip(*sampled, strict=True))
            return cls(model, data, "nuts", options.seed, runs, posteriors, np.zeros(0), None)._with_spread()
        found = fit_pairs(model, data, driver, earlier)
        best, runs = found[0], [each.run for each in found]
        method = best.posterior.method(options.method or "svi")
        result = cls(best.model, data, method, options.seed, runs, [best.posterior], best.places.numpy(), None)
        return result._with_spread()

    @classmethod
    def _of_draws(
        cls, model: Any, data: Any, chains: list[Posterior], others: list[Any], method: str, seed: int
    ) -> Self:
        runs = [Run(converged=True, external=True) for _ in chains]
        result = cls(model, data, method, seed, runs, chains, np.zeros(0), None)
        with result._restored() as program:
            result.position = program.places(chains[0].means(), torch.arange(program.pairs.count)).numpy()
        return result._with_spread()

    def _with_spread(self) -> Self:
        """Summarise the draws that were given or, under the default guide, each pair's best factor."""
        if self.method == "map":
            return self
        others = self.posterior.only(name for name in self.posterior if name != "position")
        with self._restored() as program:
            if count := self.posterior.stored_draws:
                draws = [each for chain in self.posteriors for each in chain.each_draw(count)]
                batches = torch.arange(program.pairs.count).split(2**14)
                parts = [
                    quadrature.summarise(torch.stack([program.places(each, at) for each in draws])) for at in batches
                ]
                self.position, self.knots = map(np.concatenate, zip(*parts, strict=True))
                self.posteriors = self.posteriors if self.method in SAMPLERS else [others]
            else:
                self.position, self.knots = quadrature.marginals(
                    program, others.each_draw(8 if others else 1, paired=True)
                )
        return self

    @property
    def posterior(self) -> Posterior:
        """Of the program's sites."""
        return self.posteriors[0]

    @property
    def parameters(self) -> dict[str, Tensor]:
        """Every learned parameter, unconstrained."""
        return self.posterior.params

    @contextmanager
    def _restored(self) -> Iterator[PairProgram]:
        with self._learned(self.posterior).active(), torch.no_grad():
            yield PairProgram(self.model, self.data)

    def __getattr__(self, name: str) -> Any:
        if name in ("count", "share", "frequency", "best_reach", "next_overlaps", "sample_records"):
            raise _NoJointDistribution(
                f"The paper's model has a separate table for each pair, and so no {name}(). CopulaCooccurrence "
                "(--model copula) has."
            )
        return super().__getattribute__(name)

    def _trace_all(self) -> None:
        count = Pairs.of(self._made_up).count
        self.model.model(self._made_up, torch.arange(0, count, 1 + count // 1024))

    def _kept_sites(self) -> Mapping[str, Coordinates]:
        sites = sites_of_a_pair(self.model, self.data)
        return {name: site for name, site in sites.items() if name != "position" or name in self.posterior}

    def _where(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pair's number, lower bound and range."""
        pairs, first, second = Pairs.of(self.data), torch.as_tensor(a), torch.as_tensor(b)
        low, high = pairs.bounds(first, second)
        return pairs.number(first, second).clamp(0, pairs.count - 1).numpy(), low.numpy(), (high - low).numpy()

    def _means(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        number, low, width = self._where(rows[:, None], columns[None])
        return low + width * self.position[number]

    def _summaries(self, a: np.ndarray, b: np.ndarray, ends: tuple[float, float] | None) -> np.ndarray:
        number, low, width = self._where(a, b)
        mean = low + width * self.position[number]
        if self.knots is None or ends is None:
            return np.stack([mean, *np.full((3, len(mean)), np.nan)])
        knots, totals = low[:, None] + width[:, None] * self.knots[number], self.data.totals.to_numpy()
        above = chance_above(knots, totals[a] * totals[b] / self.data.population)
        return np.stack([mean, *(quantile_of(knots, end).round() for end in ends), above])

    @question
    def concentrations(self) -> pd.DataFrame:
        """The Dirichlet parameters beta of Eq. 5 for each pair: ``neither``, ``only_b``, ``only_a`` and ``both``."""
        with self._restored() as program:
            beta, (a, b) = concentrations(program, self.posterior.means()), program.pairs.items.numpy()
        table = pd.DataFrame({"item_a": self.data.items[a], "item_b": self.data.items[b]})
        return table.join(pd.DataFrame(beta.numpy(), columns=["neither", "only_b", "only_a", "both"]))

    _unscored = "the records reach its counts only through trained networks, so none can be left out. Use check()"

    def _groups(self, a: np.ndarray, b: np.ndarray, chain: list[Posterior], count: int) -> Groups:
        batch = torch.as_tensor(number := self._where(a, b)[0])
        with self._restored() as program:
            draws = chain[0].each_draw(count)
            given: list[Any] = [None] * count
            if self.method not in SAMPLERS:  # the positions that give the fit's own distribution of each count
                levels = torch.rand(count, len(a)).numpy()
                places = (
                    self.position[number] + 0 * levels
                    if self.knots is None
                    else quantile_of(self.knots[number], levels)
                )
                given = [
                    program.transform(program.positions(*each, batch))
                    for each in zip(draws, torch.as_tensor(places), strict=True)
                ]
            held = [program.held(each, batch, position) for each, position in zip(draws, given, strict=True)]
            sources: dict[str, list[Any]] = {"posterior": held, "prior": [{}] * min(count, 100)}
            runs = {
                group: [trace_of(program.of(batch), each).nodes for each in some] for group, some in sources.items()
            }
        names = ["both", *(name for name in program.sites if name != "position")]
        groups: Groups = {
            group: {
                name: (["pair"] * (name in ["both", *program.own]), torch.stack([run[name]["value"] for run in nodes]))
                for name in names
            }
            for group, nodes in runs.items()
        }
        if len(self.data.records) and "records" in runs["posterior"][0]:
            sites = [run["records"] for run in runs["posterior"]]
            replicas = torch.stack([site["fn"].sample()[:, 3] for site in sites])
            groups["observed_data"] = {"records_both": (["pair"], sites[0]["value"][:, 3].round().long())}
            groups["posterior_predictive"] = {"records_both": (["pair"], replicas.round().long())}
        return groups

    def _findings(self) -> list[Finding]:
        if self.method in SAMPLERS:
            return self._doubts()
        text = "The answers are those of the best start. Fit with another seed to see how far the networks vary."
        restarts = Finding("restarts", None, text)
        if self.knots is None:
            text = "A MAP fit has no posterior to check. method='svi' gives intervals."
            return [restarts, Finding("Pareto k", None, text), *self._doubts()]
        batch, values = torch.as_tensor(self._where(*self._exported_pairs(None))[0]), self.posterior.means()
        with self._restored() as program:
            # Within each gap between two quantiles the stored posterior is taken as flat.
            knots = program.positions(values, torch.as_tensor(self.knots[batch.numpy()]).T, batch).sort(0).values
            mass = torch.as_tensor(np.diff(KNOT_LEVELS))
            gap = torch.multinomial(mass, 1000 * len(batch), True).reshape(1000, -1)
            width = knots.diff(dim=0).gather(0, gap)
            target, _ = quadrature.log_density(
                program, values, batch, knots.gather(0, gap) + width * torch.rand(gap.shape)
            )
        logs = (target - (mass[gap] / width.clamp(min=1e-300)).log()).numpy()
        shape = float(np.median([pareto_k(column) for column in logs.T]))
        advice = (
            "each count's posterior is close to the one that Eq. 10 defines"
            if shape < 0.7
            else "the guide misses Eq. 10's posterior; use the default guide"
        )
        text = f"Its median over {len(batch)} pairs is {shape:.2f}: {advice}."
        text += " Intervals leave out doubt about the networks."
        return [restarts, Finding("Pareto k", shape < 0.7, text, {"pareto_k": shape}), *self._doubts()]
