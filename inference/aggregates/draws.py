"""Each posterior draw's parameters, from which the observing half of a program gives its classes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from pyro import poutine
from torch import Tensor

from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Posterior
from cobayes.models.core.tracing import latent_sites, trace_of
from cobayes.models.families.record_model import RecordModel

Values = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Draws:
    """Stacks with the draws first, which take turns among the chains or restarts.

    Attributes
    ----------
    parameters : what `sample_globals` returned.
    sites : the single numbers among the latent sites, and any site that the observing half samples.
    """

    parameters: Values
    sites: Values

    @classmethod
    def stacked(cls, parameters: Sequence[Mapping[str, Any]], sites: Sequence[Mapping[str, Any]]) -> Self:
        """In single precision, as a file keeps them, so that a loaded fit has the same answers."""

        def stack(draws: Sequence[Mapping[str, Any]]) -> Values:
            return {name: torch.stack([torch.as_tensor(each[name]).float() for each in draws]) for name in draws[0]}

        return cls(stack(parameters), stack(sites))

    @classmethod
    def of(cls, model: RecordModel, data: Any, posteriors: Sequence[Posterior], count: int) -> Self:
        """So many of each posterior. A guide's come in opposite pairs, which steadies an average."""
        found = []
        for posterior in posteriors:
            with Learned(model, lambda: model.model(data), posterior.params).active():
                found.append([_read(model, data, sites) for sites in posterior.each_draw(count, paired=True)])
        parameters, sites = zip(*(draw for turn in zip(*found, strict=True) for draw in turn), strict=True)
        observing = model._given(parameters[0])
        own = dict(latent_sites(trace_of(lambda: observing.model(model._blank(data)))))
        kept = [name for name, value in sites[0].items() if not value.dim() or name in own]
        return cls.stacked(parameters, [{name: each[name] for name in kept} for each in sites])

    def __len__(self) -> int:
        return len(next(iter(self.parameters.values())))

    def program(self, model: RecordModel, data: Any, at: int) -> Callable[[], Any]:
        """The observing half of the program, at one draw."""
        parameters, sites = self._at(at)
        return poutine.condition(lambda: model._given(parameters).model(data), sites)

    def records(self, model: RecordModel, blank: Any, learned: Sequence[Learned]) -> Iterator[Any]:
        """Each draw's distribution of a record. ``learned`` has each chain's ``pyro.param``s."""
        for at in range(len(self)):
            parameters, sites = self._at(at)
            with learned[at % len(learned)].active():
                found = model._given(parameters)._records_at(blank, sites)
            yield found

    def _at(self, at: int) -> tuple[Values, Values]:
        parameters = {name: stack[at].double() for name, stack in self.parameters.items()}
        return parameters, {name: stack[at].double() for name, stack in self.sites.items()}


def _read(model: RecordModel, data: Any, sites: Values) -> tuple[Values, Values]:
    return trace_of(lambda: model.sample_globals(data), sites).nodes["_RETURN"]["value"], sites
