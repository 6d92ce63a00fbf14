"""A fitted population's groups for ArviZ."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch

from cobayes.inference.aggregates.fitting import from_prior
from cobayes.inference.core.export import Groups, Variables
from cobayes.inference.core.posterior import Posterior
from cobayes.models.core.view import view

_PRIOR_DRAWS = 100
_UNITS = {"records": "record", "margins": "area"}


def groups_of(fit: Any, chosen: Any, chain: list[Posterior], count: int) -> Groups:
    """One chain of the export, for the ``chosen`` pairs or variables."""
    places = _places(fit, chain, count)
    groups = {"posterior": fit._exported_counts(chosen, places) | fit._scalars(places)}
    if chain[0] is fit.posteriors[0] and (prior := _prior_fit(fit, count)):
        every = np.arange(len(prior._draws))
        groups["prior"] = prior._exported_counts(chosen, every) | prior._scalars(every)
    records, scores = view(fit.data).records, defaultdict[tuple[str, str], list[Any]](list)
    by_area = getattr(fit.data, "by", None) is not None
    observed: Variables = fit._statistics(chosen, records) if len(records) else {}
    if by_area:
        observed["margins"] = ["area", "column"], fit._areas.columns
    for at in places if observed else ():
        drawn = fit._observed(at)
        if by_area:
            scores["log_likelihood", "margins"].append(drawn["margins"].log_prob(fit._areas.columns))
            scores["posterior_predictive", "margins"].append(drawn["margins"].sample())
        if len(records):
            scores["log_likelihood", "records"].append(drawn["records"].log_prob(records))
            replicas = torch.where(records.isnan(), records, drawn["records"].sample())
            for name, (_, values) in fit._statistics(chosen, replicas).items():
                scores["posterior_predictive", name].append(values)
    for (group, name), values in scores.items():
        dims = [_UNITS[name]] if group == "log_likelihood" else observed[name][0]
        groups.setdefault(group, {})[name] = dims, np.stack(values)
    return groups | ({"observed_data": observed} if observed else {})


def _places(fit: Any, chain: list[Posterior], count: int) -> np.ndarray:
    """Of so many draws of a chain, or of all the restarts together."""
    if len(chain) == len(fit.posteriors):
        return np.arange(count) * len(fit._draws) // count
    first = next(at for at, each in enumerate(fit.posteriors) if each is chain[0])
    return first + len(fit.posteriors) * (np.arange(count) * fit._stored_draws // count)


def _prior_fit(fit: Any, count: int) -> Any:
    """The model with the totals alone. There is none where the user's priors are not at hand."""
    if fit._own_code:
        return None
    data, count = fit._blank.keep_records(np.arange(0)), min(count, _PRIOR_DRAWS)
    posterior, run = from_prior(fit.model, data, count, fit.posteriors[0].params)
    return fit._of_posteriors(fit.model, data, "svi", fit.seed, [run], [posterior], count)
