"""Speed and memory, beside the peers: python benchmarks/speed.py [part ...], which `make bench` runs.

The parts import what they need themselves, since each measurement's new process imports this file again.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
from measuring import THREADS, medians, timed

TEN_MILLION = (100_000, 20_000, 1e7)


def _numbered_fold(*peers: str) -> tuple[pd.DataFrame, pd.DataFrame, tuple[int, ...]]:
    """Fold u1's ratings, its test cells and its shape, once these peers are known to be installed."""
    from cobayes.analysis.papers.irm import AXES, movielens_fold

    if missing := [name for name in peers if not importlib.util.find_spec(name)]:
        raise SystemExit(f"{missing[0]} is not installed. Run make bench, or install cobayes with its [bench] extra.")
    relation, test = movielens_fold(1)
    train, test = (
        each.assign(**{axis: relation.labels[axis].get_indexer(each[axis]) for axis in AXES})
        for each in (relation.to_frame().astype({"rating": int}), test)
    )
    return train, test, relation.shape


def recommending() -> pd.DataFrame:
    """Each tool's whole fit on fold u1."""
    import recommenders

    fold = _numbered_fold("myfm", "implicit")
    return pd.DataFrame({tool: medians(recommenders.fits, tool, *fold) for tool in recommenders.TOOLS}).T


def movielens() -> pd.DataFrame:
    """One start on fold u1."""
    import peers

    fold = _numbered_fold("sparsebm", "mmsbm", "numba")
    table = pd.DataFrame({tool: medians(peers.starts, tool, *fold) for tool in peers.TOOLS}).T
    rivals = {"sparsebm": "ContinuousIRM", "mmsbm": "CorrectedIRM", "mmsbm with numba": "CorrectedIRM"}
    return table.assign(**{"times ours": table["seconds"] / table.index.map(pd.Series(rivals).map(table["seconds"]))})


def sweep() -> pd.DataFrame:
    """Seconds for a sweep of ContinuousIRM at ten million entries, and for its six sparse x dense products alone."""
    import large_blocks

    return medians(large_blocks.sweeps, TEN_MILLION, 15).drop("peak GB").to_frame("median").T


def sizes() -> pd.DataFrame:
    """One start of ContinuousIRM from a DataFrame of planted blocks."""
    import large_blocks

    runs = {
        (1000, 200, 1e5): 3,
        (10_000, 2000, 1e6): 3,
        TEN_MILLION: 3,
        (1_000_000, 200_000, 1e8): 1,
        (1_000_000, 200_000, 1e7): 1,
    }
    rows = {size: medians(large_blocks.starts, "ContinuousIRM", size, count) for size, count in runs.items()}
    return pd.DataFrame(rows).T.rename_axis(["rows", "columns", "entries"])


def swapped() -> pd.DataFrame:
    """One start of other models at ten million entries."""
    import large_blocks

    names = list(large_blocks.MODELS)[1:]
    return pd.DataFrame({name: medians(large_blocks.starts, name, TEN_MILLION, 1) for name in names}).T


def ranks() -> pd.DataFrame:
    """cobayes cocluster on a CSV file of ten million entries, with the threads shared out among the ranks."""
    import large_blocks

    def environment(count: int) -> dict[str, str]:
        threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(THREADS // count))
        return os.environ | threads | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}

    return large_blocks.commands(TEN_MILLION, [1, 2], environment)


def pairs() -> pd.DataFrame:
    """200 films. The error is Eq. 11 as a ratio to independence. Algorithm 1's time is scaled up to 1,000 epochs."""
    import many_pairs

    names = ["Algorithm 1", *many_pairs.METHODS]
    table = pd.DataFrame({name: medians(many_pairs.films_200, name, 5) for name in names}).T
    return table.assign(**{"times faster": table["seconds"].iloc[0] / table["seconds"]})


def items() -> pd.DataFrame:
    """CopulaCooccurrence with many items, and with many people."""
    import many_pairs

    cases = {
        "1,682 films": (None, 1, 3),
        "the same, a million times the people": (None, 1e6, 3),
        "20,000 simulated items": (20_000, 1, 1),
    }
    return pd.DataFrame({name: medians(many_pairs.many_items, *case) for name, case in cases.items()}).T


def startup() -> pd.DataFrame:
    """Seconds until cobayes --help has answered."""
    command = [Path(sys.executable).with_name("cobayes"), "--help"]
    return pd.DataFrame({"seconds": [timed(subprocess.check_output, command)[1] for _ in range(9)]}).agg(["median"])


def gpu() -> pd.DataFrame:
    """One start at ten million entries on each device."""
    import large_blocks
    import torch

    if not torch.cuda.is_available():
        return pd.DataFrame({"device": ["this torch sees no GPU"]})
    cases = [(model, device) for model in ("ContinuousIRM", "CorrectedIRM") for device in ("cpu", "cuda")]
    return pd.DataFrame({case: medians(large_blocks.starts, case[0], TEN_MILLION, 3, case[1]) for case in cases}).T


if __name__ == "__main__":
    from shared import main

    main(movielens, recommending, sweep, sizes, swapped, ranks, pairs, items, startup, gpu)
