"""Deciding how each part of a program is fitted: in closed form where it is conjugate, and else by gradient."""

import itertools
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.activity import ActivityPresence
from cobayes.inference.blocks.conjugate.affinities import AffinityPresence
from cobayes.inference.blocks.conjugate.bursts import BurstPresence
from cobayes.inference.blocks.conjugate.chain import StickyChain
from cobayes.inference.blocks.conjugate.counts import DirichletValues, PoissonValues
from cobayes.inference.blocks.conjugate.normal import NormalValues
from cobayes.inference.blocks.conjugate.offsets import OffsetValues
from cobayes.inference.blocks.conjugate.tastes import TasteValues
from cobayes.inference.blocks.conjugate.terms import BetaPresence, Leanings, Observations, Sticks, Term
from cobayes.inference.blocks.gradient import expectations, minibatches
from cobayes.inference.blocks.gradient.term import STEPS_A_SWEEP, GradientTerm
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.search.scores import quantile_scores
from cobayes.inference.blocks.search.stand_ins import stand_in
from cobayes.inference.blocks.search.start import Embedder
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Options
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Factor, Posterior
from cobayes.models.core.tracing import typical_values

_PRESENCE_FORMS = (BetaPresence, ActivityPresence, AffinityPresence)
_PRESENCE_IN_TIME = (BetaPresence, BurstPresence)
_VALUE_FORMS = (NormalValues, OffsetValues, TasteValues, PoissonValues, DirichletValues)
_BATCH_RANGE = (2**14, 2**18)
"""Within this range, the default minibatch is so large that a sweep's steps see about every entry once."""


