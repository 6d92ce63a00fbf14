"""Fitting a model of hidden tastes by SVI or by sampling."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine

from cobayes.data import InputError
from cobayes.data.core.errors import warn
from cobayes.inference.core.chains import CHAINS, Lengths, Sampled, sample
from cobayes.inference.core.density import Density
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.svi import Stepper, continued
from cobayes.inference.core.whitening import Whitened
from cobayes.models.core.distributions import is_real
from cobayes.models.core.isolation import current_device
from cobayes.models.core.mean_field import Rows
from cobayes.models.core.tracing import Coordinates, find_coordinates, require_fixed_supports, trace_of
from cobayes.models.families.taste_model import RecordModel, is_personal, with_weights

Values = dict[str, torch.Tensor]
_TOLERANCE = 0.01
_FURTHEST_START = 5.5
_SLOW_CELLS = 1e6
_MANY_COLUMNS = 500
"""Beyond this many items or levels, a chain costs so much that the default is two."""


def _adjusted(model: RecordModel, data: Any, sites: Mapping[str, Coordinates], start: Values) -> Values:
    """The model's own changes to a start, except any that its prior all but rules out, which would never be undone."""
    model._adjust_start(moved := {name: value.clone() for name, value in start.items()}, data)
    distances = {name: (site.transform.inv(moved[name]) - site.centre) / site.unit for name, site in sites.items()}
    is_near = {
        name: sites[name].can_be(moved[name]) and each.abs().max() < _FURTHEST_START for name, each in distances.items()
    }
    return {name: moved[name] if is_near[name] else start[name] for name in sites}


def _start(model: RecordModel, data: Any, driver: Driver, earlier: Posterior) -> tuple[Posterior, Run]:
    options, rows = driver.options, Rows("records", len(data.records), sparse=driver.options.optim is None)
    learned = Learned(model, lambda: model.model(data), earlier.params)
    with learned.active():
        require_fixed_supports(lambda: model.model(data))
        sites = find_coordinates(lambda: model.model(data))
        centred, scales = continued(sites, earlier)
        personal, start = [name for name, site in sites.items() if site.is_in(rows.plate)], {}
        for name, site in sites.items():
            centre = site.centre.expand(rows.count, *site.centre.shape[1:]) if name in personal else site.centre
            # Tastes and loadings can swap signs together, so their prior mean is a saddle point.
            start[name] = site.transform(centre + 0.4 * is_real(site.support) * site.unit * torch.randn_like(centre))
        for name, value in _adjusted(model, data, sites, start).items():
            sites[name] = replace(sites[name], centre=sites[name].transform.inv(value))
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


def _require_batches(model: RecordModel, data: Any) -> None:
    try:
        with poutine.trace() as tracer:
            pyro.plate("records", len(data.records), subsample=torch.zeros(1, dtype=torch.long))
        trace = trace_of(lambda: poutine.replay(model.model, tracer.trace)(data))
        trace.compute_log_prob()
        sizes = {
            site["log_prob"].shape[-1] for site in trace.nodes.values() if "log_prob" in site and is_personal(site)
        }
    except RuntimeError:
        sizes = set()
    if sizes != {1}:
        raise InputError(
            "For batch_size=, the program must score only the rows of its plate: `with pyro.plate('records', n) as "
            "rows`, and then `obs=records[rows]`."
        )


def fit_tastes(
    model: RecordModel, data: Any, driver: Driver, earlier: Sequence[Posterior]
) -> list[tuple[Posterior, Run]]:
    """Each restart's posterior and run, best first. The first ones continue from the ``earlier`` posteriors."""
    options = driver.options
    if data.weights is not None:
        options.refuse("guide", "Survey weights also weigh the guide, which only the default one does")
    if options.guide is not None:
        options.refuse("batch_size", "A guide of your own covers all the records at each step")
    if options.batch_size and len(data.records):
        _require_batches(model, data)
    return driver.restarts(
        lambda at: _start(model.fresh(), data, driver, earlier[at] if at < len(earlier) else Posterior({})),
        len(earlier) or 1,
        lambda found: found[1].objective,
    )


def _for_sampling(model: RecordModel, data: Any) -> Any:
    """The data with records that a sampler can weigh rightly, and as few of them as can be.

    Where a person has sites of their own, a weight would change those sites' prior. Weighted records are then
    resampled to their effective number; they are in order of content, so a systematic sample loses little.
    """
    sites, weights = find_coordinates(lambda: model.model(data)), data.record_weights
    if not any(site.is_in("records") for site in sites.values()):
        keys = np.nan_to_num(np.c_[data.records, data.record_segments], nan=-1)
        _, rows, same = np.unique(keys, True, True, axis=0)
        return with_weights(data.keep_records(rows), np.bincount(same.ravel(), weights))
    if data.weights is None:
        return data
    count = max(1, round(weights.sum()))
    rows = np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * weights.sum() / count)
    return with_weights(data.keep_records(rows), np.ones(count))


def sample_tastes(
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
            used = _for_sampling(own, data) if len(data.records) else data
            require_fixed_supports(program := lambda: own.model(used))
            sites = find_coordinates(program)
            # No answer needs what is personal to a record.
            kept = [name for name, site in sites.items() if not site.is_in("records")]
            shared = [name for name in kept if not sites[name].frames]
            density = (
                Whitened(program, sites, shared, lengths.whitened) if lengths.whitened else Density(program, sites)
            )
            count = 2 if len(data.shares) > _MANY_COLUMNS else CHAINS
            starts = [density.start() for _ in range(options.restarts or count)]
            if used.records.size * len(starts) > _SLOW_CELLS and options.max_steps is None:
                warn(
                    f"Sampling {len(used.records):,} records x {used.records.shape[1]:,} answers will take many "
                    f"minutes, or hours: each chain passes over them thousands of times. method='svi' (--method svi) "
                    "is tens of times faster, with intervals that are somewhat too narrow."
                )
            for start, posterior in zip(starts, itertools.cycle(earlier)):
                last = posterior.to(current_device()).each_draw(16)[-1]
                start.update({name: last[name] for name in kept if name in last and sites[name].can_be(last[name])})
            starts = [_adjusted(own, used, sites, start) for start in starts]
            return sample(density, kept, params, driver, starts, has_mixed, lengths)
