"""The dense path, for a model whose ``model`` method says more than `sample_globals` and `cell`."""

from dataclasses import replace

import pyro

from cobayes.data import Relation
from cobayes.inference.blocks.stages.start import Start
from cobayes.inference.blocks.state import State
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.svi import Stepper
from cobayes.models.core.tracing import find_coordinates
from cobayes.models.families.dense import label_plates, sample_assignments


def fit_densely(start: Start) -> Start:
    """SVI on ``model`` itself, with the assignments enumerated in the guide, from the clusters of the search."""
    plan = start.plans.get("")
    if plan is None or not plan.program.is_dense:
        return start
    program, relation, state = plan.program, plan.seen.relation, start.state

    def assignments(relation: Relation) -> None:
        plates = label_plates(relation)
        for axis in relation.clusterings:
            sample_assignments(relation, plates[axis], axis, pyro.param(f"{axis}_logits"))

    with plan.learned.active():
        for axis, memberships in state.responsibilities.items():
            pyro.param(f"{axis}_logits", (memberships.double() + 0.01).log())
        known = Posterior({**(start.earlier or {}).get("", {}), **state.parts[""].posterior})
        sites = find_coordinates(program.dense, known.means())
        loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=len(relation.axes), strict_enumeration_warning=False)
        stepper = Stepper(
            program.model.model, relation, sites, plan.options, plan.learned, extra_guide=assignments, loss=loss
        )
        run = stepper.ascend(start.driver, start.least_gain)
        found = {axis: pyro.param(f"{axis}_logits").detach().softmax(1) for axis in relation.clusterings}
        return replace(start, state=State(state.data, found, {"": plan.part([], stepper.factors())}), run=run)
