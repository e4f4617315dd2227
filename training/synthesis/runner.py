"""The `synth` function, which checks its arguments, and then derives rows, plans them or asks a server."""

from collections import Counter
from collections.abc import Iterable
from os import PathLike
from typing import Any

from tqdm import tqdm

from needle.agent.backends.endpoint import endpoint_backend
from needle.agent.catalogue import build_catalogue, schemas_from
from needle.errors import DataError, NeedleError, checked_count
from needle.training.data import read_examples
from needle.training.data.sources import Source
from needle.training.synthesis import offline, writer
from needle.training.synthesis.output import checked_path, refuse_existing, write_new
from needle.training.synthesis.planned import planner
from needle.training.synthesis.planned.examples import read_own_requests
from needle.training.synthesis.planned.sandbox import Sandbox
from needle.training.synthesis.rows import Row, Skipped

MAX_COPIES = 1000
DEFAULT_COUNT = 100


def synth(
    data: Source | None = None,
    tools: Any = None,
    out: str | PathLike[str] | None = None,
    *,
    environment: Any = None,
    system: str | None = None,
    examples: Any = None,
    explore: bool = False,
    tool_timeout: float | None = None,
    kinds: str | Iterable[str] | None = None,
    copies: int | None = None,
    pool: Any = None,
    seed: int = 0,
    endpoint: str | None = None,
    model: str | None = None,
    count: int | None = None,
    timeout: float = 120,
    api_key_env: str | None = None,
    skipped: Skipped | None = None,
) -> list[Row]:
    """Returns new, checked rows in chat form, and writes them to `out` as JSON Lines if it is given.

    With only `tools` or an `environment`, it explores them and plans `count` rows (default 560), as `teach`
    does. `explore` asks for that with an endpoint too, which then writes the requests.

    Without an endpoint, each example in `data` gives up to `copies` rows (default 1) of each of `kinds`.
    `pool` holds more tools to use as distractors. The examples themselves are not in the result.

    With `endpoint` and `model`, an OpenAI-compatible server writes `count` rows (default 100). `data` is then
    optional, and repeating the call resumes `out`. `api_key_env` names the variable that holds the key.

    If `skipped` is a Counter, it receives the number of rows left out for each (kind, reason).
    """
    skipped = Counter() if skipped is None else skipped
    if data is None and tools is None and environment is None and endpoint is None:
        raise NeedleError("give examples to derive rows from, or tools or an environment to plan rows for")
    if explore or environment is not None or (data is None and endpoint is None):
        _refuse_unused("when rows are planned", data=data, copies=copies, pool=pool)
        server = endpoint_backend(endpoint, model, api_key_env, timeout)
        chosen = _chosen_kinds(kinds, planner.KINDS, "when rows are planned")
        size, path = planner.checked_size(count), None if out is None else checked_path(out)
        with Sandbox(tools, environment, tool_timeout) as sandbox:
            requests = read_own_requests(examples, sandbox.schemas)
            planning = planner.Planner(sandbox, server, system, requests, seed, skipped)
            for name, cause in planning.explored.skipped.items():
                skipped["tool", f"{name}: {cause}"] += 1
            with tqdm(total=size, unit="row", disable=None, leave=False) as bar:
                return planning.rows(chosen, size, path, lambda done: bar.update(min(done, size) - bar.n))

    _refuse_unused("unless rows are planned", system=system, examples=examples, tool_timeout=tool_timeout)
    if endpoint is None and data is not None:
        _refuse_unused("with examples and no endpoint", model=model, count=count, api_key_env=api_key_env)
        chosen = _chosen_kinds(kinds, offline.KINDS, "offline")
        copies = checked_count("copies", 1 if copies is None else copies, 1, DataError)
        if copies > MAX_COPIES:
            raise DataError(f"copies can be at most {MAX_COPIES:,}, not {copies:,}")
        path = None if out is None else checked_path(out)
        if path:
            refuse_existing(path)
        given = list(read_examples(data, schemas_from(tools)))
        extra = build_catalogue(schemas_from(pool)).schemas
        rows = list(offline.derived_rows(given, extra, chosen, copies, seed, skipped))
        if path and rows:
            write_new(path, rows)
        return rows

    from needle.agent.backends.endpoint.client import ChatClient
    from needle.training.synthesis.endpoint import requested_rows

    _refuse_unused("with an endpoint", copies=copies, pool=pool)
    client = ChatClient(str(endpoint), model, timeout, api_key_env)
    chosen = _chosen_kinds(kinds, writer.KINDS, "with an endpoint")
    count = checked_count("count", DEFAULT_COUNT if count is None else count, 1, DataError)
    catalogue = schemas_from(tools)
    given = [] if data is None else list(read_examples(data, catalogue))
    shown = [example.conversation for example in given if not example.is_failed_episode]
    schemas = build_catalogue(catalogue).schemas
    return requested_rows(client, shown, schemas, chosen, count, seed, out, skipped)


def _chosen_kinds(kinds: str | Iterable[str] | None, known: Iterable[str], mode: str) -> list[str]:
    if kinds is None:
        return list(known)
    names = [name.strip() for name in kinds.split(",")] if isinstance(kinds, str) else list(kinds)
    for name in names or [""]:
        if name not in known:
            raise NeedleError(f"unknown kind {name!r:.60}: {mode}, choose from {', '.join(known)}")
    return [name for name in known if name in names]


def _refuse_unused(mode: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise NeedleError(f"{name} has no meaning {mode}")
