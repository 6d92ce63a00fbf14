"""A saved fit gives the answers that the release gave, as `tests/support/questions.py` recorded them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from questions import answers

from cobayes.inference import load

FOLDER = Path(__file__).parents[1]
SAVED = sorted((FOLDER / "saved").glob("*/*.nc"))

# In formats 1 and 2, these fits may be answered from other Monte Carlo draws than the release's.
REDRAWN = {"copula", "knowledge", "outside", "crosstab", "areas"}

# How far a count and an interval's end may then move, as a share of the population or the segment.
ESTIMATE, END = 0.01, 0.025

# With another seed, the release itself moved the counts of format 1 by 1.5% of the population. The outside fit has
# 32 draws of a wide posterior.
NOISIER = {"1-copula": 1.6, "1-crosstab": 1.6, "2-outside": 1.6}

HAS_SAME_DRAWS = torch.__version__ >= "2.13"
RATIOS = ("lift", "a_given_b", "b_given_a", "jaccard", "odds_ratio", "p_lift_above_1")
ESTIMATES = ("estimate", "both", "count", "rate", "reach")


def recorded(path):
    text = (FOLDER / "answers" / path.parent.name / f"{path.stem}.json").read_text(encoding="utf-8")
    found = {name: pd.DataFrame(columns) for name, columns in json.loads(text).items()}
    for name in (name for name in found if name.startswith("memberships")):  # its labels once had the axis's name
        found[name] = found[name].rename(columns={name.split()[1]: "label"})
    return found


def assert_columns_match(found, stored, columns, rtol=0.0, atol=0.0):
    """Numbers agree within the tolerances, of which ``atol`` may have one for each row. Labels are equal."""
    for column in columns:
        new, old = found[column], stored[column]
        assert new.isna().tolist() == old.isna().tolist(), column
        if pd.api.types.is_numeric_dtype(old):
            is_close = np.isclose(new.astype(float), old.astype(float), rtol=rtol, atol=atol, equal_nan=True)
            assert is_close.all(), f"{column} is {new.tolist()}, and was {old.tolist()}"
        else:
            assert new.dropna().tolist() == old.dropna().tolist(), column


def assert_same(name, found, stored):
    if HAS_SAME_DRAWS:
        assert_columns_match(found, stored, stored.columns, rtol=1e-4, atol=1e-6)
        return
    # Older versions of torch give other draws, which can reorder a ranking, and move an interval's ends far.
    if name.startswith("recommend"):
        columns = ["score"]
    elif name == "forecast top":
        columns = ["presence"]
    else:
        columns = [column for column in stored if not column.endswith(("_low", "_high"))]
    assert_columns_match(found, stored, columns, rtol=0.1, atol=0.15)


def assert_near(found, stored, scale):
    """``scale`` is everyone, in the table's unit."""
    for column in stored:
        if column.startswith(RATIOS):
            continue
        if column in ESTIMATES:
            assert_columns_match(found, stored, [column], atol=ESTIMATE * scale)
        elif column.endswith(("low", "high")) and not column.startswith("bound"):
            assert_columns_match(found, stored, [column], atol=END * scale)
        else:
            assert_columns_match(found, stored, [column], rtol=1e-4)


def sizes_of_those_given(rates, table):
    """For each row of the rates, the count that it is a share of. The variables given come first."""
    given = list(rates.columns[:-4])
    sizes = table.groupby(given, as_index=False)["count"].sum()
    return rates.merge(sizes, on=given, how="left")["count"].to_numpy()


def assert_same_but_for_draws(name, found, released, data, noise):
    question, within, segment = name.partition(" in ")
    people = noise * (data.segments[segment] if segment else data.population)
    stored = released[name]
    if question == "share":
        assert_near(found, stored, noise)
    elif question == "share given":
        given = released[f"count of those given{within}{segment}"]["estimate"].item()
        assert_near(found, stored, people / given)
    elif question.endswith("by area"):
        people /= len(data.areas)
        is_rate = question.startswith("rates")
        assert_near(
            found, stored, people / sizes_of_those_given(stored, released["table by area"]) if is_rate else people
        )
    elif question.startswith("rates"):
        assert_near(
            found,
            stored,
            people / sizes_of_those_given(stored, released.get("table of three", released["table of two"])),
        )
    elif question == "pairs top":  # near ties may change places
        assert_near(found, stored[["both"]], people)
    elif question.startswith("best_reach"):  # another set may reach nearly as many
        assert_near(found.tail(1), stored.tail(1)[["reach"]], people)
        if question == "best_reach keep":
            assert_near(found.head(1), stored.head(1).drop(columns="gain"), people)
    elif question == "next_overlaps":  # other pairs may be chosen, but each has the count that it had
        chosen = found[["item_a", "item_b"]].merge(released[f"pairs{within}{segment}"], how="left")
        assert_near(found, chosen[stored.columns.drop("gain")], people)
        assert (found["gain"] >= 0).all()
    else:
        assert_near(found, stored, people)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_fit_answers_as_it_did_in_the_release(path):
    result = load(path)
    found, released = answers(result, int(path.parent.name)), recorded(path)
    assert list(found) == list(released)
    differences = []
    for name, stored in released.items():
        try:
            assert list(found[name]) == list(stored)
            assert len(found[name]) == len(stored) or name.startswith("best_reach budget")
            if path.stem in REDRAWN and (path.parent.name < "3" or not HAS_SAME_DRAWS):
                assert_same_but_for_draws(
                    name, found[name], released, result.data, NOISIER.get(f"{path.parent.name}-{path.stem}", 1)
                )
            else:
                assert_same(name, found[name], stored)
        except AssertionError as error:
            differences.append(f"{name}: {str(error).splitlines()[0]}")
    assert not differences, "\n".join(differences)
