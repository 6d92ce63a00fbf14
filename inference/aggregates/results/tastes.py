"""Fitting a model of hidden tastes by SVI, and what its two results share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import InputError
from cobayes.inference.aggregates.results.records import RecordsFit
from cobayes.inference.core import factors
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.export import Variables
from cobayes.inference.core.options import Options, Run
from cobayes.inference.core.svi import Stepper
from cobayes.models.core.distributions import is_real
from cobayes.models.core.isolation import isolated
from cobayes.models.core.mean_field import find_coordinates
from cobayes.models.families.taste_model import TasteModel

_MAX_STEPS = 5000
_TOLERANCE = 0.01


def _one_start(
    model: TasteModel, data: Any, options: Options, earlier: factors.Posterior
) -> tuple[factors.Posterior, Run]:
    sites = find_coordinates(lambda: model.model(data))
    scales = {}
    for name, site in sites.items():
        if name in earlier and earlier[name].mean.shape == site.transform.forward_shape(site.centre.shape):
            sites[name] = replace(site, centre=site.transform.inv(earlier[name].mean.to(site.centre.device)))
            scales[name] = getattr(earlier[name], "scale", 0.0)
        elif is_real(site.support):
            # Tastes and loadings can swap signs together, so their prior mean is a saddle point.
            sites[name] = replace(site, centre=site.centre + 0.4 * site.unit * torch.randn_like(site.centre))
    stepper = Stepper(model.model, data, sites, options, spread=0.25, local=["taste"])
    if scales and options.guide is None:
        stepper.guide.resume(scales)
    # The steps' own noise costs a little for each parameter, and gains below that cannot be seen.
    least_gain = (options.tolerance or _TOLERANCE) * (len(data.records) + sum(s.centre.numel() for s in sites.values()))
    run = stepper.run(options, least_gain, _MAX_STEPS, round_size=25, warm_up=4)
    # The records' own tastes are personal, and no answer needs them.
    return factors.to_cpu({name: factor for name, factor in stepper.posterior().items() if name != "taste"}), run


@dataclass(eq=False, repr=False)
class TasteFit(RecordsFit):
    """The records that are members of the population are counted as they are; the model speaks for the rest.

    Attributes
    ----------
    posteriors : list of dict
        One for each restart. Draws take turns among them.
    evidence : float
        The effective number of records.
    """

    posteriors: list[factors.Posterior]
    evidence: float
    _kept: dict[str, Any] | None = None

    @classmethod
    def fit(cls, model: TasteModel, data: Any, options: Options) -> Self:
        """Run SVI on the program."""
        if options.init is not None and not isinstance(options.init, cls):
            raise InputError(f"init must be an earlier fit of {type(model).__name__}.")
        if options.guide is not None and data.weights is not None:
            raise InputError("Survey weights also weigh the guide, which only the default one does. Leave out guide=.")
        earlier, starts = [] if options.init is None else options.init.posteriors, []
        for number in range(options.restarts or len(earlier) or 1):
            with isolated(options.seed_of(number), options.device):
                starts.append(
                    _one_start(model.fresh(), data, options, earlier[number] if number < len(earlier) else {})
                )
            if starts[-1][1].interrupted:
                break
        starts.sort(key=lambda start: -start[1].history[-1] if start[1].history else np.inf)
        posteriors, runs = map(list, zip(*starts, strict=True))
        return cls(
            model, data, options.method or "svi", options.seed, runs, posteriors, float(data.record_weights.sum())
        )

    def _member_columns(self) -> np.ndarray:
        """The members as 0/1 rows, with a column for each item or level."""
        raise NotImplementedError

    @cached_property
    def _members(self) -> dict[str, Any]:
        """Their ``size``, their ``counts`` by column, their ``rows`` if kept, and a ``root`` of their pair counts."""
        if self._kept is not None:
            return self._kept | {"counts": np.square(self._kept["root"]).sum(axis=0).round()}
        rows = self._member_columns()
        return {"size": len(rows), "counts": rows.sum(axis=0), "rows": rows, "root": rows}

    def _member_pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        root = self._members["root"]
        return np.abs((root[:, rows].T @ root[:, columns]).round())

    @property
    def _others(self) -> float:
        """How many people are not members."""
        return self.data.population - self._members["size"]

    def _draws(self, count: int, paired: bool = True) -> Iterator[tuple[dict[str, Tensor], dict[str, Tensor]]]:
        """Draws of the sites, each with the globals that the program makes of it."""
        stacks = [
            factors.draw(posterior, -(-count // len(self.posteriors)), paired=paired) for posterior in self.posteriors
        ]
        for at in range(count):
            sites = {name: value[at // len(stacks)] for name, value in stacks[at % len(stacks)].items()}
            yield sites, poutine.condition(self.model.sample_globals, sites)(self.data)

    def _prior_draws(self, count: int) -> Iterator[tuple[dict[str, Tensor], dict[str, Tensor]]]:
        for _ in range(count):
            nodes = poutine.trace(self.model.sample_globals).get_trace(self.data).nodes
            yield (
                {name: nodes[name]["value"] for name in self.posteriors[0] if name in nodes},
                nodes["_RETURN"]["value"],
            )

    @staticmethod
    def _scalars(sites: list[dict[str, Tensor]]) -> Variables:
        """The sites that mean the same in every draw; loadings can rotate, and are left out."""
        return {
            name: ([], torch.stack([each[name] for each in sites]))
            for name, value in sites[0].items()
            if not value.dim()
        }

    def _restart_estimates(self) -> np.ndarray:
        """Some estimated counts."""
        raise NotImplementedError

    def _findings(self) -> list[Finding]:
        restarts = Finding(
            "restarts", None, "There was one start, so agreement is unknown. Fit with restarts=4 to see it."
        )
        if len(self.posteriors) > 1:
            each = np.array(
                [replace(self, posteriors=[posterior])._restart_estimates() for posterior in self.posteriors]
            )
            spread = float(each.std(axis=0, ddof=1).mean())
            text = (
                f"Their estimates have a standard deviation of {spread:.3g} people, on counts of {each.mean():.3g}. "
                "The fit averages them."
            )
            restarts = Finding("restarts", None, text, {"prediction_spread": spread})
        pareto = (
            "It is not reported for the whole posterior: tastes can rotate, so no mean-field guide can match it. "
            "az.loo gives one for each record."
        )
        return [restarts, Finding("Pareto k", None, pareto)]

    def _pack(self, include_data: bool) -> dict[str, Any]:
        packed, kept = super()._pack(include_data), self._kept
        if kept is None and packed["records_left_out"]:
            # The singular values and vectors follow from the pair counts alone, and so tell no more than they do.
            _, strength, directions = np.linalg.svd(self._members["rows"], full_matrices=False)
            kept = {"size": self._members["size"], "root": (strength[:, None] * directions)[strength > 1e-6]}
        return packed | {
            "posteriors": [factors.pack(each) for each in self.posteriors],
            "evidence": self.evidence,
            "members": kept,
        }

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        shared = cls._unpack_shared(state)
        with isolated(0):
            sites = find_coordinates(lambda: model.model(shared["data"]))
        if set(sites) - {"taste"} != set(state["posteriors"][0]):
            raise InputError(
                f"The fit has the sites {sorted(state['posteriors'][0])}, but this model has {sorted(sites)}."
            )
        posteriors = [factors.bind(factors.unpack(each), sites) for each in state["posteriors"]]
        return cls(model, **shared, posteriors=posteriors, evidence=state["evidence"], _kept=state["members"])
