"""What is kept of one restart of a block model."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Relations
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Run
from cobayes.inference.core.posterior import Factor, GammaFactor, NormalFactor, Posterior
from cobayes.models.families.linking import Names

_GRAIN = 2.0**-16


def _in_grains(memberships: Tensor) -> Tensor:
    """Whole numbers of grains, which add up to exactly 1."""
    grains = (memberships / _GRAIN).round_()
    grains.scatter_add_(1, memberships.max(1, keepdim=True).indices, 1 / _GRAIN - grains.sum(1, keepdim=True))
    return grains.mul_(_GRAIN).to("cpu", torch.float64)


def _in_24_bits(values: Tensor) -> Tensor:
    mantissa, exponent = values.frexp()
    return mantissa.float().to(values.dtype) * 2.0 ** exponent.to(values.dtype)


def _shortened(factor: Factor) -> Factor:
    """With the digits of float32, unless it is a block's mean, which may lie far from 0 for its spread."""
    is_short = isinstance(factor, GammaFactor) or (isinstance(factor, NormalFactor) and not factor.given)
    return factor.map(_in_24_bits) if is_short else factor


@dataclass(frozen=True, eq=False)
class Restart:
    """The responsibilities, shape (labels, K), of each clustering, and the posterior of each global site.

    ``unmerged`` is the same restart before its first move, if the model predicts with that too. The bound favours
    few clusters, which is right for reading them, but an average of finer clusterings predicts better.

    Where clusters move, a row is a label at one step, and ``attending`` says which of them count as being there.
    A restart ``is_rival`` if its bound is like the best one's. Where not even the best is, as in the user's own run or
    an earlier release's fit, the answers add no doubt to what the posterior has.
    """

    responsibilities: dict[str, Tensor]
    posterior: Posterior
    run: Run
    unmerged: "Restart | None" = None
    attending: dict[str, Tensor] = field(default_factory=dict)
    is_rival: bool = False
    allowance: float = 0.0

    @classmethod
    def of(cls, state: State, run: Run, params: Mapping[str, Mapping[str, Tensor]]) -> Self:
        """What is kept of a state, with each relation's ``params``: under the joint names, on the CPU, and in float64.

        After a fit in float32, the digits that are only rounding are dropped, since they would be most of a file.
        """
        memberships, posterior = dict(state.responsibilities), Posterior({})
        for name, part in state.parts.items():
            posterior.factors.update(Names(state.data, name).joint(part.posterior))
            posterior.params.update(Names(state.data, name).joint(params[name]))
        posterior = posterior.to("cpu")
        if all(each.dtype == torch.float64 for each in memberships.values()):
            return cls({axis: each.cpu() for axis, each in memberships.items()}, posterior, run)
        factors = {name: _shortened(each) for name, each in posterior.items()}
        return cls(
            {axis: _in_grains(each) for axis, each in memberships.items()}, Posterior(factors, posterior.params), run
        )

    @property
    def score(self) -> float:
        """By which restarts are ranked, while a fit runs; see `Start`."""
        return self.run.objective + self.allowance

    @cached_property
    def occupied(self) -> dict[str, Tensor]:
        """For each clustering, the clusters that are some label's likeliest, largest first: the users' numbering.

        Clusters of one size are in the order of their first labels.
        """
        found = {}
        for axis, memberships in self.responsibilities.items():
            likeliest = memberships.argmax(1)[self.attending.get(axis, slice(None))]
            clusters, first, sizes = np.unique(likeliest.numpy(), return_index=True, return_counts=True)
            found[axis] = torch.from_numpy(clusters[np.lexsort([first, -sizes])])
        return found

    def numbering(self, clustering: str) -> Tensor:
        """The users' number of each cluster. Empty clusters follow the occupied ones."""
        occupied, size = self.occupied[clustering], self.responsibilities[clustering].shape[1]
        return torch.arange(size, 2 * size).index_copy_(0, occupied, torch.arange(len(occupied))).argsort().argsort()

    def assignments(self, clustering: str) -> Tensor:
        """Each label's likeliest cluster, in the users' numbering."""
        return self.numbering(clustering)[self.responsibilities[clustering].argmax(1)]

    def full(self, data: Relations) -> list[str]:
        """The clusterings that use every cluster allowed, and have labels enough for more."""
        found = {name: self.responsibilities[name] for name in data.moving or data.clusterings}
        return [name for name, each in found.items() if len(each.argmax(1).unique()) == each.shape[1] < len(each)]

    def of_one(self, data: Relations, name: str) -> "Restart":
        """One relation's part, under its own names."""
        names, owners = Names(data, name), {axis: data.clustering_of[axis] for axis in data[name].clusterings}
        return Restart(
            {axis: self.responsibilities[owner] for axis, owner in owners.items()},
            Posterior(names.own(self.posterior), names.own(self.posterior.params)),
            self.run,
            self.unmerged and self.unmerged.of_one(data, name),
            {axis: self.attending[owner] for axis, owner in owners.items() if owner in self.attending},
            self.is_rival,
        )

    @property
    def members(self) -> list["Restart"]:
        """What predictions average. The finer state counts twice."""
        return [self, self.unmerged, self.unmerged] if self.unmerged else [self]

    def pack(self) -> dict[str, Any]:
        """As names and arrays."""
        return {
            "responsibilities": self.responsibilities,
            "posterior": self.posterior.pack(),
            "run": asdict(self.run),
            "unmerged": self.unmerged and self.unmerged.pack(),
            "is_rival": self.is_rival,
        }

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        """The inverse of `pack`."""
        unmerged = packed["unmerged"] and cls.unpack(packed["unmerged"])
        posterior, run = Posterior.unpack(packed["posterior"]), Run(**packed["run"])
        return cls(packed["responsibilities"], posterior, run, unmerged, is_rival=packed.get("is_rival", False))
