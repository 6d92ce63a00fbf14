"""One stratum of a population: its members, who are counted as they are, and classes that stand for the others.

The population is a Dirichlet process around the model's classes. Given n records and a concentration c, its mean is
the classes with weight c and the records with weight n, calibrated to the totals. Its variance is that of the draws,
scaled down by the classes' weight, and that of a sample of c + n + 1 people.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from cobayes.data.core.counts.records import FEWEST
from cobayes.inference.aggregates.population.concentration import OUTLIERS_CONCENTRATION, Concentration, Seen
from cobayes.inference.aggregates.population.distilling import moved
from cobayes.inference.aggregates.population.sample import Sample
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.classes import Classes, mixture
from cobayes.models.distributions.pair_tables import both_at, table_of

_MOST_COLUMNS = 400
Calibrate = Callable[[Classes, np.ndarray], Classes]
"""Makes classes meet the stratum's totals, less those of some members."""


class Evidence(NamedTuple):
    """What the records tell of a stratum, without the records.

    Attributes
    ----------
    records, members : their effective number, and how many of them are members.
    weight : of the records, in the mean of the people who are not members.
    reach : as `Sample.reach`.
    columns : those that at least `FEWEST` records have and lack.
    departures : (columns, columns) how far the records move the share in both from that of the classes.
    variances : (columns, columns) what a pair's share gains by being a possible outlier, out of reach, or often blank.
    is_supported : (columns, columns) whether at least `FEWEST` records have both, or were expected to.
    """

    records: float
    members: int
    weight: float
    reach: float
    columns: np.ndarray
    departures: np.ndarray
    variances: np.ndarray
    is_supported: np.ndarray

    @classmethod
    def none(cls) -> Self:
        """Of no records."""
        return cls(0.0, 0, 0.0, 1.0, np.zeros(0, dtype=int), *np.zeros((3, 0, 0)))


