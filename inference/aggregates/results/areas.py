"""A fitted `AreaCrosstab`."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.errors import listing
from cobayes.inference.aggregates.counts import Counts, Tally, pair_noise
from cobayes.inference.aggregates.results.sites import SitesFit
from cobayes.inference.aggregates.results.tables import TableFit
from cobayes.inference.core.chains import Lengths
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.result import question
from cobayes.models.core.distributions import tensor, unmasked
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import trace_of
from cobayes.models.core.view import with_blank_records
from cobayes.models.families.area_model import tables_at, whole_population
from cobayes.models.families.areas import Areas, raked

_AT_ONCE = 2**18
"""Cells that are raked together."""


def _draws_for(data: Margins) -> int:
    """Fewer for many areas, to bound time and memory."""
    return int(np.clip(4e7 / len(data.areas) / math.prod(data.shape), 80, 256))


@dataclass(eq=False, repr=False)
class AreaFit(TableFit, SitesFit):
    """Every area's table, each of which meets its margins, and their sum."""

    kind = "areas"
    _data_fields = (
        "population",
        "levels",
        "known",
        "impossible",
        "features",
        "by",
        "areas",
        "area_counts",
        "area_features",
        "_record_segments",
    )

    @classmethod
    def _lengths(cls, data: Margins) -> Lengths:
        return Lengths(
            16, _draws_for(data) // 4, 8 if len(data.records) else 3, 0.3, max(1, _AT_ONCE // data.area_counts.size)
        )

    @property
    def _areas(self) -> Areas:
        return Areas.of(self.data, self.model.given)

    @property
    def given(self) -> Any:
        """The variable whose levels are the rows of the model."""
        return self.data.variables[self._areas.axes[0]]

    @cached_property
    def _blank(self) -> Margins:
        return with_blank_records(self.data.replace(outside=False), 1)

    def _logits(self, sites: Mapping[str, Tensor]) -> Tensor:
        return tables_at(self.model, self._blank, sites).logits.expand(len(self._areas), -1, -1)

    def _raked(self, logits: Iterator[Tensor]) -> Iterator[np.ndarray]:
        """Each draw's tables, with a dimension for the areas and one for each variable."""
        areas = self._areas
        while some := list(itertools.islice(logits, max(1, _AT_ONCE // (len(areas) * areas.barred.numel())))):
            tables = raked(torch.stack(some), areas)
            missed = (tables.sum(-2) @ areas.design - areas.columns).abs().amax((0, 2)) / areas.sizes
            if not missed.max() < 1e-6:
                label = listing(self.data.areas[areas.kept[[int(missed.argmax())]]])
                raise InputError(f"Raking missed a margin of {label}. Check it against the impossible cells.")
            yield from areas.in_data_order(tables.numpy())

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The draws in single precision, and their mean. An empty area has its place."""
        count, shape = self._draw_count(_draws_for(self.data)), (len(self.data.areas), *self.data.shape)
        draws, mean = np.zeros((count, *shape), dtype=np.float32), np.zeros(shape)
        with isolated(self.seed), torch.no_grad():
            for own, tables in zip(
                draws, self._raked(logits for _, logits in self._each(self._logits, count)), strict=True
            ):
                own[self._areas.kept] = tables
                mean[self._areas.kept] += tables / count
        return draws, mean

    def _tally(self, draws: np.ndarray, mean: np.ndarray, counts: np.ndarray, axes: Sequence[int]) -> Tally:
        """Of some areas with these margins, with shapes (areas, cells)."""
        every, kept = list(range(2 + len(self.data.shape))), [0, 1, *(2 + axis for axis in axes)]
        draws, mean = (
            np.einsum(each, every, kept, dtype=float).reshape(len(each), len(counts), -1)
            for each in (draws, mean[None])
        )
        grid = np.indices([self.data.shape[axis] for axis in axes]).reshape(len(axes), -1)
        margins = np.stack(
            [counts[:, sum(self.data.shape[:axis]) + codes] for axis, codes in zip(axes, grid, strict=True)]
        )
        sizes, mean = counts.sum(axis=1, keepdims=True) / len(self.data.shape), mean[0]
        high = margins.min(axis=0) * (mean > 0)
        low = (margins.sum(axis=0) - (len(axes) - 1) * sizes).clip(0, high)
        shares = (each / sizes.clip(min=1e-9) for each in (mean, *margins))
        noise = sizes * pair_noise(*shares) if len(axes) == 2 else mean * (1 - mean / high.clip(min=1e-9)).clip(min=0)
        tally = Tally(mean.clip(low, high), draws, noise, low, high)
        if len(self.data.impossible) and len(draws) > 1:  # they can force other cells
            return tally.fixed(np.ptp(draws, axis=0) < 2e-6 * sizes, tally.mean.round(4))
        return tally

    def _tallies(self, axes: Sequence[int], by_area: bool) -> Iterator[Tally]:
        (draws, mean), size, parts = self._tables, max(1, 2**14 // math.prod(self.data.shape)), []
        for part in (slice(start, start + size) for start in range(0, len(mean), size)):
            tally = self._tally(draws[:, part], mean[part], self.data.area_counts[part], axes)
            if by_area:
                yield Tally(*(each.reshape(*each.shape[:-2], -1) for each in tally))
            parts.append(Tally(*(each.sum(axis=-2) for each in tally)))
        if not by_area:
            yield Tally.total(parts)

    def _everyone(self) -> pd.DataFrame:
        return whole_population(self.data, self._areas, self._any_draw(self._logits))

    def _main_counts(self) -> np.ndarray:
        return self._tables[0].sum(axis=1, dtype=float).reshape(len(self._tables[0]), -1)

    def _information(self) -> Finding:
        areas, regression = self._areas, self._areas.regression
        share, levels = regression.share_vague, self.data.levels[self.given][regression.is_vague]
        text = f"The rows are the levels of {self.given!r}. The {len(areas):,} area(s) differ enough to show "
        text += (
            f"the rates of all but {listing(levels)}, who are {share:.0%} of the people."
            if len(levels)
            else "every row's rates."
        )
        if is_vague := share > 0.75:
            rest = "the survey" if self.evidence else "the prior and the bounds. Get more or smaller areas, or a survey"
            text = (
                f"The areas are too few or too alike in {self.given!r} to tell much: for {share:.0%} of the people "
                f"({listing(levels)}), the rates rest on {rest}."
            )
            if self.model.given is None:
                text += f" If {self.given!r} is the outcome, name the other variable as given= (--given)."
        elif areas.is_ambiguous:
            other = self.data.variables[areas.axes[1]]
            text = (
                f"The margins allow two readings: this fit takes {other!r} to follow from {self.given!r}. If it is the "
                f"other way round, they may go together far more. Say which is the cause with given= (--given)."
            )
        figures = {"given": self.given, "design_effect": regression.design_effect, "share_without_evidence": share}
        return Finding(
            "areas", not (is_vague or areas.is_ambiguous) or (None if self.evidence else False), text, figures
        )

    def _survey_shares(self, axes: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """A survey that names its areas need not be spread over them as the people are."""
        data, (draws, mean) = self.data, self._tables
        sizes, places, weights = (
            mean.reshape(len(mean), -1).sum(axis=1),
            data.record_segments[rows],
            data.record_weights[rows],
        )
        named = np.bincount(places[places >= 0], weights[places >= 0], len(sizes)) / sizes.clip(min=1e-9)
        mixed = np.tensordot(
            (named + (weights[places < 0].sum() + 1e-9) / data.population).astype(np.float32), draws, (0, 1)
        )
        mixed = np.einsum(mixed, range(mixed.ndim), [0, *(1 + axis for axis in axes)]).reshape(len(mixed), -1)
        return mixed / mixed.sum(axis=1, keepdims=True)

    def _doubts(self) -> list[Finding]:
        return [self._information(), *super()._doubts()]

    def _caveat(self) -> str:
        text = (
            "Without a survey, nothing checks that people behave alike where their row is common and where it is "
            "rare. If they do not, the truth can be far outside the intervals."
        )
        return super()._caveat() or text * (not self.evidence)

    def _findings(self) -> list[Finding]:
        text = (
            "Margins cannot show whether people behave otherwise where their row is common. The intervals allow for "
            "as much of that as context_prior does, and only a survey can tell."
        )
        return [*super()._findings(), *[Finding("context", None, text)] * (not self.evidence)]

    @question
    def to_arviz(self, variables: Sequence[Any] | None = None, *, draws: int = 500) -> Any:
        """Export the region's table of some variables, by default two, with the likelihood of each area and record."""
        axes, areas = (
            self._axes([list(self.data.variables[self._areas.axes[:2]] if variables is None else variables)]),
            self._areas,
        )
        coords = {
            "cell": [" | ".join(map(str, cell)) for cell in self.data.cell_frame(axes).itertuples(index=False)],
            "area": self.data.areas[areas.kept],
            "column": [
                f"{name}: {level}" for name in self.data.variables[areas.axes[1:]] for level in self.data.levels[name]
            ],
        }
        size = areas.columns.numel() + len(self.data.records) + len(coords["cell"])
        return self._export_records(
            draws, size, partial(self._exported, axes), coords, "a survey record given its area's table"
        )

    def _exported(self, axes: list[int], chain: list[Posterior], count: int) -> Groups:
        groups, areas, records = Groups(), self._areas, self.data.records.to_numpy()
        for group, size in (("prior", min(count, 32)), ("posterior", count)):
            (first, second), found = itertools.tee(self._each(self._logits, size, chain, prior=group == "prior")), []
            sites = []
            for (own, _), tables in zip(first, self._raked(logits for _, logits in second), strict=True):
                sites.append({name: value for name, value in own.items() if not value.dim()})
                tally = self._tally(tables[None], tables, self.data.area_counts[areas.kept], axes)
                found.append(Tally(*(each.sum(axis=-2) for each in tally)))
            mean, _, *spread = map(np.array, zip(*found, strict=True))
            groups[group] = {"count": (["cell"], mean if self.method == "map" else Counts(mean, *spread).sample())}
            groups[group] |= self._scalars(sites)

        def scored(sites: Mapping[str, Tensor]) -> dict[str, tuple[Tensor, Any]]:
            nodes = trace_of(lambda: self.model.model(self.data), sites).nodes
            margins = unmasked(nodes["margins"]["fn"])
            found = {"margins": (margins.log_prob(areas.columns), margins.sample())}
            if len(records):
                levels, complete = unmasked(nodes["levels"]["fn"]), ~np.isnan(records[:, axes]).any(axis=1)
                found["records"] = (
                    levels.log_prob(tensor(records)),
                    self.data.tally(axes, levels.sample().numpy()[complete]).ravel(),
                )
            return found

        scores = [each for _, each in self._each(scored, count, chain)]
        observed = {"margins": areas.columns, "records": self.data.tally(axes, records).ravel()}
        for name in scores[0]:
            unit, shown, dims = (
                ("area", name, ["area", "column"]) if name == "margins" else ("record", "records_count", ["cell"])
            )
            logs, replicas = (np.stack([each[name][at] for each in scores]) for at in (0, 1))
            groups.setdefault("log_likelihood", {})[name] = [unit], logs
            groups.setdefault("posterior_predictive", {})[shown] = dims, replicas
            groups.setdefault("observed_data", {})[shown] = dims, observed[name]
        return groups
