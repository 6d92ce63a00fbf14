"""Several relations in one program. Each samples its sites under its own name, and they share their clusterings."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from pyro.poutine.messenger import Messenger

from cobayes.data import Relation, Relations

Data = Relation | Relations
_OF_A_CLUSTERING = ("concentration", "sticks", "stickiness", "cluster")


def clustering_sites(axis: str) -> list[str]:
    """The sites that belong to an axis's clustering, and so to no one relation."""
    return [f"{axis}_{kind}" for kind in _OF_A_CLUSTERING]


class Names:
    """One relation's sites in the joint program: ``traits/presence``, but ``person_sticks``."""

    def __init__(self, data: Relations, name: str) -> None:
        self.prefix = name and f"{name}/"
        self.shared = {
            own: joint
            for axis in data[name].clusterings
            for own, joint in zip(clustering_sites(axis), clustering_sites(data.clustering_of[axis]), strict=True)
        }

    def __call__(self, site: str) -> str:
        return self.shared.get(site) or self.prefix + site

    def joint(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """A mapping by this relation's names, under the joint ones."""
        return {self(name): each for name, each in own.items()}

    def own(self, joint: Mapping[str, Any]) -> dict[str, Any]:
        """This relation's part of a mapping by joint name."""
        found = {name.removeprefix(self.prefix): each for name, each in joint.items() if name.startswith(self.prefix)}
        return found | {own: joint[name] for own, name in self.shared.items() if name in joint}


class _Scope(Messenger):
    """Gives sites, plates and parameters their joint names. A clustering's site is drawn once, and then reused."""

    def __init__(self, names: Names, drawn: dict[str, Any]) -> None:
        super().__init__()
        self._names, self._drawn = names, drawn

    def _pyro_sample(self, site: Any) -> None:
        site["name"] = self._names(site["name"])
        site["cond_indep_stack"] = tuple(
            frame._replace(name=self._names(frame.name)) for frame in site["cond_indep_stack"]
        )
        if site["name"] in self._drawn:
            site.update(value=self._drawn[site["name"]], done=True, stop=True)

    def _pyro_post_sample(self, site: Any) -> None:
        if site["name"] in self._names.shared.values():
            self._drawn[site["name"]] = site["value"]

    def _pyro_param(self, site: Any) -> None:
        site["name"] = self._names(site["name"])
        site["args"] = (site["name"], *site["args"][1:])


def scopes_of(data: Relations) -> dict[str, AbstractContextManager[Any]]:
    """For one run of the program, the context in which each relation samples its sites."""
    drawn: dict[str, Any] = {}
    return {name: _Scope(Names(data, name), drawn) if name else nullcontext() for name in data}
