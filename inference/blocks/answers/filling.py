"""A table's cells: what is expected in its holes, draws of them, and how surprising its values are."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from cobayes.data.case_table import COLUMN, Columns
from cobayes.inference.blocks.answers.cells import CellAnswers, Ends
from cobayes.inference.blocks.answers.predictive import Draws, Predictor
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.result import Fit

_MOST_DRAWS, _WORK = 400, 5e6
"""Many cells get fewer draws each, so that all have about so many."""


@dataclass(frozen=True)
class Filling:
    """Cells are positions in the table, shape (2, cells), and values are its numbers."""

    data: Columns
    answers: Mapping[str, CellAnswers]

    def _by_part(self, cells: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each relation that has some of the cells; which those are; and their positions in it."""
        for name, members in self.data.members.items():
            if (own := np.flatnonzero(np.isin(cells[1], members))).size:
                yield name, own, np.stack([cells[0, own], np.searchsorted(members, cells[1, own])]).astype(np.int32)

    def _predictor(self, name: str, cells: int) -> Predictor:
        own = self.answers[name]
        members = [each for restart in own.restarts for each in restart.members]
        return Predictor(own.program, members, min(_MOST_DRAWS, _WORK / cells))

    def expected(self, cells: np.ndarray, ends: Ends = None, observed: np.ndarray | None = None) -> pd.DataFrame:
        """Each cell's mean or likeliest level, as its ``value``; an interval; and that level's ``probability``.

        With ``observed`` values, also their ``surprise``: by how many nats they are less likely than what is expected.
        """
        table = self.data.table
        found = pd.DataFrame(np.nan, range(cells.shape[1]), ["value", "low", "high", "probability", "surprise"])
        for name, own, codes in self._by_part(cells):
            predictor = self._predictor(name, cells.shape[1])
            for column, chosen in pd.Series(own).groupby(cells[1, own]).indices.items():
                rows, at = own[chosen], codes[:, chosen]
                told, size = (
                    None if observed is None else observed[rows],
                    len(table.column_levels.get(table.labels[COLUMN][column], ())),
                )
                parts = _of_levels(predictor, at, size, ends, told) if size else _of_numbers(predictor, at, ends, told)
                found.loc[rows, list(parts)] = np.column_stack(list(parts.values()))
        return found

    def drawn(self, cells: np.ndarray, restart: Restart) -> np.ndarray:
        """One joint draw, in which a row is in one cluster for all its columns."""
        chosen = {
            axis: torch.eye(each.shape[1])[torch.multinomial(each, 1)[:, 0]]
            for axis, each in restart.responsibilities.items()
        }
        restart, found = replace(restart, responsibilities=chosen, unmerged=None), np.empty(cells.shape[1])
        for name, own, codes in self._by_part(cells):
            draws = Draws(self.answers[name].program, restart.of_one(self.data, name), 1, paired=False)
            found[own] = draws.cells(torch.as_tensor(codes).long())[1].sample()[:, 0, 0].numpy()
        return found


def _of_levels(
    predictor: Predictor, codes: np.ndarray, size: int, ends: Ends, observed: np.ndarray | None
) -> dict[str, np.ndarray]:
    chances = predictor.chances(codes, size).numpy()
    found = {"value": chances.argmax(axis=1), "probability": chances.max(axis=1)}
    if ends:
        quantiles = [(chances.cumsum(axis=1)[:, :-1] < end).sum(axis=1) for end in ends]
        found["low"], found["high"] = Fit._interval(found["value"], quantiles)
    if observed is not None:
        own = chances[np.arange(len(chances)), observed.astype(int)]
        found["surprise"] = np.log(found["probability"] / own.clip(min=1e-300))
    return found


def _of_numbers(
    predictor: Predictor, codes: np.ndarray, ends: Ends, observed: np.ndarray | None
) -> dict[str, np.ndarray]:
    means = predictor.means(codes)[1]
    found, blank = {"value": means[:, 0].numpy()}, torch.full_like(means, torch.nan)
    if ends:
        found["low"], found["high"] = Fit._interval(found["value"], predictor.values(codes, blank, ends)[1][..., 0])
    if observed is not None:
        median = predictor.values(codes, blank, [0.5])[1][0]  # which is a value that the column can have
        logs = [predictor.log_density(codes, each) for each in (median, torch.as_tensor(observed)[:, None])]
        found["surprise"] = (logs[0] - logs[1]).clamp(min=0).numpy()
    return found