@dataclass(frozen=True, eq=False)
class Stratum:
    """A segment, or a whole population.

    Attributes
    ----------
    members : the records that are counted as they are. There are none where a saved fit left them out.
    draws : the model's classes in each draw.
    mean : the posterior mean of the people who are not members.
    concentration : as `Concentration.beside` gives it.
    is_blurred : whether ``mean`` rests on the evidence alone, and not on the records.
    """

    size: float
    members: np.ndarray
    draws: Classes
    mean: Classes
    concentration: float
    evidence: Evidence
    is_blurred: bool

    @classmethod
    def of_evidence(
        cls, size: float, draws: Classes, evidence: Evidence, concentration: Concentration, calibrate: Calibrate
    ) -> Self:
        """Without the records."""
        mean, columns = mixture([draws]), torch.as_tensor(evidence.columns)
        if evidence.departures.any():
            target = _within_bounds(mean.both(columns) + tensor(evidence.departures))
            mean = moved(draws, columns, target, evidence.records)
        nobody = np.zeros((0, draws.record_length))
        beside = concentration.beside(evidence.records)
        return cls(size, nobody, draws, calibrate(mean, nobody), beside, evidence, evidence.records > 0)

    @classmethod
    def of_sample(
        cls,
        size: float,
        draws: Classes,
        sample: Sample,
        concentration: Concentration,
        calibrate: Calibrate,
    ) -> Self:
        """With them."""
        count, beside = sample.size, concentration.beside(sample.size)
        classes, own = mixture([draws]), count / (count + beside)
        records = classes.of_people(sample.weights / sample.weights.sum(), sample.completed)
        columns = _supported(sample.seen.indicators)
        modelled, variances = classes.both(columns), torch.zeros(len(columns), len(columns))
        if len(columns) > 1:
            target, variances = _outliers(modelled, records.both(columns), sample, columns, concentration)
            if (((1 - own) * (target - modelled)).square() * count > _variance(target)).any():
                classes = moved(draws, columns, target, count)
                variances += ((1 - own) * (classes.both(columns) - target)).square().fill_diagonal_(0)
            variances += _unseen(sample.seen, draws, columns, modelled, own, beside)
            variances *= (1 - len(sample.members) / size) ** 2
        mean = mixture([classes, records], [1 - own, own])
        mean = calibrate(mean, sample.members) if size > len(sample.members) else classes

        members = mean.indicators(tensor(sample.members))[:, columns]
        both = ((size - len(members)) * mean.both(columns) + members.T @ members) / size
        has = (sample.seen.indicators[:, columns] == 1).double()
        is_supported = torch.maximum(has.T @ has, len(has) * modelled) >= FEWEST
        by_pair = (both - modelled).fill_diagonal_(0), variances, is_supported
        evidence = Evidence(
            count, len(members), own, sample.reach, columns.numpy(), *(each.numpy() for each in by_pair)
        )
        return cls(size, sample.members, draws, mean, beside, evidence, False)

    @property
    def others(self) -> float:
        """How many people ``mean`` stands for."""
        return self.size - len(self.members)

    @property
    def of_records(self) -> float:
        """The weight of the records in the whole stratum's mean."""
        members = self.evidence.members
        return (members + (self.size - members) * self.evidence.weight) / self.size

    @property
    def inflation(self) -> float:
        """The variance of a count, as a multiple of one person's."""
        records, members, weight, reach, *_ = self.evidence
        unreached = (1 - weight * reach) ** 2 - (1 - weight) ** 2
        doubt = 1 / (self.concentration + records + 1) + unreached / (self.concentration + 1)
        return (self.size - members) * (1 + (self.size - members - 1) * min(1.0, doubt))

    def around(self, mean: np.ndarray, draws: np.ndarray, has_uncertain_total: np.ndarray | bool = False) -> np.ndarray:
        """Draws of counts with this mean, from the model's draws of their shares.

        The records settle the model's doubt as far as they have weight and reach everyone. They settle no total.
        """
        members = self.evidence.members
        unsettled = (self.size - members) * (1 - self.evidence.weight * self.evidence.reach)
        return mean + np.where(has_uncertain_total, self.size, unsettled) * (draws - draws.mean(axis=0))

    def added(self, columns: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """What outliers, blanks and blurring add to the variance of counts, given one person's ``variance``.

        Each count concerns a row of ``columns``, or all concern the one row that it has.
        """
        evidence = self.evidence
        if not evidence.records:
            return 0 * variance
        places = np.searchsorted(evidence.columns, columns)
        places[np.r_[evidence.columns, -1][places] != columns] = len(evidence.columns)
        by_pair = np.pad(evidence.variances, (0, 1))[places[:, :, None], places[:, None]].sum(axis=(1, 2)) / 2
        found = by_pair if columns.shape[1] == 2 else np.minimum(by_pair, variance / OUTLIERS_CONCENTRATION)
        if self.is_blurred:
            lost = variance * self.of_records**2 * (1 / evidence.records + 1 / (self.concentration + 1))
            is_kept = (columns.shape[1] == 2) & (places < len(evidence.columns)).all(axis=1)
            found = found + np.where(is_kept, np.minimum(lost, self._step**2 / 6), lost)
        return self.size**2 * found * (variance > 0)

    @property
    def _step(self) -> float:
        """The share of the stratum that `FEWEST` records stand for."""
        return FEWEST * self.of_records / self.evidence.records

    def shareable(self) -> Evidence:
        """The evidence, rounded so that no single record can be told from it."""
        evidence = self.evidence
        if not len(evidence.columns):
            return evidence
        departures = self._step * np.round(np.triu(evidence.departures * evidence.is_supported) / self._step)
        with np.errstate(divide="ignore"):
            variances = np.exp2(np.round(np.log2(evidence.variances * evidence.is_supported)))
        everywhere = np.ones_like(evidence.is_supported)
        return evidence._replace(departures=departures + departures.T, variances=variances, is_supported=everywhere)


def _supported(indicators: Tensor) -> Tensor:
    """The columns that enough records have and lack."""
    fewer = torch.minimum((indicators == 1).sum(0), (indicators == 0).sum(0))
    columns = fewer.argsort(descending=True, stable=True)[:_MOST_COLUMNS]
    return columns[fewer[columns] >= FEWEST].sort().values


def _tables(both: Tensor) -> Tensor:
    return table_of(both, both.diagonal().unsqueeze(1), both.diagonal(), 1.0)


def _variance(both: Tensor) -> Tensor:
    """One person's, of being in both of two columns whose totals are known."""
    return 1 / _tables(both).clamp(min=1e-12).reciprocal().sum(-1)


def _within_bounds(both: Tensor) -> Tensor:
    first, second = both.diagonal().unsqueeze(1), both.diagonal()
    return both.clamp((first + second - 1).clamp(min=0), torch.minimum(first, second))


def _outliers(
    modelled: Tensor, recorded: Tensor, sample: Sample, columns: Tensor, learned: Concentration
) -> tuple[Tensor, Tensor]:
    """Each pair's share once the few that the classes miss follow the records, and the variance of that."""
    a, b = sample.seen.panels[0].is_unknown(columns).triu().nonzero().T
    concentration = learned.beside(sample.size)
    ratios = sample.seen.log_ratios(columns, a, b, tensor([max(concentration, OUTLIERS_CONCENTRATION)]))[0]
    chance = torch.zeros_like(modelled)
    chance[a, b] = chance[b, a] = (tensor(learned.outlier_odds).log() - ratios).sigmoid()

    tables = sample.size * _tables(recorded) + OUTLIERS_CONCENTRATION * _tables(modelled) + 1e-12
    odds_ratios = tables[..., 0] * tables[..., 3] / (tables[..., 1] * tables[..., 2])
    alone = both_at(odds_ratios, modelled.diagonal().unsqueeze(1), modelled.diagonal(), 1.0)
    of_classes = concentration / (concentration + sample.size)
    gap = alone - modelled
    variances = chance * of_classes * _variance(alone) / sample.size + chance * (1 - chance) * (of_classes * gap) ** 2
    return modelled + chance * gap, variances


def _unseen(seen: Seen, draws: Classes, columns: Tensor, modelled: Tensor, own: float, concentration: float) -> Tensor:
    """Blanks are filled in from the classes, so that part of the records' weight has the classes' variance."""
    is_known = (~seen.indicators[:, columns].isnan()).float()
    if is_known.all():
        return torch.zeros_like(modelled)
    of_classes = 1 - own * (is_known.T @ is_known).double() / len(is_known)
    variance = draws.both(columns).var(0, correction=0) + _variance(modelled) / (concentration + 1)
    return ((of_classes**2 - (1 - own) ** 2) * variance).clamp(min=0).fill_diagonal_(0)
