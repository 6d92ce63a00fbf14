"""Running an experiment's trials so that it can resume, and writing its report."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from cobayes.analysis.workers import as_finished
from cobayes.data.files.writing import write_csv
from cobayes.inference.report.drawing import save_plot


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


class Trials:
    """Runs trials on all cores. Each result is added to a file as it ends, and is not run again."""

    def __init__(self, path: Path, jobs: int | None = None) -> None:
        self.path, self.jobs, self._done = path, jobs, {}
        for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else []:
            with suppress(ValueError):  # a line that a kill cut short
                key, result = json.loads(line)
                self._done[key] = result

    def run(self, trials: Sequence[tuple[Any, ...]]) -> list[Any]:
        """The result of each (function, *arguments), which must be plain JSON values."""
        keys = [repr((function.__name__, *arguments)) for function, *arguments in trials]
        waiting = [(key, trial) for key, trial in dict(zip(keys, trials, strict=True)).items() if key not in self._done]
        finished = as_finished(_call, [trial for _, trial in waiting], self.jobs)
        total = len(set(keys))
        for number, result in tqdm(
            finished, "trials", total, initial=total - len(waiting), mininterval=1, disable=None
        ):
            self._done[waiting[number][0]] = result
            with self.path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([waiting[number][0], result]))
        return [self._done[key] for key in keys]

    def forget(self) -> None:
        """Remove the file, once the report is safe."""
        self.path.unlink(missing_ok=True)


def markdown(table: pd.DataFrame) -> str:
    """A table with its index, and numbers to four significant digits."""
    flat = table.reset_index()
    cells = flat.map(lambda value: "" if pd.isna(value) else f"{value:.4g}" if isinstance(value, float) else str(value))
    rows = [
        [str(name).replace("index", "") for name in flat.columns],
        ["---"] * flat.shape[1],
        *cells.to_numpy().tolist(),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


@dataclass
class Report:
    """Tables and figures by file name, and the text that introduces them."""

    text: list[str]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, tuple[Callable[[Any], Any], int]] = field(default_factory=dict)

    def add(self, name: str, caption: str, table: pd.DataFrame) -> None:
        """A table that is both shown and written as CSV."""
        self.tables[name] = table
        self.text += [f"## {caption}", markdown(table)]

    def write(self, folder: Path) -> str:
        """Write every table and figure and ``report.md``, and return the report's text."""
        for name, table in self.tables.items():
            write_csv(table.reset_index(), folder / f"{name}.csv")
        for name, (draw, panels) in self.figures.items():
            save_plot(folder / f"{name}.png", draw, (0.8 + 4.4 * panels, 4.2), panels)
        text = "\n\n".join(self.text) + "\n"
        (folder / "report.md").write_text(
            text + "".join(f"\n![{name}]({name}.png)\n" for name in self.figures), encoding="utf-8"
        )
        return text
