"""Fitting, results, ArviZ export, and loading."""

from cobayes.inference.blocks.result import BlockFit
from cobayes.inference.crosstab import CrosstabFit
from cobayes.inference.diagnosis import Diagnosis
from cobayes.inference.fitting import fit, load
from cobayes.inference.options import ConvergenceWarning, DivergenceError
from cobayes.inference.pairs.copula import CopulaFit
from cobayes.inference.pairs.dirichlet import DirichletFit
from cobayes.inference.pairs.result import PairFit
from cobayes.inference.result import Fit

__all__ = [
    "BlockFit",
    "ConvergenceWarning",
    "CopulaFit",
    "CrosstabFit",
    "Diagnosis",
    "DirichletFit",
    "DivergenceError",
    "Fit",
    "PairFit",
    "fit",
    "load",
]
