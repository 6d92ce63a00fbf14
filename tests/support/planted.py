"""Data with a known truth, made without the library's own simulation."""

import numpy as np
import pandas as pd

from cobayes import inference
from cobayes.analysis import adjusted_rand_index
from cobayes.data import Aggregates, Relation


def fit(model, data, **options):
    return inference.fit(model, data, **({"progress": False} | options))


def blocks(shape=(60, 40), clusters=(3, 2), components=1, seed=0, draw=None, **options):
    """A relation, with each axis's true clusters and the blocks' presence and means."""
    rng = np.random.default_rng(seed)
    axes = list("abc"[: len(shape)])
    truth = {
        axis: rng.permutation(np.arange(size) % count) for axis, size, count in zip(axes, shape, clusters, strict=True)
    }
    truth["presence"] = rng.permutation(np.linspace(0.2, 0.9, np.prod(clusters))).reshape(clusters)
    levels = np.linspace(-3, 3, np.prod(clusters))
    truth["mean"] = np.stack([rng.permutation(levels).reshape(clusters) for _ in range(components)], -1)
    cells = np.nonzero(rng.random(shape) < truth["presence"][np.ix_(*(truth[axis] for axis in axes))])
    mean = truth["mean"][tuple(truth[axis][at] for axis, at in zip(axes, cells, strict=True))]
    values = mean + 0.5 * rng.standard_normal(mean.shape) if draw is None else draw(rng, mean)
    names = [f"y{at}" for at in range(values.shape[1])]
    frame = pd.DataFrame(dict(zip(axes, cells, strict=True)) | dict(zip(names, values.T, strict=True)))
    labels = {axis: range(size) for axis, size in zip(axes, shape, strict=True)}
    return Relation.from_frame(frame, axes, names, labels=labels, **options), truth


def recovery(result, truth):
    """The lowest adjusted Rand index over the axes."""
    return min(
        adjusted_rand_index(result.clusters(axis)["cluster"].to_numpy(), truth[axis]) for axis in result.data.axes
    )


def one_block(values, columns=10, absent=0):
    """A relation whose first cells hold these values, followed by rows of absent cells."""
    values = np.asarray(values, dtype=float).reshape(len(values), -1)
    names = [f"y{at}" for at in range(values.shape[1])]
    frame = pd.DataFrame(values, columns=names).assign(
        a=np.arange(len(values)) // columns, b=np.arange(len(values)) % columns
    )
    return Relation.from_frame(frame, ["a", "b"], names, labels={"a": range(frame["a"].max() + 1 + absent)})


def shoppers(people=2000, items=6, seed=0):
    """Complete records in which the items of each of two groups go together, and that group as a feature."""
    rng = np.random.default_rng(seed)
    group = np.arange(items) % 2
    taste = rng.standard_normal((people, 2))[:, group]
    names = [f"item{at}" for at in range(items)]
    everyone = 1.5 * taste + rng.standard_normal((people, items)) > np.linspace(-0.5, 1.2, items)
    return pd.DataFrame(everyone.astype(int), columns=names), pd.DataFrame(
        {"group": np.array(["x", "y"])[group]}, index=names
    )


def aggregates(records=40, validation=0, **options):
    everyone, features = shoppers(**options)
    return Aggregates.from_population(everyone, records, features, validation=validation)


def knowledge(outside=True):
    """Four items with every kind of knowledge: two segments, a suppressed total, known overlaps and a few records."""
    everyone = shoppers(items=4)[0].assign(age=np.where(np.arange(2000) < 1200, "young", "old"))
    totals = everyone.groupby("age").sum().stack().rename_axis(["age", "item"]).reset_index(name="count").astype(object)
    totals.loc[3, "count"] = "<400"
    pairs = pd.DataFrame({"item_a": ["item0", "item1"], "item_b": ["item2", "item2"], "segment": [None, "old"]})
    known = Aggregates.from_population(everyone, 0, known=pairs, segment="age").known
    return Aggregates(
        totals, everyone["age"].value_counts(), everyone[::100], known=known, outside=outside, segment="age"
    )


def voters(areas=60, spread=0.45, by_neighbours=False):
    """Nine in ten of group a vote no, and two in ten of b. Or everyone votes at their area's mean of those rates."""
    rng = np.random.default_rng(0)
    shares = (0.5 + spread * rng.uniform(-1, 1, areas)).repeat(300)
    is_a = np.arange(300 * areas) % 300 < 300 * shares
    says_no = rng.random(len(shares)) < 0.2 + 0.7 * (shares if by_neighbours else is_a)
    return pd.DataFrame(
        {
            "area": np.arange(areas).repeat(300),
            "group": np.where(is_a, "a", "b"),
            "vote": np.where(says_no, "no", "yes"),
        }
    )


def census(people=3000, seed=0):
    """Complete records of three dependent categorical variables."""
    rng = np.random.default_rng(seed)
    x = rng.choice(3, people, p=[0.5, 0.3, 0.2])
    y = np.where(rng.random(people) < 0.7, x, rng.integers(3, size=people))
    z = rng.random(people) < np.where(x == 0, 0.8, 0.3)
    return pd.DataFrame({"x": np.array(list("abc"))[x], "y": np.array(list("pqr"))[y], "z": np.where(z, "yes", "no")})


def network(size=60, groups=3, within=0.5, between=0.08, seed=0):
    """Undirected ties, each listed once with a value, and the nodes' groups."""
    rng = np.random.default_rng(seed)
    truth, (a, b) = rng.permutation(np.arange(size) % groups), np.triu_indices(size, 1)
    is_within = truth[a] == truth[b]
    frame = pd.DataFrame({"a": a, "b": b, "y": 2.0 * is_within + rng.normal(0, 0.7, len(a))})
    return frame[rng.random(len(a)) < np.where(is_within, within, between)], truth


def drifting(size=60, groups=3, steps=6, within=0.5, between=0.05, drift=0.1, seed=0):
    """The same at each step ``t``, at which a share of the nodes draws its group again. The truth is (steps, nodes)."""
    rng = np.random.default_rng(seed)
    truth, (a, b), frames = [rng.permutation(np.arange(size) % groups)], np.triu_indices(size, 1), []
    for step in range(steps):
        is_tied = rng.random(len(a)) < np.where(truth[-1][a] == truth[-1][b], within, between)
        frames.append(pd.DataFrame({"a": a[is_tied], "b": b[is_tied], "t": step}))
        truth.append(np.where(rng.random(size) < drift, rng.integers(groups, size=size), truth[-1]))
    return pd.concat(frames, ignore_index=True), np.stack(truth[:-1])


def halves(size=80, seed=0):
    """Four groups, of which undirected ties tell 0 and 1 from 2 and 3, and traits tell the even from the odd."""
    rng = np.random.default_rng(seed)
    truth, (a, b) = rng.permutation(np.arange(size) % 4), np.triu_indices(size, 1)
    is_tied = rng.random(len(a)) < np.where(truth[a] // 2 == truth[b] // 2, 0.5, 0.1)
    is_alike = (truth[:, None] + np.arange(20)) % 2 == 0
    values = np.where(rng.random((size, 20)) < np.where(is_alike, 0.8, 0.2), rng.normal(2.0 * is_alike, 0.5), np.nan)
    ties = Relation.from_frame(pd.DataFrame({"a": a, "b": b})[is_tied], ["a", "b"], directed=False)
    return {"ties": ties, "traits": Relation.from_array(values, ["a", "c"], "y")}, truth
