"""Needle against llama.cpp and transformers, on the same weights and prompts. See docs/figures.md.

    python benchmarks/speed [--engines needle-bf16,transformers-bf16] [--only known,start]

Each request goes to every engine in turn, so that a noisy machine slows them all alike.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from statistics import median

import workloads
from engines import ENGINES, Worker, in_new_process, quantization_of, weights_of
from machine import limits

from needle.agent.chat.chat_format import load_chat_format
from needle.agent.chat.conversation import Conversation, Message
from needle.model.files.disk_cache import cache_folder
from needle.model.files.hub import GRANITE

# name: (title, the requests that warm each engine, the timed requests, the token limit)
TURNS = {
    "known": ("a new query, five known tools", workloads.known_warm_up, workloads.known_tools, 128),
    "new": (
        "a query with five new tools",
        lambda: workloads.new_tools(1)[:4],
        lambda: workloads.new_tools(0),
        128,
    ),
    "answer": (
        "an answer from a result",
        lambda: workloads.answers()[:3],
        lambda: workloads.answers()[3:],
        64,
    ),
    "prose": ("free text", lambda: workloads.prose()[:1], workloads.prose, 64),
}
PARTS = (*TURNS, "steps", "batch", "scaling", "start", "memory")
STEP_ROWS = (1, 2, 4, 8, 16, 32, 64, 256)

FIRST_ANSWER = """
import needle
def get_weather(location: str):
    return f"Sunny in {{location}}"
agent = needle.Needle([get_weather], weights={weights!r}, quantize={quantize!r})
assert agent.run("What is the weather in Paris?")["results"]
"""


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--engines", default=",".join(ENGINES), help="default: %(default)s")
    parser.add_argument("--only", default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--most", type=int, metavar="N", help="time only the first N requests of each kind")
    args = parser.parse_args()
    names, parts = args.engines.split(","), args.only.split(",")
    if unknown := (set(names) - set(ENGINES)) | (set(parts) - set(PARTS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")

    shutil.rmtree(cache_folder() / "prefixes", ignore_errors=True)  # or the new tools would be known ones
    print("machine:", ", ".join(f"{value:.0f} {name}" for name, value in in_new_process(limits).items()))
    workers = {name: Worker(name) for name in names}
    ours = {name: worker for name, worker in workers.items() if name.startswith("needle")}
    for part in TURNS:
        if part in parts:
            compare_turns(workers, *TURNS[part], args.most)
    print(
        "\npeak memory so far:",
        ", ".join(f"{name} {w.peak_gigabytes():.2f} GB" for name, w in workers.items()),
    )
    for name, worker in ours.items():
        if "steps" in parts:
            times = (f"{rows}: {1000 * worker.call('step_seconds', rows):.0f}" for rows in STEP_ROWS)
            print(f"\n{name}, milliseconds for a step by its rows:", ", ".join(times), flush=True)
        if "batch" in parts:
            time_batch(name, worker)
        if "scaling" in parts:
            time_long_prompts(name, worker)
    for worker in workers.values():
        worker.close()
    for name in ours:
        if "start" in parts:
            time_start(name)
        if "memory" in parts:
            measure_memory(name)


def compare_turns(workers, title, warm_up, requests, limit, most):
    chat_format = load_chat_format(GRANITE)

    def ask_all(conversation):
        prompt = chat_format.prompt_ids(conversation)
        return {name: worker.call("turn", conversation, prompt, limit) for name, worker in workers.items()}

    first_warm_up, *more_warm_up = warm_up()
    ask_all(first_warm_up)
    for name, worker in workers.items():
        for conversation in more_warm_up if name.startswith("needle") else ():  # only Needle compiles
            worker.call("turn", conversation, None, limit)
    rounds = [ask_all(conversation) for conversation in requests()[:most]]
    first = next(iter(workers))
    prompt_tokens = median(len(chat_format.prompt_ids(conversation)) for conversation in requests())
    output_tokens = median(len(chat_format.tokenizer.encode(timings[first].text)) for timings in rounds)
    print(f"\n{title}: medians of {len(rounds)}; {prompt_tokens:.0f} tokens in, {output_tokens:.0f} out")
    ours = [name for name in workers if name.startswith("needle")]
    print(f"{'':20}{'seconds':>9}{'decode/s':>10}{'same text':>11}", *(f"{'÷ ' + name:>15}" for name in ours))
    for name in workers:
        seconds = median(timings[name].seconds for timings in rounds)
        rate = median(timings[name].decode_tps for timings in rounds)
        same = sum(timings[name].text == timings[first].text for timings in rounds)
        ratios = [
            median(timings[name].seconds / timings[other].seconds for timings in rounds) for other in ours
        ]
        print(
            f"{name:20}{seconds:9.3f}{rate:10.1f}{same:11}",
            *(f"{ratio:15.2f}" for ratio in ratios),
            flush=True,
        )


def time_batch(name, worker):
    queries = workloads.many_queries(564)
    worker.call("rates", workloads.KNOWN_TOOLS, queries[500:], 4)
    single, batched = worker.call("rates", workloads.KNOWN_TOOLS, queries[:500], 25)
    print(
        f"\n{name}, 500 queries: {batched:.2f} a second batched, {single:.2f} one at a time "
        f"({batched / single:.2f}x); peak {worker.peak_gigabytes():.2f} GB",
        flush=True,
    )


def time_long_prompts(name, worker):
    for lines in 30, 300:
        # The first prompt compiles. The second opens differently, so that nothing of it is cached.
        for opening in "Summarise.", "Count these.":
            text = "\n".join([opening, *workloads.many_queries(lines)])
            conversation = Conversation((), (Message("user", text),))
            seconds = worker.call("turn", conversation, None, 1).seconds
        tokens = len(load_chat_format(GRANITE).prompt_ids(conversation))
        print(f"{name}, a prompt of {tokens} tokens: {seconds:.2f} s, {tokens / seconds:.0f} tokens a second")


def time_start(name):
    code = FIRST_ANSWER.format(weights=weights_of(name), quantize=quantization_of(name))
    # Python's bytecode is one of the caches. Without it, every start compiles all the imported modules.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    times = []
    for _ in range(4):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, env=environment)
        times.append(time.perf_counter() - started)
    print(f"{name}, a new process through one run() to its exit: {median(times[1:]):.2f} s")


def measure_memory(name):
    for state in "compiling what is not cached", "all cached":
        worker = Worker(name)
        for conversation in workloads.known_tools() + workloads.answers():
            worker.call("turn", conversation, None, 128)
        print(
            f"{name}, peak memory of a new process with five tools, {state}: {worker.peak_gigabytes():.2f} GB"
        )
        worker.close()


if __name__ == "__main__":
    main()
