"""One netCDF file for a nested structure of plain values, arrays and pandas objects. Nothing is pickled.

Arrays are variables named by their place in the structure. The rest is JSON, in the variable ``manifest``.
"""

import datetime
import io
import json
import re
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError
from cobayes.data.core.atomic import replacing
from cobayes.inference.saving.migrations import FORMAT_VERSION, migrate


def _narrowed(array: np.ndarray) -> np.ndarray:
    """The same numbers, in a type that netCDF has, and in float32 if that loses nothing."""
    if array.dtype == np.float64:
        with np.errstate(over="ignore"):
            return narrow if np.array_equal(narrow := array.astype(np.float32), array, equal_nan=True) else array
    return array.astype(np.uint8) if array.dtype == bool else array


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def encode(self, value: Any, place: str) -> Any:
        if isinstance(value, np.generic):
            return self.encode(pd.Timestamp(value) if isinstance(value, np.datetime64) else value.item(), place)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if value is pd.NA or value is pd.NaT:
            return None
        if isinstance(value, list):
            return [self.encode(part, f"{place}.{at}") for at, part in enumerate(value)]
        kind, content = self._tagged(value, place)
        return {kind: content}

    def _tagged(self, value: Any, place: str) -> tuple[str, Any]:
        if isinstance(value, tuple):
            return "tuple", self.encode(list(value), place)
        if isinstance(value, dict):
            return "dict", [
                [self.encode(key, place), self.encode(part, f"{place}.{key}")] for key, part in value.items()
            ]
        if isinstance(value, torch.Tensor):
            return "tensor", self.encode(value.detach().cpu().numpy(), place)
        if isinstance(value, np.ndarray):
            if value.size < 2:
                return "small", [value.ravel().tolist(), list(value.shape), value.dtype.name]
            name = f"{re.sub(r'[^A-Za-z0-9_.]', '_', place)[:200]}.{len(self.arrays)}"
            self.arrays[name] = _narrowed(value)
            return "array", [name, value.dtype.name]
        if isinstance(value, pd.CategoricalIndex):
            return "categories", self.encode([value.codes, value.categories, value.ordered, value.name], place)
        if isinstance(value, pd.Index):
            plain = isinstance(value.dtype, np.dtype) and value.dtype.kind in "biuf"
            return "index", [
                self.encode(value.to_numpy() if plain else list(value), place),
                str(value.dtype),
                self.encode(value.name, place),
            ]
        if isinstance(value, pd.Series):
            return "series", self.encode([pd.Index(value), value.index], place)
        if isinstance(value, pd.DataFrame):
            plain = all(dtype == np.float64 for dtype in value.dtypes)
            body = (
                value.to_numpy(dtype=float) if plain else [pd.Index(value.iloc[:, at]) for at in range(value.shape[1])]
            )
            return "frame", self.encode([body, value.index, value.columns], place)
        if isinstance(value, datetime.datetime):
            return "timestamp", value.isoformat()
        if isinstance(value, datetime.date):
            return "date", value.isoformat()
        if isinstance(value, pd.Interval):
            return "interval", self.encode([value.left, value.right, value.closed], place)
        if isinstance(value, pd.Period):
            return "period", [str(value), value.freqstr]
        raise InputError(f"A {type(value).__name__} such as {value!r} cannot be saved. Use text or numbers as labels.")


def _decode(value: Any, file: Any) -> Any:
    if isinstance(value, list):
        return [_decode(part, file) for part in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    content = _decode(content, file)
    match kind:
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "tensor":
            return torch.from_numpy(content)
        case "small":
            return np.array(content[0], dtype=content[2]).reshape(content[1])
        case "array":
            return np.asarray(file.variables[content[0]][...]).astype(content[1], copy=False)
        case "index":
            return pd.Index(content[0], dtype=content[1], name=content[2], tupleize_cols=False)
        case "categories":
            return pd.CategoricalIndex(pd.Categorical.from_codes(*content[:3]), name=content[3])
        case "series":
            return pd.Series(content[0], index=content[1])
        case "frame":
            body = content[0] if isinstance(content[0], np.ndarray) else dict(enumerate(content[0]))
            return pd.DataFrame(body, index=content[1]).set_axis(content[2], axis=1)
        case "timestamp":
            return pd.Timestamp(content)
        case "date":
            return datetime.date.fromisoformat(content)
        case "interval":
            return pd.Interval(*content)
        case "period":
            return pd.Period(*content)
    raise KeyError(kind)


def write(path: str | Path, state: dict[str, Any]) -> None:
    """Write a structure, atomically."""
    encoder = _Encoder()
    manifest = json.dumps(encoder.encode(state, "fit")).encode()
    # Built in memory: HDF5 does not survive a failed write, such as one to a full disk.
    image = io.BytesIO()
    with h5netcdf.File(image, "w") as file:
        file.attrs["library"] = "cobayes"
        file.attrs["format_version"] = FORMAT_VERSION
        for name, array in {"manifest": np.frombuffer(manifest, dtype=np.uint8), **encoder.arrays}.items():
            sizes = {f"dim{at}_of_{size}": size for at, size in enumerate(array.shape)}
            file.dimensions.update({each: size for each, size in sizes.items() if each not in file.dimensions})
            file.create_variable(
                name, list(sizes), data=array, fletcher32=True, compression="gzip", compression_opts=1, shuffle=True
            )
    with replacing(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def read(path: str | Path) -> dict[str, Any]:
    """Read a structure back, as the current format would have written it."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. A saved fit is the one file that save() wrote, such as fit.nc.")
    try:
        with h5netcdf.File(path, "r") as file:
            if file.attrs.get("library") != "cobayes":
                raise InputError(f"{path} is a netCDF file, but not a fit saved by cobayes.")
            version = int(file.attrs["format_version"])
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this cobayes reads. "
                    "Upgrade cobayes to open it."
                )
            return migrate(_decode(json.loads(file.variables["manifest"][...].tobytes()), file), version)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(f"{path} is not a saved fit, or is truncated or damaged ({error}).") from error
