"""The jobs on the bundled flights, scored against what really happened."""

from typing import Any

import pandas as pd

from cobayes.analysis import baselines, metrics, tables
from cobayes.data import Aggregates, Margins, Relation, load_flights
from cobayes.inference import AreaFit, BlockFit, PairFit, fit
from cobayes.inference.core.diagnosis import adjusted_rand_index
from cobayes.models import AreaCrosstab, CopulaCooccurrence, CorrectedIRM

_RECORDS = 50


def cooccurrence(**options: Any) -> tuple[PairFit, str]:
    """How many aircraft flew to both of two airports? Returns the fit and a report."""
    flights = load_flights()
    everyone = flights.records
    data = Aggregates.from_population(everyone, _RECORDS, flights.airports, seed=options.get("seed", 0))
    result = fit(CopulaCooccurrence(), data, **options)
    estimates = {"independence (baseline)": baselines.independence(data), type(result.model).__name__: result.pairs()}
    errors = pd.DataFrame(
        {"error (Eq. 11)": {name: metrics.cooccurrence_error(table, everyone) for name, table in estimates.items()}}
    )
    errors["aircraft off, a pair"] = errors["error (Eq. 11)"] * len(everyone) / 4
    return result, (
        f"Co-occurrence: how many of {len(everyone):,} aircraft flew to both of two airports?\n"
        f"Given the {len(data.items)} airports' totals and positions, and {_RECORDS} aircraft's records.\n\n"
        f"{errors.round({'error (Eq. 11)': 4, 'aircraft off, a pair': 1}).to_string()}"
    )


def areas(**options: Any) -> tuple[AreaFit, str]:
    """Do flights that leave late arrive late? Returns the fit and a report."""
    flights, names = load_flights().days, ["departure", "arrival"]
    data = Margins.from_population(flights, 0, by="day")
    result, truth = fit(AreaCrosstab(given="departure"), data, **options), flights.value_counts(names).sort_index()
    estimates = {
        "independence (baseline)": tables.independent_table(data, *names),
        "Goodman's regression": tables.goodman_table(data, *names),
        type(result.model).__name__: (table := result.table(*names)),
    }
    errors = {name: 50 * abs(each["count"] - truth.to_numpy()).sum() / len(flights) for name, each in estimates.items()}
    held = ((table["count_low"] <= truth.to_numpy()) & (truth.to_numpy() <= table["count_high"])).sum()
    return result, (
        f"Tables for many areas: how late did {len(flights):,} flights arrive, by how late they left?\n"
        f"Given only each of {len(data.areas)} days' totals of departures and of arrivals.\n\n"
        f"{pd.DataFrame({'% of flights in the wrong cell': errors}).round(1).to_string()}\n\n"
        f"The 90% intervals hold {held} of the {len(table)} true counts. On a bad day even flights that leave on time "
        "arrive late.\nMargins cannot show how many, so the intervals are wide. A survey of single flights can."
    )


def coclustering(**options: Any) -> tuple[BlockFit, str]:
    """Which aircraft and airports belong together? Returns the fit and a report."""
    flights = load_flights()
    routes = Relation.from_frame(flights.routes, ["aircraft", "destination"], ["arrival_delay"])
    train, test = baselines.hide_entries(routes, seed=options.get("seed", 0))
    result = fit(CorrectedIRM(), train, **options)
    predicted = result.predict(test, level=None)
    scores = {
        "counts, offsets (baseline)": (baselines.count_product(train, test), baselines.ridge_offsets(train, test)),
        type(result.model).__name__: (predicted["presence"], predicted["arrival_delay_mean"]),
    }
    table = pd.DataFrame(
        [
            (metrics.auc(test["is_present"], chance), metrics.rmse(test["arrival_delay"], delay))
            for chance, delay in scores.values()
        ],
        index=list(scores),
        columns=["route AUC", "delay RMSE (min)"],
    )
    clusters = result.clusters("aircraft")
    agreement = adjusted_rand_index(clusters.set_index("label")["cluster"], flights.carriers)
    return result, (
        "Co-clustering: which aircraft fly where, and how late? A fifth of the routes are hidden.\n\n"
        f"{table.round(3).to_string()}\n\n"
        f"The {clusters['cluster'].nunique()} clusters of aircraft never saw the carriers, yet "
        f"{metrics.purity(clusters, flights.carriers):.0%} of aircraft are with their\ncluster's main carrier "
        f"(one cluster: {flights.carriers.value_counts(normalize=True).max():.0%}; adjusted Rand index "
        f"{agreement:.2f})."
    )
