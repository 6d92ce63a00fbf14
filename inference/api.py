"""The ways to a fitted model: `fit` it, bring your own guide or samples, or `load` it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pyro
import torch

from cobayes.data import Aggregates, InputError, Margins, Relation, Relations
from cobayes.data.case_table import CaseTable
from cobayes.data.core.errors import require_choice, require_count
from cobayes.inference.aggregates.results.areas import AreaFit
from cobayes.inference.aggregates.results.copula import CopulaFit
from cobayes.inference.aggregates.results.crosstab import CrosstabFit
from cobayes.inference.aggregates.results.dirichlet import DirichletFit
from cobayes.inference.aggregates.results.drawn import DrawnFit
from cobayes.inference.aggregates.results.small_areas import SmallAreaFit
from cobayes.inference.blocks.answers.case_fit import CaseFit
from cobayes.inference.blocks.answers.fit import BlockFit
from cobayes.inference.blocks.distributed.assembly import ShardFit
from cobayes.inference.blocks.distributed.sharding import Shard
from cobayes.inference.core import external
from cobayes.inference.core.driver import Driver, Options
from cobayes.inference.result import SAMPLERS, Fit
from cobayes.inference.saving import older_blocks, older_populations, specs, storage
from cobayes.models import AreaCrosstab, CopulaCooccurrence, Crosstab
from cobayes.models.core.isolation import isolated, users_params
from cobayes.models.core.settings import Configurable
from cobayes.models.core.tracing import find_coordinates
from cobayes.models.families.area_model import AreaModel
from cobayes.models.families.block_model import BlockModel
from cobayes.models.families.pair_model import PairModel
from cobayes.models.families.population_model import ItemModel, TableModel

_FAMILIES: list[tuple[type[Configurable], type, type[Fit]]] = [
    (BlockModel, Relation, BlockFit),
    (PairModel, Aggregates, DirichletFit),
    (ItemModel, Aggregates, CopulaFit),
    (TableModel, Margins, CrosstabFit),
    (AreaModel, Margins, AreaFit),
]
"""The base class of each family's models, the data that they take, and their result."""
_VARIANTS: dict[type[Fit], type[Fit]] = {BlockFit: CaseFit, CrosstabFit: SmallAreaFit}
"""The result that some data gets in place of its family's."""
_STAND_INS = {
    CopulaFit.kind: CopulaCooccurrence,
    CrosstabFit.kind: Crosstab,
    AreaFit.kind: AreaCrosstab,
    SmallAreaFit.kind: Crosstab,
}
"""These fits need no prior, so the shipped model can answer for one of the user's that observes the data alike."""


def _result_type(model: Any, *data: Any) -> type[Fit]:
    for base, data_type, result_type in _FAMILIES:
        if isinstance(model, base):
            if base is BlockModel and data and isinstance(data[0], Relations):
                data_type = Relations
            if data and not isinstance(data[0], data_type):
                given = type(data[0]).__name__
                raise InputError(
                    f"{type(model).__name__} is fitted to a cobayes.data.{data_type.__name__}, not a {given}."
                )
            model.validate()
            if data and isinstance(data[0], CaseTable):
                return CaseFit
            if data and base is TableModel and data[0].has_places:
                return SmallAreaFit
            return ShardFit if data and isinstance(data[0], Shard) else result_type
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
    chains: int | None = None,
    draws: int | None = None,
) -> Any:
    """Fit a model to data. It stops by itself, and warns if it did not converge; Ctrl-C returns the fit so far.

    Parameters
    ----------
    model, data
        Neither is changed.
    method : {"vb", "svi", "map", "nuts"}, optional
        A block model's default is closed-form variational Bayes where its program is conjugate, and else SVI. That
        of the others is SVI. ``"nuts"`` is Pyro's sampler, for the co-occurrence and crosstab models.
    seed : int
        The same seed gives the same result.
    restarts : int, optional
        How many starts to run. By default a block model stops after four if they agree.
    guide : optional
        For the continuous sites: an autoguide or its class, a function from a model to one, or a Pyro guide that
        takes the data.
    optim : pyro.optim.PyroOptim, optional
        A scheduler is stepped after each gradient step.
    max_steps : int, optional
        The most sweeps (block models) or gradient steps (others) of one start.
    tolerance : float, optional
        The least gain, for each entry, pair or record, that counts as progress.
    batch_size : int, optional
        Pairs, records or cells in a minibatch.
    init : Fit, optional
        An earlier fit to continue from.
    device : str
        ``"cpu"`` or ``"cuda"``, for the fitting. The result is on the CPU.
    progress : bool
        Whether to show a progress bar.
    chains, draws : int, optional
        A sampler's number of chains, which are its starts, and of draws to keep from each. For the copula and the
        crosstabs by SVI, the starts, and the draws of the guide to keep in all.

    Examples
    --------
    >>> from cobayes.models import IRM
    >>> data = IRM(max_clusters=2).simulate({"user": 30, "movie": 20}, seed=1).data
    >>> fit(IRM(), data, seed=0, progress=False).method
    'vb'
    """
    result_type = _result_type(model, data)
    require_choice("method", method, [None, "svi", "map", *result_type.methods])
    require_count("seed", seed, 0)
    counts = {"restarts": restarts, "max_steps": max_steps, "batch_size": batch_size, "chains": chains, "draws": draws}
    for name, count in counts.items():
        require_count(name, 1 if count is None else count)
    if tolerance is not None and not tolerance > 0:
        raise InputError(f"tolerance must be positive, not {tolerance!r}.")
    if optim is not None and not isinstance(optim, pyro.optim.PyroOptim):
        raise InputError(f"optim must come from pyro.optim, such as pyro.optim.Adam({{'lr': 0.05}}), not {optim!r}.")
    if guide is not None and method == "map":
        raise InputError("method='map' has its own guide. Leave out guide=, or use method='svi'.")
    if None not in (chains, restarts) and chains != restarts:
        raise InputError("A sampler's chains are its starts. Give chains= or restarts=, not both.")
    for_svi = {"guide": guide, "optim": optim, "batch_size": batch_size, "tolerance": tolerance}
    for_samplers = {} if issubclass(result_type, DrawnFit) else {"chains": chains, "draws": draws}
    unused = for_svi if method in SAMPLERS else for_samplers
    for name, value in (unused | ({"max_steps": max_steps} if method == "nuts" else {})).items():
        if value is not None:
            raise InputError(
                f"{name}= does not apply to {f'method={method!r}' if method else 'this fit'}. Leave it out."
            )
    starts, place = chains or restarts, _check_device(device)
    options = Options(method, int(seed), starts, max_steps, tolerance, batch_size, guide, optim, init, place, draws)
    return Driver(options, progress).run(lambda driver: result_type.fit(model.fresh(), data, driver)._sealed())


