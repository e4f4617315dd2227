"""Save a decoder that the user has changed, as a folder that `weights=` loads."""

import os
from pathlib import Path

import jax
import numpy as np

from needle.errors import WeightsError
from needle.model.decoder import Decoder
from needle.model.files.adapter import merged, stacked, write_adapter
from needle.model.files.checkpoint import write_model, write_text_files
from needle.model.files.loading import load_adapter, load_params
from needle.model.lora import adapter_of
from needle.model.params import params_of


def save(model: Decoder, folder: str | os.PathLike[str]) -> Path:
    """Write an adapter if only the factors from `add_lora` have changed, and otherwise a whole model.

    `folder` must be new or empty. A judge, a scorer and a calibration are left out: they fit other weights.
    """
    folder, config = Path(folder).expanduser(), model.config
    if model.origin is None:
        raise WeightsError("only a model from load() can be saved, since the folder needs its tokenizer")
    if config.precision == "int8":
        raise WeightsError("int8 weights cannot be saved: load the model without quantize")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise WeightsError(f"{folder} already exists: choose another name, or remove it")
    files, params, adapter = model.origin.files, params_of(model), adapter_of(model)
    is_adapter = adapter and jax.tree.all(
        jax.tree.map(np.array_equal, params, load_params(files, dtype=config.precision)[1])
    )
    folder.mkdir(parents=True, exist_ok=True)
    if is_adapter:
        if files.text != files.base:
            write_text_files(folder, files)
        write_adapter(folder, stacked(load_adapter(files, config), adapter), files.base_name, files.revision)
    else:
        write_model(folder, files, config, merged(params, config, adapter))
    return folder
