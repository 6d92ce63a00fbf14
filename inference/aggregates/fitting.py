"""Fitting a model of a population: SVI on minibatches of records, MAP, or Pyro's NUTS."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from cobayes.inference.core import nuts
from cobayes.inference.core.driver import Driver, Options, Run
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import DrawsFactor, Factor, Posterior
from cobayes.inference.core.svi import Stepper, continued, require_batches
from cobayes.models.core.distributions import is_real
from cobayes.models.core.isolation import current_device
from cobayes.models.core.mean_field import Rows
from cobayes.models.core.tracing import find_coordinates, latent_sites, require_fixed_supports, trace_of
from cobayes.models.families.record_model import RecordModel

Fitted = tuple[Posterior, Run]
Optimise = Callable[[RecordModel, Any, Driver, Posterior], Fitted]
_BATCH = 512
TOLERANCE = 0.01
_RATE, _SPREAD = 0.1, 0.3
"""The first learning rate, and the guide's first standard deviation, in each prior's own units."""
_PATIENCE = 3


def fit_population(
    model: RecordModel, data: Any, driver: Driver, earlier: Sequence[Posterior], draws: int, by_svi: Optimise
) -> list[Fitted]:
    """Each restart's or chain's posterior and run. The first ones continue from the ``earlier`` posteriors.

    Where nothing is observed, a posterior is so many ``draws`` of the prior.
    """
    options = driver.options
    with driver.isolated():
        own = model.fresh()
        require_fixed_supports(lambda: own.model(data))
        has_evidence = any(site.get("is_observed") for site in trace_of(lambda: own.model(data)).nodes.values())
        if len(data.records) > (0 if options.batch_size else _BATCH):
            require_batches(lambda: own.model(data), "records", len(data.records))

    def start(at: int) -> Fitted:
        if not has_evidence and options.method != "map" and options.guide is None:
            return from_prior(model.fresh(), data, draws, {})
        before = earlier[at] if at < len(earlier) else Posterior({})
        if options.method == "nuts":
            return _by_nuts(model.fresh(), data, driver, before, by_svi)
        return by_svi(model.fresh(), data, driver, before)

    count = nuts.CHAINS if options.method == "nuts" else len(earlier) or 1
    return nuts.whole(driver.restarts(start, count, lambda each: each[1].objective))


def from_prior(model: RecordModel, data: Any, count: int, params: dict[str, torch.Tensor]) -> Fitted:
    """Draws of the prior, with any ``pyro.param`` at these values."""
    learned = Learned(model, lambda: model.model(data), params)
    with learned.active(), torch.no_grad():
        traces = [trace_of(lambda: model.model(data)) for _ in range(count)]
        factors: dict[str, Factor] = {
            name: DrawsFactor.of(torch.stack([trace.nodes[name]["value"] for trace in traces]))
            for name, _ in latent_sites(traces[0])
        }
    return Posterior(factors, learned.values()).to("cpu"), Run([0.0], converged=True)


def by_mean_field(model: RecordModel, data: Any, driver: Driver, earlier: Posterior) -> Fitted:
    """One start, with independent normals as the guide."""
    records, options = len(data.records), driver.options
    if options.batch_size is None and records > _BATCH:  # of nearly one size, so that the last is no noisier
        options = replace(options, batch_size=math.ceil(records / math.ceil(records / _BATCH)))
    learned = Learned(model, lambda: model.model(data), earlier.params)
    with learned.active():
        sites = find_coordinates(lambda: model.model(data), medians(model, data))
        earlier = earlier.only(name for name in earlier if name in sites)
        earlier.bind(sites)
        centred, scales = continued(sites, earlier.to(current_device()))
        # Factors and loadings can swap signs together, so their prior mean is a saddle point.
        for name, site in sites.items():
            if is_real(site.support) and site.centre.dim() > 1:
                sites[name] = replace(site, centre=site.centre + _SPREAD * site.unit * torch.randn_like(site.centre))
        stepper = Stepper(
            model.model,
            data,
            sites | centred,
            options,
            learned,
            rows=Rows("records", records) if records else None,
            averaged=[name for name, site in sites.items() if site.is_in("classes") or site.is_in("areas")],
            rate=_RATE / 3 if centred else _RATE,
            spread=_SPREAD,
            scales=scales,
        )
        # The steps' own noise costs a little for each parameter, and gains below that cannot be seen.
        size = sum(site.centre.numel() for site in sites.values())
        run = stepper.ascend(driver, (options.tolerance or TOLERANCE) * size, patience=_PATIENCE)
        return stepper.posterior(), run


def medians(model: RecordModel, data: Any) -> dict[str, torch.Tensor]:
    """Where the scales start. Their means lie far out in their tails."""
    with torch.no_grad():
        runs = [dict(latent_sites(trace_of(lambda: model.sample_globals(data)))) for _ in range(25)]
    scales = [name for name, site in runs[0].items() if not is_real(site["fn"].support)]
    return {name: torch.stack([run[name]["value"] for run in runs]).median(0).values for name in scales}


def _by_nuts(model: RecordModel, data: Any, driver: Driver, earlier: Posterior, by_svi: Optimise) -> Fitted:
    """One chain. It starts from its own run of SVI, which also trains any ``pyro.param``."""
    trainer = Driver(Options("svi", device=driver.options.device))
    trainer.returns_partial = False
    guide = by_svi(model, data, trainer, earlier)[0]
    with Learned(model, lambda: model.model(data), guide.params).active():
        return nuts.chain(lambda: model.model(data), guide, driver)
