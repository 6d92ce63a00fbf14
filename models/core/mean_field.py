"""The default guide: an independent normal for each latent site, in unconstrained coordinates."""

import math
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import embedding

from cobayes.data import InputError
from cobayes.models.core.distributions import is_real, tensor
from cobayes.models.core.tracing import Coordinates


class Rows(NamedTuple):
    """A plate whose rows can be fitted a batch at a time. ``sparse`` gradients leave the other rows untouched."""

    plate: str
    count: int  # type: ignore[assignment]
    sparse: bool = False


class MeanField:
    """A guide like ``AutoNormal``, whose steps are in each prior's own units, so that any scale of data fits.

    For the sites named in ``points`` it is a point mass at the mode in unconstrained coordinates, Jacobian
    included: that mode exists even where the density itself is unbounded, as under Beta(0.1, 0.1).
    The others start with their standard deviation in ``scales``, or else with ``spread`` units.
    """

    def __init__(
        self,
        sites: Mapping[str, Coordinates],
        *,
        points: Collection[str] = (),
        spread: float = 0.1,
        scales: Mapping[str, Any] | None = None,
        rows: Rows | None = None,
    ) -> None:
        self.sites, self.points, self.rows, self.holds_scales = sites, points, rows, False
        self._by_row = [name for name, site in sites.items() if rows and site.is_in(rows.plate)]
        self._scales = {}
        for name, site in sites.items():
            given = tensor((scales or {}).get(name, 0.0))
            self._scales[name] = torch.where(given > 0, given, spread * site.unit).expand(site.centre.shape)
        # The other sites share two flat parameters: the cost of a small step is in the number of tensors.
        self._shared = {name: site for name, site in sites.items() if name not in self._by_row}
        self._centre, self._unit, self._spread, self._varies, self.is_real = (
            torch.cat([tensor([]), *(part(name).expand(sites[name].centre.shape).flatten() for name in self._shared)])
            for part in (
                lambda name: sites[name].centre,
                lambda name: sites[name].unit,
                self._scales.__getitem__,
                lambda name: tensor(float(name not in points)),
                lambda name: tensor(float(is_real(sites[name].support))),
            )
        )

    def _flat_moments(self) -> tuple[Tensor, Tensor]:
        loc, log_scale = (
            pyro.param(f"guide.{name}", lambda: torch.zeros_like(self._centre)) for name in ("loc", "log_scale")
        )
        if self.holds_scales:
            loc = loc.where(self.is_real > 0, loc.detach())
        return self._centre.addcmul(self._unit, loc), self._spread * log_scale.exp()

    @property
    def first_scales(self) -> Tensor:
        """The flat sites' standard deviations at the start, in their units."""
        return self._spread / self._unit

    def _noise(self) -> Tensor:
        return torch.randn_like(self._centre) * self._varies

    def _flat_draw(self) -> tuple[Tensor, Tensor]:
        """Of the sites that share the flat parameters, and its log density."""
        (loc, scale), noise = self._flat_moments(), self._noise()
        return loc.addcmul(scale, noise), _log_normal(scale, noise) @ self._varies

    def _by_site(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([site.centre.numel() for site in self._shared.values()])
        return {
            name: part.view(site.centre.shape) for (name, site), part in zip(self._shared.items(), parts, strict=True)
        }

    def _row_moments(self, name: str, batch: Tensor | None) -> tuple[Tensor, Tensor]:
        site, rows = self.sites[name], cast(Rows, self.rows)
        if len(site.frames) > 1:
            raise InputError(f"Site {name!r} is in the plate {rows.plate!r} and in another. Use .to_event() for that.")

        def at_batch(part: str, start: Tensor) -> Tensor:
            table = pyro.param(f"{name}.{part}", lambda: start.reshape(len(start), -1).expand(rows.count, -1).clone())
            chosen = table if batch is None else embedding(batch, table, sparse=rows.sparse)
            return chosen.reshape(-1, *site.centre.shape[1:])

        loc = at_batch("loc", site.centre)
        return loc, torch.zeros_like(loc) if name in self.points else at_batch(
            "log_scale", self._scales[name].log()
        ).exp()

    def moments(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each site's mean and standard deviation in unconstrained coordinates. The latter is 0 for a point."""
        found = {name: self._row_moments(name, None) for name in self._by_row}
        if self._shared:
            loc, scale = self._flat_moments()
            scales = self._by_site(scale * self._varies)
            found |= {name: (each, scales[name]) for name, each in self._by_site(loc).items()}
        return {name: found[name] for name in self.sites}

    def __call__(self, data: Any = None, batch: Tensor | None = None) -> dict[str, Tensor]:
        """Sample every site; those in the plate of rows, for the rows of a batch."""
        free, density, plates = {}, tensor(0.0), {}
        if self.rows:
            plates[self.rows.plate] = pyro.plate(self.rows.plate, self.rows.count, subsample=batch)
        if self._shared:
            flat, density = self._flat_draw()
            free = self._by_site(flat)
        values = {name: self.sites[name].transform(each) for name, each in free.items()}
        for name in (name for name, site in self._shared.items() if not is_real(site.support)):
            density = density - self.sites[name].transform.log_abs_det_jacobian(free[name], values[name]).sum()
        for name in self._by_row:
            site, (loc, scale) = self.sites[name], self._row_moments(name, batch)
            drawn = loc.addcmul(scale, noise := torch.randn_like(loc))
            values[name] = site.transform(drawn)
            own = -site.transform.log_abs_det_jacobian(drawn, values[name]).reshape(len(loc), -1).sum(1)
            if name not in self.points:
                own = own + _log_normal(scale, noise).reshape(len(loc), -1).sum(1)
            if isinstance(site.scale, Tensor):  # survey weights weigh a row's guide too
                own = own * (site.scale if batch is None else site.scale[batch])
            density = density + own.mean() * cast(Rows, self.rows).count
        for name, site in self.sites.items():
            with ExitStack() as stack:
                for frame in site.frames:
                    if frame.name not in plates:
                        plates[frame.name] = pyro.plate(frame.name, frame.size, dim=frame.dim)
                    stack.enter_context(plates[frame.name])
                pyro.sample(name, dist.Delta(values[name], event_dim=site.event_dim))
        if self.sites:
            pyro.factor("guide.density", density, has_rsample=True)
        return values


def _log_normal(scale: Tensor, noise: Tensor) -> Tensor:
    return -scale.log() - (noise.square() + math.log(math.tau)) / 2
