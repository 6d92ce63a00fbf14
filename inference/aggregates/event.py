"""Having all of some items, any of others, and none of a third set."""

import numpy as np


class Event:
    """Built from three masks over the same items, which may overlap."""

    def __init__(self, needed: np.ndarray, wanted: np.ndarray, barred: np.ndarray) -> None:
        self.needed, self.barred = needed, barred
        self._asks_any = bool(wanted.any() and not (wanted & needed).any())
        self.wanted = wanted & ~barred & self._asks_any
        self._possible = not (needed & barred).any()

    def _all_and_none(self, chances: np.ndarray) -> np.ndarray:
        return chances[:, self.needed].prod(axis=1) * (1 - chances[:, self.barred]).prod(axis=1) * self._possible

    def chance(self, chances: np.ndarray) -> np.ndarray:
        """For each person, from independent chances of shape (people, items)."""
        return self._all_and_none(chances) * (1 - self._asks_any * (1 - chances[:, self.wanted]).prod(axis=1))

    def with_each_item(self, chances: np.ndarray) -> np.ndarray:
        """Each person's chance of the event together with each item."""
        inside = self.chance(chances)[:, None]
        together = np.where(self.wanted, self._all_and_none(chances)[:, None], inside) * chances
        return np.where(self.needed, inside, together) * ~self.barred

    def bounds(self, shares: np.ndarray) -> tuple[float, float]:
        """The Frechet bounds on the event's share, given the items'."""
        lows = highs = [*shares[self.needed], *(1 - shares[self.barred])]
        if self._asks_any:
            lows, highs = [*lows, shares[self.wanted].max(initial=0)], [*highs, min(1, shares[self.wanted].sum())]
        return (max(0.0, sum(lows) - len(lows) + 1), min(highs)) if self._possible else (0.0, 0.0)
