"""What a report says and shows of an ordinary table."""

from typing import Any

from cobayes.inference.report.block_pages import SUBJECT, figures, findings

__all__ = ["SUBJECT", "calls", "figures", "findings"]


def calls(_: Any) -> list[str]:
    """Some to try next."""
    return [
        "result.impute()",
        "result.outliers()",
        'result.clusters("row")',
        'result.profiles("row")',
        "analysis.plot_matrix(result)",
    ]
