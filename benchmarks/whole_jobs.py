"""Time whole jobs with stock weights and default settings, beside another installation such as a release.

    python benchmarks/whole_jobs.py OTHER_ENVIRONMENT/bin/python [--only start,eval]

Each job runs in a new process, and uses only the public interface. The installations take turns, so that a
noisy machine slows both alike. A small untimed job fills the disk cache, but a large one may still compile.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from speed.workloads import KNOWN_QUERIES, KNOWN_TOOLS, RESULTS, many_queries

from needle.model.files.hub import GRANITE

AGENT = f"""
import json, sys, time, needle
tools, results, queries = {list(KNOWN_TOOLS)!r}, {RESULTS!r}, json.loads(sys.argv[1])
agent = needle.Needle(tools, weights={GRANITE!r})
"""
FIRST_CALL = AGENT + "assert agent.complete(queries[0])['function_calls']"
RUNS = f"""{AGENT}
agent.complete("Weather in Cork?")
started = time.perf_counter()
for query, (_, _, result) in zip(queries, results):
    agent.reset()
    assert agent.complete(query)["function_calls"]
    agent.complete(result)
print((time.perf_counter() - started) / len(queries))
"""
BATCH = f"""{AGENT}
agent.complete("Weather in Cork?")
started = time.perf_counter()
agent.complete_batch(queries)
print(time.perf_counter() - started)
"""
QUERIES = many_queries(240)
WARM_UP, SMALL, LARGE = QUERIES[:40], QUERIES[40:48], QUERIES[48:]


def script(code, queries):
    return lambda _: ["-c", code, json.dumps(queries)]


def eval_rows(queries):
    def arguments(folder):
        rows = ({"query": query, "tools": KNOWN_TOOLS, "answers": []} for query in queries)
        (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return ["-m", "needle", "eval", "rows.jsonl", "--weights", GRANITE]

    return arguments


def command(*words):
    return lambda _: ["-m", "needle", *words]


def eval_tasks(part, count):
    return command("eval", f"example:library/{part}", "--weights", GRANITE, "--limit", str(count))


FIRST, ALL_RUNS = script(FIRST_CALL, KNOWN_QUERIES[:1]), script(RUNS, KNOWN_QUERIES[:8])
# name: (what warms it up, how often it is timed, and its sizes by their titles)
JOBS = {
    "start": (FIRST, 3, {"a new process, through its first call": FIRST}),
    "run": (ALL_RUNS, 1, {"a call and an answer": ALL_RUNS}),
    "eval": (
        eval_rows(WARM_UP),
        1,
        {f"needle eval, {len(each)} rows": eval_rows(each) for each in (SMALL, LARGE)},
    ),
    "batch": (
        script(BATCH, SMALL[::-1]),
        1,
        {f"complete_batch, {len(each)} queries": script(BATCH, each) for each in (SMALL, LARGE[:64])},
    ),
    "tasks": (eval_tasks("train", 8), 1, {"needle eval, 16 tasks": eval_tasks("test", 16)}),
    "export": (None, 1, {"needle export to GGUF": command("export", GRANITE, "--out", "model.gguf")}),
}


def seconds(python, job):
    """The time that a script prints, or else that of the whole process."""
    with tempfile.TemporaryDirectory() as folder:
        arguments, started = job(Path(folder)), time.perf_counter()
        done = subprocess.run([python, *arguments], cwd=folder, capture_output=True, text=True)
        whole = time.perf_counter() - started
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout) if arguments[0] == "-c" and done.stdout else whole


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, help="the other installation's Python")
    parser.add_argument("--only", default=",".join(JOBS), help="default: %(default)s")
    args = parser.parse_args()
    pythons = sys.executable, args.other.absolute()
    print("| job, s | here | there | ratio |")
    for name in args.only.split(","):
        warm_up, repeats, sizes = JOBS[name]
        for python in pythons if warm_up else ():
            seconds(python, warm_up)
        for title, job in sizes.items():
            rounds = [[seconds(python, job) for python in pythons] for _ in range(repeats)]
            here, there = map(median, zip(*rounds, strict=True))
            print(f"| {title} | {here:.2f} | {there:.2f} | {there / here:.2f} |", flush=True)


if __name__ == "__main__":
    main()
