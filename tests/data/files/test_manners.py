"""Random tables, written in the manners of pandas, R and Excel, give the clean result or an InputError."""

import csv
import io
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from cobayes.data import Aggregates, InputError, Margins, Relation, read_aggregates, read_margins, read_relation

WORDS = [
    "tea",
    "rye bread",
    "Up, up",
    "Am\xe9lie",
    "O'Neil",
    "007",
    "a;b",
    "Se7en",
    "x-ray",
    "#1",
    "New York",
    "\u20ac5 off",
]


def labels(rng, count, prefix):
    numbers = [str(each) for each in rng.choice(np.arange(2, 900), count, replace=False)]
    return [numbers, [prefix + each for each in numbers], list(rng.permutation(WORDS)[:count])][rng.integers(3)]


def written(rng, frame, has_labels=False):
    """The bytes of a table. Its index is written if it ``has_labels``, and at random otherwise."""
    index, manner = (
        has_labels or rng.random() < 0.5,
        rng.choice(["pandas", "write.csv", "write.table", "csv2", "xlsx", "parquet"]),
    )
    if manner == "parquet":
        return frame.to_parquet(index=index or None)
    if manner == "xlsx":
        frame.to_excel(saved := io.BytesIO(), index=index, startrow=rng.integers(4), startcol=rng.integers(3))
        return saved.getvalue()
    options = {"sep": rng.choice([",", "\t"])}
    if manner.startswith("write"):
        frame = frame.rename_axis(None) if has_labels else frame.set_axis(np.arange(1, len(frame) + 1).astype(str))
        options = {"quoting": csv.QUOTE_NONNUMERIC, "na_rep": "NA"}
        options |= {"sep": " ", "index_label": False} if manner == "write.table" else {}
    if manner == "csv2":
        options = {"sep": ";", "decimal": ","}
    lines = frame.to_csv(index=index, lineterminator="\n", **options).replace('"NA"', "NA").splitlines()
    if rng.random() < 0.3:
        lines.insert(
            rng.integers(len(lines) + 1), rng.choice(["# checked on May 3, 2024", "## one,two", "% by hand, twice"])
        )
    if rng.random() < 0.3:
        lines = [
            "Export of the panel" + options.get("sep", ",") * (frame.shape[1] - 1) * (manner == "csv2"),
            *[""] * rng.integers(2),
            *lines,
        ]
    return rng.choice(["\n", "\r\n"]).join([*lines, ""]).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def with_margins(rng, table):
    name, kind = rng.choice(["Total", "All", "Sum"]), rng.choice(["sum", "mean"])
    table = table.assign(**{name: table.agg(kind, axis=1)}) if rng.random() < 0.3 else table
    return (
        pd.concat([table, table.agg([kind]).set_axis([name])]).rename_axis(table.index.name)
        if rng.random() < 0.3
        else table
    )


def ratings(rng, file):
    rows, columns = labels(rng, rng.integers(3, 9), "u"), labels(rng, rng.integers(3, 7), "f")
    values = rng.integers(2, 11, (len(rows), len(columns))) / rng.choice([1, 2])
    values[1:, 1:][rng.random(values[1:, 1:].shape) < 0.3] = np.nan
    values[2, 2] = values[1, 1] = 3
    wide = pd.DataFrame(values, pd.Index(rows, name="user"), columns)
    long = wide.rename_axis(columns="film").stack().dropna().reset_index(name="stars")
    if rng.random() < 0.5:
        content = written(rng, with_margins(rng, wide), has_labels=True)
    else:
        total = pd.DataFrame({"user": ["Total"], "film": None, "stars": long["stars"].sum()})[: rng.integers(2)]
        table = pd.concat([long.sample(frac=1, random_state=rng), total], ignore_index=True)
        content = written(rng, table.assign(source="web") if rng.random() < 0.3 else table)
    clean = Relation.from_frame(long, ["user", "film"], "stars")
    return clean.to_frame(), lambda: read_relation(file(content), ["user", "film"], ["stars"]).to_frame()


def aggregates(rng, file):
    items = labels(rng, rng.integers(3, 7), "i")
    totals = pd.Series(rng.integers(20, 70, len(items)), items)
    has = pd.DataFrame(rng.integers(2, size=(rng.integers(3, 9), len(items))), columns=items)
    has.iloc[:, 0], has.iloc[0, 1], has.iloc[1, 1] = 1, 0, 1
    has.index = pd.Index([f"p{at}" for at in range(len(has))], name="person")
    features = pd.DataFrame({"item": items, "price": rng.integers(2, 90, len(items)) / 4})
    listed = pd.concat([totals, pd.Series({"Total": totals.sum()})[: rng.integers(2)]]).rename_axis("item")
    counts = [listed.reset_index(name="count"), listed.rename_axis("product").to_frame("2023"), listed.to_frame("0")]
    long = has.rename_axis(columns="item").stack().loc[lambda cell: cell == 1].index.to_frame(index=False)
    people = [
        (has.reset_index(drop=True), False),
        (with_margins(rng, has), True),
        (long, False),
        (long.assign(day="Mon"), False),
    ]
    contents = (
        written(rng, counts[at := rng.integers(3)], at > 0),
        written(rng, *people[rng.integers(4)]),
        written(rng, features),
    )

    def summary(data):
        return pd.concat([data.totals, data.records.T, data.features], axis=1, ignore_index=True)

    paths = [file(content, name) for content, name in zip(contents, "trf", strict=True)]
    return summary(Aggregates(totals, 100, has, features)), lambda: summary(read_aggregates(paths[0], 100, *paths[1:]))


def margins(rng, file):
    everyone = pd.DataFrame({name: rng.choice(labels(rng, 3, "l"), 60) for name in ("home", "heat")})
    clean = Margins.from_population(everyone, 0)
    counts = clean.counts.reset_index()
    totals = pd.DataFrame({"variable": ["heat", "home"], "level": "Total", "count": 60})[: rng.integers(3)]
    paths = (
        file(written(rng, pd.concat([counts, totals], ignore_index=True)), "m"),
        file(written(rng, everyone[:5]), "r"),
    )

    def summary(data):
        return pd.concat([data.counts.reset_index(), data.records.reset_index(drop=True)], axis=1)

    return summary(Margins(counts, everyone[:5])), lambda: summary(read_margins(*paths))


@pytest.mark.parametrize("kind", [ratings, aggregates, margins])
@pytest.mark.parametrize("seeds", [range(20), range(20, 100)], ids=str)
@pytest.mark.long_after(3)
def test_the_clean_result_or_an_error(file, kind, seeds):
    refused = Counter()
    for seed in seeds:
        clean, read = kind(np.random.default_rng(seed), file)
        try:
            with warnings.catch_warnings(action="ignore"):
                pd.testing.assert_frame_equal(read(), clean, check_dtype=False, obj=f"seed {seed}")
        except InputError as error:
            refused[f"seed {seed}: {error}"] += 1
    assert not refused
