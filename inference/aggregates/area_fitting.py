"""SVI for the areas' model, whose few sites are closely correlated."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cobayes.inference.aggregates.fitting import TOLERANCE, Fitted, by_mean_field, medians
from cobayes.inference.core.density import Density
from cobayes.inference.core.driver import Driver
from cobayes.inference.core.laplace import Whitened, curvature_root, find_mode
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.svi import Stepper
from cobayes.models.core.isolation import current_device
from cobayes.models.core.mean_field import Rows
from cobayes.models.core.tracing import find_coordinates, typical_values
from cobayes.models.families.record_model import RecordModel

_ROUND = 15
"""Steps. A start at the mode needs few."""
_DRAWS = (80, 128)
_MOST_COUNTS = 4e7
"""Within that range, a fit keeps as many draws as have this many counts in all, to bound time and memory."""


def usual_draws(data: Any) -> int:
    """Fewer for many areas."""
    return int(np.clip(_MOST_COUNTS / len(data.areas) / math.prod(data.shape), *_DRAWS))


def by_full_rank(model: RecordModel, data: Any, driver: Driver, earlier: Posterior) -> Fitted:
    """One start, from the mode. A program with a site for each area has too many for a full covariance."""

    def program() -> None:
        model.model(data)

    options, learned = driver.options, Learned(model, program, earlier.params)
    with learned.active():
        is_large = any(site.is_in("areas") for site in find_coordinates(program).values())
    if is_large:
        return by_mean_field(model, data, driver, earlier)
    if learned.tensors:  # the curvature depends on them
        earlier = by_mean_field(model, data, driver, earlier)[0]
        learned = Learned(model, program, earlier.params)

    with learned.active():
        sites = find_coordinates(program, medians(model, data) | earlier.to(current_device()).means())
        density = Density(program, sites)
        start = density.point(typical_values(sites))
        density.require_repeatable(start)
        mode = find_mode(density, start)
        values = density.values(mode)
        sites = {name: replace(site, centre=site.transform.inv(values[name])) for name, site in sites.items()}
        rows = Rows("records", len(data.records)) if len(data.records) else None
        root = curvature_root(density, mode)
        stepper = Stepper(model.model, data, sites, options, learned, rows=rows, family=Whitened, root=root)
        run = stepper.ascend(driver, (options.tolerance or TOLERANCE) * len(mode), round_size=_ROUND)
        if options.guide is not None or options.method == "map":
            return stepper.posterior(), run
        return Posterior(stepper.guide.draws(options.draws or usual_draws(data)), learned.values()).to("cpu"), run
