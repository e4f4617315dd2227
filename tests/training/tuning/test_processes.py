"""Killed, spread over devices or spread over processes, a run ends with the weights of a plain one."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from tuning_support import adapter_tensors, lamp_rows, write_rows

import needle

STEPS = 30
# A test run that was started in the background hands down an ignored SIGINT.
NEEDLE = """
import runpy, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
runpy.run_module("needle", run_name="__main__")
"""


@pytest.fixture(scope="module")
def launch(tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    data, replay = (
        write_rows(folder / "rows.jsonl", lamp_rows(22)),
        write_rows(folder / "replay.jsonl", lamp_rows(3)),
    )
    flags = f"--steps {STEPS} --batch-size 6 --checkpoint-every 4 --dtype float32 --held-out 0 --no-progress"
    started = []

    def launch(out, *more, devices=1):
        command = [sys.executable, "-c", NEEDLE, "finetune", data, "--out", out, "--weights", tiny_weights]
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        environment["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling takes far longer than the steps
        started.append(
            subprocess.Popen([*command, "--replay", replay, *flags.split(), *more], env=environment)
        )
        return started[-1]

    yield launch
    for process in started:
        process.kill()


@pytest.fixture(scope="module")
def plain(launch, tmp_path_factory):
    """An ordinary run that overlaps the first test. Calling it waits for the run, and gives its folder."""
    out = tmp_path_factory.mktemp("plain")
    process = launch(out)

    def finished():
        assert process.wait() == 0
        return out

    return finished


def losses(folder):
    return [entry["loss"] for entry in needle.load_training(folder).metrics if entry["event"] == "step"]


def test_a_run_stopped_twice_ends_with_the_same_weights(launch, plain, tmp_path):
    for stop, after in (signal.SIGKILL, 6), (signal.SIGINT, 14):
        process, metrics = launch(tmp_path), tmp_path / "metrics.jsonl"
        while process.poll() is None and not (
            metrics.exists() and f'"step": {after},' in metrics.read_text()
        ):
            time.sleep(0.002)
        process.send_signal(stop)
        assert process.wait() != 0 and len(losses(tmp_path)) < STEPS
    assert launch(tmp_path).wait() == 0
    assert losses(tmp_path) == losses(plain())
    np.testing.assert_equal(adapter_tensors(tmp_path), adapter_tensors(plain()))


def assert_close(folder, plain):
    np.testing.assert_allclose(losses(folder), losses(plain), rtol=1e-4)
    for name, tensor in adapter_tensors(plain).items():
        np.testing.assert_allclose(adapter_tensors(folder)[name], tensor, atol=2e-5)


def test_four_devices_equal_one(launch, plain, tmp_path):
    assert launch(tmp_path, devices=4).wait() == 0
    assert_close(tmp_path, plain())


def test_two_processes_equal_one(launch, plain, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", "2", "--process-id"]
    processes = [launch(tmp_path, *cluster, index) for index in "01"]
    assert [process.wait(300) for process in processes] == [0, 0]
    assert_close(tmp_path, plain())
