"""Distributions of the values in a block, one a file."""

from cobayes.models.likelihoods.base import Likelihood, require_likelihood
from cobayes.models.likelihoods.normal_wishart import NormalWishart

__all__ = ["Likelihood", "NormalWishart", "require_likelihood"]
