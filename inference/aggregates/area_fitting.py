"""Fitting the areas' model by SVI or by sampling."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cobayes.inference.core.chains import Lengths, Sampled, sample
from cobayes.inference.core.density import Density
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.nuts import CHAINS
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.svi import Stepper, continued, require_batches
from cobayes.inference.core.whitening import Whitened
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import current_device
from cobayes.models.core.mean_field import Rows
from cobayes.models.core.tracing import find_coordinates, require_fixed_supports
from cobayes.models.core.view import view
from cobayes.models.families.record_model import RecordModel

_TOLERANCE = 0.01


def _start(model: RecordModel, data: Any, driver: Driver, earlier: Posterior) -> tuple[Posterior, Run]:
    options, rows = driver.options, Rows("records", len(data.records), sparse=driver.options.optim is None)
    learned = Learned(model, lambda: model.model(data), earlier.params)
    with learned.active():
        require_fixed_supports(lambda: model.model(data))
        sites = find_coordinates(lambda: model.model(data))
        centred, scales = continued(sites, earlier)
        personal = [name for name, site in sites.items() if site.is_in(rows.plate)]
        stepper = Stepper(
            model.model,
            data,
            sites | centred,
            options,
            learned,
            rows=rows if rows.count else None,
            averaged=personal,
            spread=0.05,
            rate=0.05,
            scales=scales,
        )
        # The steps' own noise costs a little for each parameter, and gains below that cannot be seen.
        size = rows.count + sum(site.centre.numel() for site in sites.values())
        run = stepper.climb(driver, (options.tolerance or _TOLERANCE) * size, patience=4)
        # No answer needs what is personal to a record.
        return stepper.posterior().only(name for name in sites if name not in personal), run


def fit_areas(
    model: RecordModel, data: Any, driver: Driver, earlier: Sequence[Posterior]
) -> list[tuple[Posterior, Run]]:
    """Each restart's posterior and run, best first. The first ones continue from the ``earlier`` posteriors."""
    options = driver.options
    if data.weights is not None:
        options.refuse("guide", "Survey weights also weigh the guide, which only the default one does")
    if options.guide is not None:
        options.refuse("batch_size", "A guide of your own covers all the records at each step")
    if options.batch_size and len(data.records):
        require_batches(lambda: model.model(data), "records", len(data.records))
    return driver.restarts(
        lambda at: _start(model.fresh(), data, driver, earlier[at] if at < len(earlier) else Posterior({})),
        len(earlier) or 1,
        lambda found: found[1].objective,
    )


def _distinct(data: Any) -> Any:
    """The data with equal records scored once."""
    keys = np.nan_to_num(np.c_[data.records, data.record_segments], nan=-1)
    _, rows, same = np.unique(keys, True, True, axis=0)
    distinct = data.keep_records(rows)
    view(distinct).weights.copy_(tensor(np.bincount(same.ravel(), data.record_weights)))
    return distinct


def sample_areas(
    model: RecordModel,
    data: Any,
    driver: Driver,
    earlier: Sequence[Posterior],
    has_mixed: Callable[[Sampled], bool],
    lengths: Lengths,
) -> Sampled:
    """Each chain's posterior and run. What the program learns besides its sites is first trained by SVI."""
    with driver.isolated():
        own, options = model.fresh(), driver.options
        params = earlier[0].params if earlier else {}
        if Learned(own, lambda: own.model(data), {}).tensors:
            trainer = Driver(replace(options, method="svi", restarts=None, max_steps=None))
            params, driver.interrupted = (
                _start(model.fresh(), data, trainer, Posterior({}, params))[0].params,
                trainer.interrupted,
            )
        with Learned(own, lambda: own.model(data), params).active():
            used = _distinct(data) if len(data.records) else data
            require_fixed_supports(program := lambda: own.model(used))
            sites = find_coordinates(program)
            # No answer needs what is personal to a record.
            kept = [name for name, site in sites.items() if not site.is_in("records")]
            shared = [name for name in kept if not sites[name].frames]
            density = (
                Whitened(program, sites, shared, lengths.whitened) if lengths.whitened else Density(program, sites)
            )
            starts = [density.start() for _ in range(options.restarts or CHAINS)]
            for start, posterior in zip(starts, itertools.cycle(earlier)):
                last = posterior.to(current_device()).each_draw(16)[-1]
                start.update({name: last[name] for name in kept if name in last and sites[name].can_be(last[name])})
            return sample(density, kept, params, driver, starts, has_mixed, lengths)
