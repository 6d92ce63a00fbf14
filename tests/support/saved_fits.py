"""Writes the saved fits that every later release must open. Run it once for each new format version, never again."""

import sys
from pathlib import Path

from planted import aggregates, blocks, census, fit

from cobayes import models
from cobayes.data import Margins


def answer(result):
    """The table that a release must reproduce from the file."""
    if hasattr(result, "predict"):
        return result.predict(result.data.to_frame()[list(result.data.axes)][:12])
    return result.pairs() if hasattr(result, "pairs") else result.tables()


if __name__ == "__main__":
    relation = blocks((16, 12))[0]
    for name, (model, data) in {
        "irm": (models.IRM(max_clusters=3), relation),
        "continuous": (models.ContinuousIRM(max_clusters=3), relation),
        "student": (models.ContinuousIRM(likelihood=models.StudentT(), max_clusters=3), relation),
        "corrected": (models.CorrectedIRM(max_clusters=3), relation),
        "dirichlet": (models.DirichletCooccurrence(hidden=3), aggregates(20, 10, items=4)),
        "copula": (models.CopulaCooccurrence(factors=2), aggregates(20, items=4)),
        "crosstab": (models.Crosstab(factors=2), Margins.from_population(census(), 20)),
    }.items():
        result = fit(model, data, restarts=1)
        result.save(Path(sys.argv[1]) / f"{name}.nc")
        answer(result).to_csv(Path(sys.argv[1]) / f"{name}.csv", index=False, float_format="%.8g")
