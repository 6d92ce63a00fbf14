"""Building ArviZ's container, for ArviZ 0.23 and 1.x alike."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

Variables = dict[str, tuple[Sequence[str], Any]]
"""By name: the dimensions after (chain, draw), and one chain's values."""
Groups = dict[str, Variables]
_FIXED = ("prior", "observed_data")
"""The groups that are taken from the first chain alone."""


def coordinate(labels: Any) -> np.ndarray:
    """Labels in a form that netCDF can hold."""
    index = pd.Index(labels)
    return index.to_numpy() if index.dtype.kind in "iuf" else np.array([str(label) for label in index], dtype=object)


def to_arviz(chains: Sequence[Groups], coords: Mapping[str, Any], attrs: Mapping[str, Mapping[str, str]]) -> Any:
    """An ``InferenceData`` on ArviZ 0.23, and a ``DataTree`` on 1.x. Empty groups are left out."""
    import arviz as az
    import xarray as xr

    datasets = {}
    for group, variables in chains[0].items():
        arrays = {}
        for name, (dims, _) in variables.items():
            array = np.stack([np.asarray(chain[group][name][1]) for chain in chains[: 1 if group in _FIXED else None]])
            array, named = (array[0], [*dims]) if group == "observed_data" else (array, ["chain", "draw", *dims])
            arrays[name] = ([*named, *(f"{name}_dim_{at}" for at in range(array.ndim - len(named)))], array)
        if arrays:
            dataset = xr.Dataset(arrays, attrs={"inference_library": "cobayes", **attrs.get(group, {})})
            labels = {dim: coords.get(str(dim), np.arange(size)) for dim, size in dataset.sizes.items()}
            dataset = dataset.assign_coords({dim: coordinate(at) for dim, at in labels.items()})
            if "observation" in arrays and group == "log_likelihood":
                # The others are parts of it, for loo_pit. As variables, they would make az.loo ask which is meant.
                dataset = dataset.set_coords(list(arrays.keys() - {"observation"}))
            slashed = [str(name) for name in dataset.variables if "/" in str(name)]  # netCDF reads "/" as a path
            datasets[group] = dataset.rename({name: name.replace("/", "_") for name in slashed})
    tree = xr.DataTree.from_dict(datasets)
    return az.from_datatree(tree) if az.__version__.startswith("0.") else tree


def mixing(exported: Any, *others: np.ndarray) -> tuple[float, float]:
    """The largest rank R-hat and the least bulk or tail effective sample size, among the numbers that vary.

    Those are the posterior's, and any ``others`` of shape (chains, draws, ...).
    """
    import arviz as az

    arrays = [each.to_numpy() for each in exported.posterior.data_vars.values()]
    arrays += [each[:, : arrays[0].shape[1]] for each in others]
    draws = np.concatenate([each.reshape(*each.shape[:2], -1) for each in arrays], axis=-1)
    half = draws.shape[1] // 2
    draws = draws[..., np.ptp(draws, axis=(0, 1)) > 1e-6 * np.abs(draws).max(axis=(0, 1))]
    if not draws.size or half < 4:
        return (1.0, math.inf) if half >= 4 else (math.nan, 0.0)
    if len(draws) == 1:
        draws = np.concatenate([draws[:, :half], draws[:, -half:]])
    flat = to_arviz([{"posterior": {"all": ([], chain)}} for chain in draws], {}, {})
    sizes = [float(az.ess(flat, method=method)["all"].min()) for method in ("bulk", "tail")]
    return float(az.rhat(flat)["all"].max()), min(sizes)
