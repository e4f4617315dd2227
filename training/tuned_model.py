"""Turn a training run into the packaged adapter: `python -m needle.training.tuned_model RUN OUT`.

docs/model-card.md gives the whole recipe.
"""

import argparse
import json
from pathlib import Path

from safetensors.numpy import load_file, save

from needle.agent.fetch import load_model
from needle.agent.retrieval import Selector
from needle.agent.support import Support
from needle.model.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, RECORD, read_settings, replace_file
from needle.model.hub import locate
from needle.training.data import read_examples
from needle.training.tuning import held_out

# Both were chosen on the development rows. At full strength the adapter writes worse calls than its base.
STRENGTH = 11 / 16
LEAST_SUPPORT = Support(opening=0.6, allowed=0.4, required=0.2)


def package(run: Path, out: Path, rows: str = "corpus:validation") -> None:
    """Weaken the adapter, halve its size, set when it withdraws a call, and calibrate it on `rows`."""
    record = locate(run).record() | {"least_support": LEAST_SUPPORT._asdict(), "calibration": {}}
    halved = {name: array.astype("float16") for name, array in load_file(run / ADAPTER_WEIGHTS).items()}
    config = read_settings(run, ADAPTER_CONFIG)
    config["lora_alpha"] = round(config["lora_alpha"] * STRENGTH)
    out.mkdir(parents=True, exist_ok=True)
    replace_file(out / ADAPTER_CONFIG, json.dumps(config, indent=1).encode())
    replace_file(out / ADAPTER_WEIGHTS, save(halved, {"format": "pt"}))
    replace_file(out / RECORD, json.dumps(record).encode())
    model = load_model(locate(out))
    scores, calibration = held_out.score(model, model.engine.params, list(read_examples(rows)), Selector(), 0)
    record |= {"scores": {"before": None, "after": scores}, "calibration": calibration}
    replace_file(out / RECORD, json.dumps(record, indent=1).encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    package(**vars(parser.parse_args()))
