"""Distributions of the values in a block, one a file."""

from cobayes.models.families.likelihood import Likelihood
from cobayes.models.likelihoods.categorical import Categorical
from cobayes.models.likelihoods.log_normal import LogNormal
from cobayes.models.likelihoods.measured import Measured
from cobayes.models.likelihoods.multinomial import Multinomial
from cobayes.models.likelihoods.negative_binomial import NegativeBinomial
from cobayes.models.likelihoods.nominal import Nominal
from cobayes.models.likelihoods.normal_wishart import NormalWishart
from cobayes.models.likelihoods.ordinal import Ordinal
from cobayes.models.likelihoods.poisson import Poisson
from cobayes.models.likelihoods.student_t import StudentT

__all__ = [
    "Categorical",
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
]
