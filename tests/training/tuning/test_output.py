"""What `finetune` does with a folder that already holds something, whole or damaged."""

import errno
import json
import os
import shutil
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from safetensors import SafetensorError
from tuning_support import QUICK, lamp_rows

import needle
from needle import NeedleError
from needle.training.tuning import checkpoints, trainer
from needle.training.tuning.folder import TrainingFolder
from needle.training.tuning.objective import Objective

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def train(tiny_weights):
    def train(out, data=None, **options):
        defaults = QUICK | {"weights": tiny_weights, "steps": 4, "checkpoint_every": 2}
        return needle.finetune(data or lamp_rows(8), out, **defaults | options)

    return train


@contextmanager
def failing_at_step(step, error=KeyboardInterrupt):
    gradients, steps = Objective.gradients, count(1)

    def failing(*arguments):
        if next(steps) == step:
            raise error
        return gradients(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
        patch.setattr(Objective, "gradients", failing)
        yield


@pytest.fixture(scope="module")
def runs(train, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    train(root / "finished")
    train(root / "other", seed=1)
    with failing_at_step(4):
        train(root / "unfinished")
    return root


@pytest.fixture
def old(runs, tmp_path):
    return shutil.copytree(runs / "finished", tmp_path / "run")


@pytest.fixture
def unfinished(runs, tmp_path):
    return shutil.copytree(runs / "unfinished", tmp_path / "run")


def contents(folder, pattern="**/*"):
    files = (path for path in folder.glob(pattern) if path.is_file() and not path.name.startswith("."))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def same_weights(folder, other):
    return (folder / WEIGHTS).read_bytes() == (other / WEIGHTS).read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": [{"query": 3}]}, "row"),
        ({"max_length": 9}, "every row is longer"),
        ({"kl_weight": 1, "replay": "absent.jsonl"}, "absent.jsonl"),
        ({"learning_rate": 1e38, "steps": 1}, "not finite"),
    ],
)
def test_a_run_that_cannot_start_leaves_the_old_one(train, old, options, message):
    before = contents(old)
    with pytest.raises(NeedleError, match=message):
        train(old, overwrite=True, **options)
    assert contents(old) == before


def test_weights_that_do_not_load_and_a_failing_step_leave_an_unfinished_run(
    train, unfinished, tiny_weights, tmp_path
):
    before, broken = contents(unfinished), shutil.copytree(tiny_weights, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"half")
    with pytest.raises(NeedleError, match="safetensors"):
        train(unfinished, overwrite=True, weights=broken)
    with failing_at_step(1, MemoryError):
        train(unfinished, overwrite=True, seed=1)
    assert contents(unfinished) == before


@pytest.mark.parametrize("overwrite_again", [True, False])
def test_an_interrupted_replacement_keeps_the_old_run_and_resumes(train, runs, old, capsys, overwrite_again):
    (old / "notes.txt").write_text("mine")
    before = contents(old)
    with failing_at_step(4):
        train(old, overwrite=True, seed=1)
    assert contents(old, "*") == before
    result = train(old, overwrite=overwrite_again, seed=1, progress=True)
    assert "resuming after step 2" in capsys.readouterr().err
    assert same_weights(old, runs / "other") and contents(old).keys() == before.keys()
    assert (result.folder, result.settings["recipe"]["seed"]) == (old, 1)


def test_stopping_at_any_point_of_the_swap_loses_nothing(train, runs, old, tmp_path):
    @contextmanager
    def stopping_at(moment):
        """Stops before one of the renames and deletions of a file in the output folder."""
        moments = count()

        def stopping(function):
            def stop(path, *args, **kwargs):
                changed = Path(args[0] if args else path)  # a rename changes its destination
                if changed.parent.name == "run" and changed.name != ".lock" and next(moments) == moment:
                    raise KeyboardInterrupt
                return function(path, *args, **kwargs)

            return stop

        with pytest.MonkeyPatch.context() as patch:
            for name in "replace", "unlink":
                patch.setattr(os, name, stopping(getattr(os, name)))
            yield

    with stopping_at(0), pytest.raises(KeyboardInterrupt):
        train(old, overwrite=True, seed=1)
    for moment in count():
        out = shutil.copytree(old, tmp_path / str(moment) / "run")
        try:
            with stopping_at(moment):
                train(out, overwrite=True, seed=1)
            break
        except KeyboardInterrupt:
            [replacement] = out.glob("replacement-*")
        assert same_weights(replacement, runs / "other")
        if (out / "adapter_config.json").exists():  # whenever the folder loads, it is one run's adapter
            run = runs / ("other" if same_weights(out, runs / "other") else "finished")
            assert contents(out, "[an]*") == contents(run, "[an]*")
        assert train(out, seed=1).best_step == 4
        assert same_weights(out, runs / "other") and contents(out).keys() == contents(runs / "other").keys()
    assert moment >= 10


@pytest.mark.parametrize("missing", [["metrics.jsonl"], ["metrics.jsonl", "training.json", "needle.json"]])
def test_an_adapter_without_metrics_is_replaced_only_on_request(train, runs, old, missing):
    for name in missing:
        (old / name).unlink()
    before = contents(old)
    with pytest.raises(NeedleError, match=r"holds weights, but no metrics.jsonl.*--overwrite"):
        train(old)
    assert contents(old) == before
    train(old, overwrite=True, seed=1)
    assert same_weights(old, runs / "other")


