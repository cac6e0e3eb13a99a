"""The saved model: one netCDF file of draws, with everything else as JSON in an attribute."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import xarray as xr

from bayes_neuron.common.errors import InputError
from bayes_neuron.model.fitted import FittedModel, get_level_variable_names
from bayes_neuron.storage.migrations import FORMAT_VERSION, migrate_record
from bayes_neuron.storage.schema import decode_model, encode_model

FORMAT_NAME = "bayes-neuron"
# Level draws are thinned to about this many numbers, or 100 MB.
MAX_LEVEL_ELEMENTS = 25_000_000
THINNED_DIMENSION = "thinned_draw"


def _compute_checksum(description: str, posterior: xr.Dataset) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(map(str, posterior.data_vars)):
        digest.update(np.ascontiguousarray(posterior[name], posterior[name].dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def _select_posterior(model: FittedModel) -> xr.Dataset:
    """Return the model's own variables. One that the user added could reveal the training rows."""
    level_names = get_level_variable_names(model.spec)
    posterior = model.idata["posterior"].to_dataset()
    posterior = posterior[
        [name for name in ("w", "sd", "alpha", "smooth", "correction", *level_names) if name in posterior]
    ]
    stride = math.ceil(sum(posterior[name].size for name in level_names) / MAX_LEVEL_ELEMENTS)
    for name in level_names if stride > 1 and THINNED_DIMENSION not in posterior.dims else ():
        posterior[name] = posterior[name].isel(draw=slice(None, None, stride)).rename(draw=THINNED_DIMENSION)
    return posterior


def write_model(model: FittedModel, path: Path) -> None:
    description = json.dumps(encode_model(model), default=lambda number: number.item())
    posterior = _select_posterior(model)
    statistics = model.idata["sample_stats"].to_dataset().drop_vars("log_odds", errors="ignore")
    tree = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})
    tree.attrs = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "model": description,
        "checksum": _compute_checksum(description, posterior),
    }
    compression = {name: {"zlib": True, "complevel": 1, "shuffle": True} for name in statistics.data_vars}
    # HDF5 writes to memory, because it crashes the process when a write to disk fails.
    path.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding={"/sample_stats": compression}))


def read_model(path: Path) -> FittedModel:
    if not path.is_file():
        hint = f"Give the file, such as {path / 'model.nc'}." if path.is_dir() else "`fit` writes one as model.nc."
        raise InputError(f"There is no model file {path}. {hint}")
    damaged_text = f"{path.name} is damaged, or is not a bayes-neuron model. Restore it from a copy, or fit again."
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            if tree.attrs.get("format") != FORMAT_NAME:
                raise InputError(
                    f"{path.name} is a netCDF file, but not a bayes-neuron model. Give one that `fit` wrote."
                )
            version = int(tree.attrs["format_version"])
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path.name} has format version {version}, and this bayes-neuron reads up to {FORMAT_VERSION}. "
                    "Upgrade bayes-neuron."
                )
            tree.load()
        if tree.attrs["checksum"] != _compute_checksum(tree.attrs["model"], tree["posterior"].to_dataset()):
            raise InputError(damaged_text)
        return decode_model(migrate_record(json.loads(tree.attrs["model"]), version), tree)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # HDF5 reports damage through many exception types
        raise InputError(damaged_text) from error
