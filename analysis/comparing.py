"""Comparing fits by leave-one-out cross-validation, where that means something."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from cobayes.data import InputError
from cobayes.inference import Fit


def _named(fits: Mapping[str, Fit] | Iterable[Fit]) -> dict[str, Fit]:
    listed = list(fits.values()) if isinstance(fits, Mapping) else [fits] if isinstance(fits, Fit) else list(fits)
    if len(listed) < 2 or not all(isinstance(each, Fit) for each in listed):
        raise InputError("compare needs two or more fits, as a list or as a dict by name.")
    names = list(map(str, fits)) if isinstance(fits, Mapping) else [type(each.model).__name__ for each in listed]
    return {
        f"{name} {at + 1}" if names.count(name) > 1 else name: each
        for at, (name, each) in enumerate(zip(names, listed, strict=True))
    }


def _same_observations(fits: list[Fit], exports: list[Any]) -> bool:
    """Of two fits. What an export observes is only a summary of any records."""
    if hasattr(fits[0].data, "records") and not fits[0].data.records.equals(fits[1].data.records):
        return False
    first, second = (each.observed_data for each in exports)
    return all(name in second and first[name].equals(second[name]) for name in first.data_vars)


def _warn_if_unreliable(scores: Mapping[str, Any]) -> None:
    counts = [
        f"{count:,} of {own.pareto_k.size:,} observations under {name}"
        for name, own in scores.items()
        if (count := int((own.pareto_k > own.good_k).sum()))
    ]
    if counts:
        warnings.warn(
            f"This comparison is unreliable: Pareto k is too high for {', and for '.join(counts)}. Each of those "
            "moves its fit too far to be left out by reweighting. Use check(), or log_score() on held-out cells.",
            stacklevel=3,
        )


def compare(fits: Mapping[str, Fit] | Iterable[Fit], *, var_name: str | None = None, **export: Any) -> pd.DataFrame:
    """ArviZ's ``compare`` of some fits, best first. Fits that score different things are refused.

    It warns if Pareto k says that leaving an observation out cannot be estimated from a fit's draws.

    Parameters
    ----------
    fits : list, or dict by name
    var_name : str, optional
        Which likelihood to compare, if a fit has several.
    **export
        Passed to each fit's ``to_arviz``, such as ``cells=`` and ``draws=``.
    """
    import arviz as az

    named, exports = _named(fits), dict[str, Any]()
    first = next(iter(named))
    for name, result in named.items():
        if result.method == "map":
            raise InputError(f"{name} is a point estimate, which cannot be reweighted to leave an observation out.")
        exports[name] = own = result.to_arviz(**export)
        if not hasattr(own, "log_likelihood"):
            raise InputError(f"{name} has no likelihood to compare: {own.posterior.attrs['log_likelihood']}.")
        measures = [each.log_likelihood.attrs["measure"] for each in (exports[first], own)]
        if measures[0] != measures[1]:
            raise InputError(f"The fits score different things. {first}: {measures[0]}. {name}: {measures[1]}.")
        if not _same_observations([named[first], result], [exports[first], own]):
            raise InputError(f"{first} and {name} score different observations, so their scores differ anyway.")
    if var_name is None and len(choices := list(exports[first].log_likelihood.data_vars)) > 1:
        raise InputError(f"These fits have several likelihoods. Choose one with var_name=: {', '.join(choices)}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        scores = {name: az.loo(own, pointwise=True, var_name=var_name) for name, own in exports.items()}
    _warn_if_unreliable(scores)
    return az.compare(scores)