def test_a_model_is_replaced_whole_and_only_on_request(train, runs, tiny_weights, tmp_path):
    out = shutil.copytree(tiny_weights, tmp_path / "model")
    with pytest.raises(NeedleError, match="holds weights"):
        train(out)
    with pytest.raises(NeedleError, match="needs another folder"):
        train(out, weights=out, overwrite=True)
    assert contents(out) == contents(tiny_weights)
    train(out, overwrite=True)
    assert contents(out).keys() == contents(runs / "finished").keys()


def test_a_folder_with_only_leftovers_and_hidden_files_counts_as_empty(train, runs, tmp_path):
    for name in ".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep":
        (tmp_path / name).write_text("x")
    train(tmp_path)
    assert same_weights(tmp_path, runs / "finished")


def test_another_trainers_folder_is_left_alone(train, tmp_path):
    (tmp_path / "checkpoints" / "100").mkdir(parents=True)
    (tmp_path / "training.json").write_text('{"lr": 0.1}')
    with pytest.raises(NeedleError, match="not a training run"):
        train(tmp_path, overwrite=True)
    assert (tmp_path / "checkpoints" / "100").is_dir()


def changed(**values):
    return lambda text: json.dumps(json.loads(text) | values)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("training.json", lambda text: text[:200]),
        ("training.json", lambda _: "[]"),
        ("training.json", changed(recipe=None)),
        ("training.json", changed(data={})),
        ("training.json", changed(start=[])),
        ("training.json", changed(version="1")),
        ("metrics.jsonl", lambda text: text[:-9]),
        ("metrics.jsonl", lambda text: text.replace('"step": 2, ', "")),
        ("metrics.jsonl", lambda text: text.replace('"kl": 0.0', '"kl": null')),
        ("metrics.jsonl", lambda text: text + "{}\n"),
        ("metrics.jsonl", lambda text: text + '{"event": "evaluation", "step": 4, "scores": {}}\n'),
        ("metrics.jsonl", lambda text: "\0" * 40 + text),
        ("needle.json", lambda text: text[:50]),
        ("needle.json", changed(scores=None)),
        ("needle.json", changed(scores={"after": {"exact_match": 1}})),
        (
            "needle.json",
            changed(scores={"after": {"exact_match": dict.fromkeys(["value", "low", "high", "n"])}}),
        ),
        ("needle.json", changed(step="last")),
    ],
)
def test_a_damaged_file_is_named(train, old, name, damage):
    (old / name).write_text(damage((old / name).read_text()))
    for use in needle.load_training, train:
        with pytest.raises(NeedleError, match=rf"{name}.*(Restore|--overwrite)"):
            use(old)


def test_a_damaged_run_can_be_overwritten(train, runs, old):
    (old / "training.json").write_text("")
    train(old, overwrite=True, seed=1)
    assert same_weights(old, runs / "other")


@pytest.mark.parametrize("run", ["finished", "unfinished"])
def test_metrics_that_lost_whole_lines_are_not_resumed_from(train, runs, tmp_path, run):
    out = shutil.copytree(runs / run, tmp_path / "run")
    (out / "metrics.jsonl").write_text((out / "metrics.jsonl").read_text().splitlines(keepends=True)[0])
    with pytest.raises(NeedleError, match=r"metrics.jsonl is damaged"):
        train(out)


def test_a_line_that_a_kill_cut_short_is_no_damage(train, runs, unfinished):
    with (unfinished / "metrics.jsonl").open("a") as file:
        file.write('{"event": "st')
    train(unfinished)
    assert same_weights(unfinished, runs / "finished")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, path.stat().st_size // 2)])
def test_a_damaged_checkpoint_is_named(train, unfinished, damage):
    for path in list(unfinished.glob("checkpoints/2/**/*")):
        if path.is_file():
            damage(path)
    metrics = (unfinished / "metrics.jsonl").read_bytes()
    with pytest.raises(NeedleError, match=r"checkpoints/2(/checksums.json)? is damaged.*--overwrite"):
        train(unfinished)
    assert (unfinished / "metrics.jsonl").read_bytes() == metrics


def test_one_changed_byte_in_a_checkpoint_is_found_quietly(train, unfinished, capfd):
    files = filter(Path.is_file, unfinished.glob("checkpoints/2/**/*"))
    largest = max(files, key=os.path.getsize)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    with pytest.raises(NeedleError, match=f"{largest.name} has changed"):
        train(unfinished)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (checkpoints, "save_file", SafetensorError("I/O error: No space left on device (os error 28)")),
        (trainer, "replace_file", OSError(errno.ENOSPC, "No space left on device")),
        (TrainingFolder, "append_metrics", OSError(errno.ENOSPC, "No space left on device")),
    ],
)
def test_a_full_disk_is_named_and_loses_nothing(train, tmp_path, monkeypatch, capfd, owner, name, error):
    def failing(*_):
        raise error

    options = {"steps": 6, "held_out": 0.25, "evaluations": 3}
    with failing_at_step(4):
        train(tmp_path, **options)
    before = contents(tmp_path, "[an]*"), contents(tmp_path / "checkpoints")
    with monkeypatch.context() as patch, pytest.raises(NeedleError, match="on device\\. Make room"):
        patch.setattr(owner, name, failing)
        train(tmp_path, **options)
    assert not capfd.readouterr().err and not list(tmp_path.rglob("*.draft"))
    assert contents(tmp_path / "checkpoints") == before[1]
    if owner is trainer:  # the new weights had been written, but not their record
        assert contents(tmp_path, "[an]*") == before[0]
    assert train(tmp_path, **options).metrics[-1] == {"event": "end", "step": 6}
