"""A fitted population's groups for ArviZ."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch

from cobayes.inference.aggregates.fitting import from_prior
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior

_PRIOR_DRAWS = 100
_UNITS = {"records": "record", "margins": "area"}


def groups_of(fit: Any, chosen: Any, chain: list[Posterior], count: int) -> Groups:
    """One chain of the export, for the ``chosen`` pairs or variables."""
    places = _places(fit, chain, count)
    groups = {"posterior": fit._exported_counts(chosen, places) | fit._scalars(places)}
    if chain[0] is fit.posteriors[0] and (prior := _prior_fit(fit, count)):
        every = np.arange(len(prior._draws))
        groups["prior"] = prior._exported_counts(chosen, every) | prior._scalars(every)
    values = fit._observations()
    observed = {name: each for site, value in values.items() for name, each in fit._shown(site, chosen, value).items()}
    scores = defaultdict[tuple[str, str], list[Any]](list)
    for at in places if values else ():
        drawn = fit._observed(at)
        for site, value in values.items():
            scores["log_likelihood", site].append(drawn[site].log_prob(value))
            replica = torch.where(value.isnan(), value, drawn[site].sample())
            for name, (_, each) in fit._shown(site, chosen, replica).items():
                scores["posterior_predictive", name].append(each)
    for (group, name), each in scores.items():
        dims = [_UNITS[name]] if group == "log_likelihood" else observed[name][0]
        groups.setdefault(group, {})[name] = dims, np.stack(each)
    return groups | {"observed_data": observed}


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
