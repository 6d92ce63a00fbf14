"""A fit as a page: in a notebook, or as a file for people who do not have the fit."""

import base64
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from cobayes.data.core.atomic import replacing
from cobayes.data.core.pages import Part, Sections, code, page
from cobayes.inference.core.diagnosis import Diagnosis
from cobayes.inference.report import area_pages, block_pages, case_pages, outcome_pages, pair_pages, table_pages
from cobayes.inference.report.drawing import Figure
from cobayes.models.core.settings import describe

_PAGES: dict[str, Any] = {
    "blocks": block_pages,
    "cases": case_pages,
    "dirichlet": pair_pages,
    "copula": pair_pages,
    "crosstab": table_pages,
    "areas": area_pages,
    "small areas": outcome_pages,
}
"""For each kind of fit: its ``SUBJECT``, ``findings``, ``figures`` and ``calls``."""
_METHODS = {
    "vb": "variational Bayes",
    "svi": "stochastic variational inference",
    "map": "a point estimate, which has no intervals",
    "hmc": "short chains of Hamiltonian Monte Carlo",
    "nuts": "NUTS",
    "mcmc": "a sampler of your own",
}


def figures(fit: Any, level: float) -> dict[str, Figure]:
    """By the names of their files."""
    return _PAGES[fit.kind].figures(fit, level)


def _verdict(fit: Any, diagnosis: Diagnosis) -> list[Part]:
    failed = [finding.topic for finding in diagnosis.findings if finding.ok is False]
    if failed:
        kind, topics = "warning", ", ".join(dict.fromkeys(failed))
        text = f"Read the warning{'s' * (len(failed) > 1)} on {topics} before you use the findings."
    else:
        kind = "note" if (caveat := fit._caveat()) else "ok"
        text = caveat or "No check failed. The findings still rest on the model, which the data can test only in part."
    mark = {"kind": "check", "mark": kind, "topic": "in short", "message": text}
    return [f"Fitted by {_METHODS[fit.method]}.", mark]


def _sections(fit: Any, level: float, diagnosis: Diagnosis, read: Sequence[Part] = ()) -> Sections:
    return {
        "": _verdict(fit, diagnosis),
        "What was read": [*read, *fit._read()],
        "Findings": _PAGES[fit.kind].findings(fit, level),
        "Figures": [],
        "Whether to trust them": diagnosis._parts(),
    }


def in_notebook(fit: Any) -> str:
    """Without figures, and with the calls to try next."""
    sections = _sections(fit, 0.9, fit.diagnose())
    calls = [*_PAGES[fit.kind].calls(fit), "result.to_arviz()", 'result.report("report.html")']
    return page(f"{type(fit.model).__name__}, fitted", sections | {"Try next": [code(*calls)]})


def _python(fit: Any) -> Part:
    kind, settings = type(fit.model), fit.model.settings()
    changed = {name: describe(each) for name, each in settings.items()}
    changed = {name: text for name, text in changed.items() if text != describe(getattr(kind, name, None))}
    model = f"model = {kind.__name__}({', '.join(f'{name}={text}' for name, text in changed.items())})"
    if fit.runs[0].external:
        return code(model, "# Then your own inference, and from_guide or from_samples.")
    method = f"method={fit.method!r}, " * (fit.method != "vb" and (fit.method != "svi" or "vb" not in fit.methods))
    if "max_clusters" in changed and hasattr(fit.model, "max_raises"):
        model += "\n# If the fit raised max_clusters to this, a rerun will differ a little."
    return code(model, f"result = fit(model, data, {method}restarts={len(fit.runs)}, seed={fit.seed})")


def write_report(
    fit: Any,
    path: str | Path,
    level: float,
    *,
    images: Mapping[str, bytes] | None = None,
    diagnosis: Diagnosis | None = None,
    read: Sequence[Part] = (),
    command: str | None = None,
) -> None:
    """A command gives what it has already drawn, checked and read, and itself."""
    sections = _sections(fit, level, diagnosis or fit.diagnose(), read)
    for name, figure in figures(fit, level).items():
        if not figure.shows_entries:
            encoded = base64.b64encode((images or {}).get(name) or figure.png()).decode()
            sections["Figures"].append({"kind": "picture", "caption": figure.caption, "encoded": encoded})
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("cobayes", "pyro-ppl", "torch"))
    sections["The model"] = fit.model._overview()
    sections["How to rerun it"] = [
        f"With {versions}, and the same data" + (":" if command else " and any further options of fit:"),
        code(command) if command else _python(fit),
    ]
    text = page(f"{_PAGES[fit.kind].SUBJECT}: {type(fit.model).__name__}", sections, whole=True)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")