class Plan:
    """The terms of one program on one relation.

    Attributes
    ----------
    terms : list of Term
        A closed form for each output: the program's own where it has one, and a stand-in elsewhere. Merges and splits
        need closed forms. Stand-ins only give the start; the program then takes over.
    is_closed : bool
        Whether no gradient step is needed. Only a closed form that is ``trusted`` is kept.
    """

    def __init__(
        self, program: Program, seen: Observations, options: Options, trusted: Callable[[Term], bool] = bool
    ) -> None:
        program = program.held_at({}) if program.habits is None else program
        self.program, self.seen, self.options, self.probe = program, seen, options, Probe.scattered(program)
        self.closed, self._trusted = {output: self._recognise(output) for output in program.outputs}, trusted
        self.terms = [term or stand_in(output, self.probe, seen) for output, term in self.closed.items()]
        self._kept = {output: term for output, term in self.closed.items() if term and trusted(term)}
        if program.habits and "present" not in self._kept:
            self._kept.pop("value", None)  # its habits are not known until the end
        has_batches = any(output not in self._kept for output in {"present", "value"} & set(self.closed))
        asked = options.method in ("svi", "map") or options.guide is not None or options.optim is not None
        if asked or (options.batch_size and not has_batches):
            self._kept = {}
        claimed = {site for term in self._kept.values() for site in term.sites}
        self.gradient_sites = [site for site in program.sites if site not in claimed]
        self._learned = Learned(program.model, program.witness, {})
        learns = any(each.requires_grad for each in self._learned.tensors.values())
        self.is_closed = len(self._kept) == len(self.closed) and not (self.gradient_sites or learns or program.is_dense)

    def learned(self, params: Mapping[str, Tensor]) -> Learned:
        """For one restart, which learns on from these values. If there is nothing to learn, no run must find it."""
        return Learned(self.program.model, self.program.witness if self._learned.tensors else lambda: None, params)

    def at(self, posterior: Mapping[str, Factor], shifts: Mapping[str, Tensor] | None = None) -> "Plan":
        """The plan with the habits of this posterior, and with any further shifts from features."""
        program = self.program.held_at(Posterior(dict(posterior)).means(), shifts)
        return Plan(program, self.seen, self.options, self._trusted)

    @cached_property
    def search(self) -> list[Term]:
        """The terms with which the clusters are first found."""
        return [term.plain() for term in self.terms]

    @property
    def has_factors(self) -> bool:
        """Whether the search leaves a part of some term out."""
        return any(isinstance(term, AffinityPresence | TasteValues) for term in self.terms)

    @property
    def has_both(self) -> bool:
        """Whether it models presence and values. The values' term is then the last."""
        return self.program.relation.absences and self.program.has_values

    @cached_property
    def leanings(self) -> list[Term]:
        """What features add to the priors of the assignments."""
        relation, found = self.program.relation, list[Term]()
        for axis, weights in self.program.typical.weights.items():
            if axis in relation.features:
                logs = (each.clamp(min=1e-300).log() for each in (self.program.cluster_chances(axis, weights), weights))
                found.append(Leanings(relation.axes.index(axis), torch.sub(*logs)))
        return found

    def _recognise(self, output: Any) -> Term | None:
        if isinstance(output, tuple):
            return (StickyChain if output[1] in self.probe.drawn.transitions else Sticks).recognise(
                self.probe, output[1]
            )
        relation = self.program.relation
        if not relation.directed and relation.self_links and self.probe.varies_by_label(output):
            return None  # on a self-link, a label's own parameters meet themselves
        forms = _VALUE_FORMS if output == "value" else _PRESENCE_IN_TIME if relation.moving else _PRESENCE_FORMS
        return next(filter(None, (form.recognise(self.probe, self.seen) for form in forms)), None)

    def distrusted(self) -> "Plan":
        """With every part fitted by gradient."""
        return Plan(self.program, self.seen, self.options, trusted=lambda _: False)

    def holds_at(self, state: State) -> bool:
        """Whether the program still says what the closed forms assume, at the fitted values and on the data itself."""
        if not self._kept:
            return True
        values = typical_values(self.program.sites) | Posterior(state.posterior).means()
        probe = Probe.fitted(self.program, {name: values[name] for name in self.program.sites}, state.shares())
        return all(probe.says(output, term.statement) for output, term in self._kept.items())

    @property
    def kept(self) -> list[Term]:
        """The terms that are the program's own, and stay in closed form."""
        return [*self._kept.values(), *self.leanings]

    def gradient(self, only: Collection[str] | None = None) -> GradientTerm:
        """The term for everything else. It fits all the other sites, or those of them in ``only``."""
        return GradientTerm(self._stepped, [s for s in self.gradient_sites if only is None or s in only], self._pieces)

    @cached_property
    def _stepped(self) -> Program:
        return self.program if "present" in self._kept else self.program.released()

    @cached_property
    def _pieces(self) -> list[expectations.Piece]:
        return [self._piece(output) for output in self.closed if output not in self._kept]

    def _piece(self, output: object) -> expectations.Piece:
        program, relation = self.program, self.program.relation
        if isinstance(output, tuple):
            place = output[1], relation.axes.index(output[1])
            is_chain = output[1] in program.typical.transitions
            return expectations.Transitions(program, *place) if is_chain else expectations.Weights(*place)
        batch_size = self.options.batch_size or int(np.clip(relation.entries // STEPS_A_SWEEP, *_BATCH_RANGE))
        by_label = self.probe.varies_by_label(output) or self.options.batch_size is not None
        if output == "present":
            return (
                minibatches.SampledPresence(program, batch_size)
                if by_label
                else expectations.PooledPresence(program, self.seen)
            )
        if by_label or len(relation.value_names) > 1:
            return minibatches.SampledValues(program, batch_size)
        return expectations.PooledValues(program)

    @cached_property
    def presence_embedder(self) -> Embedder:
        """For a start that ignores the values."""
        return Embedder(self.seen, torch.empty(0, 0), self.embedder.balanced)

    @cached_property
    def embedder(self) -> Embedder:
        """For the start."""
        relation, cells = self.program.relation, self.seen.present
        term = next((term for term in self.search if isinstance(term, NormalValues)), None)
        if term is not None:
            values = term.all_values()
        else:
            summary = quantile_scores(relation) if self.program.has_values else relation.values[:, :0]
            values = torch.as_tensor(summary).T.to(cells.dtype).contiguous().nan_to_num_()
        if isinstance(term, OffsetValues):
            values = values.clone()
            for component, axis in itertools.product(values, range(len(relation.axes))):
                sums = torch.stack([cells.sum_by(axis, component), cells.degrees(axis)])
                total, count = self.seen.whole.over_cells(axis, sums)
                component -= cells.take(axis, total / (count + 5))
        return Embedder(self.seen, values, balanced=any(isinstance(term, ActivityPresence) for term in self.search))
