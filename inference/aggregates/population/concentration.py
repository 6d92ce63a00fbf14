"""How far real people are from the fitted classes: the concentration of the Dirichlet process around them.

Under that process each pair's table in the records is Dirichlet-multinomial, as in Iwata and Marumo (2020). The pairs
give a composite likelihood for the concentration, which is not fed back to the classes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cobayes.models.core.distributions import bijection_to, tensor
from cobayes.models.distributions.classes import Classes
from cobayes.models.distributions.pair_tables import table_of

OUTLIERS_CONCENTRATION = 3.0
"""For a pair of which the classes say nothing, they count for as few records as a flat prior on its table would."""
_MOST_ODDS = 0.1
"""Only an outlier's own pair follows the records. If many stand out, all counts should, by a low concentration."""
_GRID = 40
_MOST_TABLES = 12
"""With the same margins, that are summed one by one."""
_PAIRS, _COLUMNS = 2000, 200
"""The likelihood is estimated from a random sample of so many pairs, among so many columns."""
_PAIRS_A_COLUMN = 2
"""Pairs share their records, so they are far from independent. Together they count as this many for each column."""


class Seen(NamedTuple):
    """A stratum's records as ``indicators`` (records, columns), with their ``weights``; and draws of their classes."""

    indicators: Tensor
    weights: Tensor
    panels: Sequence[Classes]

    def tables(self, columns: Tensor) -> Tensor:
        """Of each two columns, shape (columns, columns, 4), among the records that have a blank in neither."""
        tables = torch.zeros(len(columns), len(columns), 4)
        for part, weights in zip(self.indicators.split(8192), self.weights.split(8192), strict=True):
            answers = [(part[:, columns] == answer).double() for answer in (0, 1)]
            tables += torch.stack([(left.T * weights) @ right for left in answers for right in answers], -1)
        return tables

    def log_ratios(self, columns: Tensor, a: Tensor, b: Tensor, concentrations: Tensor) -> Tensor:
        """For these pairs among the columns, the log of the likelihood of each concentration over an outlier's."""
        tables, found = self.tables(columns)[a, b], []
        levels = torch.cat([concentrations, tensor([OUTLIERS_CONCENTRATION])])
        for panel in self.panels:
            both = panel.both(columns)
            shares = table_of(both[a, b], both[a, a], both[b, b], 1.0).clamp(min=1e-9)
            found.append(_log_likelihood(tables, shares, levels))
        logs = torch.stack(found).mean(0)
        return logs[:-1] - logs[-1]


def _log_likelihood(tables: Tensor, shares: Tensor, concentrations: Tensor) -> Tensor:
    """Of tables (pairs, 4) given their own margins, up to a constant: shape (concentrations, pairs)."""
    is_small = torch.minimum(tables[:, 0], tables[:, 3]) + torch.minimum(tables[:, 1], tables[:, 2]) <= _MOST_TABLES
    found = torch.zeros(len(concentrations), len(tables))
    found[:, is_small] = _exactly(tables[is_small], concentrations[:, None, None] * shares[is_small])
    found[:, ~is_small] = _of_large_counts(tables[~is_small], shares[~is_small], concentrations)
    return found


def _exactly(tables: Tensor, priors: Tensor) -> Tensor:
    """Against every other table with the same margins, each of which is one swap of two records from the last."""
    total = torch.ones(priors.shape[:-1])
    for gaining, losing in (([0, 3], [1, 2]), ([1, 2], [0, 3])):
        pairs, ratios = torch.arange(len(tables)), torch.ones_like(total)
        for step in range(_MOST_TABLES):
            is_open = tables[pairs][:, losing].amin(1) >= step + 1
            pairs, ratios = pairs[is_open], ratios[:, is_open]
            more, fewer, prior = tables[pairs][:, gaining] + step, tables[pairs][:, losing] - step, priors[:, pairs]
            ratios = ratios * (
                (prior[..., gaining] + more) / (more + 1) * fewer / (prior[..., losing] + fewer - 1 + 1e-12)
            ).prod(-1)
            total[:, pairs] += ratios
    return -total.log()


def _of_large_counts(tables: Tensor, shares: Tensor, concentrations: Tensor) -> Tensor:
    """As if the two margins were independent. With small counts that would favour a low concentration in any table."""

    def rising(counts: Tensor, shares: Tensor) -> Tensor:
        prior = concentrations[:, None, None] * shares
        return ((prior + counts).lgamma() - prior.lgamma()).sum(-1)

    def summed(cells: Tensor, dims: tuple[int, ...]) -> Tensor:
        return cells.unflatten(1, (2, 2)).sum(dims, keepdim=True).flatten(1)

    rows, columns, whole = (rising(summed(tables, dims), summed(shares, dims)) for dims in ((2,), (1,), (1, 2)))
    return rising(tables, shares) - rows - columns + whole


def on_grid(prior: Any) -> tuple[Tensor, Tensor]:
    """A positive prior's values and chances. They reach twice as far as its draws, so that records can overrule it."""
    if not isinstance(prior, torch.distributions.Distribution):
        return tensor([prior]), tensor([1.0])
    transform = bijection_to(prior.support)
    draws = transform.inv(tensor(prior.sample((200,))))
    free = draws.median() + (draws.max() - draws.min()) * torch.linspace(-1, 1, _GRID)
    values = transform(free)
    logs = prior.log_prob(values) + transform.log_abs_det_jacobian(free, values)
    return values.clamp(1e-9, 1e9), logs.nan_to_num(-math.inf).softmax(0)


class Concentration(NamedTuple):
    """Its distribution on a grid of ``values``, and the odds that the classes say nothing of some pair."""

    values: Tensor
    chances: Tensor
    outlier_odds: float = 0.0

    def given(self, strata: Sequence[Seen], outlier_prior: Any) -> Self:
        """The posterior. Of the odds it keeps the geometric mean."""
        odds, chances = on_grid(outlier_prior)
        odds = odds.clamp(max=_MOST_ODDS)
        logs = self.chances.log().unsqueeze(1) + chances.log()
        for seen in strata:
            count = seen.indicators.shape[1]
            columns = torch.randperm(count)[:_COLUMNS]
            a, b = seen.panels[0].is_unknown(columns).triu().nonzero().T
            if not len(a):
                continue
            chosen = torch.randperm(len(a))[: max(1, _PAIRS // len(strata))]
            ratios = seen.log_ratios(columns, a[chosen], b[chosen], self.values)
            mixed = torch.logaddexp(ratios.unsqueeze(1), odds.log().unsqueeze(1)).mean(-1) - odds.log1p()
            logs = logs + min(len(a), _PAIRS_A_COLUMN * count) * mixed
        joint = logs.flatten().softmax(0).view(logs.shape)
        return type(self)(self.values, joint.sum(1), float((odds ** joint.sum(0)).prod()))

    def beside(self, records: float) -> float:
        """The one value that gives the same mean variance as this distribution does, after so many records."""
        return max(0.0, 1 / float(self.chances @ (1 / (self.values + records + 1))) - records - 1)

    def sample(self, count: int) -> Tensor:
        """Draws, smoothed between the points of the grid."""
        step = self.values.log().diff().abs().median() if len(self.values) > 1 else 0.0
        return self.values[torch.multinomial(self.chances, count, True)] * ((torch.rand(count) - 0.5) * step).exp()
