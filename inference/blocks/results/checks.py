"""The diagnostics of a block model."""

import itertools
from collections.abc import Sequence

import numpy as np

from cobayes.data import Relation
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.results.outline import Outline
from cobayes.inference.core.diagnosis import Finding, adjusted_rand_index

_FEW_LEVELS = 11


def full_axes(restart: Restart) -> list[str]:
    """The clusterings that use every cluster allowed, and have labels enough for more."""
    return [
        axis
        for axis, shares in restart.responsibilities.items()
        if len(restart.occupied[axis]) == shares.shape[1] < len(shares)
    ]


def findings(
    relation: Relation, restarts: Sequence[Restart], method: str, chances: np.ndarray, means: np.ndarray
) -> list[Finding]:
    """Given each restart's predictions for some cells."""
    point = (
        "A MAP fit has no posterior to check."
        if method == "map"
        else (
            "It is not reported for the whole posterior: with many assignments the importance weights always "
            "degenerate. "
            "az.loo(result.to_arviz()) gives one for each cell. Variational intervals for blocks tend to be narrow."
        )
    )
    return [_agreement(relation, restarts, chances, means), _truncation(restarts[0]), Finding("Pareto k", None, point)]


def scale(program: Program) -> list[Finding]:
    """A suggestion, if the values have few levels and the likelihood takes them for continuous."""
    relation = program.relation
    if not program.has_values or len(relation.value_names) > 1 or isinstance(relation, Outline):
        return []
    levels = relation.levels
    is_graded = 1 < len(levels) <= min(_FEW_LEVELS, relation.entries / 5)
    if not is_graded or program.every_block(program.typical).value.support.is_discrete:
        return []
    text = (
        f"The values have only {len(levels)} levels, from {levels[0]:g} to {levels[-1]:g}, and this likelihood's means "
        "and intervals can leave that scale. To keep them on it, use likelihood=Ordinal() (--likelihood ordinal)."
    )
    return [Finding("likelihood", None, text, {"levels": len(levels)})]


def _agreement(relation: Relation, restarts: Sequence[Restart], chances: np.ndarray, means: np.ndarray) -> Finding:
    if len(restarts) < 2:
        return Finding("restarts", None, "There was one start, so agreement is unknown. Fit with restarts=4 to see it.")
    indices = {
        axis: float(
            np.mean(
                [
                    adjusted_rand_index(a.assignments(axis), b.assignments(axis))
                    for a, b in itertools.combinations(restarts, 2)
                ]
            )
        )
        for axis in relation.clusterings
    }
    spread = {"presence": float(chances.std(axis=0, ddof=1).mean())} if relation.absences else {}
    spread |= {
        name: float(means[..., at].std(axis=0, ddof=1).mean())
        for at, name in enumerate(relation.value_names[: means.shape[-1]])
    }
    text = (
        "The adjusted Rand index between restarts is "
        f"{', '.join(f'{value:.2f} for {axis}' for axis, value in indices.items())}"
        "; their predictions have a standard deviation of "
        f"{', '.join(f'{value:.2g} for {name}' for name, value in spread.items())}."
    )
    agree = min(indices.values()) >= 0.8
    if not agree:
        text += (
            " Disagreement is not non-convergence: several clusterings fit about as well. Predictions average them. "
            "Read the clusters as one good summary, and rely on what the restarts share."
        )
    return Finding(
        "restarts", True if agree else None, text, {"adjusted_rand_index": indices, "prediction_spread": spread}
    )


def _truncation(best: Restart) -> Finding:
    full = full_axes(best)
    used = ", ".join(
        f"{len(best.occupied[axis])} of {r.shape[1]} for {axis}" for axis, r in best.responsibilities.items()
    )
    advice = (
        f" The truncation was reached for {', '.join(full)}: raise max_clusters for finer clusters." if full else ""
    )
    figures = {
        "truncation_reached": bool(full),
        "clusters": {axis: len(found) for axis, found in best.occupied.items()},
    }
    return Finding("truncation", not full, f"Clusters in use: {used}.{advice}", figures)
