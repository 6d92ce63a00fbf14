"""The base of models and likelihoods: priors that can be set by keyword, in a subclass, or in the file."""

import copy
import inspect
import re
from abc import ABC
from typing import Any, Self, dataclass_transform

import pandas as pd
import torch
from torch.distributions import Distribution

from cobayes.data.core import pages
from cobayes.data.core.errors import with_near_matches
from cobayes.models.core.distributions import as_double, base_of
from cobayes.models.core.isolation import current_device


@dataclass_transform(kw_only_default=True)
class Configurable(ABC):  # noqa: B024 (its subclasses state the abstract methods)
    """Every annotated class attribute is a keyword argument, and its value there is the default.

    Unlike with a dataclass, a subclass changes a default by plain assignment.
    """

    def __init__(self, **settings: Any) -> None:
        names = self.setting_names()
        unknown = [name for name in settings if name not in names]
        if unknown:
            raise TypeError(
                f"{type(self).__name__} has no setting {with_near_matches(unknown, names)}. "
                f"Its settings are {', '.join(names) or 'none'}."
            )
        for name in names:
            setattr(self, name, as_double(settings.get(name, inspect.getattr_static(type(self), name, None))))
        self.validate()

    def __init_subclass__(cls) -> None:
        if cls.__init__ is Configurable.__init__:
            keyword = inspect.Parameter.KEYWORD_ONLY
            cls.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
                [inspect.Parameter(name, keyword, default=getattr(cls, name, None)) for name in cls.setting_names()]
            )

    @classmethod
    def setting_names(cls) -> list[str]:
        """The keyword arguments of this class."""
        declared = [item for base in cls.__mro__ for item in inspect.get_annotations(base).items()]
        return list(dict.fromkeys(name for name, kind in declared if "ClassVar" not in str(kind) and name[0] != "_"))

    def settings(self) -> dict[str, Any]:
        """The value of each keyword argument."""
        return {name: getattr(self, name, None) for name in self.setting_names()}

    def fresh(self) -> Self:
        """A private copy, on the current device, without anything that an earlier use has built."""
        other = copy.copy(self)
        vars(other).pop("_networks", None)
        modules = dict(inspect.getmembers_static(other, lambda value: isinstance(value, torch.nn.Module)))
        vars(other).update({name: _private(value) for name, value in (modules | vars(other)).items()})
        return other

    def validate(self) -> None:  # noqa: B027
        """Raise `InputError` for a setting that cannot be used."""

    def _overview(self) -> list[pages.Part]:
        settings = [
            (name, re.sub(r",?\n *(?=\))|(?<=\()\n *", "", describe(value))) for name, value in self.settings().items()
        ]
        shown = [(name, "not set" if text == "None" else text) for name, text in settings]
        summary = (type(self).__doc__ or "").strip().partition("\n\n")[0]
        return [*filter(None, [summary]), pages.table(pd.DataFrame(shown, columns=["setting", "value"]), most=99)]

    def _repr_html_(self) -> str:
        return pages.page(type(self).__name__, {"": self._overview()})

    def __repr__(self) -> str:
        lines = [f"    {name}={describe(value)},".replace("\n", "\n    ") for name, value in self.settings().items()]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"]) if lines else f"{type(self).__name__}()"


def _private(value: Any) -> Any:
    if isinstance(value, Configurable):
        return value.fresh()
    if isinstance(value, dict) and any(isinstance(each, Configurable) for each in value.values()):
        return {name: _private(each) for name, each in value.items()}
    value = as_double(value if isinstance(value, Distribution) else copy.deepcopy(value))
    if isinstance(value, torch.nn.Module):
        if _in_own_precision not in value._forward_pre_hooks.values():
            value.register_forward_pre_hook(_in_own_precision)
        return value.to(current_device()).eval()
    return value


def _in_own_precision(module: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Programs run in float64, and a user's module was most likely built in float32."""
    dtype = next((each.dtype for each in module.parameters()), torch.float64)
    return tuple(each.to(dtype) if torch.is_tensor(each) and each.is_floating_point() else each for each in inputs)


def describe(value: Any) -> str:
    """A setting or a prior on one line, such as ``Beta(0.1, 0.1)``."""
    if isinstance(value, torch.Tensor):
        flat = value.detach().reshape(-1)
        shown = flat[:1] if bool((flat == flat[0]).all()) else flat
        text = ", ".join(f"{float(number):.4g}" for number in shown[:4]) + (", ..." if len(shown) > 4 else "")
        return text if len(shown) == 1 else f"[{text}]"
    if isinstance(value, Distribution):
        value = base_of(value)
        return f"{type(value).__name__}({', '.join(describe(part) for part in arguments(value).values())})"
    if isinstance(value, torch.nn.Module):
        return type(value).__name__ + "(...)"
    return repr(value)


def arguments(distribution: Distribution) -> dict[str, Any]:
    """The constructor arguments that a distribution keeps, without alternative forms of the same one."""
    parameters = inspect.signature(type(distribution).__init__).parameters
    names = [name for name in parameters if name != "validate_args" and hasattr(distribution, name)]
    alternatives = [name for name in names if parameters[name].default is None]
    return {name: getattr(distribution, name) for name in names if name not in alternatives[1:]}
