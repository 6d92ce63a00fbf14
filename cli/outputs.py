"""Each kind of fit's tables, figures and report, and its printed summary."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import pandas as pd

from cobayes.data import Relation
from cobayes.data.core.areas.area_names import area_names
from cobayes.data.core.pages import Part, number
from cobayes.data.files.case_files import with_row_names
from cobayes.data.files.writing import write_csv
from cobayes.inference import AreaFit, BlockFit, CaseFit, CrosstabFit, PairFit, SmallAreaFit
from cobayes.inference.core.diagnosis import Diagnosis
from cobayes.inference.report import departures
from cobayes.inference.report.area_pages import rates_to_read
from cobayes.inference.report.block_pages import in_words
from cobayes.inference.report.outcome_pages import overall
from cobayes.inference.report.pages import figures, write_report
from cobayes.models import FactorIRM

_MOST_ROWS = 1_000_000


@dataclass
class Writer:
    """Writes a fit into a folder; each method returns its summary. ``read`` is what the command said of its files."""

    folder: Path
    command: str
    read: list[Part]
    level: float = 0.9
    include_data: bool = False

    def _shown(self, result: Any) -> Any:
        """A folder's tables are those of its saved fit, and so give no record away either."""
        return result if self.include_data else result._shareable

    def _finish(self, result: Any, diagnosis: Diagnosis) -> None:
        result.save(self.folder / "fit.nc", include_data=self.include_data)
        images = {name: figure.png() for name, figure in figures(result, self.level).items()}
        for name, image in images.items():
            (self.folder / f"{name}.png").write_bytes(image)
        given: dict[str, Any] = {"images": images, "diagnosis": diagnosis, "read": self.read, "command": self.command}
        write_report(result, self.folder / "report.html", self.level, **given)

    def _write(self, name: str, table: pd.DataFrame) -> None:
        self.folder.mkdir(exist_ok=True)
        write_csv(table, self.folder / name)

    def _leading(self, result: Any, found: pd.DataFrame, unit: str) -> str:
        text, shown = departures.in_words(found, unit, self.level, result._has_evidence)
        table = departures.as_table(shown[:5], self.level).to_string(index=False, float_format=number)
        return f"{text}\n" + f"{table}\n" * bool(len(shown))

    def pairs(self, result: PairFit, top: int | None = None, check: bool = False) -> str:
        """A co-occurrence fit."""
        whole, result = result, self._shown(result)
        self._write("pairs.csv", table := result.pairs(top=top, level=self.level))
        if result.data.segments is not None:
            labels = result.data.segments.index
            each = {label: result.pairs(top=top, level=self.level, segment=label) for label in labels}
            self._write("segments.csv", pd.concat(each, names=["segment"]).reset_index("segment"))
        checked = whole.check() if check else Diagnosis([])
        findings = [each for each in whole.diagnose().findings if each not in checked.findings]
        self._finish(result, Diagnosis([*findings, *checked.findings]))
        summary = self._leading(
            result, departures.of_pairs(result, table), "pairs" + " with the highest lift" * bool(top)
        )
        return f"{whole}\n\n{summary}" + f"\nShould you trust this?\n{checked}\n" * check

    def tables(self, result: CrosstabFit) -> str:
        """A crosstab fit."""
        whole, result = result, self._shown(result)
        self._write("tables.csv", result.tables(self.level))
        self._finish(result, whole.diagnose())
        return f"{whole}\n\n" + self._leading(
            result, departures.of_tables(result, self.level), "combinations of two levels"
        )

    def areas(self, result: AreaFit) -> str:
        """A fit of many areas, which leads with rates."""
        whole, result, level = result, self._shown(result), self.level
        given, by, outcomes = result.given, area_names(result.data), result._outcomes

        def of_each(answer: Callable[[Any], pd.DataFrame]) -> pd.DataFrame:
            """Each outcome has a column, which is blank in the others' rows."""
            found = pd.concat([answer(name).astype({name: object}) for name in outcomes], ignore_index=True)
            labels = [name for name in (*by, given, *outcomes) if name in found]
            return found[[*labels, *found.columns.drop(labels)]]

        self._write("rates.csv", of_each(lambda name: result.baselines(name, level=level)))
        self._write("gaps.csv", of_each(lambda name: result.gaps(name, given, level=level)))
        self._write("tables.csv", result.tables(level))
        self._write("areas.csv", result.tables(level, by=by))
        self._write("area_rates.csv", of_each(lambda name: result.rates(name, given, level=level, by=by)))
        self._finish(result, diagnosis := whole.diagnose())
        rates = (rates_to_read(result, name, level).to_string(index=False, max_rows=64) for name in outcomes)
        return "\n\n".join([str(whole), *rates, f"{diagnosis}\n"])

    def small_areas(self, result: SmallAreaFit) -> str:
        """A crosstab with areas or outcomes, which leads with the outcomes' rates."""
        whole, result, level = result, self._shown(result), self.level
        data, outcomes, notes = result.data, result._estimated, []
        if outcomes:
            each = [result.baselines(name, level=level).rename(columns={name: "level"}) for name in outcomes]
            found = pd.concat([own.assign(variable=name) for own, name in zip(each, outcomes, strict=True)])
            labels = [*area_names(data), "variable", "level"]
            self._write("outcomes.csv", found[[*labels, *found.columns.drop(labels)]])
        self._write("tables.csv", tables := result.tables(level))
        if 0 < len(data.areas) * len(tables) <= _MOST_ROWS:
            self._write("areas.csv", result.tables(level, by=area_names(data)))
        elif data.by is not None:
            notes.append(
                "All the areas' tables are too many for areas.csv. Ask for one: cobayes ask DIR table A,B --by AREA"
            )
        self._finish(result, diagnosis := whole.diagnose())
        rates = (overall(result, name, level).to_string(index=False, max_rows=20) for name in outcomes)
        return "\n\n".join([str(whole), *rates, *notes, f"{diagnosis}\n"])

    def cases(self, result: CaseFit, coarse: Mapping[str, int]) -> str:
        """A fit of an ordinary table."""
        self._write("columns.csv", described := result.data.described())
        self._write("filled.csv", with_row_names(result.impute()))
        self._write("outliers.csv", odd := result.outliers(100))
        read, most = (each.to_string(index=False, float_format=number) for each in (described, odd[:5]))
        return f"{read}\n\n{self.blocks(result, coarse)}\nThe most surprising cells:\n{most}\n"

    def blocks(self, result: BlockFit, coarse: Mapping[str, int] | None = None) -> str:
        """A block model's fit. The tables have so many ``coarse`` groups in place of an axis's clusters."""
        data = cast(Relation, result.data)
        owner_of = dict(zip(data.axes, data.owners, strict=True))
        counts = {owner_of[axis]: count for axis, count in (coarse or {}).items()}
        axes = [axis for axis in data.roles if axis in (data.moving or data.axes)]
        owners = [axis for axis in axes if axis in data.clusterings]
        clusters = {
            axis: result.clusters(axis, counts.get(owner_of[axis])).join(result.stability(axis)["stability"])
            for axis in axes
        }
        self._write("clusters.csv", pd.concat(clusters, names=["axis"]).reset_index("axis"))
        profiles = pd.concat(
            {axis: result.profiles(axis, counts.get(axis)) for axis in owners}, names=["axis"]
        ).reset_index("axis")
        self._write("profiles.csv", profiles)
        if isinstance(result.model, FactorIRM) and not isinstance(result, CaseFit):
            factors = pd.concat({axis: result.factors(axis) for axis in axes}, names=["axis", "label"])
            self._write("factors.csv", factors.reset_index())
        self._write("blocks.csv", result.blocks(self.level, k=counts))
        story = in_words(profiles)
        if not data.covariates.empty:
            self._write("effects.csv", effects := result.effects(self.level))
            story += f"\n\n{effects.to_string(index=False, float_format=number)}"
        if data.moving:
            moves = pd.concat({axis: result.moves(axis) for axis in owners}, names=["axis"]).reset_index("axis")
            self._write("moves.csv", moves)
            story += f"\n\n{len(moves):,} move(s) over {len(data.labels[str(data.time)]):,} steps."
            story += " A label counts in each cluster that it was in."
        self._finish(result, diagnosis := result.diagnose())
        return f"{result}\n\n{story}\n\n{diagnosis}\n"
