"""BFCL's multi-turn rows as episodes, and their verdicts against BFCL's own checker."""

import json
import random
import runpy
import shutil
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from needle.agent.decoding.json_grammar import check_writable
from needle.errors import DataError
from needle.training.environments.tasks import read_tasks, refuse_training
from needle.training.evaluation import bfcl
from needle.training.evaluation.bfcl_environment import BfclMultiTurn, parse_call

pytestmark = pytest.mark.skipif(not find_spec("bfcl_eval"), reason="pip install --no-deps bfcl-eval")
agreement = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "bfcl_multi_turn_agreement.py"))
played, ground_truth = agreement["played"], agreement["ground_truth"]


@pytest.fixture(scope="module")
def tasks():
    return {task.id: task for task in read_tasks("bfcl:multi_turn")}


def started(task):
    environment = BfclMultiTurn()
    environment.reset(**task.row)
    return environment


def test_every_row_is_read_and_the_grammar_can_write_every_tool(tasks):
    assert Counter(task.category for task in tasks.values()) == dict.fromkeys(bfcl.MULTI_TURN, 200)
    schemas = {schema["name"]: schema for task in tasks.values() for schema in task.row["bfcl"]["schemas"]}
    assert len(schemas) > 100
    for schema in schemas.values():
        check_writable(schema)


def test_verdicts_on_the_ground_truth_and_on_corruptions_are_those_of_bfcl(tasks):
    rng, verdicts = random.Random(0), Counter()
    for task in rng.sample(list(tasks.values()), 24):
        truth = ground_truth(task)
        assert played(task, truth).reward == 1.0, task.id
        for turns in (agreement["corrupted"](truth, rng) for _ in range(2)):
            episode = played(task, turns)
            assert episode.reward == agreement["bfcl_verdict"](task, turns), (task.id, turns)
            assert bool(episode.explanation) != episode.success
            verdicts[episode.success] += 1
    assert min(verdicts[True], verdicts[False]) >= 10


def test_a_held_out_function_arrives_with_its_turn(tasks):
    task = tasks["multi_turn_miss_func_0"]
    [(name, turn)] = task.row["bfcl"]["first_turns"].items()
    truth = ground_truth(task)
    assert "more functions" in task.follow_ups[turn - 1]
    assert played(task, truth).conversation.tools[-1]["name"] == name
    truth[turn - 1] = truth[turn]
    early = next(step for step in played(task, truth).steps if step["name"] == name)
    assert early["outcome"] == "error"


def test_a_long_context_is_padded_and_no_episode_changes_the_padding(tasks):
    number = next(
        n for n in range(200) if "TravelAPI" in tasks[f"multi_turn_base_{n}"].row["bfcl"]["back_ends"]
    )

    def cards(category):
        return started(tasks[f"{category}_{number}"])._model.instances["TravelAPI"].credit_card_list

    padded, plain = cards("multi_turn_long_context"), cards("multi_turn_base")
    added = min(padded.keys() - plain.keys())
    padded[added].clear()
    assert cards("multi_turn_long_context")[added]


def test_a_failed_turn_or_an_endless_one_fails_the_row_and_ends_it(tasks):
    task = tasks["multi_turn_base_0"]
    silent = played(task, [[]])
    assert (silent.reward, silent.stop_reasons) == (0.0, ["answered"])
    assert silent.explanation.startswith("turn 1: no call was made")
    endless = played(task, [ground_truth(task)[0] + [("pwd", {})] * 20], max_steps=20)
    assert (endless.reward, endless.stop_reasons) == (0.0, ["max_steps"])


def test_arguments_are_never_run_as_code_and_huge_powers_are_refused(tasks, tmp_path):
    task = next(
        task
        for task in tasks.values()
        if {"MathAPI", "GorillaFileSystem"} <= {*task.row["bfcl"]["back_ends"]}
    )
    tools, code = started(task)._task_tools().functions, f"open({str(tmp_path / 'made')!r}, 'w')"
    assert json.loads(tools["echo"](content=code)) == {"terminal_output": code}
    assert not agreement["bfcl_verdict"](task, [[("echo", {f"content={code},file_name": None})]])
    assert not (tmp_path / "made").exists()
    with pytest.raises(ValueError, match="malformed"):
        parse_call(f"echo({code})")
    assert tools["power"](base=2, exponent=10) == '{"result": 1024}'
    assert "at most 10000" in tools["power"](base=7, exponent=10**9)


def test_training_is_refused_even_from_a_copy(tasks):
    rows = [{"query": "Hello."}, json.loads(json.dumps(tasks["multi_turn_base_0"].row))]
    refuse_training(rows[:1])
    with pytest.raises(DataError, match="test data"):
        refuse_training(rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"involved_classes": ["WebSearchAPI"]},
            r"json:1: 'WebSearchAPI' is not one of the multi-turn back ends",
        ),
        ({"question": []}, r"json:1: not a multi-turn BFCL row"),
        ({"id": "new"}, r"json:1: .* has no answer for new"),
    ],
)
def test_a_bad_row_in_a_folder_is_named(tmp_path, change, message):
    data, name = bfcl.data_folder(""), "BFCL_v4_multi_turn_base.json"
    shutil.copytree(data / "multi_turn_func_doc", tmp_path / "multi_turn_func_doc")
    (tmp_path / "possible_answer").mkdir()
    shutil.copy(data / "possible_answer" / name, tmp_path / "possible_answer")
    (tmp_path / name).write_text(json.dumps(next(bfcl.read_lines(data / name))[1] | change))
    with pytest.raises(DataError, match=message):
        read_tasks(f"bfcl:multi_turn_base@{tmp_path}")


def test_bad_sources_and_a_missing_package_say_what_to_do(monkeypatch):
    with pytest.raises(DataError, match="or multi_turn, or some of multi_turn_base"):
        read_tasks("bfcl:multi_turn_bass")
    with pytest.raises(DataError, match="separate runs"):
        read_tasks("bfcl:multi_turn_base,parallel")
    monkeypatch.setitem(sys.modules, "bfcl_eval.constants.executable_backend_config", None)
    with pytest.raises(DataError, match="pip install --no-deps bfcl-eval mpmath"):
        read_tasks("bfcl:multi_turn_base")