def from_guide(model: Any, data: Any, guide: Any, *, seed: int = 0) -> Any:
    """The full result of your own SVI loop on ``model.model``: its questions, ArviZ export and saving.

    It reads Pyro's param store once, and keeps 500 draws of the guide. A point guide gives a fit without intervals.

    Examples
    --------
    >>> from cobayes.models import IRM
    >>> model = IRM(max_clusters=2)
    >>> data = model.simulate({"user": 12, "movie": 9}, seed=1).data
    >>> svi = pyro.infer.SVI(model.model, model.guide, pyro.optim.Adam({"lr": 0.1}), pyro.infer.TraceEnum_ELBO(1, 2))
    >>> with pyro.get_param_store().scope():
    ...     losses = [svi.step(data) for _ in range(5)]
    ...     len(from_guide(model, data, model.guide).clusters("user"))
    12
    """
    return _from_own_run(model, data, "svi", seed, lambda _, store: [external.trained_draws(guide, data, store)])


def from_samples(model: Any, data: Any, samples: Mapping[str, Any], *, seed: int = 0) -> Any:
    """The full result of your own MCMC run on ``model.model``, from ``mcmc.get_samples(group_by_chain=True)``.

    Any ``pyro.param`` keeps its value in the param store. A block model also needs draws of its assignments, such as
    ``"user_cluster"``; those of one axis may be left out, as when they were enumerated.
    """
    return _from_own_run(model, data, "mcmc", seed, lambda sites, _: external.by_chain(samples, sites))


def _from_own_run(model: Any, data: Any, ran: str, seed: int, read: Callable[..., list[external.Draws]]) -> Any:
    result_type, store = _result_type(model, data), users_params()
    require_count("seed", seed, 0)
    with isolated(seed):
        own = model.fresh()
        program = result_type._program_of(own, data)
        sites, params = find_coordinates(program), external.trained_params(own, program, store)
        draws = read(sites, store)
        chains = [external.posterior_of(each, sites, params) for each in draws]
        return result_type._of_draws(own, data, chains, draws, chains[0].method(ran), int(seed))._sealed()


def load(path: str | Path, model: Any = None) -> Any:
    """Open a saved fit.

    Parameters
    ----------
    path
        The file that ``save`` wrote.
    model : optional
        The model that was fitted. It is needed only if it uses classes or functions of your own, which a file
        does not hold. A model that behaves otherwise than the fitted one is refused.
    """
    state = storage.read(path)
    if state.get("has_sites_only"):
        state = older_populations.with_todays_settings(state)
    saved = state["model"]
    if model is None and saved["spec"] is not None:
        model = specs.rebuild(saved["spec"])
    elif model is None and state["kind"] in _STAND_INS:
        model, state = _STAND_INS[state["kind"]](**state.get("settings", {})), state | {"is_stand_in": True}
    elif model is None:
        raise InputError(
            f"{path} was fitted with your own {saved['needs']}, which a file does not hold. Build the model again "
            f"and pass it: load(path, model=...). It was:\n{saved['printed']}"
        )
    result_type = _result_type(model)
    if (variant := _VARIANTS.get(result_type)) and state["kind"] == variant.kind:
        result_type = variant
    if result_type.kind != state["kind"]:
        raise InputError(f"{path} holds a fit of {saved['name']}, not of {type(model).__name__}.")
    with isolated(0):
        if "mean_weights" in state:
            model = older_blocks.with_saved_weights(model, state)
        if state["kind"] == "blocks":
            model = older_blocks.with_saved_sites(model, state)
        if state.get("has_sites_only"):
            return older_populations.opened(result_type, model.fresh(), state)
        return result_type._open(model.fresh(), state)
