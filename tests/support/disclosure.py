"""Long-tailed baskets, and two ways to read them back from a fit's pairs."""

import numpy as np
import pandas as pd


def long_tailed(people, items, seed=0):
    """Baskets of about eight items, of which most are rare."""
    rng = np.random.default_rng(seed)
    chances = np.minimum(0.5, 1.3 / np.arange(1, items + 1))
    everyone = pd.DataFrame(1 * (rng.random((people, items)) < chances * rng.lognormal(0, 0.4, (people, 1))))
    return everyone.loc[:, everyone.any()]


def matrix(table, items, column):
    found = pd.DataFrame(0.0, items, items).to_numpy(copy=True)
    a, b = items.get_indexer(table["item_a"]), items.get_indexer(table["item_b"])
    found[a, b] = found[b, a] = table[column]
    return found


def shown(table, records):
    """The share of the baskets of three items or more that some item with one holder gives away whole.

    The attacker knows the basket's size, and takes that item's partners by any column of the table.
    """
    has = records.to_numpy() == 1
    matrices = [matrix(table.fillna(0), records.columns, column) for column in ("both", "both_low", "lift")]
    found = []
    for basket in has[has.sum(axis=1) >= 3]:
        guesses = []
        for item in np.flatnonzero(basket & (has.sum(axis=0) == 1)):
            for scores in matrices:
                others = np.delete(np.arange(len(basket)), item)
                guesses.append({item, *others[np.argsort(-scores[item, others], kind="stable")[: basket.sum() - 1]]})
        found.append(set(np.flatnonzero(basket)) in guesses)
    return np.mean(found)


def subtracted(counts, records):
    """How many baskets of three items or more come out of pair counts: take an item with one holder, and repeat."""
    counts, baskets, found = counts.copy(), {tuple(row) for row in records.to_numpy() == 1}, 0
    while len(alone := np.flatnonzero(counts.diagonal().round() == 1)):
        basket = counts[alone[0]] > 0.5
        found += tuple(basket) in baskets and basket.sum() >= 3
        counts -= np.outer(basket, basket)
    return found
