"""What goes with a program for many areas' tables: reading those from it, and whole populations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.counts.rounding import whole_tables
from cobayes.data.core.errors import listing, require_memory
from cobayes.data.core.parsing import whole_people
from cobayes.models.core.distributions import unmasked
from cobayes.models.core.isolation import generator, isolated
from cobayes.models.core.simulation import Simulation
from cobayes.models.core.tracing import read_site
from cobayes.models.distributions.area_tables import Surveyed, raked
from cobayes.models.distributions.areas import Areas
from cobayes.models.families.record_model import RecordModel


class AreaModel(RecordModel):
    """A program that observes the areas' ``margins``, and a survey's ``levels`` from their tables."""

    observed = "levels"
    given: Any = None
    _record_type = Surveyed

    def _require_uses(self, data: Margins) -> None:
        if pd.api.types.is_list_like(self.given):
            raise InputError(f"given names one variable, from {listing(data.variables)}, not {self.given!r}.")
        Areas.of(data, self.given)
        if len(data.shape) > 2 and not len(data.records):
            raise InputError(
                f"Without a survey, the areas' margins can relate two variables, and these are {len(data.shape)}: "
                f"{listing(data.variables)}. Keep two of them, or give records."
            )
        super()._require_uses(data)

    def simulate(
        self, like: Margins, *, records: int | None = None, given: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Simulation[Margins]:
        """Draw areas with the given variable's counts of ``like``; ``truth["everyone"]`` holds all their people."""
        with isolated(seed), torch.no_grad():
            model, like = self.fresh(), like.replace(outside=False)
            sites, truth = model._prior_draw(like, given)
            areas, counts = Areas.of(like, model.given), like.area_counts.copy()
            others = np.concatenate([np.arange(like.shape[axis]) + sum(like.shape[:axis]) for axis in areas.axes[1:]])
            counts[np.ix_(areas.kept, others)] = (
                unmasked(read_site(lambda: model.model(like), "margins", sites)["fn"]).sample().numpy()
            )
            people, drawn = model._records_at(model._blank(like), sites), like.replace(area_counts=counts)
            own_areas = Areas.of(drawn, like.variables[areas.axes[0]])
            everyone = whole_population(drawn, own_areas, people.logits, float(people.correlation))
        size = len(like.records) if records is None else records
        sample = Margins.from_population(everyone, size, seed=seed, by=like.by, features=like.area_features)
        return Simulation(sample, truth | {"everyone": everyone})


def whole_population(data: Margins, areas: Areas, logits: Tensor, correlation: float) -> pd.DataFrame:
    """A row for each person, in tables that stray from these odds ratios, and meet every area's margins."""
    require_memory(
        8.0 * data.population * (3 + len(data.shape)), f"A population of {data.population:,.0f}", "Fit fewer areas"
    )
    mean, inflation = raked(logits, areas), 1 + correlation * areas.sizes[:, None, None]
    shapes = (mean + 1) / inflation  # rounding to whole people gives the smallest cells their chance
    strays = torch.distributions.Gamma(shapes, shapes).sample().clamp(min=1e-6).log()
    expected = raked(logits + strays, areas).numpy()
    margins = np.split(torch.cat([areas.rows, areas.columns], 1).numpy(), np.cumsum(areas.shape)[:-1], axis=1)
    scale = (areas.sizes.round() / areas.sizes).numpy()[:, None]
    margins = [each if (each % 1 == 0).all() else np.array(list(map(whole_people, each * scale))) for each in margins]
    tables = areas.in_data_order(whole_tables(expected, areas.design.numpy(), np.hstack(margins), generator()))
    area, *codes = (each.repeat(tables[tables > 0]) for each in tables.nonzero())
    return data.people_frame(codes, areas.kept[area])
