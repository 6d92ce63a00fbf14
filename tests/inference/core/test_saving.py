import subprocess
import sys
from pathlib import Path

import h5netcdf
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from planted import aggregates, blocks, fit, one_block
from saved_fits import answer

from cobayes.data import InputError, Relation
from cobayes.inference import load
from cobayes.models import IRM, Cell, ContinuousIRM, CopulaCooccurrence, CorrectedIRM, NormalWishart, Poisson, StudentT

pytestmark = pytest.mark.usefixtures("hasty")
SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture(scope="module")
def result():
    return fit(
        ContinuousIRM(likelihood=StudentT(scale_prior=dist.HalfNormal(2.0)), max_clusters={"a": 3, "b": 2}),
        blocks((12, 9))[0],
        restarts=1,
    )


@pytest.mark.parametrize("version", "12")
@pytest.mark.parametrize("name", ["copula", "crosstab"])
@pytest.mark.long_after(1)
def test_a_fit_of_an_older_format_is_whole_and_can_be_saved_again(name, version, tmp_path):
    old = load(SAVED / version / f"{name}.nc")
    old.save(tmp_path / "fit.nc", include_data=True)
    pd.testing.assert_frame_equal(answer(load(tmp_path / "fit.nc")), answer(old))
    old.save(tmp_path / "fit.nc")  # which rounds its records' pair counts to fives
    column = "both" if name == "copula" else "count"
    assert answer(load(tmp_path / "fit.nc"))[column].tolist() == pytest.approx(answer(old)[column].tolist(), abs=8)
    assert old.diagnose().ok == (version == "1")  # one chain of 32 draws is short of ArviZ's standards
    assert old.to_arviz(draws=4).prior.sizes["draw"] == 4


def test_an_older_fit_of_a_program_that_no_longer_runs_opens_with_its_draws():
    class Mine(CopulaCooccurrence):
        def sample_taste(self, size):
            return 2 * super().sample_taste(size)

    class OnlyPriors(CopulaCooccurrence):
        general_prior = dist.HalfNormal(0.3)

    path = SAVED / "2" / "copula.nc"
    result = load(path, model=Mine(factors=2))
    assert result.posteriors[0]["own_loadings"].draws.shape == (4, 2, 32)
    assert result.data.population == 2000
    with pytest.raises(InputError, match="fit again"):
        result.pairs()
    pd.testing.assert_frame_equal(load(path, model=OnlyPriors(factors=2)).pairs(), load(path).pairs())


def test_a_population_opens_without_its_priors_but_not_without_its_link(tmp_path):
    class Priors(CopulaCooccurrence):
        def sample_loadings(self, data, variances):
            return pyro.sample("mine", dist.Laplace(0.0, 1.0).expand([len(variances), 3]).to_event(2))

    class Link(CopulaCooccurrence):
        def chance(self, score):
            return torch.sigmoid(score / 2)

    for kind in (Priors, Link):
        result = fit(kind(), aggregates(0, items=3), draws=8)
        result.save(path := tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(load(path, model=kind()).pairs(), result.pairs())
        assert load(path).data.population == 2000
        if kind is Priors:
            load(path).save(path)
            pd.testing.assert_frame_equal(load(path).pairs(), result.pairs())
            assert "prior" not in load(path).to_arviz(draws=2)
    with pytest.raises(InputError, match=r"your own Link.*model="):
        load(path).pairs()
    with pytest.raises(InputError, match="differs at 'has'"):
        load(path, model=CopulaCooccurrence())


@pytest.mark.long
def test_a_new_process_gives_identical_tables(result, tmp_path):
    result.save(tmp_path / "fit.nc")
    script = (
        "from cobayes.inference import load; r = load('fit.nc'); print(r.model, r.predict(r.data.to_frame()).to_csv())"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert printed == f"{result.model} {result.predict(result.data.to_frame()).to_csv()}\n"
    with xr.open_dataset(tmp_path / "fit.nc", engine="h5netcdf") as opened:
        assert opened.attrs["format_version"] == 3


def test_labels_of_any_usual_type_come_back(tmp_path):
    frame = pd.DataFrame(
        {"day": pd.to_datetime(["2024-01-02", "2024-01-01"]), "who": ["007", "Zo\xeb"], "id": [10, 2**60]}
    )
    fit(IRM(max_clusters=2), Relation.from_frame(frame, list(frame)), restarts=1).save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").data.to_frame(), frame[::-1].reset_index(drop=True))


def test_records_are_left_out_unless_asked_for(tmp_path):
    result, items = fit(CopulaCooccurrence(), aggregates(), method="map"), ["item0", "item1", "item2"]
    result.save(tmp_path / "private.nc")
    result.save(tmp_path / "whole.nc", include_data=True)
    private, whole = load(tmp_path / "private.nc"), load(tmp_path / "whole.nc")
    assert private.data.records.empty
    pd.testing.assert_frame_equal(whole.data.records, result.data.records)
    pd.testing.assert_series_equal(whole.count(any_of=items), result.count(any_of=items))
    assert private.count(any_of=items)["estimate"] == pytest.approx(result.count(any_of=items)["estimate"], abs=60)
    with pytest.raises(InputError, match="include_data=True"):
        private.check()


def test_own_classes_are_asked_for(tmp_path):
    class Mine(NormalWishart):
        pass

    result = fit(ContinuousIRM(likelihood=Mine()), blocks((12, 9))[0], restarts=1)
    result.save(tmp_path / "fit.nc")
    with pytest.raises(InputError, match=r"your own Mine.*model="):
        load(tmp_path / "fit.nc")
    with pytest.raises(InputError, match="sites"):
        load(tmp_path / "fit.nc", model=IRM())
    pd.testing.assert_frame_equal(
        load(tmp_path / "fit.nc", model=ContinuousIRM(likelihood=Mine())).blocks(), result.blocks()
    )


def test_a_fit_is_refused_once_the_shipped_program_is_edited(tmp_path, monkeypatch):
    fit(ContinuousIRM(likelihood=Poisson()), one_block([3, 4, 5] * 10), restarts=1).save(tmp_path / "fit.nc")
    monkeypatch.setattr(Poisson, "distribution", lambda _, block: dist.Poisson(block["rate"].exp()).to_event(1))
    with pytest.raises(InputError, match="differs at 'value'"):
        load(tmp_path / "fit.nc")


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (
            ContinuousIRM(likelihood=StudentT(mean_prior=dist.StudentT(3.0, 0.0, 5.0)), max_clusters=2),
            blocks((12, 9))[0],
        ),
        (CopulaCooccurrence(general_prior=dist.StudentT(3.0, 0.0, 0.3), factors=2), aggregates(items=3)),
    ],
)
def test_a_prior_with_the_name_of_a_likelihood_comes_back(model, data, tmp_path):
    result = fit(model, data, method="svi", restarts=1)
    result.save(tmp_path / "fit.nc", include_data=True)
    pd.testing.assert_frame_equal(answer(load(tmp_path / "fit.nc")), answer(result))


