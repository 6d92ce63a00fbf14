"""Block models on planted data of up to a hundred million entries."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from measuring import peak_gigabytes, timed
from synthetic import CLUSTERS, planted_blocks

from cobayes import models
from cobayes.analysis import adjusted_rand_index
from cobayes.data import Relation, Relations, read_relation
from cobayes.inference import fit

AXES = ["row", "column"]
MODELS = {
    "ContinuousIRM": models.ContinuousIRM,
    "CorrectedIRM": models.CorrectedIRM,
    "FactorIRM": models.FactorIRM,
    "ContinuousIRM, StudentT": lambda: models.ContinuousIRM(likelihood=models.StudentT()),
    "CorrectedIRM, StudentT": lambda: models.CorrectedIRM(likelihood=models.StudentT()),
}


def _recovery(clusters: dict[str, pd.DataFrame], truth: list[np.ndarray]) -> dict[str, float]:
    return {
        f"{axis} ARI": adjusted_rand_index(found["cluster"].to_numpy(), true[found["label"]])
        for (axis, found), true in zip(clusters.items(), truth, strict=True)
    }


def starts(model: str, size: tuple[int, int, float], count: int, device: str = "cpu") -> list[dict[str, float]]:
    """One start for each seed, from a DataFrame in random order that stays in memory."""
    frame, truth = planted_blocks(*size)

    def start(seed: int) -> dict[str, float]:
        relation, reading = timed(Relation.from_frame, frame, AXES, ["value"])
        result, fitting = timed(fit, MODELS[model](), relation, restarts=1, seed=seed, device=device, progress=False)
        times = {"seconds": reading + fitting, "of which from_frame": reading, "sweeps": len(result.history)}
        return times | _recovery({axis: result.clusters(axis) for axis in AXES}, truth)

    return [start(seed) for seed in range(count)]


def sweeps(size: tuple[int, int, float], count: int) -> list[dict[str, float]]:
    """A sweep of ContinuousIRM and its bare products in turn: 1, the value and its square, along each axis."""
    from cobayes.inference.blocks.plan import Plan
    from cobayes.inference.blocks.program.program import Program
    from cobayes.inference.blocks.sparse.observations import Observations
    from cobayes.inference.blocks.state import State
    from cobayes.inference.core.driver import Options
    from cobayes.models.core.isolation import isolated

    relation, products = Relation.from_frame(planted_blocks(*size)[0], AXES, ["value"]), []
    for own, other in ((0, 1), (1, 0)):
        order = np.argsort(relation.codes[own], kind="stable")
        offsets = torch.tensor(np.searchsorted(relation.codes[own, order], range(size[own])), dtype=torch.int32)
        values, dense = torch.tensor(relation.values[order, 0]).float(), torch.rand(size[other], CLUSTERS)
        indices = torch.tensor(relation.codes[other, order])
        products += [(indices, dense, offsets, weights) for weights in (None, values, values**2)]

    def bare() -> None:
        for *arguments, weights in products:
            torch.nn.functional.embedding_bag(*arguments, mode="sum", per_sample_weights=weights)

    runs = []
    with isolated(0):
        plan = Plan(Program(models.ContinuousIRM(), relation), Observations(relation), Options())
        start = {
            axis: torch.rand(labels, CLUSTERS).float().mul(9).softmax(1)
            for axis, labels in zip(AXES, size, strict=False)
        }
        state = State(Relations.of(relation), start, {"": plan.part(plan.search.values(), {})}).global_step().sweep()
        for _ in range(count):
            (state, sweep), (_, product) = timed(lambda: state.global_step(state.local_step())), timed(bare)
            runs.append({"sweep": sweep, "bare products": product, "ratio": sweep / product})
    return runs


def reading(size: tuple[int, int, float], count: int) -> pd.DataFrame:
    """Seconds to read a CSV file: by pandas with its labels as numbers and as text, and into a relation."""
    with tempfile.TemporaryDirectory() as folder:
        planted_blocks(*size)[0].round(4).to_csv(path := Path(folder) / "cells.csv", index=False)
        readers = {
            "read_csv": lambda: pd.read_csv(path),
            "read_csv, labels as text": lambda: pd.read_csv(path, dtype=dict.fromkeys(AXES, str)),
            "read_relation": lambda: read_relation(path, AXES, ["value"]),
        }
        runs = [{name: timed(read)[1] for name, read in readers.items()} for _ in range(count)]
    return pd.DataFrame(runs).median().to_frame("seconds")


def _rank(arguments: list[str]) -> None:
    """The command, followed by its process's peak memory."""
    from cobayes.cli.app import app

    app(arguments, standalone_mode=False)
    sys.stdout.write(f"peak {peak_gigabytes()}\n")


def commands(size: tuple[int, int, float], rank_counts: list[int], environment: Any) -> pd.DataFrame:
    """``cobayes cocluster`` from a CSV file to its result folder, as one process and under torchrun."""
    (frame, truth), rows = planted_blocks(*size), {}
    with tempfile.TemporaryDirectory() as folder:
        frame.round(4).to_csv(Path(folder) / "cells.csv", index=False)
        for ranks in rank_counts:
            job = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
            options = (
                f"cocluster cells.csv --axes row,column --values value --model continuous --restarts 1 --out {ranks}"
            )
            command = [sys.executable, *(job if ranks > 1 else []), str(Path(__file__).resolve()), *options.split()]
            done, seconds = timed(subprocess.check_output, command, cwd=folder, env=environment(ranks), text=True)
            peaks = [float(line.split()[1]) for line in done.splitlines() if line.startswith("peak ")]
            clusters = pd.read_csv(Path(folder) / str(ranks) / "clusters.csv").set_index("axis")
            found = _recovery({axis: clusters.loc[axis] for axis in AXES}, truth)
            rows[ranks] = {"seconds": seconds, "largest peak GB": max(peaks), "smallest peak GB": min(peaks)} | found
    return pd.DataFrame(rows).T.rename_axis("ranks")


if __name__ == "__main__":
    _rank(sys.argv[1:])
