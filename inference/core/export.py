"""Building ArviZ's container, for ArviZ 0.23 and 1.x alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from cobayes.data.core.errors import require_count, require_memory

Variables = dict[str, tuple[Sequence[str], Any]]
"""By name: the dimensions after (chain, draw), and the values."""


def require_draws(draws: int, numbers: float, way_out: str) -> None:
    """Check the number of draws, and that this many numbers for each of them fit in memory."""
    require_count("draws", draws, 2)
    require_memory(32.0 * draws * numbers, f"An export of {draws:,} draws", f"Lower draws, {way_out}")


def coordinate(labels: Any) -> np.ndarray:
    """Labels in a form that netCDF can hold."""
    index = pd.Index(labels)
    return index.to_numpy() if index.dtype.kind in "iuf" else np.array([str(label) for label in index], dtype=object)


def one_chain(variables: Variables) -> Variables:
    """Add a chain dimension in front of the draws."""
    return {name: (dims, values[None]) for name, (dims, values) in variables.items()}


def to_arviz(groups: Mapping[str, Variables], coords: Mapping[str, Any], attrs: Mapping[str, Mapping[str, str]]) -> Any:
    """An ``InferenceData`` on ArviZ 0.23, and a ``DataTree`` on 1.x. Empty groups are left out."""
    import arviz as az
    import xarray as xr

    datasets = {}
    for group, variables in groups.items():
        leading = () if group == "observed_data" else ("chain", "draw")
        arrays = {}
        for name, (dims, values) in variables.items():
            array = values.detach().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)
            named = [*leading, *dims]
            arrays[name] = ([*named, *(f"{name}_dim_{at}" for at in range(array.ndim - len(named)))], np.array(array))
        if arrays:
            dataset = xr.Dataset(arrays, attrs={"inference_library": "cobayes", **attrs.get(group, {})})
            labels = {dim: coords.get(str(dim), np.arange(size)) for dim, size in dataset.sizes.items()}
            dataset = dataset.assign_coords({dim: coordinate(at) for dim, at in labels.items()})
            slashed = [str(name) for name in dataset.variables if "/" in str(name)]  # netCDF reads "/" as a path
            datasets[group] = dataset.rename({name: name.replace("/", "_") for name in slashed})
    tree = xr.DataTree.from_dict(datasets)
    return az.from_datatree(tree) if az.__version__.startswith("0.") else tree
