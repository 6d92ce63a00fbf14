"""A block model on an ordinary table, as an estimator of scikit-learn."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from cobayes.data import InputError, Relation
from cobayes.data.core.frames import as_frame
from cobayes.inference import fit
from cobayes.models import CorrectedIRM


class Coclustering(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Clusters a table's rows and columns. `transform` fills the holes of any rows, and `predict` gives their clusters.

    Parameters
    ----------
    model : optional
        By default `CorrectedIRM`.
    types, absences
        As for `Relation.from_table`.
    restarts, random_state
        As ``restarts`` and ``seed`` of `fit`.

    Attributes
    ----------
    result_ : CaseFit
    row_labels_, column_labels_ : numpy.ndarray
        The clusters, in the table's order. A column that is not modelled has -1.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        types: Mapping[Any, str] | None = None,
        absences: bool = False,
        restarts: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.model, self.types, self.absences = model, types, absences
        self.restarts, self.random_state = restarts, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """``y`` is not used."""
        data: Any = Relation.from_table(_framed(X), types=self.types, absences=self.absences)
        options = {"seed": self.random_state, "restarts": self.restarts, "progress": False}
        self.result_ = fit(self.model or CorrectedIRM(), data, **options)  # type: ignore[arg-type]
        names, found = data.frame.columns, self.result_.clusters("column").set_index("label")["cluster"]
        self.row_labels_ = self.result_.clusters("row")["cluster"].to_numpy()
        self.column_labels_ = found.reindex(names, fill_value=-1).to_numpy()
        self.n_features_in_ = len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = names.to_numpy(dtype=object)
        return self

    def _rows(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        frame = _framed(X)
        if isinstance(as_frame(X), pd.DataFrame):
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise InputError(f"The rows have {frame.shape[1]} columns, and the fit has {self.n_features_in_}.")
        return frame.set_axis(self.result_.data.frame.columns, axis=1)

    def transform(self, X: Any) -> Any:
        """The rows, filled: as a DataFrame or an array, as they came."""
        return _like(X, self._filled(self._rows(X)))

    def _filled(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self.result_.impute(None if rows.equals(self.result_.data.frame) else rows)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest cluster."""
        rows = self._rows(X)
        return (
            self.row_labels_
            if rows.equals(self.result_.data.frame)
            else self.result_.assign(rows)["cluster"].to_numpy()
        )

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """The clusters of the rows that are fitted."""
        return self.fit(X).row_labels_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def _framed(table: Any) -> pd.DataFrame:
    frame = as_frame(table)
    return frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(table).infer_objects()


def _like(given: Any, frame: pd.DataFrame) -> Any:
    return frame if isinstance(as_frame(given), pd.DataFrame) else frame.to_numpy()
