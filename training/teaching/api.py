"""`teach` checks its inputs, and then plans rows, scores the start, tunes it and scores the result."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from needle.agent.backends.endpoint import endpoint_backend
from needle.agent.backends.protocol import Backend
from needle.agent.catalogue import Catalogue
from needle.errors import DataError, NeedleError
from needle.model.files.folder import replace_file
from needle.model.files.hub import Weights, locate
from needle.training.data import read_examples
from needle.training.synthesis.output import write_new
from needle.training.synthesis.planned.examples import OwnRequest, read_own_requests
from needle.training.synthesis.planned.planner import KINDS, Planner, checked_size
from needle.training.synthesis.planned.sandbox import Sandbox
from needle.training.synthesis.rows import as_row, digest
from needle.training.teaching.folder import REPORT, ROWS, TEST, Findings, Plan, TeachingFolder
from needle.training.teaching.progress import AFTER, BEFORE, PLANNING, TUNING, Progress
from needle.training.teaching.result import Teaching
from needle.training.teaching.scoring import Scoring
from needle.training.tuning.api import finetune
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.rows import read_rows

_LEAST_ROWS = 8
_TEST_SHARE, _MOST_TEST_ROWS = 10, 100  # one more row is planned for each ten, and kept for the test


def teach(
    tools: Any = None,
    out: str | os.PathLike[str] | None = None,
    *,
    environment: Any = None,
    system: str | None = None,
    examples: Any = None,
    eval_data: Any = None,
    weights: Weights = None,
    count: int | None = None,
    seed: int = 0,
    endpoint: str | None = None,
    model: str | None = None,
    api_key_env: str | None = None,
    timeout: float = 120,
    tool_timeout: float | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **overrides: Any,
) -> Teaching:
    """Plans `count` rows (default 560), tunes a model on them in the folder `out`, and measures it.

    Of `tools`, only those that are declared read-only are executed. With an `environment`, which is a class
    whose public methods are the tools, any may be executed on a new instance.

    `examples` are a few of your own requests, whose words the written ones follow. `eval_data` are rows of
    your own to score. With `endpoint` and `model`, that server writes the requests. `overrides` replace keys
    of the recipe. Repeating the call resumes. After you have edited the rows, `overwrite` tunes again.
    """
    if out is None:
        raise DataError("give the folder for the rows and the weights, as out=")
    count = checked_size(count, _LEAST_ROWS)
    server = endpoint_backend(endpoint, model, api_key_env, timeout)
    folder, overrides = TeachingFolder(out), overrides | {"seed": seed}
    load_recipe("teach", overrides)
    locate(weights)
    with Sandbox(tools, environment, tool_timeout) as sandbox:
        catalogue = Catalogue(sandbox.schemas, hints=sandbox.declared)
        requests = read_own_requests(examples, sandbox.schemas)
        own = [] if eval_data is None else read_rows(eval_data, catalogue, system)
        if shared := {text for text, _ in requests} & {row.conversation.messages[0].content for row in own}:
            raise DataError(
                f"{min(shared)!r:.60} is in both the examples and the rows to score: keep it in one"
            )
        with folder.writing(), Progress(progress) as bar:
            planning = partial(bar.show, PLANNING)
            findings = _rows(folder, sandbox, server, system, requests, count, seed, planning)
            scoring = Scoring(folder, sandbox, findings, own)
            before = scoring.of(weights, "before", partial(bar.show, BEFORE))
            bar.show(TUNING, 0)
            _drop_compiled_programs()
            training = finetune(
                folder.path / ROWS,
                folder.path,
                weights=weights,
                recipe="teach",
                tools=catalogue,
                callbacks=[bar.show_step],
                overwrite=overwrite,
                progress=False,
                **overrides,
            )
            _drop_compiled_programs()
            after = scoring.of(folder.path, "after", partial(bar.show, AFTER))
            result = Teaching(training, catalogue, findings, scoring.tasks, before, after)
            replace_file(folder.path / REPORT, f"{result}\n".encode())
            return result


def _drop_compiled_programs() -> None:
    """Decoding and training each compile many programs that the other does not use, and which hold memory."""
    import jax

    jax.clear_caches()


def _rows(
    folder: TeachingFolder,
    sandbox: Sandbox,
    server: Backend | None,
    system: str | None,
    requests: list[OwnRequest],
    count: int,
    seed: int,
    advance: Callable[[float], None],
) -> Findings:
    """Plans the rows, unless they are there already."""
    inputs = {
        "tools": digest([sandbox.schemas, sandbox.runnable]),
        "system": system,
        "examples": digest([row.conversation.to_row() if row else text for text, row in requests]),
        "model": server and server.identity["model"],
        "count": count,
        "seed": seed,
    }
    if findings := folder.finished_plan(inputs):
        return findings
    advance(0)
    folder.write_plan(Plan(inputs=inputs))
    planner = Planner(sandbox, server, system, requests, seed, Counter())
    total = count + min(-(-count // _TEST_SHARE), _MOST_TEST_ROWS)
    unfinished = folder.path / f".{digest(inputs)[:8]}.jsonl"
    rows = planner.rows(list(KINDS), total, unfinished, lambda done: advance(done / total))
    if len(rows) < _LEAST_ROWS:
        raise NeedleError(
            f"only {len(rows)} requests could be written for these tools: describe them more fully"
        )
    findings = Findings(**planner.explored.findings())
    folder.write_plan(Plan(inputs=inputs, findings=findings))
    if not (folder.path / TEST).exists():  # the user may have kept it, to compare with an earlier run
        write_new(folder.path / TEST, rows[: max(1, len(rows) * (total - count) // total)])
    tested = {row.conversation.messages[0].content for row in read_examples(folder.path / TEST)}
    pairs = zip(rows, read_examples(rows), strict=True)
    rows = [row for row, read in pairs if read.conversation.messages[0].content not in tested]
    for number, example in enumerate(filter(None, (row for _, row in requests)), 1):
        conversation = replace(example.conversation, system=example.conversation.system or system)
        rows.append(as_row(f"example-{number}", example.category or "example", conversation))
    write_new(folder.path / ROWS, rows)
    unfinished.unlink()
    return findings
