"""Heavy-tailed values, which a few gross outliers do not pull about."""

from typing import Any

import pyro
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.parts import CellParameters, Likelihood, per_component, require_prior, tensor


class StudentT(Likelihood):
    """Student-t values, with a location and a scale for each block and component.

    Parameters
    ----------
    df : float or Distribution
        The degrees of freedom: one number, or a prior for each block's.
    mean_prior, scale_prior : Distribution, optional
        The defaults are a normal and a log-normal, set by the data's median and its robust spread.

    Examples
    --------
    >>> StudentT(df=3.0, scale_prior=dist.HalfNormal(1.0)).df
    3.0
    """

    df: Any = 4.0
    mean_prior: Any = None
    scale_prior: Any = None

    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        components, (median, spread) = len(relation.value_names), map(tensor, relation.robust_moments)
        mean_prior = self.mean_prior or dist.Normal(median, spread)
        scale_prior = self.scale_prior or dist.LogNormal(spread.log() - 0.5, 0.7)
        blocks = {
            "mean": pyro.sample("mean", per_component(mean_prior, components)),
            "scale": pyro.sample("scale", per_component(scale_prior, components)),
        }
        if isinstance(self.df, dist.Distribution):
            blocks["df"] = pyro.sample("df", self.df)
        return blocks

    def distribution(self, block: CellParameters) -> Any:
        df = block["df"].unsqueeze(-1) if "df" in block else tensor(self.df)
        return dist.StudentT(df, block["mean"], block["scale"]).to_event(1)

    def validate(self) -> None:
        require_prior("df", self.df, constraints.positive, number=True)
        for name, within in (("mean_prior", constraints.real), ("scale_prior", constraints.positive)):
            if getattr(self, name) is not None:
                require_prior(name, getattr(self, name), within)
