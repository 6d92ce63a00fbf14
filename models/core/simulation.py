"""What `simulate` returns."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Data = TypeVar("Data")


@dataclass(frozen=True, eq=False)
class Simulation(Generic[Data]):
    """Simulated ``data``, ready for `fit`, and the ``truth`` behind it: every latent site by name."""

    data: Data
    truth: dict[str, Any]
