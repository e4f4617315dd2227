"""Times `needle serve` beside llama.cpp's server, and follows its memory. docs/figures.md has the results.

python benchmarks/serving.py --llama-server path/to/llama-server
"""

import argparse
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import urllib3
from speed.engines import THREADS, gguf_path, in_new_process, prepare
from speed.workloads import KNOWN_TOOLS, many_queries

from needle.model.files.hub import GRANITE

CLIENTS = 16
_http = urllib3.PoolManager(maxsize=CLIENTS, retries=False, timeout=600)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", help="the path of llama.cpp's server; it is left out without this")
    parser.add_argument("--only", choices=["throughput", "memory"])
    parser.add_argument("--weights", default=GRANITE, help="Needle's weights; llama.cpp runs the default")
    parser.add_argument("--queries", type=int, default=32, help="how many requests are timed")
    parser.add_argument("--requests", type=int, default=2000, help="how many requests memory is followed for")
    args = parser.parse_args()
    needle = [sys.executable, "-m", "needle", "serve", "--weights", f"model={args.weights}"]
    servers = {"Needle": needle, "Needle bfloat16": [*needle, "--quantize", "none"]}
    if args.only != "memory":
        if args.llama_server:
            in_new_process(prepare, "llama.cpp-q8_0")
            sizes = ["--threads", THREADS, "--parallel", CLIENTS, "--ctx-size", 1024 * CLIENTS]
            model = ["--model", gguf_path("q8_0"), "--jinja", "--flash-attn", "on"]
            servers["llama.cpp Q8_0"] = [args.llama_server, *map(str, model + sizes)]
        print(f"| server | one at a time | {CLIENTS} at once | ratio | same replies | replies with a call |")
        for name, command in servers.items():
            with running(command) as (url, _):
                print(f"| {name} | {throughput(url, args.queries)} |", flush=True)
    if args.only != "throughput":
        with running(needle) as (url, process):
            memory(url, process, args.requests)


@contextmanager
def running(command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": None if "needle" in command else subprocess.DEVNULL}
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], **quiet) as process:
        try:
            while not is_ready(url):
                if process.poll() is not None:
                    sys.exit(f"this ended with status {process.returncode}: {' '.join(command)}")
                time.sleep(0.2)
            yield url, process
        finally:
            process.terminate()


def is_ready(url):
    with suppress(urllib3.exceptions.HTTPError):
        return ask(url, "Hello", (), max_tokens=1).status == 200
    return False


def ask(url, query, tools=KNOWN_TOOLS, **fields):
    body = {"messages": [{"role": "user", "content": query}], "temperature": 0, "max_tokens": 96}
    if tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
    return _http.request("POST", f"{url}/v1/chat/completions", json=body | fields)


def throughput(url, count):
    """Requests a second, one at a time and together. Each side is first warmed up on other queries."""

    def reply(query):
        message = ask(url, query).json()["choices"][0]["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        return message["content"] or "", [(each["name"], json.loads(each["arguments"])) for each in functions]

    def timed(queries, clients):
        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            replies = list(pool.map(reply, queries))
        return replies, len(queries) / (time.perf_counter() - started)

    queries = many_queries(count + 2 * CLIENTS + 4)
    queries, warm_up = queries[:count], queries[count:]
    timed(warm_up[:4], 1)
    alone, rate_alone = timed(queries, 1)
    timed(warm_up[4:], CLIENTS)
    together, rate = timed(queries, CLIENTS)
    for query, first, second in zip(queries, alone, together, strict=True):
        if first != second:
            print(f"{query!r} got {first} alone, and {second} in a batch", file=sys.stderr)
    same = sum(first == second for first, second in zip(alone, together, strict=True))
    with_call = sum(bool(calls) for _, calls in together)
    return f"{rate_alone:.2f} | {rate:.2f} | {rate / rate_alone:.2f} | {same} of {count} | {with_call}"


def memory(url, process, count):
    """The batch is never empty. Half the replies are streamed, and each hundredth request has a new tool."""
    status = Path(f"/proc/{process.pid}/status")

    def resident_after(number):
        tools = [KNOWN_TOOLS[number // 100 % 5] | {"name": f"tool_{number}"}] if number % 100 == 0 else ()
        fields = {"max_tokens": 2, "stream": number % 2 == 0, "temperature": number % 3 / 2}
        reply = ask(url, f"Count from {number}.", tools, **fields)
        assert reply.status == 200, reply.data
        return int(status.read_text().partition("VmRSS:")[2].split()[0]) * 1024 / 1e6

    with ThreadPoolExecutor(CLIENTS) as pool:
        megabytes = list(pool.map(resident_after, range(count)))
    print("| requests | median resident MB | largest |")
    for start in range(0, count, size := -(-count // 5)):
        part = megabytes[start : start + size]
        print(f"| {start + 1:,} to {start + len(part):,} | {median(part):,.0f} | {max(part):,.0f} |")


if __name__ == "__main__":
    main()
