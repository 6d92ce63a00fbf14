"""Everything that a model or a likelihood is written with. The shipped ones take their parts from here too."""

from cobayes.data.core.errors import require_choice, require_count
from cobayes.models.components.area_effects import sample_area_effects
from cobayes.models.components.covariates import sample_effects
from cobayes.models.components.features import features_of, popularity_of
from cobayes.models.components.history import FADING
from cobayes.models.components.offsets import default_offset_prior, offset_prior_of, offset_unit, with_offset
from cobayes.models.components.overlaps import observe_overlaps
from cobayes.models.components.segments import apart, sample_segments, segments_of
from cobayes.models.components.selection import crowding_beside, hidden_scores, sample_selection
from cobayes.models.components.totals import sample_prevalence
from cobayes.models.core.distributions import number_or_site, per_component, require_prior, simplex_prior, tensor
from cobayes.models.core.sites import heavy_tailed_normals, sample_each, standard_normals
from cobayes.models.core.view import view
from cobayes.models.core.wishart import Wishart, as_wishart, normal
from cobayes.models.distributions.area_tables import SumOfMultinomials, Surveyed
from cobayes.models.distributions.areas import Areas
from cobayes.models.distributions.classes import Records
from cobayes.models.distributions.items import ItemClasses
from cobayes.models.distributions.levels import LevelClasses
from cobayes.models.distributions.places import places_of
from cobayes.models.distributions.raking import margins_of
from cobayes.models.distributions.readings import Readings, Units
from cobayes.models.distributions.residents import Residents
from cobayes.models.distributions.values import Amounts, Counts, Graded, Levels
from cobayes.models.families.area_model import AreaModel
from cobayes.models.families.block_model import AtFirst, BlockModel
from cobayes.models.families.blocks import (
    Cell,
    CellParameters,
    Globals,
    block_plates,
    outside_block_plates,
    sample_per_label,
    sample_per_step,
    stick_breaking,
)
from cobayes.models.families.dynamic_model import DynamicModel
from cobayes.models.families.informing import feedback_of, moved
from cobayes.models.families.likelihood import Likelihood, labels_of, levels_for, require_likelihood
from cobayes.models.families.networks import PairNetworks
from cobayes.models.families.pair_model import PairModel
from cobayes.models.families.pairs import DirichletMultinomial, Pairs
from cobayes.models.families.population_model import ItemModel, TableModel

__all__ = [
    "FADING",
    "Amounts",
    "AreaModel",
    "Areas",
    "AtFirst",
    "BlockModel",
    "Cell",
    "CellParameters",
    "Counts",
    "DirichletMultinomial",
    "DynamicModel",
    "Globals",
    "Graded",
    "ItemClasses",
    "ItemModel",
    "LevelClasses",
    "Levels",
    "Likelihood",
    "PairModel",
    "PairNetworks",
    "Pairs",
    "Readings",
    "Records",
    "Residents",
    "SumOfMultinomials",
    "Surveyed",
    "TableModel",
    "Units",
    "Wishart",
    "apart",
    "as_wishart",
    "block_plates",
    "crowding_beside",
    "default_offset_prior",
    "features_of",
    "feedback_of",
    "heavy_tailed_normals",
    "hidden_scores",
    "labels_of",
    "levels_for",
    "margins_of",
    "moved",
    "normal",
    "number_or_site",
    "observe_overlaps",
    "offset_prior_of",
    "offset_unit",
    "outside_block_plates",
    "per_component",
    "places_of",
    "popularity_of",
    "require_choice",
    "require_count",
    "require_likelihood",
    "require_prior",
    "sample_area_effects",
    "sample_each",
    "sample_effects",
    "sample_per_label",
    "sample_per_step",
    "sample_prevalence",
    "sample_segments",
    "sample_selection",
    "segments_of",
    "simplex_prior",
    "standard_normals",
    "stick_breaking",
    "tensor",
    "view",
    "with_offset",
]
