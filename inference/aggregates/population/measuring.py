"""Which counts are most worth measuring: greedy design under a normal approximation to their posterior."""

import math

import numpy as np

_SHRINKAGE = 0.25
"""Of the draws' correlations, which are partly chance."""


def most_telling(draws: np.ndarray, noise: np.ndarray, count: int) -> tuple[list[int], list[float]]:
    """Positions among some counts, each with what it takes off their expected summed absolute error.

    A measurement ends its own count's error, and lowers each other one's by about half their squared correlation.
    Each choice supposes that the earlier ones have been measured.
    """
    spread = (draws - draws.mean(axis=0)) * math.sqrt((1 - _SHRINKAGE) / max(1, len(draws) - 1))
    noise, chosen, gains = noise + _SHRINKAGE * draws.var(axis=0), [], []
    for _ in range(count):
        shared = np.square(spread).sum(axis=0)
        variance = shared + noise
        if not (variance > 1e-9).any():
            break
        deviation = np.sqrt(variance.clip(min=1e-18))
        told = ((((spread / deviation) @ spread.T) @ spread) * spread).sum(axis=0) - shared**2 / deviation
        gain = math.sqrt(2 / math.pi) * (deviation + told / (2 * deviation**2)) * (variance > 1e-9)
        chosen.append(at := int(gain.argmax()))
        gains.append(float(gain[at]))
        # Potter's square-root form of a normal's update.
        own = spread[:, at]
        spread = spread - np.outer(own, own @ spread) / (variance[at] + math.sqrt(variance[at] * noise[at]))
        spread[:, at], noise[at] = 0, 0
    return chosen, gains
