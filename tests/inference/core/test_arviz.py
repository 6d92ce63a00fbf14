"""These run on ArviZ 0.23 under `make test`, and on 1.x under `make test-newest`."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from planted import blocks, fit
from scipy import special, stats

from cobayes.data import InputError, Relation
from cobayes.inference.core.diagnosis import pareto_k
from cobayes.models import ContinuousIRM, CorrectedIRM

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning", "ignore::FutureWarning")
GROUPS = ["posterior", "prior", "posterior_predictive", "log_likelihood", "observed_data"]
CASES = {
    "continuous": ("presence", "y0"),
    "corrected": ("a_offset", "y0"),
    "copula": ("both", "basket_size"),
    "crosstab": ("count", "records_count"),
    "dirichlet": ("both", "records_both"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.long_after(1)
def test_arviz_works_on_the_export(case, request, tmp_path):
    variable, observed = CASES[case]
    exported = request.getfixturevalue(case).to_arviz(draws=40)
    assert [group for group in GROUPS if not hasattr(exported, group)] == ["log_likelihood"] * (case == "dirichlet")
    summary = az.summary(exported, var_names=[variable])
    assert np.isfinite(summary["mean"].astype(float)).all()
    assert summary["r_hat"].astype(float).isna().all()
    az.plot_forest(exported, var_names=[variable])
    (getattr(az, "plot_ppc", None) or az.plot_ppc_dist)(exported, var_names=[observed])
    plt.close("all")
    assert case == "dirichlet" or np.isfinite(az.loo(exported).se)
    exported.to_netcdf(str(tmp_path / "export.nc"))


def test_loo_pit_of_a_block_models_values_is_uniform(continuous):
    exported = continuous.to_arviz(draws=200)
    if az.__version__.startswith("0."):
        az.plot_loo_pit(exported, y="y0")
        places = az.loo_pit(exported, y="y0")
    else:
        az.plot_loo_pit(exported)
        places = az.loo_pit(exported, var_names=["y0"])["y0"]
    plt.close("all")
    assert stats.kstest(places, "uniform").statistic < 0.08


def test_compare_prefers_the_true_number_of_clusters():
    relation, _ = blocks()
    exports = {
        str(count): fit(ContinuousIRM(max_clusters=count), relation, seed=count).to_arviz(draws=100) for count in (1, 6)
    }
    assert exports["1"].observed_data["cell"].equals(exports["6"].observed_data["cell"])
    assert float(exports["1"].observed_data["present"].mean()) == 0.5
    assert az.compare(exports).index[0] == "6"


def test_log_likelihood_sums_the_assignments_out():
    relation, _ = blocks((8, 6), draw=lambda rng, mean: mean + 1.5 * rng.normal(size=mean.shape))
    result = fit(ContinuousIRM(max_clusters=2, concentration=1.0), relation)
    cells = relation.to_frame()[:5]
    exported = result.to_arviz(cells, draws=10)
    posterior = {name: exported.posterior[name].to_numpy()[0] for name in ("presence", "mean", "precision")}
    for at, cell in enumerate(cells.itertuples()):
        weights = np.outer(result.memberships("a").loc[cell.a], result.memberships("b").loc[cell.b])
        logs = np.log(posterior["presence"]) + stats.norm.logpdf(
            cell.y0, posterior["mean"][..., 0], posterior["precision"][..., 0, 0] ** -0.5
        )
        assert exported.log_likelihood["observation"][0, :, at].to_numpy() == pytest.approx(
            special.logsumexp(logs, (1, 2), weights), abs=1e-3
        )


def test_restarts_are_chains_only_for_what_has_no_cluster_numbers():
    result = fit(ContinuousIRM(), blocks((30, 20))[0], restarts=3)
    assert result.to_arviz(draws=10).posterior.sizes["chain"] == 1
    posterior = result.to_arviz(draws=10, restarts=True).posterior
    assert posterior.sizes["chain"] == 3
    assert set(posterior.dims) == {"chain", "draw", "cell"}


@pytest.mark.long
def test_selected_pairs_are_labelled_and_agree_with_the_table(dirichlet):
    result = dirichlet
    exported = result.to_arviz([("item0", "item2")], draws=2000)
    assert list(exported.posterior["pair"].to_numpy()) == ["item0 & item2"]
    assert float(exported.posterior["both"].mean()) == pytest.approx(
        result.pairs(["item0", "item2"])["both"].item(), rel=0.01
    )
    with pytest.raises(InputError, match="did you mean 'item2'"):
        result.to_arviz([("item0", "Item2")])


def test_diagnose_reports_truncation_and_agreement():
    relation, _ = blocks()
    roomy, tight = (fit(ContinuousIRM(max_clusters=count), relation).diagnose() for count in (8, 2))
    assert roomy.ok
    assert roomy["adjusted_rand_index"] == {"a": 1, "b": 1}
    assert tight["truncation_reached"]
    assert "raise max_clusters" in " ".join(str(tight).split())


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(shape):
    assert pareto_k(np.log(stats.genpareto(shape).rvs(40_000, random_state=0))) == pytest.approx(shape, abs=0.12)


def test_an_axis_may_be_called_cell():
    frame = blocks((8, 6))[0].to_frame().set_axis(["cell", "gene", "level"], axis=1)
    result = fit(CorrectedIRM(max_clusters=2), Relation.from_frame(frame, ["cell", "gene"], ["level"]), restarts=1)
    assert result.to_arviz(draws=5).posterior["cell_offset"].dims == ("chain", "draw", "cell_label", "component")


def test_unknown_cells_cannot_be_exported():
    frame = blocks((8, 6))[0].to_frame()
    result = fit(ContinuousIRM(), Relation.from_frame(frame[1:], ["a", "b"], ["y0"], unknown=frame[:1]), restarts=1)
    with pytest.raises(InputError, match="unknown"):
        result.to_arviz(pd.DataFrame(frame[:1]))
