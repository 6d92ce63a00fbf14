"""The base of every model, with what it shows of itself."""

import inspect
from abc import abstractmethod
from typing import Any

import pyro
from pyro.poutine.messenger import Messenger

from cobayes.data.core import pages
from cobayes.models.core.handlers import draw_by_draw
from cobayes.models.core.isolation import isolated
from cobayes.models.core.settings import Configurable


class _WithoutColons(Messenger):
    """To Graphviz, a colon in a name begins a port."""

    def _pyro_sample(self, site: Any) -> None:
        site["name"] = site["name"].replace(":", "\N{RATIO}")


class Model(Configurable):
    """Its method ``model(data)`` is a Pyro program."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in ("model", "guide"):
            if inspect.isfunction(vars(cls).get(name)):
                setattr(cls, name, draw_by_draw(vars(cls)[name]))

    @abstractmethod
    def model(self, data: Any, /) -> None:
        """The whole program."""

    def render(self, data: Any) -> Any:
        """The program's graph for this data, as a ``graphviz.Digraph``, which a notebook draws.

        It needs the ``graphviz`` package and, to be drawn, Graphviz's program ``dot``.
        """
        try:
            import graphviz  # noqa: F401
        except ImportError as error:
            raise ImportError("render needs graphviz: install cobayes with its [graph] extra, and Graphviz.") from error
        with isolated(0):
            return pyro.render_model(
                _WithoutColons()(self.fresh().model), (self._enough_of(data),), render_distributions=True
            )

    def _enough_of(self, data: Any) -> Any:
        """Data that gives the program the same sites, and is cheap to run it on."""
        return data

    def _repr_html_(self) -> str:
        calls = ["model.priors(data)"] * hasattr(self, "priors") + ["model.render(data)", "result = fit(model, data)"]
        return pages.page(type(self).__name__, {"": self._overview(), "Try next": [pages.code(*calls)]})
