"""`evaluate`, which checks its options and then starts a run on rows or on tasks."""

import operator
import os
import re
import warnings
from collections.abc import Iterable
from typing import Any

from needle.agent.backends.endpoint import endpoint_backend
from needle.agent.backends.local import MAX_CONTEXT, LocalBackend
from needle.agent.backends.protocol import Backend, TurnOptions
from needle.agent.chat.chat_format import load_chat_format
from needle.agent.choosing.confirmation import check_choice_settings
from needle.agent.decoding.thinking import check_thinks, checked_budget
from needle.agent.execution import check_result_cap, check_timeout
from needle.agent.results import MAX_RESULT_CHARS
from needle.agent.retrieval import Selector
from needle.agent.run import MAX_STEPS
from needle.errors import DataError, checked_count
from needle.model.engine.request import Sampling
from needle.training.environments.environment import load_environment
from needle.training.environments.tasks import own_environment
from needle.training.evaluation.bfcl import is_bfcl
from needle.training.evaluation.file_schemas import MAX_SAMPLES
from needle.training.evaluation.folder import RunFolder
from needle.training.evaluation.job import Job
from needle.training.evaluation.metrics import load_metrics
from needle.training.evaluation.result import Evaluation
from needle.training.evaluation.rows import evaluate_rows
from needle.training.evaluation.saved_episodes import check_destination, write_episodes
from needle.training.evaluation.tasks import evaluate_tasks

_MAX_NEW_TOKENS, _BFCL_MAX_NEW_TOKENS = 256, 512  # BFCL asks for up to eight calls in a turn


def evaluate(
    data: Any,
    weights: str | os.PathLike[str] | None = None,
    *,
    tools: Any = None,
    system: str | None = None,
    out: str | os.PathLike[str] | None = None,
    metrics: Any = None,
    limit: int | None = None,
    seed: int = 0,
    sampling_seed: int | None = None,
    shard: str | tuple[int, int] | None = None,
    episodes: bool = False,
    environment: Any = None,
    samples: int = 1,
    max_steps: int | None = None,
    save_episodes: str | os.PathLike[str] | None = None,
    constrained: bool = True,
    quantize: str | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    tool_timeout: float | None = None,
    max_result_chars: int | None = None,
    candidates: int | None = None,
    confirm_below: float | None = None,
    thinking: bool = False,
    thinking_budget: int | None = None,
    max_tools: int | None = None,
    pinned_tools: Iterable[str] | None = None,
    tool_index_path: str | os.PathLike[str] | None = None,
    endpoint: str | None = None,
    model: str | None = None,
    api_key_env: str | None = None,
    concurrency: int = 8,
    timeout: float = 120,
    progress: bool = True,
    _backend: Backend | None = None,
) -> Evaluation:
    """Scores a model on `data`: a file, an iterable of rows, "example:test" or "bfcl:CATEGORY,...".

    `tools` and `system` are used for the rows that have none. The run is kept in the folder `out`, and the
    same call resumes it. `limit` scores a random sample of the rows, and `shard="i/n"` scores part i of n,
    counted from 1. `seed` chooses that sample. It also seeds decoding, unless `sampling_seed` is given.
    Each row is answered `samples` times. `temperature` is 1 by default for several samples, and otherwise 0.
    `episodes` also plays each row as a whole run, which executes the functions in `tools`. If there are
    none, the row's own results are replayed. `max_new_tokens` is 256 by default, and 512 for BFCL.

    `metrics` are your own functions of a row and a response, or of a task and an episode, or their
    "file.py:name". On a stored run they are applied to its records, without the model.

    With an `environment`, the rows are tasks. `save_episodes` names a file for the episodes as data rows.
    A task's run stops to ask as `Needle.run` does, and goes on unless the environment's `_confirms` refuses.

    With `endpoint` and `model`, an OpenAI-compatible server takes the place of `weights`; see
    docs/evaluation.md. The other arguments are those of `Needle`.
    """
    samples = checked_count("samples", samples, 1, DataError)
    limit, max_new_tokens, max_steps = (
        None if count is None else checked_count(name, count, 1, DataError)
        for name, count in {"limit": limit, "max_new_tokens": max_new_tokens, "max_steps": max_steps}.items()
    )
    check_choice_settings(confirm_below, candidates)
    remote = endpoint_backend(
        endpoint, model, api_key_env, timeout, concurrency, weights, quantize, candidates, constrained
    )
    _backend = remote or _backend
    if samples > MAX_SAMPLES:
        raise DataError(f"samples can be at most {MAX_SAMPLES:,}, not {samples:,}")
    max_context, usual_tokens = MAX_CONTEXT, _BFCL_MAX_NEW_TOKENS if is_bfcl(data) else _MAX_NEW_TOKENS
    usual_chars = MAX_RESULT_CHARS
    environment = own_environment(data) if environment is None else environment
    if environment is None:
        if any(each is not None for each in (max_steps, confirm_below, save_episodes)):
            raise DataError(
                "max_steps, confirm_below and save_episodes are for tasks, and need an environment"
            )
    elif tools is not None or episodes:
        raise DataError(
            "an environment has its own tools, and always plays episodes: drop tools and episodes"
        )
    else:
        environment = load_environment(environment)
        usual_tokens = environment.setting("max_new_tokens", usual_tokens)
        usual_chars = environment.setting("max_result_chars", usual_chars)
        max_context = environment.setting("max_context", max_context)
        max_tools = environment.setting("max_tools", None) if max_tools is None else max_tools
    if out is not None:
        RunFolder(out).refuse_foreign()
        quantize = RunFolder(out).quantization() if quantize is None else quantize
    if save_episodes is not None:
        check_destination(save_episodes, out)
    sampling = Sampling(float(samples > 1) if temperature is None else temperature, top_k, top_p)
    if samples > 1 and not sampling.temperature:
        warnings.warn("at temperature 0, the model writes the same turns in every sample", stacklevel=2)
    budget = checked_budget(thinking, thinking_budget)
    if thinking and _backend is None:
        check_thinks(load_chat_format(weights))
    job = Job(
        data=data,
        backend=_backend
        or LocalBackend(weights, constrained=constrained, quantize=quantize, max_context=max_context),
        selector=Selector(max_tools, pinned_tools, tool_index_path),
        options=TurnOptions(
            max_new_tokens or usual_tokens,
            sampling=sampling,
            seed=operator.index(seed if sampling_seed is None else sampling_seed),
            thinking_budget=budget,
            candidates=candidates and int(candidates),
        ),
        metrics=load_metrics(metrics),
        samples=samples,
        tool_timeout=check_timeout(tool_timeout),
        max_result_chars=check_result_cap(usual_chars if max_result_chars is None else max_result_chars),
        system=system,
        limit=limit,
        seed=operator.index(seed),  # NumPy's integers cannot be stored
        shard=_parse_shard(shard),
        constrained=constrained,
        out=out,
        progress=progress,
    )
    if environment is None:
        return evaluate_rows(job, tools, episodes)
    max_steps = max_steps or environment.setting("max_steps", MAX_STEPS)
    result = evaluate_tasks(job, environment, max_steps, confirm_below and float(confirm_below))
    if save_episodes is not None:
        write_episodes(result.episodes, save_episodes)
    return result


def _parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    text = "/".join(map(str, shard)) if isinstance(shard, tuple) else str(shard)
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise DataError(f"shard must be i/n with i from 1 to n, such as 1/4, not {text}")
    return int(match[1]), int(match[2])
