"""The Pyro programs, one file a model, with their priors, likelihoods and networks."""

from cobayes.models.block_model import BlockModel
from cobayes.models.blocks import Cell, Globals
from cobayes.models.continuous_irm import ContinuousIRM
from cobayes.models.dirichlet_cooccurrence import DirichletCooccurrence
from cobayes.models.irm import IRM
from cobayes.models.likelihoods import Likelihood, NormalWishart
from cobayes.models.wishart import Wishart
from cobayes.models.likelihoods import Categorical
from cobayes.models.likelihoods import Multinomial
from cobayes.models.likelihoods import Poisson
from cobayes.models.likelihoods import StudentT

__all__ = ["StudentT", "Poisson", "Multinomial", "Categorical", "IRM", "BlockModel", "Cell", "ContinuousIRM", "DirichletCooccurrence", "Globals", "Likelihood", "NormalWishart", "Wishart"]
