"""Values with planted blocks and covariates, and programs that a user might write for them."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

from cobayes.models import CorrectedIRM
from cobayes.models.parts import Cell, Likelihood, with_offset

AXES, SLOPES = ["row", "column"], {"age": 0.5, "distance": -0.3}


def trips(seed=0, shape=(60, 40), share=0.4):
    """Two by two blocks, offsets, and the effects of each row's ``age`` and of each cell's ``distance``."""
    generator = np.random.default_rng(seed)
    rows, columns = np.nonzero(generator.random(shape) < share)
    age, is_alike = generator.normal(size=shape[0]), rows % 2 == columns % 2
    distance = generator.normal(size=len(rows)) + is_alike
    offsets = generator.normal(0, 0.8, shape[0])[rows] + generator.normal(0, 0.5, shape[1])[columns]
    mean = 1.5 * is_alike + offsets + SLOPES["age"] * age[rows] + SLOPES["distance"] * distance
    table = {"row": rows, "column": columns, "age": age[rows], "distance": distance}
    return pd.DataFrame(table).assign(mean=mean, value=mean + generator.normal(size=len(rows)))


def regression_error(frame):
    """The standard error of the slope of the rows' mean values on their age."""
    means = frame.groupby("row")[["age", "value"]].mean()
    return np.polyfit(means["age"], means["value"], 1, cov=True)[1][0, 0] ** 0.5


class WithSlope(CorrectedIRM):
    """A slope for one number of each row."""

    ages: tuple = ()

    def sample_globals(self, relation):
        drawn = super().sample_globals(relation)
        slope = pyro.sample("slope", dist.Normal(0.0, 2.0))
        drawn.labels["aged"] = {"row": slope * torch.tensor(self.ages).unsqueeze(1)}
        return drawn

    def cell(self, at):
        cell = super().cell(at)
        return Cell(cell.present, with_offset(cell.value, at.each("aged")[0]))


class ZeroInflated(Likelihood):
    def sample_blocks(self, relation):
        return {"rate": pyro.sample("rate", dist.Gamma(1.0, 0.2)), "gate": pyro.sample("gate", dist.Beta(1.0, 1.0))}

    def distribution(self, block):
        return dist.ZeroInflatedPoisson(block["rate"], gate=block["gate"])


def inflated_counts(seed=0, shape=(90, 60), spread=0.5, zeros=0.3):
    """Three by three blocks of counts, with offsets and surplus zeros. Label n is in group n % 3."""
    generator = np.random.default_rng(seed)
    rows, columns = np.nonzero(generator.random(shape) < 0.5)
    offsets = generator.normal(0, spread, shape[0])[rows] + generator.normal(0, spread, shape[1])[columns]
    counts = generator.poisson(np.where(rows % 3 == columns % 3, 8.0, 2.0) * np.exp(offsets))
    return pd.DataFrame({"row": rows, "column": columns, "value": counts * (generator.random(len(rows)) > zeros)})
