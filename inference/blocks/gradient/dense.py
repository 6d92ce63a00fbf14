"""The dense path, for a model whose ``model`` method says more than its two story methods."""

from collections.abc import Mapping

import pyro

from cobayes.data import Relation
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Driver
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Factor, Posterior
from cobayes.inference.core.svi import Stepper
from cobayes.models.core.tracing import find_coordinates
from cobayes.models.families.dense import label_plates, sample_assignments


def fit_dense(
    program: Program, start: State, earlier: Mapping[str, Factor], driver: Driver, learned: Learned | None
) -> Restart:
    """SVI on ``model`` itself, with the assignments enumerated in the guide, from the clusters of a search."""
    relation, options = program.relation, driver.options
    for axis, shares in start.responsibilities.items():
        pyro.param(f"{axis}_logits", (shares.double() + 0.01).log())

    def assignments(relation: Relation) -> None:
        plates = label_plates(relation)
        for axis in relation.clusterings:
            sample_assignments(relation, plates[axis], axis, pyro.param(f"{axis}_logits"))

    sites = find_coordinates(program.dense, Posterior({**earlier, **start.posterior}).means())
    loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=len(relation.axes), strict_enumeration_warning=False)
    stepper = Stepper(program.model.model, relation, sites, options, learned, extra_guide=assignments, loss=loss)
    run = stepper.climb(driver, (options.tolerance or 1e-4) * relation.entries)
    responsibilities = {axis: pyro.param(f"{axis}_logits").detach().softmax(1).cpu() for axis in relation.clusterings}
    return Restart(responsibilities, stepper.posterior(), run)
