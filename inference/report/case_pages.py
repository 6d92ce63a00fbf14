"""What a report says and shows of an ordinary table."""

from typing import Any

from cobayes.inference.report import block_pages
from cobayes.inference.report.drawing import Figure

SUBJECT, findings = block_pages.SUBJECT, block_pages.findings


def figures(result: Any, level: float) -> dict[str, Figure]:
    """The sorted table, and how its rows' clusters merge."""
    return {
        name: each for name, each in block_pages.figures(result, level).items() if name in ("matrix", "hierarchy-1")
    }


def calls(_: Any) -> list[str]:
    """Some to try next."""
    return [
        "result.impute()",
        "result.outliers()",
        'result.clusters("row")',
        'result.profiles("row")',
        "analysis.plot_matrix(result)",
    ]
