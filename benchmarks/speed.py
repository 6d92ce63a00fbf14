"""Speed and memory, beside the peers: python benchmarks/speed.py [part ...], which `make bench` runs.

The parts import what they need themselves, since each measurement's new process imports this file again.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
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
    """Our default fits, with all their starts, and one run of each peer, on fold u1."""
    import peers

    fold = _numbered_fold("sparsebm", "mmsbm", "numba")
    table = pd.DataFrame({tool: medians(peers.starts, tool, *fold) for tool in peers.TOOLS}).T
    rivals = {"sparsebm": "ContinuousIRM", "mmsbm": "CorrectedIRM", "mmsbm with numba": "CorrectedIRM"}
    return table.assign(**{"times ours": table["seconds"] / table.index.map(pd.Series(rivals).map(table["seconds"]))})


def small() -> pd.DataFrame:
    """CorrectedIRM's default fit on small data, and with likelihoods that have no closed form."""
    import small_fits

    return pd.DataFrame({case: medians(small_fits.fits, case) for case in small_fits.CASES}).T


def sweep() -> pd.DataFrame:
    """Seconds for a sweep of ContinuousIRM at ten million entries, and for its six sparse x dense products alone."""
    import large_blocks

    return medians(large_blocks.sweeps, TEN_MILLION, 15).drop("peak GB").to_frame("median").T


def sizes() -> pd.DataFrame:
    """One start from a DataFrame of planted blocks."""
    import large_blocks

    runs = [
        ("ContinuousIRM", (1000, 200, 1e5), 3),
        ("ContinuousIRM", (10_000, 2000, 1e6), 3),
        ("ContinuousIRM", TEN_MILLION, 3),
        ("CorrectedIRM", TEN_MILLION, 3),
        ("ContinuousIRM", (1_000_000, 200_000, 1e8), 1),
        ("ContinuousIRM", (1_000_000, 200_000, 1e7), 1),
    ]
    rows = {(model, *size): medians(large_blocks.starts, model, size, count) for model, size, count in runs}
    return pd.DataFrame(rows).T.rename_axis(["model", "rows", "columns", "entries"])


def swapped() -> pd.DataFrame:
    """One start of other models at ten million entries."""
    import large_blocks

    names = list(large_blocks.MODELS)[2:]
    return pd.DataFrame({(name, *TEN_MILLION): medians(large_blocks.starts, name, TEN_MILLION, 1) for name in names}).T


def network() -> pd.DataFrame:
    """Sparse networks of four groups, and graph-tool where it is installed."""
    import communities

    cases = [("default fit", 10_000), ("one start", 10_000), ("graph-tool", 10_000), ("one start", 1_000_000)]
    rows = {case: medians(communities.timings, *case) for case in cases if communities.can_run(case[0])}
    table = pd.DataFrame(rows).T
    ours = table.index.get_level_values(0) != "graph-tool"  # it has its own process
    return table.assign(**{"peak GB": table["peak GB"].where(ours)})


def reading() -> pd.DataFrame:
    """A CSV file of ten million entries, beside pandas."""
    import large_blocks

    return large_blocks.reading(TEN_MILLION, 3)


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


def growth() -> pd.DataFrame:
    """CopulaCooccurrence on simulated shoppers, by records and items."""
    import many_pairs

    sizes = [(200, 200), (2000, 200), (20_000, 200), (100_000, 200), (2000, 2000)]
    return pd.DataFrame({size: medians(many_pairs.growth, *size) for size in sizes}).T.rename_axis(["records", "items"])


def overlaps() -> pd.DataFrame:
    """CopulaCooccurrence with 2,500 known overlaps, by items. The error is of the other pairs."""
    import many_pairs

    return pd.DataFrame({items: medians(many_pairs.many_overlaps, items) for items in (80, 200)}).T


def saved() -> pd.DataFrame:
    """The demo's block model as a file."""
    from cobayes.analysis import demo

    result = demo.coclustering(progress=False)[0]
    with tempfile.TemporaryDirectory() as folder:
        result.save(path := Path(folder) / "fit.nc")
        return pd.DataFrame({"entries": [result.data.entries], "MB": path.stat().st_size / 1e6})


def startup() -> pd.DataFrame:
    """Seconds until cobayes --help has answered."""
    command = [Path(sys.executable).with_name("cobayes"), "--help"]
    return pd.DataFrame({"seconds": [timed(subprocess.check_output, command)[1] for _ in range(9)]}).agg(["median"])


def gpu() -> pd.DataFrame:
    """One start on each device at ten million entries, and on the GPU at a hundred million."""
    import large_blocks
    import torch

    if not torch.cuda.is_available():
        return pd.DataFrame({"device": ["this torch sees no GPU"]})
    places = [(TEN_MILLION, "cpu"), (TEN_MILLION, "cuda"), ((1_000_000, 200_000, 1e8), "cuda")]
    rows = {
        (model, size[2], device): medians(large_blocks.starts, model, size, 3, device)
        for model in ("ContinuousIRM", "CorrectedIRM")
        for size, device in places
    }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    from shared import main

    main(
        movielens,
        recommending,
        small,
        sweep,
        sizes,
        swapped,
        network,
        reading,
        ranks,
        pairs,
        items,
        growth,
        overlaps,
        saved,
        startup,
        gpu,
    )
