"""A model's class and settings as plain values, so that the shipped models load without running any stored code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch

from cobayes import models
from cobayes.models.core.settings import Configurable, arguments


class _OwnCodeError(Exception):
    """A setting is the user's own class or function."""


def _shipped(name: str, is_prior: bool = False) -> Any:
    """Pyro and cobayes both have a ``StudentT``, a ``Poisson`` and others."""
    if name in models.__all__ and not is_prior:
        return getattr(models, name)
    kind = getattr(dist, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, dist.Distribution) else None


def _describe(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str | np.generic | np.ndarray | torch.Tensor):
        return value
    if isinstance(value, list | tuple):
        return [_describe(part) for part in value]
    if isinstance(value, Mapping):
        return {"mapping": {key: _describe(part) for key, part in value.items()}}
    name = type(value).__name__
    is_prior = _shipped(name, True) is type(value)
    if not is_prior and _shipped(name) is not type(value):
        raise _OwnCodeError(name)
    if isinstance(value, Configurable):
        extra = [key for key in vars(value) if key not in value.setting_names() and not key.startswith("_")]
        if extra:
            raise _OwnCodeError(f"{name}.{extra[0]}")
        settings = value.settings()
    elif isinstance(value, dist.Independent):
        settings = {"base_distribution": value.base_dist, "reinterpreted_batch_ndims": value.reinterpreted_batch_ndims}
    elif isinstance(value, dist.TransformedDistribution) and name == "TransformedDistribution":
        raise _OwnCodeError(name)
    else:
        settings = arguments(value)
    return {"class": name, "is_prior": is_prior, "settings": {key: _describe(part) for key, part in settings.items()}}


def describe_model(model: Configurable) -> dict[str, Any]:
    """The model's name and printed form, and either its settings or the user's own code that it needs."""
    described: dict[str, Any] = {"name": type(model).__name__, "printed": repr(model), "spec": None, "needs": None}
    try:
        described["spec"] = _describe(model)
        rebuild(described["spec"])
    except _OwnCodeError as error:
        described["needs"] = str(error)
    except (TypeError, ValueError):
        described |= {"spec": None, "needs": "priors"}
    return described


def rebuild(spec: Any) -> Any:
    """The model that a spec describes."""
    if isinstance(spec, list):
        return [rebuild(part) for part in spec]
    if not isinstance(spec, dict):
        return spec
    if "mapping" in spec:
        return {key: rebuild(part) for key, part in spec["mapping"].items()}
    return _shipped(spec["class"], spec.get("is_prior", False))(
        **{key: rebuild(part) for key, part in spec["settings"].items()}
    )
