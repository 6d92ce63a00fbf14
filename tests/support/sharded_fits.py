"""Run under torchrun, this fits each case over the ranks. The leader saves the fits to the folder that is named."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from planted import blocks, fit
from planted_ties import sparse_groups

from cobayes.data import InputError, Relation
from cobayes.models import IRM, Categorical, ContinuousIRM, CorrectedIRM, FactorIRM, NormalWishart, Poisson, StudentT


def noisy(rng, mean):
    return mean + 4 * rng.standard_normal(mean.shape)


def untidy():
    """Vectors with blanks, and unknown cells."""
    frame = blocks((50, 30), components=2, draw=noisy)[0].to_frame()
    frame.loc[::7, "y0"] = frame.loc[::10, "y1"] = np.nan
    return Relation.from_frame(frame[40:], ["a", "b"], ["y0", "y1"], frame[:40])


def with_rare_level():
    """Only the first row, and so only one rank, has the level 9."""
    relation = blocks(draw=lambda rng, mean: np.round(mean / 2 + rng.random(mean.shape)))[0]
    return replace(relation, values=np.vstack([[9.0], relation.values[1:]]))


def in_own_units():
    relation = blocks((90, 12), draw=noisy)[0]
    return replace(relation, values=relation.values * 3.0 ** relation.codes[1, :, None])


# Clusters are far fewer than labels. Otherwise k-means meets exact ties, which rounding breaks either way.
CASES = {
    "raised": lambda: (CorrectedIRM(max_clusters=2), blocks((70, 30), (4, 3))[0]),
    "untidy": lambda: (CorrectedIRM(max_clusters=6), untidy()),
    "own precisions": lambda: (CorrectedIRM(likelihood=NormalWishart(), max_clusters=4), untidy()),
    "factors": lambda: (FactorIRM(max_clusters=4, affinities=2, tastes=2), blocks(draw=noisy)[0]),
    "no absences": lambda: (ContinuousIRM(max_clusters=5), blocks(draw=noisy, absences=False)[0]),
    "tensor": lambda: (IRM(max_clusters=4), blocks((18, 16, 14), (3, 2, 2))[0]),
    "counts": lambda: (
        ContinuousIRM(likelihood=Poisson(), max_clusters=5),
        blocks(draw=lambda rng, mean: rng.poisson(mean + 3))[0],
    ),
    "grades": lambda: (
        CorrectedIRM(max_clusters=5),
        blocks(draw=lambda rng, mean: np.round(3 + mean / 2 + rng.standard_normal(mean.shape)).clip(1, 5))[0],
    ),
    "own units": lambda: (CorrectedIRM(max_clusters=5), in_own_units()),
    "levels": lambda: (ContinuousIRM(likelihood=Categorical(), max_clusters=5), with_rare_level()),
    "sparse": lambda: (CorrectedIRM(max_clusters=12), sparse_groups(2000, 2, columns=800, degree=5)[0]),
    "single precision": lambda: (ContinuousIRM(max_clusters=8), blocks((300, 150), (4, 3))[0]),
}


def shard_of(relation):
    import torch.distributed

    from cobayes.inference.blocks.distributed.sharding import Shard

    rows = relation.axes[0]
    own = relation.labels[rows][torch.distributed.get_rank() :: torch.distributed.get_world_size()]
    frame, unknown = (
        each[each[rows].isin(own)] for each in (relation.to_frame(), relation.cell_frame(relation.unknown))
    )
    options = {"labels": relation.labels | {rows: own}, "absences": relation.absences}
    return Shard.of(
        Relation.from_frame(frame, relation.axes, relation.value_names, unknown, **options), relation.labels[rows]
    )


if __name__ == "__main__":
    from cobayes.inference.blocks.distributed.assembly import assemble
    from cobayes.inference.blocks.distributed.sharding import joining_job

    folder = Path(sys.argv[1])
    with joining_job():
        for name, case in CASES.items():
            model, relation = case()
            if result := assemble(fit(model, shard_of(relation), restarts=1), include_data=name == "untidy"):
                result.save(folder / f"{name}.nc")
        try:
            fit(ContinuousIRM(likelihood=StudentT()), shard_of(relation))
        except InputError as error:
            (folder / "refusal.txt").write_text(str(error))
