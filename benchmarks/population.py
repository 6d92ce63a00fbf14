"""Every figure of the copula and the crosstab: python benchmarks/population.py [part ...]. It takes about an hour."""

import warnings

import calibration
import cooccurrence
import knowledge
import many_pairs
import pandas as pd
from measuring import medians
from shared import main

from cobayes.data import InputWarning


def speed() -> pd.DataFrame:
    """On two cores, from the data to the table of pairs. An error is a ratio to that of independence."""
    cases = {
        "200 films, 20 records": (many_pairs.films_200, "CopulaCooccurrence", 5),
        "the same by Algorithm 1": (many_pairs.films_200, "Algorithm 1", 1),
        "1,682 films, 20 records": (many_pairs.many_items, None, 1, 1),
        "200 items, 20,000 records": (many_pairs.growth, 20_000, 200),
        "200 items, 100,000 records": (many_pairs.growth, 100_000, 200),
        "200 films, 2,500 known overlaps": (many_pairs.many_overlaps, 200),
    }
    return pd.DataFrame({name: medians(*case) for name, case in cases.items()}).T


if __name__ == "__main__":
    warnings.simplefilter("ignore", InputWarning)
    main(
        speed,
        *cooccurrence.PARTS,
        *knowledge.PARTS,
        calibration.simulations,
        calibration.extremes,
        calibration.husbands,
    )
