"""An option is honoured or refused."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import aggregates, blocks, census, fit, one_block
from pyro.infer.autoguide import AutoLaplaceApproximation, AutoNormal
from scipy import stats

from cobayes.data import Margins
from cobayes.models import IRM, ContinuousIRM, CopulaCooccurrence, Crosstab, DirichletCooccurrence

pytestmark = [
    pytest.mark.usefixtures("hasty"),
    pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning"),
]
CASES = {
    "blocks": (ContinuousIRM(max_clusters=3), blocks((12, 9))[0]),
    "dirichlet": (DirichletCooccurrence(hidden=3), aggregates(validation=10)),
    "copula": (CopulaCooccurrence(factors=2), aggregates()),
    "crosstab": (Crosstab(factors=2), Margins.from_population(census(), 40)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_scheduler_is_stepped(case):
    steps = []

    def rate(step):
        steps.append(step)
        return 1.0

    optim = pyro.optim.LambdaLR({"optimizer": torch.optim.Adam, "optim_args": {"lr": 0.01}, "lr_lambda": rate})
    fit(*CASES[case], optim=optim, max_steps=10, restarts=1)
    assert max(steps) >= 10


def test_a_laplace_approximation_has_the_posteriors_spread():
    model, data = IRM(presence_prior=dist.Beta(2.0, 2.0), max_clusters=1), one_block(np.zeros(300), absent=70)
    found = fit(model, data, guide=AutoLaplaceApproximation, restarts=1).blocks().iloc[0]
    exact = stats.beta(302, 702).interval(0.9)
    assert [found["presence_low"], found["presence_high"]] == pytest.approx(exact, abs=0.007)


@pytest.mark.parametrize("case", ["copula", "crosstab"])
def test_batch_size_scores_that_many_records(case):
    (model, data), sizes = CASES[case], set()

    class Watched(type(model)):
        def model(self, data):
            with pyro.poutine.trace() as tracer:
                super().model(data)
            if self.observed in tracer.trace and torch.is_grad_enabled():
                sizes.add(len(tracer.trace.nodes[self.observed]["value"]))

    for guide in (None, AutoNormal):
        sizes.clear()
        fit(Watched(factors=2), data, batch_size=9, guide=guide, max_steps=5)
        assert {9, 4} <= sizes  # the last batch of the 40 has 4


@pytest.mark.parametrize("case", CASES)
@pytest.mark.long_after(1)
def test_restarts_are_run(case):
    assert len(fit(*CASES[case], method="svi", restarts=3, max_steps=10).runs) == 3
