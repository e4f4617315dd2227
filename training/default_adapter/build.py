"""Build `needle:tuned-2` from the stock weights: train the writer, fit its judge, and calibrate them.

Repeating the command resumes it. docs/model-card.md explains the recipe.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from needle.agent.choosing.evidence import Written, grounds
from needle.agent.choosing.judge import Judge
from needle.agent.choosing.responses import judged
from needle.agent.decoding.response import Response
from needle.agent.local_backend import LocalBackend
from needle.errors import NeedleError
from needle.model.folder import RECORD, model_files, replace_file
from needle.model.hub import GRANITE, Weights, locate
from needle.training.data import read_examples
from needle.training.default_adapter.blend import write_blend
from needle.training.default_adapter.data import write_sets
from needle.training.default_adapter.development_sample import (
    confidence_scores,
    development_sample,
    is_right,
    tally,
)
from needle.training.default_adapter.judge_rows import judge_requests
from needle.training.default_adapter.public.sets import public_sets
from needle.training.default_adapter.public.sources import Sources
from needle.training.default_adapter.writer_rows import replay_rows, writer_rows
from needle.training.default_adapter.written_turns import stored_turns
from needle.training.synthesis.rows import Row
from needle.training.tuning import finetune
from needle.training.tuning.held_out import fit_calibration
from needle.training.tuning.judge_fitting import LabelledRequest, blank_heads, fit_heads, observe

# Middle layers say the most about whether a call is right.
RECORDED_LAYERS = (11, 13, 15, 17, 19, 23)
LEAST_ACCEPTANCE = 0.3  # chosen to decline under 2% of the good requests in the development sample
# As fitted, the judge finds no tool for too many requests that need a look-up first, or that paraphrase one.
NO_TOOL_HANDICAP = 1.5  # in log-odds; the most that missed no further `no_tool` request in that sample


class Data(NamedTuple):
    writer: list[Row]
    replay: list[Row]
    judge: list[LabelledRequest]
    development: list[Row]


def read_data(folder: Path) -> Data:
    sources = Sources(folder)
    development = development_sample(public_sets(folder)[0])
    return Data(writer_rows(sources), replay_rows(folder), judge_requests(sources, folder), development)


def build(
    data: Data,
    runs: Path,
    out: Path,
    base: Weights = GRANITE,
    layers: tuple[int, ...] = RECORDED_LAYERS,
    **overrides: Any,
) -> dict[str, Any]:
    """Returns the scores on the development sample. `overrides` replace keys of the writer's recipe."""
    write_sets({f"{name}.jsonl": getattr(data, name) for name in ("writer", "replay", "development")}, runs)
    replay = str(runs / "replay.jsonl")
    run = finetune(
        runs / "writer.jsonl", runs / "writer", weights=base, recipe="writer", replay=replay, **overrides
    )
    record, draft = locate(run).record(), runs / "float16"
    write_blend(draft, {run.folder: 1.0}, record["recipe"]["rank"])
    backend = LocalBackend(draft)
    judge = _fitted_judge(backend, data.judge, layers, runs / "turns")
    prompts = [row.conversation.before(-1) for row in read_examples(data.development)]
    responses = [
        _judged(backend, judge, *turn) for turn in stored_turns(backend, prompts, layers, runs / "turns")
    ]
    verdicts = [
        (response, is_right(row, response)) for row, response in zip(data.development, responses, strict=True)
    ]
    record["recipe"]["replay"] = Path(replay).name  # a local path means nothing on another machine
    calibration = fit_calibration(verdicts)
    scores = tally(data.development, verdicts) | {"confidence": confidence_scores(verdicts, calibration)}
    record |= {"calibration": calibration, "development": scores}
    out.mkdir(parents=True, exist_ok=True)
    for file in model_files(draft):
        replace_file(out / file.name, file.read_bytes())
    judge.write(out)
    replace_file(out / RECORD, json.dumps(record, indent=1).encode())
    return record["development"]


def _fitted_judge(
    backend: LocalBackend, requests: Sequence[LabelledRequest], layers: tuple[int, ...], folder: Path
) -> Judge:
    turns = stored_turns(backend, [request.conversation for request in requests], layers, folder)
    observed = (
        observe(request, written, grounds(written, backend.model.format))
        for request, (_, written) in zip(requests, turns, strict=True)
        if written.calls
    )
    observations = [each for each in observed if each]
    heads = fit_heads(observations, blank_heads(observations))
    heads["no_tool"].weights[-1] -= NO_TOOL_HANDICAP  # the last weight is the bias
    return Judge(layers, heads, LEAST_ACCEPTANCE)


def _judged(backend: LocalBackend, judge: Judge, response: Response, written: Written) -> Response:
    if not written.calls:
        return response
    verdict = judge.verdict(grounds(written, backend.model.format))
    return judged(response, verdict, written.conversation.tools, words="")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m needle.training.default_adapter", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data; see docs/development-sets.md")
    parser.add_argument(
        "runs", type=Path, help="a folder for the rows, the training run and the decoded turns"
    )
    parser.add_argument("out", type=Path, help="the adapter's folder")
    args = parser.parse_args(arguments)
    try:
        counts = build(read_data(args.data), args.runs, args.out)
    except (NeedleError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    for name, count in counts.items():
        print(f"{name:15}", ", ".join(f"{number} {key.replace('_', ' ')}" for key, number in count.items()))
