"""The posterior predictive of cells: the program's own `cell`, at joint draws of the globals and the assignments."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.data.core.cells.keys import cell_codes, cell_keys
from cobayes.inference.blocks.answers.newcomers import Playing, members
from cobayes.inference.blocks.answers.response import Response
from cobayes.inference.blocks.answers.values import CellValues, GridValues
from cobayes.inference.blocks.program.program import Program, chance_of
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse.cells import Cells
from cobayes.inference.core.posterior import FreeFactor
from cobayes.models.components.history import history_at, one_step_on
from cobayes.models.core.distributions import PartlyObserved, unmasked
from cobayes.models.core.tracing import trace_of
from cobayes.models.families.blocks import Cell, Globals, mirrored

_DRAWS = 400
_CHUNK = 2**20
_KEPT_NUMBERS, _MOST_NUMBERS = 6e7, 1.5e8
_FORGOTTEN = 100
"""The most steps that are drawn on the way to a far one."""
_CERTAIN = 1 - 1e-6


def stratified(rows: int, count: int, generator: torch.Generator | None = None) -> Tensor:
    """Uniform draws, shape (rows, count), each row with one in every 1/count of the unit interval."""
    return (torch.rand(rows, count, generator=generator).argsort(1) + torch.rand(rows, 1, generator=generator)) / count


class Draws:
    """Joint posterior draws of one restart.

    A label that the fit has not seen, at position -1, is played in each draw by a random one that it has.
    """

    def __init__(
        self, program: Program, restart: Restart, count: int, paired: bool = True, response: Response | None = None
    ) -> None:
        self.program, self.restart, self.count = program.trained(restart.posterior.params), restart, count
        self.sites = restart.posterior.draw(count, paired=paired)
        self.sites = response.applied(self.sites, paired) if response else self.sites
        self._horizons = torch.zeros(1, dtype=torch.long)
        self.globals = self.program.stack(self.sites, count)
        self.globals.labels = Globals({}, {}, self.globals.labels).map(Tensor.contiguous).labels
        self.memberships = restart.responsibilities
        self._players: dict[str, Tensor] = {}
        self._seed = int(torch.randint(2**62, ()))
        self._stand_ins = [(stratified(1, count) * size).long().clamp(max=size - 1) for size in program.relation.shape]
        for axis in program.relation.listed.keys() - program.relation.features.keys():
            self._play_unlisted(axis)

    def _play_unlisted(self, axis: str) -> None:
        """A label that only other relations list takes the sites of a member of its cluster that this one does."""
        relation = self.program.relation
        owner, listed = relation.owners[relation.axes.index(axis)], torch.as_tensor(relation.listed[axis])
        clusters, count = self.clusters[owner][-len(listed) :].long(), self.memberships[owner].shape[1]
        players = listed.nonzero()[:, 0][members(clusters[listed], count).gather(0, clusters[~listed])]
        for axes in (axes for axes in self.globals.labels.values() if axis in axes):
            axes[axis] = axes[axis].clone()
            axes[axis][:, ~listed] = axes[axis][torch.arange(self.count).unsqueeze(1), players.T]

    @cached_property
    def clusters(self) -> dict[str, Tensor]:
        """Each label's cluster in each draw. They have a random stream of their own, since they are made on demand."""
        generator, found = torch.Generator().manual_seed(self._seed), {}
        for axis, memberships in self.restart.responsibilities.items():
            chances, likeliest = memberships.max(1)
            found[axis] = likeliest.to(torch.int16).unsqueeze(1).repeat(1, self.count)
            for rows in (chances < _CERTAIN).nonzero()[:, 0].split(max(1, _CHUNK // self.count)):
                levels = stratified(len(rows), self.count, generator)
                found[axis][rows] = torch.searchsorted(memberships[rows, :-1].cumsum(1), levels).to(torch.int16)
        return found

    def with_newcomers(self, newcomers: Relation) -> "Draws":
        """With further labels after the known ones. Each draws a cluster by its features, and a member to play it."""
        other, program = copy.copy(self), self.program.for_labels(newcomers)
        players: dict[str, Tensor] = {}
        other.memberships, other.clusters, other._players = dict(self.memberships), dict(self.clusters), {}
        means, drawn_labels = self.restart.posterior.means(), []
        weights = trace_of(self.program.sample, means).nodes["_RETURN"]["value"].weights
        for axis in (axis for axis in self.memberships if axis in newcomers.features):
            chances = program.cluster_chances(axis, weights[axis])
            # Two new labels of a network meet in one cell, and so need draws of their own.
            levels = stratified(len(chances) if axis in newcomers.shared else 1, self.count).expand(len(chances), -1)
            drawn = torch.searchsorted(chances[:, :-1].cumsum(1), levels.contiguous())
            other.memberships[axis] = torch.cat([self.memberships[axis], chances])
            other.clusters[axis] = torch.cat([self.clusters[axis], drawn.to(torch.int16)])
            played = members(self.clusters[axis], chances.shape[1]).gather(0, drawn)
            known = torch.arange(len(self.clusters[axis])).unsqueeze(1).expand(-1, self.count)
            other._players[axis] = torch.cat([known, played])
            owned = (name for name, owner in zip(newcomers.axes, newcomers.owners, strict=True) if owner == axis)
            players |= {site: played for name in owned for site in program.sites_of(name)}
        priors = {site: self.program.prior_at(site, means) for site in players}
        for at in range(self.count if players else 0):
            values = {name: drawn[at] for name, drawn in self.sites.items()}
            shared = {name: value for name, value in values.items() if name not in program.label_sites}
            with poutine.block(), Playing(priors, values, {site: each[:, at] for site, each in players.items()}):
                drawn_labels.append(poutine.condition(program.sample, shared)().labels)
        labels = {name: dict(axes) for name, axes in self.globals.labels.items()}
        for name, axes in labels.items():
            for axis in axes.keys() & newcomers.features.keys() if drawn_labels else ():
                axes[axis] = torch.cat([axes[axis], torch.stack([each[name][axis] for each in drawn_labels])], 1)
        other.globals = replace(self.globals, labels=labels)
        return other

    def ahead(self, horizons: Sequence[int]) -> "Draws":
        """With further steps after the known ones, each so many past the last.

        A known step plays them: the last in half the draws, the one before in a quarter, and so on. The program takes
        all steps to be alike, so any would do, and real data is most like its latest.
        """
        other, relation = copy.copy(self), self.program.relation
        time, draw, other.clusters = str(relation.time), torch.arange(self.count), dict(self.clusters)
        played = (
            (len(relation.labels[time]) + stratified(1, self.count)[0].log2())
            .long()
            .clamp(0, len(relation.labels[time]) - 1)
        )
        stacked, other._horizons = self.program.stack_all(self.sites, self.count), torch.tensor([0, *horizons])
        for axis, drawn in self.clusters.items():
            last = drawn[-1 if axis == time else -len(relation.labels[axis]) :].long()
            levels, later = stratified(len(last), self.count, torch.Generator().manual_seed(self._seed)), [drawn]
            for horizon in horizons:
                reached = torch.linalg.matrix_power(stacked.transitions_of(axis), horizon)[..., :-1].cumsum(-1)
                passed = (each[draw, last] < levels for each in reached.unbind(-1))
                later.append(sum(passed, torch.zeros_like(last, dtype=drawn.dtype)))
            other.clusters[axis] = torch.cat(later)

        def longer(values: Tensor, at: int) -> Tensor:
            by_step = values.movedim(at, 1)
            further = by_step[draw, played].unsqueeze(1).expand(-1, len(horizons), *by_step.shape[2:])
            return torch.cat([by_step, further], 1).movedim(1, at).contiguous()

        labels, steps = self.globals.labels, self.globals.steps
        labels = {name: axes | ({time: longer(axes[time], 1)} if time in axes else {}) for name, axes in labels.items()}
        steps = {name: {axis: longer(each, 2) for axis, each in axes.items()} for name, axes in steps.items()}
        block_steps = {name: longer(each, -1) for name, each in self.globals.block_steps.items()}
        other.globals = replace(self.globals, labels=labels, steps=steps, block_steps=block_steps)
        return other

    @cached_property
    def _grids(self) -> tuple[Tensor, list[Any]]:
        relation, chances, values = self.program.relation, [], []
        for at in range(self.count):
            held = {name: value[at] for name, value in self.sites.items()}
            clusters = {axis: drawn[:, at].long() for axis, drawn in self.clusters.items()}
            nodes = trace_of(partial(self.program.dense, clusters), held).nodes
            if (relation.absences and "present" not in nodes) or (self.program.has_values and "value" not in nodes):
                raise InputError("To predict, `model` must observe the cells at sites named 'present' and 'value'.")
            chances.append(chance_of(nodes["present"]["fn"] if relation.absences else None).expand(relation.shape))
            if "value" in nodes:
                found = unmasked(nodes["value"]["fn"])
                values.append(found if isinstance(found, PartlyObserved) else PartlyObserved(found))
        return torch.stack(chances, -1), values

    def cells(self, codes: Tensor, covariates: Tensor | None = None) -> tuple[Tensor, Any]:
        """For cells (axes, n): the chance of presence, shape (n, draws), and the values' distributions.

        ``covariates`` are less their means, and by default are the means.
        """
        relation, draw = self.program.relation, torch.arange(self.count)
        positions = [
            torch.where(at[:, None] < 0, stand_in, at[:, None])
            for at, stand_in in zip(codes, self._stand_ins, strict=True)
        ]
        if self.program.is_dense:
            chances, values = self._grids
            return chances[(*positions, draw)], GridValues(values, positions, relation.shape) if values else None
        clusters = [
            self.clusters[owner][at, draw].long()
            for owner, at in zip(relation.owners, relation.members_at(positions), strict=True)
        ]
        given, shape = {} if covariates is None else {"covariates": covariates.unsqueeze(1)}, positions[0].shape
        for axis, at in zip(relation.axes, positions, strict=True):
            if axis in self._players:
                given[f"{axis}_player"] = self._players[axis][at, draw]

        def cell_given(**more: Tensor) -> Cell:
            return self.program.cell_at(self.globals, clusters, positions, draw, given | more)

        cell = cell_given(history=self._history(codes, cell_given)) if self.program.reads_history else cell_given()
        return chance_of(cell.present).expand(shape), None if cell.value is None else CellValues(cell.value, shape)

    def _history(self, codes: Tensor, cell_given: Callable[..., Cell]) -> Tensor:
        """Shape (n, 1 or draws, averages). The steps between the last and a later one are drawn."""
        relation, known = self.program.relation, codes.clone()
        time = relation.axes.index(str(relation.time))
        between = self._horizons[(codes[time] - relation.steps + 1).clamp(min=0)].unsqueeze(1) - 1
        known[time].clamp_(max=relation.steps)
        history = (history_at(relation, known.clamp(min=0)) * (codes >= 0).all(0).unsqueeze(1)).unsqueeze(1)
        for step in range(min(int(between.max()), _FORGOTTEN)):
            later = one_step_on(history, torch.bernoulli(chance_of(cell_given(history=history).present)))
            history = torch.where((step < between).unsqueeze(-1), later, history)
        return history

    def tables(self) -> tuple[Tensor, Tensor | None]:
        """Each block's mean chance of presence, and mean value, where cells of a block are alike."""
        program = self.program
        cell = program.every_block(self.globals, stacked=True)
        chance = chance_of(cell.present).expand(self.count, *program.clusters).mean(0)
        mean = None if cell.value is None else CellValues(cell.value, (self.count, *program.clusters)).mean.mean(0)
        # Where the program passes a site on unchanged, its exact mean beats the mean of its draws.
        for name, factor in self.restart.posterior.items():
            if not isinstance(factor, FreeFactor):
                drawn, exact = self.sites[name].mean(0), factor.mean
                if name in program.block_sites:
                    drawn, exact = mirrored(program.relation, drawn), mirrored(program.relation, exact)
                chance = exact if torch.equal(drawn, chance) else chance
                mean = exact if mean is not None and torch.equal(drawn, mean) else mean
        return chance, mean


class Predictor:
    """Predictions averaged over restarts. Build and use it inside `isolated`."""

    def __init__(self, program: Program, restarts: Sequence[Restart], draws: float = _DRAWS) -> None:
        self.program, self.relation = program, program.relation
        numbers = restarts[0].posterior.size + sum(self.relation.members)
        factors = sum(each[0].numel() for axes in program.typical.labels.values() for each in axes.values())
        self._weight = max(1, factors // 24)  # how much dearer a draw of a cell is for its labels' latent factors
        fewest = np.clip(_MOST_NUMBERS / numbers / len(restarts), 4, 16)
        count = int(max(fewest, min(draws / min(2, self._weight), _KEPT_NUMBERS / numbers) / len(restarts))) // 2 * 2
        self.draws = [Draws(program, restart, count) for restart in restarts]
        self.levels = (torch.randperm(count * len(restarts)).reshape(len(restarts), count) + 0.5) / (
            count * len(restarts)
        )
        self.covariates: Tensor | None = None
        blockwise = not (program.is_dense or program.typical.labels or self.relation.moving)
        blockwise = blockwise and self.relation.covariates.empty
        self._tables = [draws.tables() for draws in self.draws] if blockwise else None

    def with_newcomers(self, newcomers: Relation | None) -> "Predictor":
        """See `Draws.with_newcomers`."""
        other = copy.copy(self)
        if newcomers is not None:
            if self.program.is_dense:
                raise InputError("A model with its own `model` method cannot take new labels' features. Refit it.")
            other.draws = [draws.with_newcomers(newcomers) for draws in self.draws]
        return other

    def ahead(self, horizons: Sequence[int]) -> "Predictor":
        """See `Draws.ahead`."""
        other = copy.copy(self)
        other.draws = [draws.ahead(horizons) for draws in self.draws]
        return other

    def with_covariates(self, covariates: np.ndarray) -> "Predictor":
        """For as many cells as these are, less their means."""
        other = copy.copy(self)
        other.covariates = torch.tensor(covariates) if covariates.size else None
        return other

    def _chunks(self, codes: np.ndarray) -> Iterator[tuple[slice, list[tuple[Tensor, Any]]]]:
        width = self.levels.numel() * max(1, len(self.relation.value_names)) ** 2
        size = max(1, _CHUNK // (width * self._weight))
        for start in range(0, codes.shape[1], size):
            rows = slice(start, start + size)
            cells = torch.as_tensor(self.relation.as_kept(codes[:, rows])).long()
            covariates = None if self.covariates is None else self.covariates[rows]
            yield rows, [draws.cells(cells, covariates) for draws in self.draws]

    def by_restart(self, codes: np.ndarray, values: bool = True) -> tuple[Tensor, Tensor]:
        """Each restart's chance of presence (restarts, n) and mean value given presence (restarts, n, components)."""
        size = len(self.relation.value_names) if values and self.program.has_values else 0
        chance = torch.empty(len(self.draws), codes.shape[1])
        mean = torch.empty(*chance.shape, size)
        if self._tables is not None and codes.size:
            # Exact sums over the assignments. A last row of average responsibilities stands for a new label.
            shape = [len(self.draws[0].memberships[owner]) + 1 for owner in self.relation.owners]
            keys, inverse = np.unique(
                cell_keys(self.relation.as_kept(codes) % np.array(shape)[:, None], shape), return_inverse=True
            )
            cells = Cells(self.relation, cell_codes(keys, shape), shape=shape, dtype=torch.float64)
            for at, (draws, (chances, means)) in enumerate(zip(self.draws, self._tables, strict=True)):
                typical = {axis: each.mean(0, keepdim=True) for axis, each in draws.restart.responsibilities.items()}
                memberships = [torch.cat([draws.memberships[owner], typical[owner]]) for owner in self.relation.owners]
                chances = chances.clamp(min=1e-300)
                chance[at] = cells.lookup(memberships, chances)[inverse]
                for part in range(size):
                    assert means is not None
                    mean[at, :, part] = cells.lookup(memberships, chances * means[..., part])[inverse] / chance[at]
        else:
            for rows, parts in self._chunks(codes):
                for at, (chances, value) in enumerate(parts):
                    chance[at, rows] = chances.mean(1)
                    if size:
                        mean[at, rows] = _average(value.mean, _logs(chances))
        return chance.clamp(0, 1) * torch.as_tensor(self.relation.is_possible(codes)), mean

    def means(self, codes: np.ndarray, values: bool = True) -> tuple[Tensor, Tensor]:
        """The chance of presence (n,), and the mean value given presence (n, components)."""
        chance, mean = self.by_restart(codes, values)
        return chance.mean(0), _average(mean.transpose(0, 1), _logs(chance.T))

    def values(self, codes: np.ndarray, given: Tensor, tails: Sequence[float]) -> tuple[Tensor, Tensor]:
        """The mean (n, components) and quantiles (tails, n, components) of a value, given presence and ``given``."""
        mean, ends = torch.empty_like(given), torch.empty(len(tails), *given.shape)
        for rows, parts in self._chunks(codes):
            told = given[rows].unsqueeze(1)
            logs = torch.cat(
                [_logs(chances) + (value.log_prob(told) if not told.isnan().all() else 0) for chances, value in parts],
                1,
            )
            found = [value.given(told, levels) for (_, value), levels in zip(parts, self.levels, strict=True)]
            means, samples = (torch.cat(each, 1) for each in zip(*found, strict=True))
            mean[rows] = _average(means, logs)
            samples, order = samples.mT.contiguous().sort(-1)
            reached = logs.softmax(1).unsqueeze(1).expand_as(order).gather(-1, order).cumsum(-1)
            places = torch.searchsorted(reached, torch.tensor(tails).expand(*reached.shape[:2], -1).contiguous())
            ends[:, rows] = samples.gather(-1, places.clamp(max=samples.shape[-1] - 1)).movedim(-1, 0)
        known = ~given.isnan()
        return torch.where(known, given, mean), torch.where(known, given, ends)

    def chances(self, codes: np.ndarray, levels: int) -> Tensor:
        """Of the values 0, 1 and so on, in data without absences: shape (n, levels)."""
        result = torch.empty(codes.shape[1], levels)
        for rows, parts in self._chunks(codes):
            for level in range(levels):
                logs = [value.log_prob(torch.full((1, 1, 1), float(level))) for _, value in parts]
                result[rows, level] = torch.cat(logs, 1).exp().mean(1)
        return result / result.sum(1, keepdim=True)

    def log_density(self, codes: np.ndarray, values: Tensor) -> Tensor:
        """Of each cell's value, given that it is present."""
        result = torch.empty(len(values))
        for rows, parts in self._chunks(codes):
            logs = torch.cat([_logs(chances) for chances, _ in parts], 1).log_softmax(1)
            result[rows] = (logs + torch.cat([value.log_prob(values[rows, None]) for _, value in parts], 1)).logsumexp(
                1
            )
        return result


def _logs(chances: Tensor) -> Tensor:
    return chances.clamp(min=math.ulp(0.0)).log()


def _average(values: Tensor, log_weights: Tensor) -> Tensor:
    """Of values (n, draws, components) over the draws."""
    return (values * log_weights.softmax(1).unsqueeze(-1)).sum(1)
