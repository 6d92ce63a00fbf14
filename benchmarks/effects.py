"""The intervals of effects and of blocks, in simulations: python benchmarks/effects.py [part ...]."""

import numpy as np
import pandas as pd
from shared import main, means_of

from cobayes import models
from cobayes.analysis import adjusted_rand_index
from cobayes.data import Relation
from cobayes.inference import fit


def slope_trial(how: str, seed: int) -> dict[str, float]:
    from planted_effects import AXES, SLOPES, WithSlope, regression_error, trips

    frame = trips(100 + seed)
    if how == "a slope of one's own":
        frame["value"] -= SLOPES["distance"] * frame["distance"]
        model = WithSlope(ages=tuple(frame.groupby("row")["age"].first()))
        result = fit(model, Relation.from_frame(frame, AXES, ["value"]), restarts=1, progress=False)
        ends = {"age": np.quantile(result.to_arviz().posterior["slope"], [0.05, 0.95])}
    else:
        data = Relation.from_frame(frame, AXES, ["value"], covariates=list(SLOPES))
        table = fit(models.CorrectedIRM(), data, restarts=1, progress=False).effects()
        ends = dict(zip(table["covariate"], table[["effect_low", "effect_high"]].to_numpy(), strict=True))
    held = {f"{name} held": low <= SLOPES[name] <= high for name, (low, high) in ends.items()}
    return held | {"width of age, to a regression's": np.ptp(ends["age"]) / 3.29 / regression_error(frame)}


def slopes() -> pd.DataFrame:
    """90% intervals on 60 x 40 labels, for a covariate of the rows and one of the cells. One start."""
    return pd.concat(
        [means_of(slope_trial, ["covariates="], range(100)), means_of(slope_trial, ["a slope of one's own"], range(40))]
    )


def block_trial(model: str, signal: float, seed: int) -> dict[str, float]:
    from planted_ties import sparse_groups

    data, (truth, _) = sparse_groups(2000, signal, 100 + seed)
    result = fit(getattr(models, model)(), data, restarts=1, progress=False)
    groups = pd.crosstab(result.clusters("source")["cluster"].to_numpy(), truth).idxmax(axis=1)
    table, contrast = result.blocks().query("source_cluster <= target_cluster"), (signal / 7) ** 0.5
    is_within = groups[table["source_cluster"]].to_numpy() == groups[table["target_cluster"]].to_numpy()
    chances = np.where(is_within, 1 + 3 * contrast, 1 - contrast) * 7 / 2000
    is_held = (table["presence_low"] <= chances) & (chances <= table["presence_high"])
    return {"held": is_held.mean(), "clusters": len(groups)}


def blocks() -> pd.DataFrame:
    """90% intervals of the blocks' presence, on 2,000 nodes at a multiple of the Kesten-Stigum threshold."""
    return means_of(block_trial, ["CorrectedIRM", "IRM"], [2, 3], range(12))


def own_trial(spread: float, zeros: float, seed: int) -> dict[str, float]:
    from planted_effects import AXES, ZeroInflated, inflated_counts

    data = Relation.from_frame(inflated_counts(100 + seed, spread=spread, zeros=zeros), AXES, ["value"])
    result = fit(models.CorrectedIRM(likelihood=ZeroInflated()), data, restarts=2, progress=False)
    found = [result.clusters(axis) for axis in AXES]
    indices = [adjusted_rand_index(each["cluster"].to_numpy(), each["label"].to_numpy() % 3) for each in found]
    return {"clusters": np.mean([each["cluster"].nunique() for each in found]), "index": np.mean(indices)}


def own() -> pd.DataFrame:
    """A zero-inflated Poisson on 3 x 3 blocks, by the offsets' spread and the share of surplus zeros. Two starts."""
    return pd.concat([means_of(own_trial, [spread], [zeros], range(5)) for spread, zeros in ((0.5, 0.3), (0.8, 0.5))])


if __name__ == "__main__":
    main(slopes, blocks, own)
