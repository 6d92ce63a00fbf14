"""The diagnostics of a block model."""

import itertools
from collections.abc import Sequence

import numpy as np

from cobayes.data import Relation, Relations
from cobayes.data.core.cells.keys import cell_keys, contains
from cobayes.data.core.cells.ties import returned_share
from cobayes.data.core.cells.units import in_words
from cobayes.data.outline import Outline
from cobayes.inference.blocks.answers.predictive import Predictor
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.core.diagnosis import Finding, adjusted_rand_index, one_cluster
from cobayes.models.distributions.readings import Readings

_FEW_LEVELS = 11
_SOME_CELLS = 2000
_TINY = 4


def spread(relation: Relation, chances: np.ndarray, means: np.ndarray) -> dict[str, float]:
    """How far the restarts' predictions for some cells lie apart."""
    found = {"presence": chances} if relation.absences else {}
    found |= {name: means[..., at] for at, name in enumerate(relation.value_names[: means.shape[-1]])}
    return {name: float(each.std(axis=0, ddof=1).mean()) for name, each in found.items() if len(each) > 1}


def findings(data: Relations, restarts: Sequence[Restart], method: str, spreads: dict[str, float]) -> list[Finding]:
    """Given the `spread` of the predictions."""
    point = (
        "It is not reported for the whole posterior: with many assignments the importance weights always degenerate. "
        "az.loo(result.to_arviz()) gives one for each cell."
    )
    if method == "map":
        point = "A MAP fit has no posterior to check."
    found = [_agreement(data, restarts, spreads), _truncation(data, restarts[0])]
    if alone := [axis for axis in data.moving or data.clusterings if len(restarts[0].occupied[axis]) == 1]:
        found.append(Finding("one cluster", None, one_cluster(*alone)))
    return [*found, Finding("Pareto k", None, point)]


def scale(program: Program) -> list[Finding]:
    """How `Measured` took the values; or a suggestion, if they have few levels and are taken for continuous."""
    relation = program.relation
    if program.has_values and isinstance(Probe.scattered(program).cell.value, Readings):
        return [_taken(relation)]
    if not program.has_values or len(relation.value_names) > 1 or isinstance(relation, Outline):
        return []
    levels = relation.levels
    is_graded = 1 < len(levels) <= min(_FEW_LEVELS, relation.entries / 5)
    value = program.every_block(program.typical).value
    if not is_graded or value.support.is_discrete:
        return []
    text = (
        f"The values have only {len(levels)} levels, from {levels[0]:g} to {levels[-1]:g}, and this likelihood's means "
        "and intervals can leave that scale. To keep them on it, use likelihood=Measured() (--likelihood measured)."
    )
    return [Finding("likelihood", None, text, {"levels": len(levels)})]


def _taken(relation: Relation) -> Finding:
    units, name = relation.units, relation.value_names[0]
    if axis := units.index.name:
        text = f"The labels of {axis} differ in scale, so each has its own kind, range and scale"
    else:
        text = f"Each {name} is taken to be {in_words(units.iloc[0])}"
    return Finding(
        "likelihood", True, f"{text}. likelihood=NormalWishart(shared_precision=True) takes the values as they are."
    )


def direction(relation: Relation) -> list[Finding]:
    """A note, if a directed network has every tie both ways."""
    if not (
        relation.shared and relation.directed and returned_share(relation.codes, relation.shape, relation.pair) == 1
    ):
        return []
    text = (
        "Every tie is there in both directions. If ties have no direction, each then counts twice and the fit is too "
        "sure: pass directed=False (--undirected)."
    )
    return [Finding("direction", None, text)]


def lasting(predictor: Predictor, best: Restart) -> list[Finding]:
    """A warning, if cells stay present from step to step more than a dynamic fit's groups explain."""
    relation = predictor.relation
    if not relation.moving or not relation.absences:
        return []
    time = relation.axes.index(str(relation.time))
    later = relation.codes[:, :: 1 + relation.entries // _SOME_CELLS].copy()
    later[time] += 1
    later = later[:, later[time] < relation.shape[time]]
    later = later[:, relation.is_known(later)]
    if later.shape[1] < 30:
        return []
    found, expected = (
        contains(relation.keys, cell_keys(later, relation.shape)).mean(),
        float(predictor.means(later, False)[0].mean()),
    )
    usual = relation.entries / relation.known_cells
    is_tiny = any(_TINY * len(best.occupied[axis]) > len(relation.labels[axis]) > 20 for axis in best.attending)
    if found < expected + max(0.1, 2 / later.shape[1] ** 0.5) and not (is_tiny and found > usual + 0.2):
        return []
    text = (
        f"{found:.0%} of the entries are there again at the next step, against {usual:.1%} of all cells. The model "
        "draws each step's cells afresh, so it counts a lasting tie as new evidence each time, and may make small, "
        "sure clusters of single ties. Give the model persistence, as DynamicIRM has by default."
    )
    return [Finding("lasting ties", False, text, {"repeated": float(found)})]


def _agreement(data: Relations, restarts: Sequence[Restart], spread: dict[str, float]) -> Finding:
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
        for axis in data.moving or data.clusterings
    }
    of_axes = ", ".join(f"{value:.2f} for {axis}" for axis, value in indices.items())
    text = f"The adjusted Rand index between restarts is {of_axes}"
    of_predictions = ", ".join(f"{value:.2g} for {name}" for name, value in spread.items())
    text += f"; their predictions have a standard deviation of {of_predictions}." if spread else "."
    agree = min(indices.values()) >= 0.8
    if not agree:
        text += (
            " Disagreement is not non-convergence: several clusterings fit about as well. Predictions average them. "
            "Read the clusters as one good summary, and rely on what the restarts share."
        )
    return Finding(
        "restarts", True if agree else None, text, {"adjusted_rand_index": indices, "prediction_spread": spread}
    )


def _truncation(data: Relations, best: Restart) -> Finding:
    full = best.full(data)
    used = ", ".join(
        f"{len(best.occupied[axis])} of {best.responsibilities[axis].shape[1]} for {axis}"
        for axis in data.moving or data.clusterings
    )
    advice = (
        f" The truncation was reached for {', '.join(full)}: raise max_clusters for finer clusters." if full else ""
    )
    figures = {
        "truncation_reached": bool(full),
        "clusters": {axis: len(found) for axis, found in best.occupied.items()},
    }
    return Finding("truncation", not full, f"Clusters in use: {used}.{advice}", figures)
