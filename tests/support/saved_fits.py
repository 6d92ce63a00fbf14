"""Writes the saved fits that every later release must open. Run it once for each new format version, never again.

`questions.py` then records their answers. The arguments are the folder, and then
the names of any fits to write alone.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from planted import aggregates, blocks, census, drifting, fit, halves, knowledge, voters
from planted_areas import residents
from planted_effects import trips
from planted_tables import mixed_table

from cobayes import models
from cobayes.data import Margins, Relation, Relations
from cobayes.inference.blocks.distributed.assembly import assemble
from cobayes.inference.blocks.distributed.sharding import Shard


def answer(result):
    """A fit's main table."""
    if isinstance(result.data, Relations):
        return answer(result["traits"])
    if hasattr(result, "predict"):
        found = result.predict(result.data.cell_frame(np.arange(12) % np.array(result.data.shape)[:, None]))
        return found.drop(columns="value", errors="ignore")  # a table's, which is of mixed types
    return result.pairs() if hasattr(result, "pairs") else result.tables()


if __name__ == "__main__":
    relation, (many, truth) = blocks((16, 12))[0], blocks((60, 6))
    described = many.with_features(
        {"a": pd.DataFrame({"kind": truth["a"].astype(str), "x": range(60)}).rename_axis("a")}
    )
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    for name, (model, data) in {
        "irm": (models.IRM(max_clusters=3), relation),
        "continuous": (models.ContinuousIRM(max_clusters=3), relation),
        "student": (models.ContinuousIRM(likelihood=models.StudentT(), max_clusters=3), relation),
        "corrected": (models.CorrectedIRM(max_clusters=3), relation),
        "factor": (models.FactorIRM(max_clusters=3, affinities=2, tastes=2), relation),
        "covariates": (
            models.CorrectedIRM(max_clusters=3),
            Relation.from_frame(trips(1)[:300], ["row", "column"], ["value"], covariates=["distance"]),
        ),
        "features": (models.ContinuousIRM(max_clusters=3), described),
        "relations": (models.CorrectedIRM(max_clusters=4), Relations(halves(24)[0])),
        "dynamic": (
            models.DynamicIRM(max_clusters=3),
            Relation.from_frame(drifting(20, 2, 3)[0], ["a", "b", "t"], directed=False, time="t"),
        ),
        "sharded": (models.CorrectedIRM(max_clusters=3), Shard.of(relation, relation.labels["a"])),
        "table": (models.CorrectedIRM(max_clusters=4), Relation.from_table(mixed_table(60)[0])),
        "dirichlet": (models.DirichletCooccurrence(hidden=3), aggregates(20, 10, items=4)),
        "copula": (models.CopulaCooccurrence(factors=2, classes=16), aggregates(20, items=4)),
        "knowledge": (models.CopulaCooccurrence(factors=2, classes=16), knowledge(outside=False)),
        "outside": (models.CopulaCooccurrence(factors=2, classes=16), knowledge()),
        "areas": (models.AreaCrosstab(), Margins.from_population(voters(6), 30, by="area")),
        "small_areas": (
            models.Crosstab(factors=2, classes=16),
            Margins.from_population(residents(5, 40), 60, by="area", outcomes=["y0"]),
        ),
        "crosstab": (models.Crosstab(factors=2, classes=16), Margins.from_population(census(), 20)),
    }.items():
        if name not in (sys.argv[2:] or [name]):
            continue
        result = fit(model, data, restarts=1)
        result = assemble(result, include_data=False) if isinstance(data, Shard) else result
        result.save(Path(sys.argv[1]) / f"{name}.nc")
