"""Tables about the labels of one axis: their latent factors, and what sets each of their clusters apart."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data import InputError, Relation
from cobayes.data.core.cells.label_features import as_numbers, rows_of
from cobayes.data.outline import Outline
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.core.posterior import Posterior

_MEMBERS = 5


def factor_table(program: Program, posterior: Posterior, axis: str) -> pd.DataFrame:
    """A column for each number that the program samples for a label."""
    relation, columns = program.relation, {}
    for site in program.sites_of(axis):
        if "by_step" in program.sites[site].role:
            continue
        name, means = site.removeprefix(f"{relation.role_of(axis)}_"), posterior[site].mean.numpy()
        for place in np.ndindex(means.shape[1:]):
            parts = [name, *map(str, place)]
            if name in ("offset", "taste") and means.shape[1:2] == (len(relation.value_names),):
                parts = [*[relation.value_names[place[0]]] * (len(relation.value_names) > 1), name, *parts[2:]]
            columns["_".join(parts)] = means[(slice(None), *place)]
    if not columns:
        raise InputError(f"In {type(program.model).__name__} a label has only a cluster. Fit FactorIRM for factors.")
    return pd.DataFrame(columns, index=relation.labels[axis].rename(axis))


def profile_table(relation: Relation, axis: str, clusters: pd.DataFrame) -> pd.DataFrame:
    """From a table by position of each ``label``'s ``cluster``, with its ``probability`` and ``stability``."""
    entries: Any = 0
    if not isinstance(relation, Outline):
        entries = np.bincount(relation.both_ways()[0][relation.axes.index(axis)], minlength=len(relation.labels[axis]))
        entries = entries[clusters.index]
    sureness = (clusters["probability"] * clusters["stability"].fillna(1)).round(1)
    ranked = clusters.assign(sureness=sureness, entries=entries)
    members = ranked.sort_values(["sureness", "entries"], ascending=False, kind="stable").groupby("cluster")["label"]
    table = pd.DataFrame(
        {"size": members.size(), "typical": members.apply(lambda labels: "; ".join(map(str, labels.iloc[:_MEMBERS])))}
    )
    if axis not in relation.features:
        return table.reindex(columns=[*table, "feature", "inside", "outside", "difference", "z"]).reset_index()
    rows = rows_of(relation.features[axis], relation.labels[axis])
    numbers = as_numbers(rows, rows)
    numbers = numbers.loc[:, numbers.nunique() > 1].reindex(relation.labels[axis]).rename_axis(columns="feature")
    groups = numbers.groupby(clusters["cluster"].to_numpy())
    counts, sums = groups.count(), groups.sum()
    rest = numbers.count() - counts
    parts = {"inside": sums / counts, "outside": (numbers.sum() - sums) / rest.where(rest > 0)}
    parts["difference"] = (parts["inside"] - parts["outside"]) / numbers.std()
    parts["z"] = parts["difference"] / np.sqrt(1 / counts + 1 / rest)
    found = pd.DataFrame(
        {"feature": np.tile(numbers.columns, len(table))}
        | {name: each.to_numpy().ravel() for name, each in parts.items()},
        index=table.index.repeat(numbers.shape[1]),
    )
    table = table.join(found).reset_index()
    return table.iloc[np.lexsort([-table["z"].astype(float).abs(), table["cluster"]])].reset_index(drop=True)
