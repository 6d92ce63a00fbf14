import dataclasses
import functools
import hashlib
import http.server
import threading
import zipfile

import pooch
import pytest

from cobayes.data import InputError, datasets, load_flights, load_movielens, load_sushi


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A made-up MovieLens-1M on a local server, with an empty cache."""
    archive = tmp_path / "ml-1m.zip"
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("ml-1m/ratings.dat", "1::10::5::978300760\n2::10::3::978300761\n2::20::4::978300762\n")
        file.writestr(
            "ml-1m/movies.dat", "10::Caf\xe9: One (1990)::Comedy|Drama\n20::Two (1991)::Drama\n".encode("latin-1")
        )
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, checksum = (
        f"http://127.0.0.1:{server.server_port}/ml-1m.zip",
        "md5:" + hashlib.md5(archive.read_bytes()).hexdigest(),
    )
    monkeypatch.setattr(
        datasets, "_SOURCES", {"ml-1m": dataclasses.replace(datasets._SOURCES["ml-1m"], url=url, checksum=checksum)}
    )
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.delenv("COBAYES_DATA", raising=False)
    yield archive
    server.shutdown()
    server.server_close()


def test_a_download_is_cached(served):
    first = load_movielens("1m")
    served.unlink()
    assert first.ratings.to_numpy().tolist() == [[1, 10, 5], [2, 10, 3], [2, 20, 4]]
    assert first.titles[10] == "Caf\xe9: One (1990)"
    assert load_movielens("1m").genres.sum().to_dict() == {"Comedy": 1, "Drama": 2}


def test_a_damaged_download_is_refused_with_the_way_out(served):
    served.write_bytes(b"something else")
    with pytest.raises(InputError, match=r"COBAYES_DATA.*no redistribution"):
        load_movielens("1m")


def test_an_error_page_is_not_cached(served, tmp_path):
    datasets._SOURCES["ml-1m"] = dataclasses.replace(datasets._SOURCES["ml-1m"], checksum=None)
    archive = served.read_bytes()
    served.write_text("<html>Try again later</html>")
    with pytest.raises(InputError, match="could not be downloaded"):
        load_movielens("1m")
    assert not list((tmp_path / "cache").iterdir())
    served.write_bytes(archive)
    assert len(load_movielens("1m").ratings) == 3


def test_every_download_is_over_https():
    assert all(source.url.startswith("https://") for source in datasets._SOURCES.values())


def test_a_named_folder_is_never_replaced_by_a_download(served, tmp_path):
    with pytest.raises(InputError, match="not found"):
        load_movielens("1m", tmp_path / "nowhere")


def test_flights_hold_together():
    flights = load_flights()
    assert set(flights.routes["aircraft"]) == set(flights.carriers.index)
    assert set(flights.routes["destination"]) == set(flights.airports.index)
    assert flights.records.sum().sum() == len(flights.routes) == 44_396


def test_the_papers_data_have_twenty_features(shared_data):
    sushi, movielens = load_sushi(shared_data), load_movielens(folder=shared_data)
    assert (sushi.records.sum(axis=1) == 5).all()
    assert (sushi.features.shape, movielens.features.shape, movielens.records.shape) == (
        (10, 20),
        (1682, 20),
        (943, 1682),
    )
