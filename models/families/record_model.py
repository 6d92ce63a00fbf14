"""What the models of totals and individual records share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import pandas as pd
from torch import Tensor

from cobayes.data.core.errors import InputError
from cobayes.models.core.distributions import unmasked
from cobayes.models.core.isolation import isolated
from cobayes.models.core.mean_field import MeanField
from cobayes.models.core.model import Model
from cobayes.models.core.priors import hold, prior_table, require_sites
from cobayes.models.core.tracing import find_coordinates, latent_sites, read_site, trace_of
from cobayes.models.core.view import with_blank_records

_SITES = {"known overlaps": "known", "uncertain totals": "totals", "outside records": "outside_shifts"}


class RecordModel(Model):
    """A program with a plate ``records``, in which each person's record is observed at the site ``observed``."""

    observed: ClassVar[str]

    @abstractmethod
    def sample_globals(self, data: Any) -> dict[str, Tensor]:
        """Sample all that people share."""

    def guide(self, data: Any) -> None:
        """A mean-field guide for `model`."""
        MeanField(find_coordinates(lambda: self.model(data)))()

    def priors(self, data: Any) -> pd.Series:
        """Each site's prior."""
        return prior_table(lambda: self.model(data))

    def _require_uses(self, data: Any) -> None:
        """Refuse knowledge for which the program has no site, as one that was edited may not."""
        needed = [each for each in data.extras if each in _SITES]
        if not needed:
            return
        with isolated(0):
            sites = trace_of(lambda: self.model(data)).nodes
        for extra in (each for each in needed if _SITES[each] not in sites):
            raise InputError(
                f"This {type(self).__name__}'s program has no site {_SITES[extra]!r}, so it cannot use {extra}. Copy "
                "that part from the shipped model's file."
            )

    def _prior_draw(self, data: Any, given: Mapping[str, Any] | None) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The sites that all people share; and those with the globals, as `simulate` reports them."""
        held, blank = hold(given), with_blank_records(data, 2)
        trace = trace_of(lambda: self.model(blank), held)
        require_sites(held, trace)
        sites = {name: site["value"] for name, site in latent_sites(trace) if not is_personal(site)} | held
        drawn = globals_at(self, data, sites)
        return sites, {name: value.detach().numpy() for name, value in (drawn | sites).items()}


def is_personal(site: Any) -> bool:
    """Whether a site of a trace has a value for each record."""
    return any(frame.name == "records" for frame in site["cond_indep_stack"])


def globals_at(model: RecordModel, data: Any, sites: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What `sample_globals` makes of these values."""
    return trace_of(lambda: model.sample_globals(data), sites).nodes["_RETURN"]["value"]


def people_at(model: RecordModel, blank: Any, sites: Mapping[str, Tensor]) -> Any:
    """The program's own distribution of the records in `with_blank_records`, given the sites that they share."""
    return unmasked(read_site(lambda: model.model(blank), model.observed, sites)["fn"])
