"""Fitting, results, ArviZ export, and loading."""

from cobayes.inference.aggregates.results.areas import AreaFit
from cobayes.inference.aggregates.results.copula import CopulaFit
from cobayes.inference.aggregates.results.crosstab import CrosstabFit
from cobayes.inference.aggregates.results.dirichlet import DirichletFit
from cobayes.inference.aggregates.results.pairs import PairFit
from cobayes.inference.aggregates.results.small_areas import SmallAreaFit
from cobayes.inference.api import fit, from_guide, from_samples, load
from cobayes.inference.blocks.answers.case_fit import CaseFit
from cobayes.inference.blocks.answers.fit import BlockFit
from cobayes.inference.core.diagnosis import Diagnosis
from cobayes.inference.core.driver import ConvergenceWarning, DivergenceError
from cobayes.inference.result import Fit

__all__ = [
    "AreaFit",
    "BlockFit",
    "CaseFit",
    "ConvergenceWarning",
    "CopulaFit",
    "CrosstabFit",
    "Diagnosis",
    "DirichletFit",
    "DivergenceError",
    "Fit",
    "PairFit",
    "SmallAreaFit",
    "fit",
    "from_guide",
    "from_samples",
    "load",
]
