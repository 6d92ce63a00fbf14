"""Co-occurrence against Algorithm 1, and with many items."""

import itertools

import algorithm1
import pandas as pd
import torch
from measuring import timed
from synthetic import shoppers

from cobayes import analysis, models
from cobayes.data import Aggregates, load_movielens
from cobayes.inference import fit

TIMED_EPOCHS = 30
METHODS = {
    "DirichletCooccurrence, MAP": (models.DirichletCooccurrence, "map"),
    "DirichletCooccurrence": (models.DirichletCooccurrence, None),
    "CopulaCooccurrence": (models.CopulaCooccurrence, None),
}


def _relative_error(table: pd.DataFrame, everyone: pd.DataFrame) -> float:
    shares = everyone.mean()
    independent = shares[table["item_a"]].to_numpy() * shares[table["item_b"]].to_numpy() * len(everyone)
    errors = [analysis.cooccurrence_error(each, everyone) for each in (table, table.assign(both=independent))]
    return errors[0] / errors[1]


def _baseline(data: Aggregates, seed: int) -> tuple[pd.DataFrame, float]:
    torch.manual_seed(seed)
    arrays = data.records.to_numpy(float), data.validation.to_numpy(float), data.feature_matrix
    epochs = algorithm1.epochs(data.totals.to_numpy(), data.population, *arrays)
    next(epochs)  # its set-up, and torch's first use of an optimiser, are not scaled up
    (*_, both), seconds = timed(list, itertools.islice(epochs, TIMED_EPOCHS - 1))
    return analysis.independence(data).assign(both=both), seconds * algorithm1.EPOCHS / (TIMED_EPOCHS - 1)


def films_200(method: str, count: int) -> list[dict[str, float]]:
    """From aggregates to the table of pairs, for 200 random films, 20 records and 10 for validation."""
    movielens, runs = load_movielens(), []
    for seed in range(count):
        everyone = movielens.records.sample(200, axis=1, random_state=seed)
        features = movielens.features.loc[everyone.columns]
        data = Aggregates.from_population(everyone, 20, features, validation=10, seed=seed)
        if method in METHODS:
            model, how = METHODS[method]
            table, seconds = timed(lambda: fit(model(), data, method=how, seed=seed, progress=False).pairs())
        else:
            table, seconds = _baseline(data, seed)
        runs.append({"seconds": seconds, "error": _relative_error(table, everyone)})
    return runs


def many_items(items: int | None, scale: float, count: int) -> list[dict[str, float]]:
    """The copula with 20 records: on all films and all their pairs, or on simulated items' top 100."""
    everyone, features = shoppers(items, 2000) if items else (load_movielens().records, load_movielens().features)

    def run(seed: int) -> dict[str, float]:
        records, five = everyone.sample(20, random_state=seed), everyone.columns[:5]
        data = Aggregates(everyone.sum() * scale, len(everyone) * scale, records, features)
        result, fitting = timed(fit, models.CopulaCooccurrence(), data, seed=seed, progress=False)
        _, listing = timed(result.pairs, top=100 if items else None)
        return {"fit seconds": fitting, "pairs seconds": listing, "count seconds": timed(result.count, any_of=five)[1]}

    return [run(seed) for seed in range(count)]


def growth(records: int, items: int) -> list[dict[str, float]]:
    """A whole fit, scored on the pairs of 100 items beside the records' own shares."""
    everyone, features = shoppers(items, max(100_000, 2 * records))
    data, scored = Aggregates(everyone.sum(), len(everyone), everyone[:records], features), everyone.iloc[:, :100]
    table, seconds = timed(lambda: fit(models.CopulaCooccurrence(), data, progress=False).pairs(items=scored.columns))
    truth, own = (analysis.true_tables(table, each)["both"] for each in (scored, scored[:records]))
    return [
        {
            "seconds": seconds,
            "error": _relative_error(table, scored),
            "the records' own": _relative_error(table.assign(both=own * len(everyone) / records), scored),
            "coverage": analysis.interval_coverage(truth, table["both_low"], table["both_high"]),
        }
    ]


def many_overlaps(items: int) -> list[dict[str, float]]:
    """The most known overlaps that are allowed, at random among the commonest films, with 20 records."""
    everyone = load_movielens().records
    everyone = everyone[everyone.sum().nlargest(items).index]
    known = analysis.independence(Aggregates.from_population(everyone, 0)).sample(2500, random_state=0)
    data = Aggregates.from_population(everyone, 20, known=known[["item_a", "item_b"]])
    table, seconds = timed(lambda: fit(models.CopulaCooccurrence(), data, progress=False).pairs())
    return [{"seconds": seconds, "error": _relative_error(table.drop(known.index), everyone)}]
