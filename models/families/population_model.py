"""What goes with a program of latent classes: reading its population, and simulation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Aggregates, InputError, Margins
from cobayes.data.core.counts.recounting import recounted
from cobayes.data.core.errors import require_count, require_memory
from cobayes.models.components.segments import segments_of
from cobayes.models.core.distributions import require_prior
from cobayes.models.core.isolation import isolated
from cobayes.models.core.simulation import Simulation
from cobayes.models.distributions.classes import Classes, Records
from cobayes.models.distributions.raking import margins_of
from cobayes.models.distributions.residents import Residents, raked_areas, require_meetable
from cobayes.models.families.record_model import RecordModel

_PARTLY_NAMED = 0.1
"""The most of the records that may lose a county for lack of a tract."""


class PopulationModel(RecordModel):
    """A program whose people are in latent classes, and which observes `Records`."""

    _record_type = Records
    strength_prior: Any
    factor_size_prior: Any
    taste_prior: Any
    class_size_prior: Any
    concentration_prior: Any
    distance_prior: Any
    outlier_prior: Any
    factors: int
    classes: int

    def validate(self) -> None:
        require_count("factors", self.factors)
        require_count("classes", self.classes)
        require_prior("taste_prior", self.taste_prior)
        require_prior("factor_size_prior", self.factor_size_prior)
        require_prior("class_size_prior", self.class_size_prior, constraints.positive)
        require_prior("concentration_prior", self.concentration_prior, constraints.positive, number=True)
        for name in ("strength_prior", "distance_prior", "outlier_prior"):
            require_prior(name, getattr(self, name), constraints.nonnegative, number=True)

    def _records_at(self, blank: Any, sites: Mapping[str, Tensor]) -> Any:
        records = super()._records_at(blank, sites)
        if isinstance(records, Residents):
            return records
        return Records(records.population, records.panel, records.concentration)

    def _simulated(self, like: Any, given: Mapping[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        sites, truth = self._prior_draw(like, given)
        return self._records_at(self._blank(like), sites), truth


def _real_people(classes: Classes, concentration: Tensor, count: int) -> Tensor:
    """A draw of the Dirichlet process by its urn (Blackwell and MacQueen 1973), raked back to the classes' margins."""
    places = torch.arange(count)
    is_new = torch.rand(count) * (places + concentration) >= places
    copied = torch.where(is_new, places, (torch.rand(count) * places).long())
    while not torch.equal(copied[copied], copied):
        copied = copied[copied]
    distinct, copies = copied.unique(return_counts=True)
    people = classes.of_people(copies / count, classes.sample(len(distinct)))
    return people.calibrated(classes.margins()).sample(count)


class ItemModel(PopulationModel):
    """A joint distribution of which items a person has."""

    observed = "has"

    def _blank(self, data: Aggregates) -> Aggregates:
        return super()._blank(data.replace(known=None))

    def _require_uses(self, data: Aggregates) -> None:
        super()._require_uses(data)
        with isolated(0):
            strata = len(self._records_at(self._blank(data), {}).population.weights)
        if strata != segments_of(data).shape[1]:
            raise InputError(f"This {type(self).__name__}'s program has one population, so it cannot use segments.")

    def simulate(
        self, like: Aggregates, *, records: int | None = None, given: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Simulation[Aggregates]:
        """Draw a population of the size, shares and features of ``like``; ``truth["everyone"]`` holds all of it.

        The records are a fair sample of it, unless those of ``like`` are outside records.
        """
        people, sizes = int(like.population), like.published.sizes.astype(int)
        require_memory(24.0 * people * len(like.items), f"A population of {people:,}", "Simulate a smaller one")
        size = len(like.records) if records is None else records

        def frame(parts: list[Tensor]) -> pd.DataFrame:
            has = pd.DataFrame(torch.cat(parts).to(torch.int8).numpy(), columns=like.items)
            if like.segments is not None:
                has.insert(0, like.segments.name, like.segments.index.repeat([len(part) for part in parts]))
            return has

        with isolated(seed), torch.no_grad():
            drawn, truth = self.fresh()._simulated(like, given)
            parts = [_real_people(drawn.population[at], drawn.concentration, own) for at, own in enumerate(sizes)]
            everyone = frame(parts)
            sample: Any = size
            if like.outside:
                counts = np.random.default_rng(seed).multinomial(size, sizes / people)
                sample = frame([drawn.panel[at].sample(own + 1)[1:] for at, own in enumerate(counts)])
        known = None if like.known is None else like.known.drop(columns="both")
        name = None if like.segments is None else like.segments.name
        data = Aggregates.from_population(everyone, sample, like.features, seed=seed, known=known, segment=name)
        return Simulation(data, truth | {"everyone": everyone})


class TableModel(PopulationModel):
    """A joint distribution of a person's levels."""

    observed = "levels"

    def _record_type_for(self, data: Margins) -> type:
        return Residents if data.has_places else Records

    def _require_uses(self, data: Margins) -> None:
        margins_of(data)
        if data.has_plain_areas and not len(data.records):
            raise InputError(
                f"{type(self).__name__} learns what goes together from records. Use AreaCrosstab for margins alone."
            )
        if data.partly_named > _PARTLY_NAMED * len(data.records):
            raise InputError(
                f"{data.partly_named:,} records name only a part of their area, which the model cannot use. Sum the "
                "margins to the zones that they do name, and give those as by=; or blank their areas altogether."
            )
        if data.has_places:
            with isolated(0):
                require_meetable(data)
        super()._require_uses(data)

    def simulate(
        self, like: Margins, *, records: int | None = None, given: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Simulation[Margins]:
        """Draw a population around the tables of ``like``; ``truth["everyone"]`` holds all of it.

        The data has the same tables, counted on it. The records are a fair sample of it, unless those of ``like`` are
        outside records.
        """
        people = round(like.population)
        require_memory(16.0 * people * max(like.shape), f"A population of {people:,}", "Simulate a smaller one")
        size = len(like.records) if records is None else records
        with isolated(seed), torch.no_grad():
            drawn, truth = self.fresh()._simulated(like, given)
            if like.has_places:
                sizes, found = drawn.places.sizes.round().long(), raked_areas(like, drawn)
                parts = [found.in_classes(drawn.region, at)[0] for at in sizes.nonzero()]
            else:
                sizes, parts = torch.tensor([people]), [drawn.population[0]]
            areas, counts = torch.repeat_interleave(sizes), sizes[sizes > 0].tolist()
            codes = [_real_people(each, drawn.concentration, own) for each, own in zip(parts, counts, strict=True)]
            everyone = torch.column_stack([torch.cat(codes), areas]).long().numpy()
            sample = everyone[np.random.default_rng(seed).choice(len(everyone), size, replace=like.outside)]
            if like.outside and size:
                places = torch.as_tensor(sample[:, -1])
                sample[:, :-1] = drawn.of(places).sample() if like.has_places else drawn.panel[0].sample(size)
        frame = like.people_frame(list(everyone.T[:-1]), None if like.by is None else everyone[:, -1])
        frame = frame.astype({name: pd.CategoricalDtype(like.levels[name]) for name in like.outcomes})
        return Simulation(recounted(like, everyone, sample), truth | {"everyone": frame})
