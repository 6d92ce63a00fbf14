"""A fit's progress bar."""

import warnings
from typing import Any

_FORMAT = "fitting: {percentage:3.0f}%|{bar}| {n:.1f} of {total} {unit} [{elapsed}<{remaining}{postfix}]"


class Progress:
    """It counts starts, and parts of one where a method can tell how far it has come. At first nothing is shown."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._start = self._steps = 0

    def __reduce__(self) -> Any:
        return Progress, ()

    def show(self) -> Any:
        """The bar, to be closed. Outside a notebook, it is drawn only on a terminal."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # without ipywidgets tqdm falls back to text, and says so
            from tqdm.auto import tqdm
        pace = {"mininterval": 0.25, "miniters": 0, "smoothing": 0}
        self._bar = tqdm(total=1, unit="start", bar_format=_FORMAT, leave=False, disable=None, **pace)
        return self._bar

    def begin(self, start: int, total: int) -> None:
        """Those before it are over, or in other hands."""
        self._start, self._steps = start, 0
        if self._bar is not None:
            self._bar.total, self._bar.unit = total, "start" + "s" * (total > 1)
            self.reach(0.0)
            self._bar.refresh()

    def reach(self, share: float) -> None:
        """Of the present start. The bar never goes back."""
        if self._bar is not None:
            self._bar.update(max(0.0, self._start + min(share, 0.99) - self._bar.n))

    def step(self, count: int, objective: float) -> None:
        """So many more steps were taken."""
        self._steps += count
        if self._bar is not None:
            self._bar.set_postfix_str(f"step {self._steps:,}, objective {objective:,.1f}", refresh=False)
            self._bar.update(0)
