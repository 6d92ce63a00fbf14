"""`fit` and `load`: the two ways to a fitted model."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyro
import torch

from cobayes.data import Aggregates, InputError, Margins, Relation
from cobayes.data.core.errors import require_choice, require_count
from cobayes.inference.aggregates.results.copula import CopulaFit
from cobayes.inference.aggregates.results.crosstab import CrosstabFit
from cobayes.inference.aggregates.results.dirichlet import DirichletFit, fit_dirichlet
from cobayes.inference.blocks.fit import fit_blocks
from cobayes.inference.blocks.results.result import BlockFit
from cobayes.inference.core import specs, storage
from cobayes.inference.core.options import ConvergenceWarning, Options, Progress
from cobayes.inference.core.result import Fit
from cobayes.models import CopulaCooccurrence, Crosstab
from cobayes.models.families.block_model import BlockModel
from cobayes.models.families.pair_model import PairModel

_FAMILIES: list[tuple[type, type, Callable[..., Fit], type[Fit]]] = [
    (BlockModel, Relation, fit_blocks, BlockFit),
    (PairModel, Aggregates, fit_dirichlet, DirichletFit),
    (CopulaCooccurrence, Aggregates, CopulaFit.fit, CopulaFit),
    (Crosstab, Margins, CrosstabFit.fit, CrosstabFit),
]


def _family(model: Any) -> tuple[type, type, Callable[..., Fit], type[Fit]]:
    for family in _FAMILIES:
        if isinstance(model, family[0]):
            return family
    raise InputError(f"model must be an instance of a cobayes model, such as IRM(), not {model!r}.")


def _check_device(device: str | torch.device) -> str:
    try:
        kind = torch.device(device).type
    except RuntimeError:
        kind = None
    require_choice("device", kind or device, ["cpu", "cuda"])
    if kind == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"device={str(device)!r}, but this torch sees no GPU. Use device='cpu', or a CUDA build of torch."
        )
    return str(device)


def fit(
    model: Any,
    data: Any,
    *,
    method: str | None = None,
    seed: int = 0,
    restarts: int | None = None,
    guide: Any = None,
    optim: Any = None,
    max_steps: int | None = None,
    tolerance: float | None = None,
    batch_size: int | None = None,
    init: Fit | None = None,
    device: str | torch.device = "cpu",
    progress: bool = True,
) -> Any:
    """Fit a model to data. It stops by itself, and warns if it did not converge; Ctrl-C returns the fit so far.

    Parameters
    ----------
    model, data
        Neither is changed.
    method : {"vb", "svi", "map"}, optional
        By default, closed-form variational Bayes where the program is conjugate, and gradient SVI where it is not.
    seed : int
        The same seed gives the same result.
    restarts : int, optional
        How many starts to run.
    guide : optional
        For the continuous sites: an autoguide or its class, a function from a model to one, or a Pyro guide that
        takes the data.
    optim : pyro.optim.PyroOptim, optional
    max_steps : int, optional
        The most sweeps (block models) or gradient steps (others) of one start.
    tolerance : float, optional
        The least gain, for each entry, pair or record, that counts as progress.
    batch_size : int, optional
        Pairs or cells in a minibatch. The default grows with the data.
    init : Fit, optional
        An earlier fit to continue from.
    device : str
        ``"cpu"`` or ``"cuda"``, for the fitting. The result is on the CPU.
    progress : bool
        Whether to show a progress bar.

    Examples
    --------
    >>> from cobayes.models import IRM
    >>> data = IRM(max_clusters=2).simulate({"user": 30, "movie": 20}, seed=1).data
    >>> fit(IRM(), data, seed=0, progress=False).method
    'vb'
    """
    _, data_type, routine, _ = _family(model)
    if not isinstance(data, data_type):
        raise InputError(
            f"{type(model).__name__} is fitted to a cobayes.data.{data_type.__name__}, not a {type(data).__name__}."
        )
    require_choice("method", method, [None, "svi", "map", *(["vb"] if data_type is Relation else [])])
    require_count("seed", seed, 0)
    for name, count in (("restarts", restarts), ("max_steps", max_steps), ("batch_size", batch_size)):
        require_count(name, 1 if count is None else count)
    if tolerance is not None and not tolerance > 0:
        raise InputError(f"tolerance must be positive, not {tolerance!r}.")
    if optim is not None and not isinstance(optim, pyro.optim.PyroOptim):
        raise InputError(f"optim must come from pyro.optim, such as pyro.optim.Adam({{'lr': 0.05}}), not {optim!r}.")
    if guide is not None and method == "map":
        raise InputError("method='map' has its own guide. Leave out guide=, or use method='svi'.")
    model.validate()
    options = Options(
        method, int(seed), restarts, max_steps, tolerance, batch_size, guide, optim, init, _check_device(device)
    )
    options.progress = Progress(progress)
    try:
        result = routine(model.fresh(), data, options)
    finally:
        options.progress.close()
    if not result.converged:
        warnings.warn(result._convergence().message, ConvergenceWarning, stacklevel=2)
    return result


def load(path: str | Path, model: Any = None) -> Any:
    """Open a saved fit.

    Parameters
    ----------
    path
        The file that ``save`` wrote.
    model : optional
        The model that was fitted. It is needed only if it uses classes or functions of your own, which a file
        does not hold.
    """
    state = storage.read(path)
    saved = state["model"]
    if model is None:
        if saved["spec"] is None:
            raise InputError(
                f"{path} was fitted with your own {saved['needs']}, which a file does not hold. Build the model again "
                f"and pass it: load(path, model=...). It was:\n{saved['printed']}"
            )
        model = specs.rebuild(saved["spec"])
    result_type = _family(model)[3]
    if result_type.kind != state["kind"]:
        raise InputError(f"{path} holds a fit of {saved['name']}, not of {type(model).__name__}.")
    return result_type._unpack(model.fresh(), state)