def test_a_site_that_only_the_whole_program_has_comes_back(tmp_path):
    class Extra(IRM):
        def model(self, relation):
            pyro.sample("extra", dist.Normal(3.0, 0.1))
            super().model(relation)

    fit(Extra(max_clusters=2), blocks((12, 9))[0], restarts=1).save(tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc", model=Extra(max_clusters=2))
    assert float(loaded.restarts[0].posterior["extra"].mean) == pytest.approx(3, abs=0.1)


def test_the_fingerprint_is_that_of_the_program_when_it_was_fitted(tmp_path):
    class Scaled(IRM):
        def cell(self, at):
            return Cell(dist.Bernoulli(at["presence"] * scale))

    scale = 0.9
    result = fit(Scaled(max_clusters=1), one_block([0] * 20, absent=2), restarts=1)
    scale = 0.5
    result.save(tmp_path / "fit.nc")
    with pytest.raises(InputError, match="not the program that was fitted"):
        load(tmp_path / "fit.nc", model=Scaled())
    scale = 0.9
    assert load(tmp_path / "fit.nc", model=Scaled()).blocks()["presence"].item() == pytest.approx(0.5, abs=0.05)


def test_truncated_foreign_and_newer_files_are_told_apart(result, tmp_path):
    result.save(tmp_path / "newer.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "newer.nc").read_bytes()[:5000])
    (tmp_path / "text.nc").write_text("hello")
    xr.Dataset({"x": [1]}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    with h5netcdf.File(tmp_path / "newer.nc", "a") as file:
        file.attrs["format_version"] = 99
    for name, message in {
        "cut": "truncated",
        "text": "not a saved fit",
        "foreign": "not a fit saved",
        "newer": "Upgrade",
        "none": "not a file",
    }.items():
        with pytest.raises(InputError, match=message):
            load(tmp_path / f"{name}.nc")


def test_a_full_disk_leaves_the_earlier_file_whole(result, tmp_path, monkeypatch):
    def half(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.nc").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(OSError, match="No space"):
        result.save(tmp_path / "fit.nc")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("fit.nc", "earlier")]


@pytest.mark.long
def test_a_fit_in_single_precision_is_saved_small_and_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("cobayes.inference.blocks.sparse.cells._SINGLE_PRECISION_FROM", 1)
    result = fit(CorrectedIRM(), blocks((3000, 8), draw=lambda rng, mean: 1e30 * rng.normal(mean))[0], restarts=1)
    result.save(tmp_path / "fit.nc")
    shares = result.restarts[0].responsibilities["a"]
    assert (shares.sum(1) == 1).all() and shares.min() >= 0
    assert (tmp_path / "fit.nc").stat().st_size < 8 * shares.numel() / 2
    pd.testing.assert_frame_equal(answer(load(tmp_path / "fit.nc")), answer(result), check_exact=True)
