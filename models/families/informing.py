"""What informs a label's priors: a network on its features, and the implicit feedback of its presence."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from cobayes.data import InputError, Relation
from cobayes.data.core.errors import require_choice
from cobayes.models.core.distributions import Shifted, base_of, is_real, tensor

_HIDDEN = 32
_HELD: ContextVar[tuple[dict[str, Tensor] | None, dict[str, Tensor] | None]] = ContextVar("held", default=(None, None))


class PriorNetwork(nn.Module):
    """A copy of any network, and a linear layer from its output to a shift of one prior. The shift starts at 0."""

    def __init__(self, given: nn.Module | None, features: Tensor, shape: torch.Size) -> None:
        super().__init__()
        self.sizes = features.shape[1], shape
        default = nn.Sequential(nn.Linear(features.shape[1], _HIDDEN), nn.SiLU())
        self.body = (default if given is None else copy.deepcopy(given)).to(features.device, features.dtype).eval()
        try:
            with torch.no_grad():
                width = self.body(features[:1].expand(3, -1).clone()).reshape(3, -1).shape[1]
        except (RuntimeError, TypeError, AttributeError) as error:
            raise InputError(
                f"A network must map rows of encoded features, {features.shape[1]} numbers each here, to rows of "
                f"numbers. torch.nn.LazyLinear takes any width. ({error})"
            ) from error
        self.last = nn.Linear(width, math.prod(shape)).to(features.device, features.dtype)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.body(features.clone()).reshape(len(features), -1)).reshape(len(features), *self.sizes[1])


@contextmanager
def holding(shifts: dict[str, Tensor] | None, feedback: dict[str, Tensor] | None) -> Iterator[None]:
    """Inside it, the networks' shifts and the feedback are constants: taken from these dicts, or else left in them."""
    token = _HELD.set((shifts, feedback))
    try:
        yield
    finally:
        _HELD.reset(token)


def _held(kind: int, name: str, compute: Callable[[], Tensor]) -> Tensor:
    found = _HELD.get()[kind]
    if found is None:
        return compute()
    if name not in found:
        with torch.no_grad(), pyro.get_param_store().scope():
            found[name] = compute()
    return found[name]


def feedback_of(axis: str, compute: Callable[[], Tensor]) -> Tensor:
    """What each label's presence says of it, shape (labels, D). A closed form takes it at posterior means."""
    return _held(1, axis, compute)


def moved(prior: Any, shift: Tensor) -> Any:
    """A prior for each label: a real site's moved by ``shift``, and a positive one's multiplied by exp(shift)."""
    base = base_of(prior)
    if type(base) is dist.MultivariateNormal:
        return dist.MultivariateNormal(base.loc + shift, scale_tril=base._unbroadcasted_scale_tril)
    if type(base) is dist.Normal:
        return dist.Normal(base.loc + shift, base.scale).to_event(prior.event_dim)
    if type(base) is dist.Gamma:
        return dist.Gamma(base.concentration, base.rate * (-shift).exp()).to_event(prior.event_dim)
    if is_real(prior.support) and prior.event_dim == 1:
        return Shifted(prior, shift)
    link = [torch.distributions.biject_to(prior.support).inv]
    steps = [*link, dist.transforms.AffineTransform(shift, 1.0, event_dim=prior.event_dim), link[0].inv]
    return dist.TransformedDistribution(prior.expand(shift.shape[:1]), steps)


def prior_network(model: Any, relation: Relation, axis: str, shape: torch.Size) -> PriorNetwork:
    """An untrained network for one prior of an axis's labels."""
    given = model.network
    if isinstance(given, Mapping):
        for name in given:
            require_choice("The axis of network", name, relation.axes)
        names = (axis, *relation.shared) if axis in relation.shared else (axis,)
        given = next((given[name] for name in names if name in given), None)
    return PriorNetwork(given, tensor(relation.encoded_features[axis].to_numpy()[:1]), shape)


def feature_shift(model: Any, name: str, relation: Relation, axis: str, shape: torch.Size) -> Tensor:
    """What each label's features add to the prior of the site ``{axis}_{name}``. Each site has a network."""
    site = f"{axis}_{name}"

    def compute() -> Tensor:
        built, features = vars(model).setdefault("_networks", {}), tensor(relation.encoded_features[axis].to_numpy())
        if site not in built or built[site].sizes != (features.shape[1], shape):
            built[site] = prior_network(model, relation, axis, shape)
        return pyro.module(f"{site}_network", built[site], update_module_params=True)(features)

    return _held(0, site, compute)


def cluster_chances(model: Any, relation: Relation, axis: str, weights: Tensor) -> Tensor:
    """The prior of a label's cluster: the clusters' weights, tilted by the label's features if the axis has any."""
    if axis not in relation.features:
        return weights
    logits = weights.clamp(min=1e-300).log() + feature_shift(model, "cluster", relation, axis, weights.shape[-1:])
    return logits.softmax(-1).reshape(
        -1, *[1] * (len(relation.axes) - relation.axes.index(axis) - 1), weights.shape[-1]
    )
