"""Less effort for tests of plumbing, which ask what a fit does and not how well. The fixture `hasty` has both."""

from cobayes.inference.core.driver import Driver

_DRAWS = {
    "aggregates.results.population._DRAWS": [(float("inf"), 16)],
    "aggregates.results.small_areas._DRAWS": 8,
    "aggregates.results.export._PRIOR_DRAWS": 10,
    "blocks.answers.export._PRIOR_DRAWS": 10,
    "blocks.answers.predictive._DRAWS": 40,
    "core.svi.KEPT_DRAWS": 40,
    "core.external.KEPT_DRAWS": 40,
}


def take_few_draws(monkeypatch):
    for name, value in _DRAWS.items():
        monkeypatch.setattr(f"cobayes.inference.{name}", value)


def take_few_steps(monkeypatch):
    ascend = Driver.ascend

    def in_short_rounds(self, step, has_converged, max_steps, round_size=1):
        return ascend(self, step, has_converged, max_steps, min(round_size, 2))

    monkeypatch.setattr(Driver, "ascend", in_short_rounds)
    monkeypatch.setattr("cobayes.inference.aggregates.fitting.TOLERANCE", 1e6)
    monkeypatch.setattr("cobayes.inference.aggregates.population.distilling._STEPS", 8)
