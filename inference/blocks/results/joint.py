"""A block model fitted to several relations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import InputError, Relation, Relations
from cobayes.data.core.errors import listing, require_choice
from cobayes.inference.blocks.places import Place, places_of
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.results.clusters import ClusterFit
from cobayes.inference.blocks.results.external import joint_restart_of
from cobayes.inference.blocks.results.result import BlockFit, Features
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.report import Figure
from cobayes.inference.core.result import question
from cobayes.models.core.tracing import Coordinates, find_coordinates
from cobayes.models.families.block_model import parts_of, sample_stories, taken
from cobayes.models.families.linking import scopes_of


@dataclass(eq=False, repr=False)
class JointFit(ClusterFit):
    """A fit to `Relations`. ``result["traits"]`` is one relation's `BlockFit`, with the joint clusters, for plots.

    Questions about cells take ``relation=``, which may be left out where only one has the axes that are named.
    """

    data: Relations

    kind = "relations"

    @classmethod
    def _program_of(cls, model: Any, data: Any) -> Callable[[], Any]:
        return partial(sample_stories, model, taken(model, data))

    @classmethod
    def _of_draws(
        cls, model: Any, data: Any, chains: list[Posterior], others: list[Any], method: str, seed: int
    ) -> Self:
        data = taken(model, data)
        return cls(model, data, method, seed, list(map(partial(joint_restart_of, model, data), chains, others)))

    @cached_property
    def _parts(self) -> dict[str, BlockFit]:
        def own(place: Place, restart: Restart) -> Restart:
            posterior = Posterior(place.own(restart.posterior), place.own(restart.posterior.params))
            attending = {
                axis: restart.attending[self._owner(axis)]
                for axis in place.relation.clusterings
                if axis in place.relation.moving and restart.attending
            }
            unmerged = restart.unmerged and own(place, restart.unmerged)
            return Restart(place.shares(restart.responsibilities), posterior, restart.run, unmerged, attending)

        return {
            place.name: BlockFit(
                model.fresh(), relation, self.method, self.seed, [own(place, each) for each in self.restarts]
            )
            for place, (model, relation) in zip(
                places_of(self.data), parts_of(self.model, self.data).values(), strict=True
            )
        }

    def __getitem__(self, relation: str) -> BlockFit:
        require_choice("relation", relation, self.data)
        return self._parts[relation]

    def _leading(self, axis: str) -> BlockFit:
        return self[self.data.leader(self._owner(axis))]

    def _chosen(self, relation: str | None, fits: Callable[[Relation], bool] = lambda _: True) -> BlockFit:
        if relation is None:
            if len(fitting := [name for name, each in self.data.items() if fits(each)]) != 1:
                raise InputError(f"Say which relation is meant, with relation=: {listing(fitting or self.data, 12)}.")
            (relation,) = fitting
        return self[relation]

    def _of_cells(self, relation: str | None, cells: Any) -> BlockFit:
        return self._chosen(relation, lambda each: set(each.moving or each.axes) <= set(getattr(cells, "columns", ())))

    def _figures(self, level: float) -> dict[str, Figure]:
        return {
            f"{name}-{kind}": figure._replace(caption=f"{name}. {figure.caption}")
            for name, part in self._parts.items()
            for kind, figure in part._figures(level).items()
        }

    def _calls(self) -> list[str]:
        name = next(iter(self.data))
        return [*super()._calls(), f"result[{name!r}].blocks()", f"analysis.plot_blocks(result[{name!r}])"]

    def _witness(self) -> None:
        for scope, (model, relation) in zip(
            scopes_of(self.data).values(), parts_of(self.model, self.data).values(), strict=True
        ):
            program = Program(model, relation).released(networks=True)
            with scope:
                program.witness()

    def _kept_sites(self) -> Mapping[str, Coordinates]:
        return find_coordinates(partial(sample_stories, self.model, self.data))

    def param(self, name: str) -> Tensor:
        """The trained value of one relation's ``pyro.param``, as ``"traits/name"``."""
        require_choice("name", name, self._posteriors[0].params)
        relation, _, own = name.partition("/")
        return self[relation].param(own)

    @question
    def predict(
        self, cells: pd.DataFrame, level: float | None = 0.9, *, relation: str | None = None, features: Features = None
    ) -> pd.DataFrame:
        """See `BlockFit.predict`. A label that only another relation lists has the cluster that it got there."""
        return self._of_cells(relation, cells).predict(cells, level, features=features)

    @question
    def log_score(self, cells: pd.DataFrame, *, relation: str | None = None, features: Features = None) -> pd.Series:
        """See `BlockFit.log_score`."""
        return self._of_cells(relation, cells).log_score(cells, features=features)

    @question
    def forecast(
        self, cells: pd.DataFrame | None = None, level: float | None = 0.9, *, k: int = 100, relation: str | None = None
    ) -> pd.DataFrame:
        """See `BlockFit.forecast`."""
        return self._of_cells(relation, cells).forecast(cells, level, k=k)

    def blocks(self, level: float = 0.9, *, relation: str | None = None) -> pd.DataFrame:
        """See `BlockFit.blocks`."""
        return self._chosen(relation).blocks(level)

    def factors(self, axis: str, *, relation: str | None = None) -> pd.DataFrame:
        """See `BlockFit.factors`. Each relation has its own."""
        return self._chosen(relation, lambda each: axis in each.axes).factors(axis)

    def recommend(self, label: Any, k: int = 10, *, relation: str | None = None, **options: Any) -> pd.DataFrame:
        """See `BlockFit.recommend`."""
        return self._chosen(relation).recommend(label, k, **options)

    @question
    def to_arviz(
        self,
        cells: pd.DataFrame | None = None,
        *,
        draws: int = 500,
        restarts: bool = False,
        relation: str | None = None,
    ) -> Any:
        """See `BlockFit.to_arviz`: for one relation or its cells, or by default for all.

        A relation's own variables then begin with its name, and ``log_likelihood`` has the cells of all.
        """
        if relation is not None or cells is not None:
            return self._of_cells(relation, cells).to_arviz(cells, draws=draws, restarts=restarts)
        exports = {name: part._export(None, restarts) for name, part in self._parts.items()}
        coords: dict[str, Any] = {}

        def groups(number: int, count: int) -> Groups:
            joined: Groups = {}
            scores = []
            for place, (chosen, _) in zip(places_of(self.data), exports.values(), strict=True):
                found = chosen.groups(self[place.name].restarts[number], count)
                scores.append(found.pop("log_likelihood")["observation"][1])
                _add_part(joined, coords, place, found, chosen.coords)
            coords["cell"] = np.concatenate([f"{name}: " + each.coords["cell"] for name, (each, _) in exports.items()])
            return joined | {"log_likelihood": {"observation": (["cell"], torch.cat(scores, 1))}}

        measures = (f"{name}: {each.attrs['log_likelihood']['measure']}" for name, (each, _) in exports.items())
        attrs = next(iter(exports.values()))[0].attrs
        attrs = attrs | {"log_likelihood": attrs["log_likelihood"] | {"measure": "; ".join(measures)}}
        chains = range(len(self.restarts) if restarts else 1)
        return self._to_arviz(draws, sum(size for _, size in exports.values()), chains, groups, coords, attrs)

    def extend(self, *_: Any, **__: Any) -> NoReturn:
        """Refused: new labels join several relations by a refit."""
        raise InputError("A fit of several relations takes new labels by a refit. Add them, and pass init=result.")

    assign = extend

    def _spread(self) -> dict[str, float]:
        return {f"{name} {what}": each for name, part in self._parts.items() for what, each in part._spread().items()}

    def _notes(self) -> list[Finding]:
        return [
            replace(each, topic=f"{each.topic} of {name}")
            for name, part in self._parts.items()
            for each in part._notes()
        ]

    def _pack(self, include_data: bool) -> dict[str, Any]:
        data = {
            name: {field.name: getattr(each, field.name) for field in fields(each)} for name, each in self.data.items()
        }
        return super()._pack(include_data) | {"data": data}

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        data = Relations._of_parts({name: Relation(**each) for name, each in state["data"].items()})
        return cls(model, data, *cls._unpacked(model, data, state))


def _add_part(joined: Groups, coords: dict[str, Any], place: Place, found: Groups, own: Mapping[str, Any]) -> None:
    """One relation's export joins the others'. A clustering's variables keep their names, and come from its leader."""
    kinds = ("weights", "assignment", "cluster_count", "concentration", "stickiness")
    of_clusterings = {f"{axis}_{kind}": axis for axis in place.relation.clusterings for kind in kinds}
    for group, variables in found.items():
        for name, (dims, values) in variables.items():
            if of_clusterings.get(name) not in place.borrowed:
                prefix = "" if name in of_clusterings else f"{place.name}/"
                joined.setdefault(group, {})[prefix + name] = [prefix + dim for dim in dims], values
                coords.update({prefix + dim: own[dim] for dim in dims if dim in own})
