"""Ordinary tables with holes: python benchmarks/tables.py [part ...]."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from measuring import medians, timed
from shared import main, means_of, read
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from cobayes import models
from cobayes.analysis import adjusted_rand_index
from cobayes.data import Relation
from cobayes.inference import fit

SETS, MODELS, HIDDEN = ["wine", "penguins", "pbc", "adult"], ["CorrectedIRM", "FactorIRM"], 0.15


def table_of(name: str) -> pd.DataFrame:
    if load := {"wine": load_wine, "breast cancer": load_breast_cancer, "diabetes": load_diabetes}.get(name):
        return load(as_frame=True).data
    if name == "adult":
        return read("adult/records.csv").sample(2000, random_state=0, ignore_index=True)
    return read(f"tables/{name}.csv")


def with_holes(frame: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The frame, and which of its cells were hidden."""
    is_hidden = frame.notna() & (np.random.default_rng(seed).random(frame.shape) < HIDDEN)
    return frame.mask(is_hidden), is_hidden


def by_peers(holed: pd.DataFrame, numbers: list[str], seed: int) -> pd.DataFrame:
    """IterativeImputer on the standardised numbers and the levels' indicators; a random forest for each category."""
    parts = {name: holed[[name]] for name in numbers}
    for name in holed.columns.difference(numbers):
        parts[name] = pd.get_dummies(holed[name], prefix=name, dtype=float).mask(holed[name].isna())
    wide = pd.concat(parts, axis=1)
    centre, spread = wide.mean(), wide.std()
    with warnings.catch_warnings(action="ignore"):
        imputer = IterativeImputer(random_state=seed, max_iter=10 if wide.shape[1] < 40 else 2)
        full = pd.DataFrame(imputer.fit_transform(((wide - centre) / spread).to_numpy()), columns=wide.columns)
    found = holed.assign(**{name: (full[name] * spread[name] + centre[name])[name] for name in numbers})
    for name in holed.columns.difference(numbers):
        # The other columns' filled cells have seen this one's, so they go in as blanks.
        others, is_known = wide.drop(columns=name).to_numpy(), holed[name].notna().to_numpy()
        forest = RandomForestClassifier(random_state=seed).fit(others[is_known], holed[name][is_known].astype(str))
        levels = {str(each): each for each in holed[name].dropna().unique()}
        found.loc[~is_known, name] = [levels[each] for each in forest.predict(others[~is_known])]
    return found


def _scores(found: pd.DataFrame, frame: pd.DataFrame, is_hidden: pd.DataFrame, numbers: list[str]) -> tuple[Any, Any]:
    errors = ((found[numbers] - frame[numbers]) / frame[numbers].std()).to_numpy()[is_hidden[numbers]]
    others = frame.columns.difference(numbers)
    is_right = (found[others] == frame[others]).to_numpy()[is_hidden[others].to_numpy(bool)]
    return np.sqrt((errors**2).mean()), is_right.mean() if len(others) else np.nan


def numbers_of(frame: pd.DataFrame) -> list[str]:
    return [name for name, own in frame.items() if own.dtype.kind in "if" and own.nunique() > 2]


def filling_trial(name: str, method: str, seed: int) -> dict[str, float]:
    frame = table_of(name)
    (holed, is_hidden), numbers = with_holes(frame, seed), numbers_of(frame)
    if method == "peers":
        return dict(
            zip(["error", "right"], _scores(by_peers(holed, numbers, seed), frame, is_hidden, numbers), strict=True)
        )
    result, seconds = timed(fit, getattr(models, method)(), Relation.from_table(holed), seed=seed, progress=False)
    found, (error, right) = (found := result.impute(level=0.9)), _scores(found, frame, is_hidden, numbers)
    holds = [frame[each].between(found[f"{each}_low"], found[f"{each}_high"])[is_hidden[each]] for each in numbers]
    clusters = result.clusters("row")["cluster"].nunique()
    return {
        "error": error,
        "right": right,
        "coverage": pd.concat(holds).mean(),
        "clusters": clusters,
        "seconds": seconds,
    }


def _beside_peers(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{"error / peers": table["error"].div(table["error"].xs("peers", level=1), level=0)})


def filling() -> pd.DataFrame:
    """With 15% of the cells hidden, over five seeds. The error is the RMSE of numbers, in their columns' SDs."""
    return _beside_peers(means_of(filling_trial, SETS, [*MODELS, "peers"], range(5)))


def linear() -> pd.DataFrame:
    """The same, over two seeds, on tables in which some columns are nearly linear in the others."""
    return _beside_peers(means_of(filling_trial, ["breast cancer", "diabetes"], [*MODELS, "peers"], range(2)))


def groups_trial(name: str, method: str, seed: int) -> dict[str, float]:
    frame = table_of(name)
    truth = load_wine().target if name == "wine" else frame.pop("species").to_numpy()
    holed = with_holes(frame, seed)[0]
    if method == "k-means":
        numbers = holed.select_dtypes("number").drop(columns="year", errors="ignore")
        found = KMeans(3, n_init=10, random_state=seed).fit_predict(
            ((numbers - numbers.mean()) / numbers.std()).fillna(0)
        )
    else:
        result = fit(getattr(models, method)(), Relation.from_table(holed), seed=seed, progress=False)
        with warnings.catch_warnings(action="ignore"):  # that there are fewer clusters
            found = result.clusters("row", k=3)["cluster"].to_numpy()
    return {"index": adjusted_rand_index(found, truth)}


def groups() -> pd.DataFrame:
    """The adjusted Rand index of three groups of rows with the cultivars and the species, under the same holes."""
    return means_of(groups_trial, SETS[:2], [*MODELS, "k-means"], range(5)).unstack()


def large_fit(rows: int) -> list[dict[str, float]]:
    from planted_tables import mixed_table

    frame, truth = mixed_table(rows, copies=5, groups=8)
    holed = with_holes(frame, 0)[0]
    result, seconds = timed(lambda: fit(models.CorrectedIRM(), Relation.from_table(holed), progress=False))
    index = adjusted_rand_index(result.clusters("row")["cluster"].to_numpy(), truth)
    return [{"fit": seconds, "impute": timed(result.impute)[1], "index": index}]


def large() -> pd.DataFrame:
    """Seconds for 50 columns of all types, with eight planted groups."""
    return pd.DataFrame({rows: medians(large_fit, rows) for rows in (10_000, 100_000)}).T


if __name__ == "__main__":
    main(filling, linear, groups, large)
