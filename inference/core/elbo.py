"""`Trace_ELBO` for the default guide, without building either trace. On small data they cost more than the sums."""

from typing import Any

import pyro
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from torch import Tensor

from cobayes.models.core.mean_field import MeanField


class _LogJoint(poutine.messenger.Messenger):
    """Holds a program's latent sites at given values, and adds up every site's log probability."""

    def __init__(self, values: dict[str, Tensor]) -> None:
        self.values = values
        self.total: Any = 0.0

    def _pyro_sample(self, site: Any) -> None:
        if not site["is_observed"] and site["name"] in self.values:
            site["value"], site["done"] = self.values[site["name"]], True

    def _pyro_post_sample(self, site: Any) -> None:
        if site["mask"] is not False and not poutine.util.site_is_subsample(site):
            logs = site["fn"].log_prob(site["value"], *site["args"], **site["kwargs"])
            self.total = self.total + scale_and_mask(logs, site["scale"], site["mask"]).sum()


class MeanFieldELBO(pyro.infer.Trace_ELBO):
    """The same one-draw estimate, from the same random numbers."""

    def __init__(self, guide: MeanField) -> None:
        super().__init__()
        self._guide = guide

    def loss_and_grads(self, model: Any, guide: Any, *args: Any) -> float:
        values, density = self._guide.draw()
        with _LogJoint(values) as joint:
            model(*args)
        loss = density - joint.total
        if loss.requires_grad:
            loss.backward()
        return loss.item()
