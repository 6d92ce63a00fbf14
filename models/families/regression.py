"""What a regression of the areas' columns on their rows (Goodman 1953) says of how much they can tell."""

from collections.abc import Sequence

import numpy as np
from scipy import special

_VAGUE = 0.3
"""A standard error of the gap between a row's rate and the other rows', beyond which the margins say little of it."""
_CONFOUNDING = 0.007
"""A difference between areas' shares that is too slight to be put down to their rows."""
_USUAL = 0.01
"""A correlation within areas that 19 in 20 election districts stay below."""
_MERE_NOISE = 0.03
"""A mutual information with the areas that an outcome can have with no help from the rows."""


class Regression:
    """From people by area and row, and by area and column. Rates may vary with ``features`` (areas, D).

    Attributes
    ----------
    design_effect
        The columns' variance around it, as a multiple of what chance gives. Two imagined areas, in which people have a
        correlation of 0.01, stand in where the real ones are too few.
    correlation
        That of two people in one area, which would give it.
    is_vague : (rows,)
    share_vague
        Of the people.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, features: Sequence[np.ndarray] | np.ndarray = ()) -> None:
        sizes = rows.sum(axis=1, keepdims=True)
        known = np.hstack([rows, *(rows * each[:, None] for each in np.transpose(features))])
        rates, _, rank, _ = np.linalg.lstsq(known / np.sqrt(sizes), columns / np.sqrt(sizes), rcond=None)
        self._rates, self._rows = rates[: rows.shape[1]], rows
        chances, squares, freedom = self._rates.clip(0.01, 0.99), (columns - known @ rates) ** 2, len(rows) - int(rank)
        ratios = (squares / (rows @ (chances * (1 - chances)) + 0.25))[:, columns.any(axis=0)]
        imagined = 2 * (1 + 0.01 * sizes.mean())
        self.design_effect = max(1.0, float(ratios.mean(axis=1).sum() + imagined) / (freedom + 2))
        self.correlation = min(0.3, (self.design_effect - 1) / float(sizes.mean()))

        inverse = np.linalg.inv((rows / sizes).T @ rows + 1e-6 * np.eye(rows.shape[1])).diagonal()
        # One person's variance. Rates that were cut off overstate the design effect, so the residuals' own caps it.
        residual = float((squares / sizes).sum(axis=0).max()) / max(1, freedom) + imagined / len(rows)
        scatter = min(self.design_effect / 4, residual)
        self._errors = np.sqrt(inverse * scatter)
        errors = np.sqrt(inverse * (scatter + _CONFOUNDING**2 * sizes.sum()))
        self.is_vague = (errors > _VAGUE * (1 - rows.sum(axis=0) / rows.sum())) & rows.any(axis=0)
        self.share_vague = float(rows[:, self.is_vague].sum() / rows.sum())

    @property
    def inflation(self) -> float:
        """What the columns' covariance is multiplied by: the part of the design effect beyond the usual.

        Scatter that the covariance leaves out draws the rates towards independence, where chance gives the most. On
        real areas that offsets a regression's overstatement, but a great deal of it would hide a true association.
        """
        return max(1.0, self.design_effect - _USUAL * float(self._rows.sum()) / len(self._rows))

    @property
    def discount(self) -> float:
        """What the areas' evidence is divided by: the rest of it and, as far as they are alike, their number."""
        freedom = max(1, (len(self._rows) - 1) * (self._rows.any(axis=0).sum() - 1))
        beyond_chance = 2 * self._rows.sum() * _segregation(self._rows) / freedom
        alike = np.clip(4 * self.share_vague - 3, 0, 1) * np.clip(1.5 - beyond_chance / 2, 0, 1)
        return float(self.design_effect / self.inflation * len(self._rows) ** (alike * (1 - 1 / self.design_effect)))

    @property
    def is_possible(self) -> bool:
        """Whether every rate is within three standard errors of being between 0 and 1."""
        return bool((np.abs(self._rates - 0.5) < 0.5 + 3 * self._errors[:, None]).all())


def _segregation(counts: np.ndarray) -> float:
    """The mutual information of area and level, less what chance gives."""
    shares, (areas, levels) = counts / counts.sum(), (counts.any(axis=1).sum(), counts.any(axis=0).sum())
    found = special.rel_entr(shares, shares.sum(axis=0) * shares.sum(axis=1, keepdims=True)).sum()
    return float(found - (areas - 1) * (levels - 1) / 2 / counts.sum())


def likely_given(margins: Sequence[np.ndarray]) -> tuple[int, bool]:
    """Which variable to take as the rows, and whether the other of two could as well be, with another answer.

    What follows from another variable cannot tell the areas apart better than that one does, unless by noise of its
    own. If it may be such noise, and the other variable is nearly the same everywhere, that reading claims less.
    """
    found = np.array(list(map(_segregation, margins)))
    first = int(found.argmax())
    if len(margins) > 2 or found[first] > _MERE_NOISE:
        return first, False
    reverse = Regression(margins[1 - first], margins[first])
    if reverse.is_possible and reverse.share_vague > 0.9:
        return 1 - first, False
    return first, reverse.is_possible and found[first] > 3 * found[1 - first]
