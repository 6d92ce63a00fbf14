"""A fit that answers by running its whole program at draws of its sites."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from cobayes.data import InputError
from cobayes.inference.aggregates.area_fitting import fit_areas, sample_areas
from cobayes.inference.aggregates.counts import Realised, Tally
from cobayes.inference.aggregates.results.records import RecordsFit
from cobayes.inference.core import chains
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.export import Variables
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.result import SAMPLERS
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import Coordinates, find_coordinates
from cobayes.models.families.record_model import RecordModel

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class SitesFit(RecordsFit):
    """Fitted by short chains by default.

    Attributes
    ----------
    evidence : float
        The effective number of records.
    """

    evidence: float

    _own_fields = ("evidence",)
    methods = ("hmc", "nuts")

    @classmethod
    def fit(cls, model: RecordModel, data: Any, driver: Driver) -> Self:
        options = driver.options
        if options.init is not None and not isinstance(options.init, cls):
            raise InputError(f"init must be an earlier fit of {type(model).__name__}.")
        model._require_uses(data)
        earlier = getattr(options.init, "posteriors", [])
        made: list[Any] = []

        def result_of(found: chains.Sampled) -> Any:
            if not made or made[0][0] is not found:  # the one that was checked has its answers at hand
                posteriors, runs = map(list, zip(*found, strict=True))
                method = posteriors[0].method("svi") if options.method == "svi" else str(options.method)
                evidence = float(data.record_weights.sum())
                made[:] = [(found, cls(model, data, method, options.seed, runs, posteriors, evidence))]
            return made[0][1]

        def has_mixed(found: chains.Sampled) -> bool:
            with isolated(options.seed), torch.no_grad():
                return result_of(found)._mixing().ok is not False

        if options.method in SAMPLERS:
            return result_of(sample_areas(model, data, driver, earlier, has_mixed, cls._lengths(data)))
        return result_of(fit_areas(model, data, driver, earlier))

    @classmethod
    def _lengths(cls, data: Any) -> chains.Lengths:
        return chains.Lengths()

    @classmethod
    def _of_draws(
        cls, model: Any, data: Any, chains: list[Posterior], others: list[Any], method: str, seed: int
    ) -> Self:
        model._require_uses(data)
        runs = [Run(converged=True, external=True) for _ in chains]
        result = cls(model, data, method, seed, runs, chains, float(data.record_weights.sum()))
        return replace(result, posteriors=[chain.only(result._kept_sites()) for chain in chains])

    def _draw_count(self, most: int) -> int:
        """How many draws the answers average. A point's only steady an average over people."""
        stored = self.posteriors[0].stored_draws
        most = max(16, most // 8) if self.method == "map" else most
        return min(most, stored * len(self.posteriors)) if stored else most

    def _witness(self) -> None:
        self.model.model(self._made_up)

    def _kept_sites(self) -> Mapping[str, Coordinates]:
        sites = find_coordinates(lambda: self.model.model(self._made_up if self.evidence else self.data))
        return {name: site for name, site in sites.items() if not site.is_in("records")}

    def _ends_of(self, tally: Tally, ends: tuple[float, float]) -> np.ndarray:
        return Realised(*tally[1:]).interval(ends)

    def _any_draw(self, compute: Callable[[Any], Any]) -> Any:
        """What is computed from one random draw of the sites."""
        posterior = self.posteriors[int(torch.randint(len(self.posteriors), ()))]
        count = posterior.stored_draws or 1
        with self._learned(posterior).active():
            return compute(posterior.each_draw(count)[int(torch.randint(count, ()))])

    def _each(
        self,
        compute: Callable[[dict[str, Tensor]], T],
        count: int,
        chain: list[Posterior] | None = None,
        prior: bool = False,
    ) -> Iterator[tuple[dict[str, Tensor], T]]:
        """Draws of the sites, each with what is computed from it. Draws take turns among the restarts.

        They are paired, which steadies an average, unless they are to be a ``chain``.
        """
        posteriors = chain or self.posteriors
        learned = [self._learned(each) for each in posteriors]
        stacks = [each.each_draw(-(-count // len(posteriors)), paired=chain is None) for each in posteriors]
        for at in range(count):
            with learned[at % len(stacks)].active():
                sites = (
                    self.model._prior_draw(self.data, None)[0] if prior else stacks[at % len(stacks)][at // len(stacks)]
                )
                found = compute(sites)
            yield sites, found

    @staticmethod
    def _scalars(sites: list[dict[str, Tensor]]) -> Variables:
        """The sites that mean the same in every draw; loadings can rotate, and are left out."""
        return {
            name: ([], torch.stack([each[name] for each in sites]))
            for name, value in sites[0].items()
            if not value.dim()
        }

    @abstractmethod
    def _main_counts(self) -> np.ndarray:
        """Some expected counts, shape (draws, counts), with the draws in the order of `_each`."""

    def _mixing(self) -> Finding:
        if self.method != "hmc":
            return super()._mixing()
        counts, count = torch.as_tensor(self._main_counts()), len(self.posteriors)
        return chains.mixing(
            counts[: len(counts) // count * count].unflatten(0, (-1, count)).transpose(0, 1), self.converged
        )

    def _findings(self) -> list[Finding]:
        if self.method in SAMPLERS:
            return [*chains.divergences(self.runs) * (self.method == "hmc"), *self._doubts()]
        restarts = Finding(
            "restarts", None, "There was one start, so agreement is unknown. Fit with restarts=4 to see it."
        )
        if len(self.posteriors) > 1:
            each = np.array(
                [replace(self, posteriors=[posterior])._main_counts().mean(axis=0) for posterior in self.posteriors]
            )
            spread = float(each.std(axis=0, ddof=1).mean())
            text = (
                f"Their estimates have a standard deviation of {spread:.3g} people, on counts of {each.mean():.3g}. "
                "The fit averages them."
            )
            restarts = Finding("restarts", None, text, {"prediction_spread": spread})
        return [restarts, *self._doubts()]

    def _doubts(self) -> list[Finding]:
        text = (
            "SVI drops the dependence that the records show only weakly, so its intervals are too narrow, often by "
            "half. The default method, hmc, gives intervals that hold."
        )
        is_narrow = self.method == "svi" and self.evidence > 0
        return [*super()._doubts(), *[Finding("intervals", False, text)] * is_narrow]
