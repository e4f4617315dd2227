"""Fit the scorer that makes `needle:tuned-2` the default model. Repeating the command resumes it."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter
from tqdm.auto import tqdm

from needle.agent.backend import run_tasks
from needle.agent.choosing.scorer import Scorer
from needle.agent.local_backend import LocalBackend
from needle.errors import NeedleError
from needle.model.folder import replace_file
from needle.model.hub import SECOND_TUNED, Weights
from needle.training.default_adapter.scorer_turns import Group, groups
from needle.training.tuning.scorer_fitting import LabelledSlate, fit_scorer

# docs/model-card.md says how these were chosen.
UNFITTED = Scorer(candidates=10, weigh_below=0.6, confirm_below=0.6, first_look={}, choice={})
PRECISION = 2.0  # of the Gaussian prior on each weight
_AT_ONCE = 4  # conversations: more would push each other's results out of the engine's caches
_SLATES = TypeAdapter(list[LabelledSlate])


def build(turns: Mapping[str, Group], runs: Path, out: Path, weights: Weights = SECOND_TUNED) -> Scorer:
    scorer = fit_scorer(_stored_slates(turns, runs, weights), UNFITTED, PRECISION)
    out.mkdir(parents=True, exist_ok=True)
    scorer.write(out)
    return scorer


def _stored_slates(turns: Mapping[str, Group], runs: Path, weights: Weights) -> Iterator[LabelledSlate]:
    backend = LocalBackend(weights)
    folder = runs / backend.identity["sha256"][:16]
    folder.mkdir(parents=True, exist_ok=True)
    for name, group in tqdm(turns.items(), unit="group"):
        if not (path := folder / f"{name}.json").exists():
            backend.model = replace(backend.model, scorer=UNFITTED)
            slates = [slate for each in run_tasks(backend, group(), _AT_ONCE) for slate in each]
            replace_file(path, _SLATES.dump_json(slates))
        yield from _SLATES.validate_json(path.read_bytes())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m needle.training.default_adapter.scorer", description=__doc__
    )
    parser.add_argument("data", type=Path, help="the folder of public data; see docs/development-sets.md")
    parser.add_argument("runs", type=Path, help="a folder for the labelled candidates")
    parser.add_argument("out", type=Path, help="the scorer's folder")
    args = parser.parse_args(arguments)
    try:
        build(groups(args.data), args.runs, args.out)
    except (NeedleError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
