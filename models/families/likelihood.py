"""What a likelihood has to state."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.models.core.distributions import tensor
from cobayes.models.core.settings import Configurable
from cobayes.models.families.blocks import CellParameters

_MOST_LEVELS = 100


class Likelihood(Configurable):
    """The distribution of the values in a block: f(y | theta) of Suzuki et al. (2012), Eq. 19.

    Examples
    --------
    >>> import pyro, pyro.distributions as dist
    >>> class Laplace(Likelihood):
    ...     def sample_blocks(self, relation):
    ...         return {
    ...             "location": pyro.sample("location", dist.Normal(0.0, 10.0)),
    ...             "scale": pyro.sample("scale", dist.LogNormal(0.0, 1.0)),
    ...         }
    ...
    ...     def distribution(self, block):
    ...         return dist.Laplace(block["location"], block["scale"])
    """

    has_offsets: ClassVar[bool] = True
    """Whether a model that gives each label an offset does so by default."""

    @abstractmethod
    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        """Sample one block's parameters. This runs inside the block plates, which repeat it for every block."""

    @abstractmethod
    def distribution(self, block: CellParameters) -> Any:
        """The distribution of a value given those parameters: scalar, or with a component for each value column."""

    def sample_labels(self, relation: Relation) -> dict[str, dict[str, Tensor]]:
        """Sample any parameters of its own for each label, by name and then by axis."""
        return {}


def labels_of(likelihood: Any, relation: Relation) -> dict[str, dict[str, Tensor]]:
    """A likelihood's parameters for each label, if the relation has values."""
    return likelihood.sample_labels(relation) if relation.value_names and isinstance(likelihood, Likelihood) else {}


def require_likelihood(likelihood: Any) -> None:
    """Check that a setting is a likelihood, or a dict of them by relation."""
    if isinstance(likelihood, Mapping):
        for each in likelihood.values():
            require_likelihood(each)
        return
    stated = all(callable(getattr(likelihood, name, None)) for name in ("sample_blocks", "distribution"))
    if isinstance(likelihood, type) or not stated:
        raise InputError(f"likelihood must be an instance of Likelihood, such as NormalWishart(), not {likelihood!r}.")


def levels_for(likelihood: Any, relation: Relation) -> Tensor:
    """A likelihood's ``levels`` or else the data's, sorted, if they are few and of one column."""
    levels = relation.levels if likelihood.levels is None else np.unique(likelihood.levels)
    if len(relation.value_names) != 1 or len(levels) > _MOST_LEVELS:
        raise InputError(
            f"{type(likelihood).__name__} takes one value column with at most {_MOST_LEVELS} levels, not "
            f"{len(relation.value_names)} with {len(levels):,}. Use NormalWishart or StudentT for continuous values."
        )
    return tensor(levels)
