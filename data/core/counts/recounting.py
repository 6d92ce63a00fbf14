"""The tables that a `Margins` has, counted on another population."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.areas.zones import Zoned
from cobayes.data.core.counts.outcomes import add_rough_margins
from cobayes.data.core.counts.records import in_canonical_order


def recounted(data: Any, everyone: np.ndarray, records: np.ndarray) -> Any:
    """A copy with exact counts, and these records. A person is a row of their levels' positions, then their area's."""
    areas = everyone[:, -1]

    def by_zone(axes: Sequence[int], zones: np.ndarray) -> np.ndarray:
        counts = np.zeros([zones.max() + 1, *(data.shape[axis] for axis in axes)])
        np.add.at(counts, (zones[areas], *everyone[:, list(axes)].T), 1)
        return counts

    coded = pd.DataFrame(records[:, :-1], columns=data.records.columns, dtype=float)
    coded, _, places = in_canonical_order(coded, None, records[:, -1])
    found = data.replace(
        population=float(len(everyone)),
        known={axes: data.tally(axes, everyone) for axes in data.known},
        records=coded,
        weights=None,
        given_labels=coded.index.sort_values(),
    )
    if data.by is not None:
        one_way = np.hstack([by_zone([axis], np.arange(len(data.areas))) for axis in range(len(data.shape))])
        found = found.replace(
            area_counts=np.where(np.isnan(data.area_counts), np.nan, one_way),
            area_ranges=None,
            zoned=tuple(tuple(Zoned(axes, zones, *[by_zone(axes, zones)] * 3)) for axes, zones, *_ in data.zoned),
            partly_named=0,
            _record_segments=places,
        )
    add_rough_margins(found)
    return found
