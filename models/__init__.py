"""The Pyro programs, one file a model, with their priors, likelihoods and networks."""

from cobayes.models.area_crosstab import AreaCrosstab
from cobayes.models.continuous_irm import ContinuousIRM
from cobayes.models.copula_cooccurrence import CopulaCooccurrence
from cobayes.models.core.wishart import Wishart
from cobayes.models.corrected_irm import CorrectedIRM
from cobayes.models.crosstab import Crosstab
from cobayes.models.dirichlet_cooccurrence import DirichletCooccurrence
from cobayes.models.dynamic_irm import DynamicIRM
from cobayes.models.factor_irm import FactorIRM
from cobayes.models.families.block_model import BlockModel
from cobayes.models.families.blocks import Cell, Globals
from cobayes.models.irm import IRM
from cobayes.models.likelihoods import (
    Categorical,
    Likelihood,
    LogNormal,
    Measured,
    Multinomial,
    NegativeBinomial,
    Nominal,
    NormalWishart,
    Ordinal,
    Poisson,
    StudentT,
)

__all__ = [
    "IRM",
    "AreaCrosstab",
    "BlockModel",
    "Categorical",
    "Cell",
    "ContinuousIRM",
    "CopulaCooccurrence",
    "CorrectedIRM",
    "Crosstab",
    "DirichletCooccurrence",
    "DynamicIRM",
    "FactorIRM",
    "Globals",
    "Likelihood",
    "LogNormal",
    "Measured",
    "Multinomial",
    "NegativeBinomial",
    "Nominal",
    "NormalWishart",
    "Ordinal",
    "Poisson",
    "StudentT",
    "Wishart",
]
