"""The classical estimates of a table from its margins."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data import Margins
from cobayes.data.core.counts.constraints import rake
from cobayes.inference.aggregates.ecological import goodman, margins_by_area


def independent_table(data: Margins, *variables: Any) -> pd.DataFrame:
    """The table of some variables if they were independent."""
    axes = data.axes_of(variables)
    shares = reduce(np.multiply.outer, [data.known[(axis,)] / data.population for axis in axes])
    return data.cell_frame(axes).assign(count=data.population * shares.ravel())


def raked_table(data: Margins, *variables: Any, pseudocount: float = 0.5) -> pd.DataFrame:
    """The unweighted records' table, plus a ``pseudocount`` in each cell, raked to the one-way margins."""
    axes = data.axes_of(variables)
    start = data.tally(axes, data.records.to_numpy()) + pseudocount
    return data.cell_frame(axes).assign(count=rake(start, [data.known[(axis,)] for axis in axes]).ravel())


def goodman_table(data: Margins, given: Any, variable: Any) -> pd.DataFrame:
    """Goodman's (1953) regression of the areas' shares on one another, with its rates cut off at 0 and rescaled."""
    axes = data.axes_of([given, variable])
    return data.cell_frame(axes).assign(count=goodman(*margins_by_area(data, axes)).ravel())
