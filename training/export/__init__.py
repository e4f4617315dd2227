"""Taking a model elsewhere: a merged Hugging Face folder, or one GGUF file."""

import os
import tempfile
from pathlib import Path

from needle.errors import WeightsError
from needle.model.folder import RECORD
from needle.model.hub import Weights, locate

__all__ = ["export"]


def export(weights: Weights, out: str | os.PathLike[str], *, precision: str | None = None) -> Path:
    """Write `weights`, with any adapter merged, to a new folder, or to a file whose name ends in `.gguf`.

    `precision` is "bf16" (a folder's default), "f32", or for GGUF "q8_0" (its default).
    """
    out = Path(out).expanduser()
    is_gguf = out.suffix.lower() == ".gguf"
    choices = ("q8_0", "bf16", "f32") if is_gguf else ("bf16", "f32")
    precision = precision or choices[0]
    if precision not in choices:
        raise WeightsError(f"the precision of {out} must be one of {', '.join(choices)}, not {precision!r}")
    if out.is_file() or (out.is_dir() and (is_gguf or any(out.iterdir()))):
        raise WeightsError(f"{out} already exists: choose another name, or remove it")
    files = locate(weights)
    out.parent.mkdir(parents=True, exist_ok=True)

    from needle.model.checkpoint import write_model
    from needle.model.loading import load_params
    from needle.training.export.gguf_file import write_gguf

    config, params = load_params(files, dtype="float32" if precision == "f32" else "bfloat16")
    # Renamed once whole, so that a failed export leaves nothing that looks finished.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".export-") as drafts:
        draft = Path(drafts) / "model"
        if is_gguf:
            write_gguf(draft, files, config, params, precision)
        else:
            draft.mkdir()
            write_model(draft, files, config, params)
            if files.record():
                (draft / RECORD).write_bytes((files.folder / RECORD).read_bytes())
        draft.replace(out)
    return out
