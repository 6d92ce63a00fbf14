"""Real data to try the models on: bundled flights, and MovieLens and sushi from their owners."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, require_choice

_GROUPLENS = "GroupLens (Harper and Konstan 2015). Research use only, with credit; no redistribution."


@dataclass(frozen=True)
class _Source:
    url: str
    checksum: str | None
    marker: str
    terms: str


_SOURCES = {
    "ml-100k": _Source(
        "https://files.grouplens.org/datasets/movielens/ml-100k.zip",
        "md5:0e33842e24a9c977be4e0107933c0723",
        "u.data",
        _GROUPLENS,
    ),
    "ml-1m": _Source(
        "https://files.grouplens.org/datasets/movielens/ml-1m.zip",
        "md5:c4d9eecfca2ab87c1945afe126590906",
        "ratings.dat",
        _GROUPLENS,
    ),
    "sushi3-2016": _Source(
        "https://www.kamishima.net/asset/sushi3-2016.zip",
        None,
        "sushi3a.5000.10.order",
        "Kamishima (2003). Research use only, with credit; no redistribution.",
    ),
}
_GENRES = [
    "unknown",
    "Action",
    "Adventure",
    "Animation",
    "Children's",
    "Comedy",
    "Crime",
    "Documentary",
    "Drama",
    "Fantasy",
    "Film-Noir",
    "Horror",
    "Musical",
    "Mystery",
    "Romance",
    "Sci-Fi",
    "Thriller",
    "War",
    "Western",
]
# Item set A has its own numbering; these are its rows in sushi3.idata.
_SUSHI = {
    "shrimp": 0,
    "sea eel": 1,
    "tuna": 2,
    "squid": 3,
    "sea urchin": 4,
    "salmon roe": 6,
    "egg": 7,
    "fatty tuna": 8,
    "tuna roll": 26,
    "cucumber roll": 29,
}


def _incidence(frame: pd.DataFrame, person: str, item: str) -> pd.DataFrame:
    return frame.assign(has=1).pivot(index=person, columns=item, values="has").notna().astype(np.int8)


@dataclass(frozen=True, eq=False, repr=False)
class Flights:
    """``routes`` (aircraft, destination, flights and mean delays), ``airports`` (features) and ``carriers``."""

    routes: pd.DataFrame
    airports: pd.DataFrame
    carriers: pd.Series
    terms: str = "nycflights13, CC0."

    @property
    def days(self) -> pd.DataFrame:
        """A row a flight: its ``day``, and how late its ``departure`` and its ``arrival`` were."""
        with resources.as_file(resources.files("cobayes.data") / "bundled" / "days.csv.gz") as path:
            table = pd.read_csv(path)
        states = pd.CategoricalDtype(table["departure"].unique(), ordered=True)
        table = table.astype({"departure": states, "arrival": states})
        return table.loc[table.index.repeat(table.pop("flights"))].reset_index(drop=True)

    @property
    def records(self) -> pd.DataFrame:
        """Aircraft x destination, 1 where the aircraft flew there."""
        return _incidence(self.routes, "aircraft", "destination")


@dataclass(frozen=True, eq=False, repr=False)
class MovieLens:
    """``ratings`` (user, movie, rating) and, by movie, ``titles``, ``genres`` and the paper's ``features``."""

    ratings: pd.DataFrame
    titles: pd.Series
    genres: pd.DataFrame
    features: pd.DataFrame
    folder: Path
    terms: str = _GROUPLENS

    @property
    def records(self) -> pd.DataFrame:
        """User x movie, 1 where the user rated the movie."""
        return _incidence(self.ratings, "user", "movie")

    def fold(self, number: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The training and test ratings of one of MovieLens-100K's five official folds."""
        require_choice("The fold", number, range(1, 6))
        return _ratings(self.folder / f"u{number}.base", "\t"), _ratings(self.folder / f"u{number}.test", "\t")


@dataclass(frozen=True, eq=False, repr=False)
class Sushi:
    """``records`` (person x sushi, 1 for each one's top five) and the paper's 20 ``features``."""

    records: pd.DataFrame
    features: pd.DataFrame
    terms: str = _SOURCES["sushi3-2016"].terms


def load_flights() -> Flights:
    """Which of 4,043 aircraft flew from New York to which of 104 airports in 2013 (nycflights13, CC0).

    Examples
    --------
    >>> load_flights().records.shape
    (4043, 104)
    """
    with resources.as_file(resources.files("cobayes.data") / "bundled" / "routes.csv.gz") as routes:
        return Flights(
            pd.read_csv(routes),
            pd.read_csv(routes.with_name("airports.csv"), index_col=0),
            pd.read_csv(routes.with_name("aircraft.csv"), index_col=0)["carrier"],
        )


def load_movielens(size: str = "100k", folder: str | Path | None = None, *, download: bool = True) -> MovieLens:
    """MovieLens ``"100k"`` or ``"1m"`` (GroupLens: research use only, no redistribution).

    Read from ``folder`` or ``COBAYES_DATA``, or else downloaded into the user's cache.
    """
    require_choice("size", size.lower(), ["100k", "1m"])
    home = _locate(f"ml-{size.lower()}", folder, download)
    if size.lower() == "1m":
        movies = pd.read_csv(home / "movies.dat", sep="::", engine="python", header=None, encoding="latin-1")
        movies = movies.set_index(0).rename_axis("movie")
        genres = movies[2].str.get_dummies("|")
        ratings = _ratings(min(home.glob("ratings.dat*")), "::")  # plain, or else gzipped
        return MovieLens(ratings, movies[1].rename("title"), genres, genres, home)
    names = ["movie", "title", "released", "video", "url", *_GENRES]
    movies = pd.read_csv(home / "u.item", sep="|", names=names, index_col=0, encoding="latin-1")
    released = pd.to_datetime(movies["released"], format="%d-%b-%Y")
    features = movies[_GENRES].assign(released=(released - released.min()) / (released.max() - released.min()))
    return MovieLens(_ratings(home / "u.data", "\t"), movies["title"], movies[_GENRES], features, home)


def load_sushi(folder: str | Path | None = None, *, download: bool = True) -> Sushi:
    """5,000 people's top five of ten kinds of sushi (Kamishima 2003: research use only, no redistribution).

    Read from ``folder`` or ``COBAYES_DATA``, or else downloaded into the user's cache.
    """
    home = _locate("sushi3-2016", folder, download)
    rankings = np.loadtxt(home / "sushi3a.5000.10.order", skiprows=1, dtype=int, ndmin=2)[:, 2:]
    records = np.zeros(rankings.shape, dtype=np.int8)
    np.put_along_axis(records, rankings[:, :5], 1, axis=1)
    measures = ["oiliness", "eaten", "price", "sold"]
    items = pd.read_csv(home / "sushi3.idata", sep="\t", names=["name", "style", "major", "minor", *measures])
    items = items.loc[list(_SUSHI.values())].set_axis(list(_SUSHI))
    features = (items[measures] - items[measures].min()) / (items[measures].max() - items[measures].min())
    for group, count in (("style", 2), ("major", 2), ("minor", 12)):
        features = features.assign(**{f"{group}_{at}": (items[group] == at).astype(int) for at in range(count)})
    return Sushi(pd.DataFrame(records, columns=list(_SUSHI)), features)


def _ratings(path: Path, separator: str) -> pd.DataFrame:
    if not path.exists():
        raise InputError(f"{path} is missing. Only MovieLens-100K, unpacked whole, has official folds.")
    columns = [0, 1, 2] if separator == "\t" else [0, 2, 4]
    return pd.read_csv(path, sep=separator[0], header=None, usecols=columns).set_axis(
        ["user", "movie", "rating"], axis=1
    )


def _locate(name: str, folder: str | Path | None, download: bool) -> Path:
    import pooch

    source, cache = _SOURCES[name], Path(pooch.os_cache("cobayes"))
    for root in [folder] if folder else filter(None, [os.environ.get("COBAYES_DATA"), cache]):
        for home in (Path(root) / name, Path(root)):
            if (home / source.marker).exists() or (home / f"{source.marker}.gz").exists():
                return home
    way_out = f"Unpack {source.url} yourself and name its folder with COBAYES_DATA or folder=. Terms: {source.terms}"
    if folder or not download:
        raise InputError(f"{name} was not found{f' in {folder}' if folder else ''}. {way_out}")
    pooch.get_logger().warning("Fetching %s. Terms: %s", name, source.terms)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as spare:  # only a whole, unpacked data set enters the cache
            pooch.retrieve(source.url, source.checksum, "download.zip", spare, pooch.Unzip(extract_dir="unpacked"))
            (marker,) = Path(spare, "unpacked").rglob(source.marker)
            shutil.rmtree(cache / name, ignore_errors=True)
            marker.parent.replace(cache / name)
    except Exception as error:  # pooch passes on the errors of requests, zipfile and its own checksum
        raise InputError(f"{name} could not be downloaded ({error}). {way_out}") from error
    return cache / name
