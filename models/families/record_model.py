"""What the models of totals and individual records share."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import pandas as pd
from pyro import poutine
from torch import Tensor

from cobayes.data.core.errors import InputError, listing
from cobayes.models.core.distributions import base_of, unmasked
from cobayes.models.core.isolation import isolated
from cobayes.models.core.mean_field import MeanField
from cobayes.models.core.model import Model
from cobayes.models.core.priors import ShapeCheck, hold, prior_table, require_sites
from cobayes.models.core.tracing import find_coordinates, latent_sites, read_site, trace_of
from cobayes.models.core.view import with_blank_records

_SITES = {"known overlaps": "known", "uncertain totals": "totals", "outside records": "outside_shifts"}


class RecordModel(Model):
    """A program in two halves. `sample_globals` has the priors, and the rest of `model` observes the data.

    Each person's record is observed in the plate ``records``, at the site ``observed``.
    """

    observed: ClassVar[str]
    _record_type: ClassVar[type]

    @abstractmethod
    def sample_globals(self, data: Any) -> dict[str, Tensor]:
        """Sample all that people share."""

    def guide(self, data: Any) -> None:
        """A mean-field guide for `model`."""
        MeanField(find_coordinates(lambda: self.model(data)))()

    def priors(self, data: Any) -> pd.Series:
        """Each site's prior."""
        return prior_table(lambda: self.model(data))

    def _given(self, parameters: Mapping[str, Tensor]) -> Self:
        """The observing half: a copy whose `sample_globals` returns these."""
        other = copy.copy(self)
        vars(other)["sample_globals"] = lambda data: dict(parameters)
        return other

    def _blank(self, data: Any) -> Any:
        """Data on which the program gives its population at the least cost."""
        return with_blank_records(data, 1)

    def _records_at(self, blank: Any, sites: Mapping[str, Tensor]) -> Any:
        """The program's own distribution of a record, given the sites that all people share."""
        records = base_of(people_at(self, blank, sites))
        if not isinstance(records, wanted := self._record_type_for(blank)):
            raise InputError(
                f"Answers are read from the site {self.observed!r}, whose distribution must be {wanted.__name__}."
            )
        return records

    def _record_type_for(self, data: Any) -> type:
        return self._record_type

    def _require_uses(self, data: Any) -> None:
        """Refuse a site that no answer could read, and knowledge for which an edited program has no site."""
        needed = [each for each in data.extras if each in _SITES]
        with isolated(0):
            latent = find_coordinates(lambda: self.model(self._blank(data)))
            sites = trace_of(lambda: self.model(data)).nodes if needed else {}
        if personal := [name for name, site in latent.items() if site.is_in("records")]:
            raise InputError(
                f"The site {listing(personal)} has a value for each record, but answers are read from the classes. "
                "Sample it in the plate 'classes', or in `sample_globals`."
            )
        for extra in (each for each in needed if _SITES[each] not in sites):
            raise InputError(
                f"This {type(self).__name__}'s program has no site {_SITES[extra]!r}, so it cannot use {extra}. Copy "
                "that part from the shipped model's file."
            )

    def _prior_draw(self, data: Any, given: Mapping[str, Any] | None) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The sites that all people share; and those with the globals, as `simulate` reports them."""
        held, blank = hold(given), with_blank_records(data, 2)
        trace = trace_of(ShapeCheck(held)(poutine.condition(lambda: self.model(blank), held)))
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
