"""Deciding how each part of a program is fitted: in closed form where it is conjugate, and else by gradient."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor

from cobayes.inference.blocks.gradient import expectations, minibatches
from cobayes.inference.blocks.gradient.term import STEPS_A_SWEEP, GradientTerm
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.state import Part, Responsibilities
from cobayes.inference.blocks.terms import stand_ins
from cobayes.inference.blocks.terms.base import Term
from cobayes.inference.blocks.terms.patterns import recognise
from cobayes.inference.blocks.terms.weights import PriorLogits
from cobayes.inference.core.driver import Options
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Factor, Posterior
from cobayes.models.core.tracing import typical_values

_BATCH_RANGE = (2**14, 2**18)
"""Within this range, the default minibatch is so large that a sweep's steps see about every entry once."""


class Plan:
    """The terms of one program on one relation. A closed form is kept only if its sites are ``trusted``.

    Attributes
    ----------
    terms : dict
        A closed form for each output: the program's own where it has one, and a stand-in elsewhere. Merges and splits
        need closed forms. Stand-ins only give the start; the program then takes over.
    search : dict
        The same without their latent factors. With these the clusters are first found.
    is_closed : bool
        Whether no gradient step is needed.
    learned : Learned
        The values of the program's parameters.
    """

    def __init__(
        self,
        program: Program,
        seen: Observations,
        options: Options,
        trusted: Callable[[Collection[str]], bool] = lambda _: True,
    ) -> None:
        self.seen, self.options, self._trusted = seen, options, trusted
        program = program.held_at({}) if program.feedback is None else program
        self.learned = Learned(program.model, program.trace_all, {})
        self._read(program)

    def _read(self, program: Program) -> None:
        options, seen = self.options, self.seen
        self.program, self.probe = program, Probe.scattered(program)
        matches = {output: recognise(output, self.probe, seen) for output in program.outputs}
        self.terms = {
            output: match.build() if match else stand_ins.stand_in(output, self.probe, seen)
            for output, match in matches.items()
        }
        self.has_stand_in = not all(matches.values())
        self.search = {output: term.plain() for output, term in self.terms.items()}

        self._kept = {output: match for output, match in matches.items() if match and self._trusted(match.sites)}
        if program.feedback and "present" not in self._kept:
            self._kept.pop("value", None)  # its feedback is not known until the end
        has_batches = any(output not in self._kept for output in {"present", "value"} & set(matches))
        is_asked = options.method in ("svi", "map") or options.guide is not None or options.optim is not None
        if is_asked or (options.batch_size and not has_batches):
            self._kept = {}
        claimed = {site for match in self._kept.values() for site in match.sites}
        self.gradient_sites = [site for site in program.sites if site not in claimed]
        learns = any(each.requires_grad for each in self.learned.tensors.values())
        self.is_closed = len(self._kept) == len(matches) and not (self.gradient_sites or learns or program.is_dense)

    def with_params(self, params: Mapping[str, Tensor]) -> Self:
        """A copy with a param store of its own, from these values."""
        other, program = copy.copy(self), self.program
        other.learned = Learned(program.model, program.trace_all if self.learned.tensors else lambda: None, params)
        return other

    def by_method(self, method: str) -> Self:
        """A copy whose gradient steps are of another method."""
        other = copy.copy(self)
        other.options = replace(self.options, method=method)
        return other

    def at(self, posterior: Mapping[str, Factor], shifts: Mapping[str, Tensor] | None = None) -> Self:
        """A copy with the implicit feedback of this posterior, and with any further shifts from features."""
        other = copy.copy(self)
        vars(other).pop("prior_logits", None)
        with self.learned.active():
            other._read(self.program.held_at(Posterior(dict(posterior)).means(), shifts))
        return other

    def part(self, terms: Collection[Term], posterior: dict[str, Factor]) -> Part:
        """Its relation's part of a state."""
        return Part(self.seen, list(terms), posterior, [*self.program.block_sites, *stand_ins.BLOCK_SITES])

    @property
    def has_factors(self) -> bool:
        """Whether the search leaves a part of some term out."""
        return any(self.search[output] is not term for output, term in self.terms.items())

    @cached_property
    def prior_logits(self) -> list[Term]:
        """What features add to the priors of the assignments. The weights are held in their normaliser."""
        relation, found = self.seen.relation, list[Term]()
        for axis, weights in self.program.typical.weights.items():
            if axis in relation.features:
                chances = self.program.cluster_chances(axis, weights)
                logs = chances.clamp(min=1e-300).log() - weights.clamp(min=1e-300).log()
                found.append(PriorLogits(relation.axes.index(axis), logs.detach(), self.seen))
        return found

    @property
    def kept(self) -> list[Term]:
        """The terms that are the program's own, and stay in closed form."""
        return [*(self.terms[output] for output in self._kept), *self.prior_logits]

    def holds_at(self, part: Part, responsibilities: Responsibilities) -> bool:
        """Whether the program still says what the closed forms assume, at the fitted values and on the data itself."""
        if not self._kept:
            return True
        program = self.program
        means = Posterior(part.posterior).only(program.sites.keys() & part.posterior.keys()).means()
        with self.learned.active():
            probe = Probe.fitted(program, typical_values(program.sites) | means, part.memberships(responsibilities))
            return all(probe.says(output, match.statement) for output, match in self._kept.items())

    def gradient(self, only: Collection[str] | None = None) -> GradientTerm:
        """The term for everything else. It fits all the other sites, or those of them in ``only``."""
        program = self.program if "present" in self._kept else self.program.released()
        sites = [site for site in self.gradient_sites if only is None or site in only]
        pieces = [self._piece(output) for output in self.terms if output not in self._kept]
        return GradientTerm(program, sites, pieces, self.with_params(self.learned.values()).learned, self.has_factors)

    def _piece(self, output: object) -> expectations.Piece:
        program, relation = self.program, self.program.relation
        if isinstance(output, tuple):
            place = output[1], relation.axes.index(output[1])
            is_chain = output[1] in program.typical.transitions
            return expectations.Transitions(program, *place) if is_chain else expectations.Weights(*place)
        batch_size = self.options.batch_size or int(np.clip(relation.entries // STEPS_A_SWEEP, *_BATCH_RANGE))
        with self.learned.active():
            by_label = self.probe.varies_by_label(output) or self.options.batch_size is not None
        if output == "present" and by_label:
            return minibatches.SampledPresence(program, batch_size)
        if output == "present":
            return expectations.PooledPresence(program, self.seen)
        if by_label or len(relation.value_names) > 1:
            return minibatches.SampledValues(program, batch_size)
        return expectations.PooledValues(program)
