"""A population of whole people for small areas, which meets every published table."""

import numpy as np
import pandas as pd
from scipy import sparse

from cobayes.data import Margins
from cobayes.data.core.areas import zones
from cobayes.data.core.counts.rounding import whole_counts
from cobayes.data.core.errors import require_memory
from cobayes.data.core.parsing import whole_people
from cobayes.models.core.isolation import generator
from cobayes.models.distributions.mixtures import Mixtures
from cobayes.models.distributions.places import TINY, Margin, Places


def synthetic_people(data: Margins, places: Places, drawn: Mixtures) -> pd.DataFrame:
    """Each person draws a class, and then a cell in each group of variables, of which an area has set numbers."""
    widest = max(each.allowed.size for each in places.groups)
    what = f"A population of {data.population:,.0f}"
    require_memory(8.0 * data.population * (6 + len(data.shape) + 2 * widest), what, "Fit fewer areas")
    random, sizes = generator(), whole_people(places.sizes.numpy()).astype(int)
    weights = drawn.weights.numpy()
    by_class = random.multinomial(sizes, weights / weights.sum(axis=1, keepdims=True))
    areas, classes = np.divmod(np.arange(by_class.size).repeat(by_class.ravel()), weights.shape[1])
    codes: dict[int, np.ndarray] = {}
    for at, group in enumerate(places.groups):
        chances = drawn.chances[at].numpy()[classes] * drawn.factors[at].numpy()[areas]
        if own := [each for each in (*places.by_area, *places.by_zone) if each.group == at]:
            cells = _dealt(
                chances, areas, _whole_cells(sizes[:, None] * drawn.shares(at).numpy(), sizes, own, random), random
            )
        else:
            cells = (np.log(chances + 1e-300) + random.gumbel(size=chances.shape)).argmax(axis=1)
        codes |= dict(zip(group.axes, places.grid(group)[:, cells], strict=True))
    return data.people_frame([codes[axis] for axis in sorted(codes)], None if data.by is None else areas)


def _whole_cells(
    expected: np.ndarray, sizes: np.ndarray, margins: list[Margin], random: np.random.Generator
) -> np.ndarray:
    """Each area's people in one group's cells."""
    count, cells = expected.shape
    sums, wanted = [sparse.kron(sparse.eye_array(count), np.ones((1, cells)))], [sizes]
    for margin in margins:
        owners = np.arange(count) if margin.zones is None else margin.zones.numpy()
        people = zones.summed(1.0 * sizes, owners)
        members = sparse.csr_array((np.ones(count), (owners, np.arange(count))))
        sums.append(sparse.kron(members, margin.design.numpy().T))
        wanted += [whole_people(size * row) for size, row in zip(people, margin.target.numpy(), strict=False)]
    found = whole_counts(expected.ravel(), sparse.vstack(sums, "csc"), np.concatenate(wanted), random)
    return found.reshape(count, cells)


def _dealt(chances: np.ndarray, areas: np.ndarray, counts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each person's cell. One cell after another takes its number from those left, by Pareto sampling (Rosen 1997)."""
    found, left = np.zeros(len(areas), dtype=int), np.arange(len(areas))
    order = np.argsort(-counts.sum(axis=0), kind="stable")
    for at, cell in enumerate(order):
        own = chances[left]
        scores = np.log((own[:, cell] + TINY) / (own[:, order[at + 1 :]].sum(axis=1) + TINY))
        left = left[np.argsort(1000.0 * areas[left] - scores - random.logistic(size=len(left)))]
        ranks = np.arange(len(left)) - np.searchsorted(areas[left], np.arange(len(counts)))[areas[left]]
        is_taken = ranks < counts[areas[left], cell]
        found[left[is_taken]], left = cell, left[~is_taken]
    return found
