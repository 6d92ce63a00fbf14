"""The module paths that released model files import. Users have copied those files, so the paths keep resolving."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "data.constraints": ["data.core.constraints"],
    "data.errors": ["data.core.errors"],
    "models.block_model": ["models.families.dense", "models.families.block_model"],
    "models.blocks": ["models.families.blocks"],
    "models.distributions": ["models.core.distributions"],
    "models.isolation": ["models.core.isolation"],
    "models.mean_field": ["models.core.mean_field", "models.core.tracing"],
    "models.networks": ["models.families.networks"],
    "models.offsets": ["models.likelihoods.offsets"],
    "models.pair_model": ["models.families.pair_model"],
    "models.pairs": ["models.families.pairs"],
    "models.priors": ["models.core.priors"],
    "models.settings": ["models.core.settings"],
    "models.simulation": ["models.core.simulation"],
    "models.wishart": ["models.core.wishart"],
}
"""Each old path under ``cobayes``, and the modules that hold its names today."""
_PREFIX = "cobayes."


class _Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.startswith(_PREFIX) and name[len(_PREFIX) :] in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for home in MOVED[module.__name__[len(_PREFIX) :]]:
            names = vars(importlib.import_module(_PREFIX + home))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("__")})


def forward_moved_modules() -> None:
    """Let the old paths be imported."""
    sys.meta_path.append(_Forwarder())
