"""What a question asks of a person, whose items are independent given their chances."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Limits = tuple[np.ndarray, np.ndarray]


class Outcomes(ABC):
    """Some things that may be true of a person, which depend on the ``items`` at these positions."""

    items: np.ndarray

    @abstractmethod
    def chances(self, chances: np.ndarray) -> np.ndarray:
        """From (people, items) to (people, outcomes)."""

    @abstractmethod
    def bounds(self, low: np.ndarray, high: np.ndarray) -> Limits:
        """On each outcome's share, given those on the items' shares."""


class Event(NamedTuple):
    """Having all the ``needed`` items, none of the ``barred``, and at least so many of each set that is ``wanted``."""

    needed: frozenset[int]
    barred: frozenset[int]
    wanted: tuple[tuple[frozenset[int], int], ...] = ()

    def joined(self, other: "Event") -> "Event":
        """Both at once."""
        return Event(self.needed | other.needed, self.barred | other.barred, (*self.wanted, *other.wanted))

    @property
    def items(self) -> frozenset[int]:
        """All that it names."""
        return self.needed.union(self.barred, *(items for items, _ in self.wanted))


def _at_least(low: np.ndarray, high: np.ndarray, least: int) -> tuple[float, float]:
    """The tightest bounds on the share with at least so many of some items (Ruger 1978)."""
    if not 0 < least <= len(low):
        return float(least <= 0), float(least <= 0)
    largest, smallest = np.sort(low)[::-1].cumsum()[least - 1 :], np.sort(high).cumsum()[-least:]
    lows, highs = (largest - least + 1) / np.arange(1, len(largest) + 1), smallest / np.arange(1, least + 1)
    return max(0.0, lows.max()), min(1.0, highs.min())


class Events(Outcomes):
    """An outcome for each event."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.items = np.array(sorted(frozenset().union(*(event.items for event in events))), dtype=int)

        def mask(items: frozenset[int]) -> np.ndarray:
            return np.isin(self.items, list(items))

        self._events = [
            (
                mask(needed),
                mask(barred),
                [(mask(own - needed - barred), least - len(own & needed)) for own, least in wanted],
            )
            for needed, barred, wanted in events
        ]

    def chances(self, chances: np.ndarray) -> np.ndarray:
        columns, found = np.ascontiguousarray(chances.T), []
        for needed, barred, wanted in self._events:
            sure = columns[needed].prod(axis=0) * (1 - columns[barred]).prod(axis=0) * (not (needed & barred).any())
            found.append(sure * _enough(columns, [(mask, least) for mask, least in wanted if least > 0]))
        return np.stack(found, 1)

    def bounds(self, low: np.ndarray, high: np.ndarray) -> Limits:
        found = []
        for needed, barred, wanted in self._events:
            sets = np.array([_at_least(low[mask], high[mask], least) for mask, least in wanted]).reshape(-1, 2)
            lows, highs = (
                np.r_[low[needed], 1 - high[barred], sets[:, 0]],
                np.r_[high[needed], 1 - low[barred], sets[:, 1]],
            )
            found.append(np.array([max(0.0, 1 - (1 - lows).sum()), highs.min()]) * (not (needed & barred).any()))
        return np.array(found)[:, 0], np.array(found)[:, 1]


def _enough(columns: np.ndarray, wanted: list[tuple[np.ndarray, int]]) -> np.ndarray:
    """The chance of reaching each set's number. The state is how many of each a person has so far, up to that."""
    state = np.zeros((*(least + 1 for _, least in wanted), columns.shape[1]))
    state[(0,) * len(wanted)] = 1
    for item in np.flatnonzero(np.any([mask for mask, _ in wanted], axis=0)):
        moved = state * columns[item]
        state -= moved
        for axis in (axis for axis, (mask, _) in enumerate(wanted) if mask[item]):
            before = moved.swapaxes(0, axis)
            after = np.concatenate([0 * before[:1], before[:-1]])
            after[-1] += before[-1]
            moved = after.swapaxes(0, axis)
        state += moved
    return state[(-1,) * len(wanted)]


class Share(Events):
    """Three outcomes: an event together with what is given, what is given, and that without the event."""

    def __init__(self, event: Event, given: Event) -> None:
        super().__init__([event.joined(given), given])

    def chances(self, chances: np.ndarray) -> np.ndarray:
        both, given = super().chances(chances).T
        return np.stack([both, given, (given - both).clip(min=0)], 1)

    def bounds(self, low: np.ndarray, high: np.ndarray) -> Limits:
        low, high = super().bounds(low, high)
        return np.r_[low, max(0.0, low[1] - high[0])], np.r_[high, high[1] - low[0]]


class Frequency(Outcomes):
    """Having exactly 0, 1, 2, ... of some items."""

    def __init__(self, items: np.ndarray) -> None:
        self.items = items

    def chances(self, chances: np.ndarray) -> np.ndarray:
        state, top = np.zeros((len(self.items) + 1, len(chances))), 1
        state[0] = 1
        for column in np.ascontiguousarray(chances.T):
            moved = state[:top] * column
            state[:top] -= moved
            state[1 : top + 1] += moved
            top += bool(state[top].max() > 1e-18)
        return state.T

    def bounds(self, low: np.ndarray, high: np.ndarray) -> Limits:
        lows, highs = np.array([_at_least(low, high, least) for least in range(len(low) + 2)]).T
        return (lows[:-1] - highs[1:]).clip(min=0), highs[:-1] - lows[1:]
