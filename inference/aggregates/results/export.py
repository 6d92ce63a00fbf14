"""A fitted population's groups for ArviZ."""

from typing import Any

import numpy as np
import torch

from cobayes.inference.aggregates.fitting import from_prior
from cobayes.inference.core.export import Groups, Variables
from cobayes.inference.core.posterior import Posterior
from cobayes.models.core.distributions import tensor
from cobayes.models.core.view import view
from cobayes.models.distributions.classes import Records

_PRIOR_DRAWS = 100


def groups_of(fit: Any, chosen: Any, chain: list[Posterior], count: int) -> Groups:
    """One chain of the export, for the ``chosen`` pairs or variables."""
    places = _places(fit, chain, count)
    groups = {"posterior": fit._exported_counts(chosen, places) | _scalars(fit, places)}
    if chain[0] is fit.posteriors[0] and (prior := _prior_fit(fit, count)):
        every = np.arange(len(prior._draws))
        groups["prior"] = prior._exported_counts(chosen, every) | _scalars(prior, every)
    if not len(fit.data.records):
        return groups
    _, records, _, strata = view(fit.data)
    named, everyone = strata.unsqueeze(1), tensor(fit._sizes / fit._sizes.sum())
    shares = torch.where(named < 0, everyone, named == torch.arange(len(everyone)))
    logs, replicas = [], []
    for drawn in (fit._records[at] for at in places):
        own = Records(drawn.population, drawn.panel, drawn.concentration, shares)
        logs.append(own.log_prob(records))
        replicas.append(fit._statistics(chosen, torch.where(records.isnan(), records, own.sample())))
    groups["observed_data"] = observed = fit._statistics(chosen, records)
    groups["posterior_predictive"] = {
        name: (dims, np.stack([each[name][1] for each in replicas])) for name, (dims, _) in observed.items()
    }
    return groups | {"log_likelihood": {"records": (["record"], torch.stack(logs))}}


def _places(fit: Any, chain: list[Posterior], count: int) -> np.ndarray:
    """Of so many draws of a chain, or of all the restarts together."""
    if len(chain) == len(fit.posteriors):
        return np.arange(count) * len(fit._draws) // count
    first = next(at for at, each in enumerate(fit.posteriors) if each is chain[0])
    return first + len(fit.posteriors) * (np.arange(count) * fit._stored_draws // count)


def _scalars(fit: Any, places: np.ndarray) -> Variables:
    """The single numbers. Loadings can rotate, and are left out."""
    found = {name: stack[places].double() for name, stack in fit._draws.sites.items() if stack.dim() == 1}
    if "concentration" in found and len(fit._concentration.values) > 1:
        found["concentration"] = fit._concentration.sample(len(places))
    return {name: ([], values) for name, values in found.items()}


def _prior_fit(fit: Any, count: int) -> Any:
    """The model with the totals alone. There is none where the user's priors are not at hand."""
    if fit._own_code:
        return None
    data, count = fit._blank.keep_records(np.arange(0)), min(count, _PRIOR_DRAWS)
    posterior, run = from_prior(fit.model, data, count, fit.posteriors[0].params)
    return fit._of_posteriors(fit.model, data, "svi", fit.seed, [run], [posterior], count)
