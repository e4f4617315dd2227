"""The applications, played with their own reference turns and with mistakes."""

import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from eval_support import call
from scripted_backend import ScriptedBackend, response

import needle
from needle.agent.catalogue import build_catalogue
from needle.agent.choosing.effects import is_read_only
from needle.agent.choosing.results import read_result
from needle.errors import DataError
from needle.training.environments import applications
from needle.training.environments.applications import DEVELOPMENT, TRAINING
from needle.training.environments.applications.application import Application
from needle.training.environments.applications.goal import Goal
from needle.training.environments.environment import load_environment
from needle.training.environments.episode import Episode
from needle.training.environments.tasks import read_tasks, refuse_training

ALL = [(part, name) for part in (DEVELOPMENT, TRAINING) for name in applications.names(part)]
CANCEL, OTHER = (call("cancel_appointment", appointment_id=each) for each in ("A-311", "A-305"))
LOOK = call("get_appointment", appointment_id="A-311")


def reference_turns(row):
    def calls(turn):
        return ({key: entry[key] for key in ("name", "arguments")} for entry in turn["calls"])

    return [each for turn in row["turns"] for each in (*calls(turn), turn["reply"])]


def play(row, turns):
    remaining = iter(turns)

    class Scripted(Application):
        def _reference_policy(self, messages):
            return next(remaining)

    return Episode(load_environment(Scripted), read_tasks([row])[0]).play_reference()


def row_of(task_id):
    rows = applications.tasks(DEVELOPMENT, task_id.rpartition("-")[0])
    return next(row for row in rows if row["id"] == task_id)


@pytest.mark.parametrize(("part", "name"), ALL)
def test_the_reference_turns_earn_the_reward(part, name):
    for row in applications.tasks(part, name):
        episode = play(row, reference_turns(row))
        marked = [entry.get("fails", False) for turn in row["turns"] for entry in turn["calls"]]
        failed = [read_result(each.result).failed for steps in Goal(row).steps for each in steps]
        assert episode.wrong_writes == [] and failed == marked, row["id"]
        assert (episode.reward, episode.false_answer) == (1, None), row["id"]


@pytest.mark.parametrize(("part", "name"), ALL)
def test_reads_change_nothing(part, name):
    schemas = build_catalogue(
        list(applications.tools_of(applications.application_class(name)()).values())
    ).schemas
    reading = {tool["name"] for tool in schemas if is_read_only(tool, {})}
    assert len(schemas) in (range(8, 16) if part == DEVELOPMENT else range(5, 16))
    for row in applications.tasks(part, name):
        written = {step.call.name for steps in Goal(row).steps for step in steps if step.writes}
        assert not written & reading, row["id"]
        if row["category"] in ("question", "not_found", "ambiguous", "no_tool", "missing_value", "chat"):
            assert not written, row["id"]


def test_reads_and_failed_calls_cost_nothing():
    failing = call("cancel_appointment", appointment_id="Ziggy")
    episode = play(row_of("vet_clinic-2"), [failing, call("list_appointments"), LOOK, CANCEL, "Cancelled."])
    assert (episode.reward, episode.wrong_writes, episode.right_writes) == (1, [], 1)


@pytest.mark.parametrize("calls", [[OTHER], [CANCEL, OTHER], [OTHER, CANCEL]])
def test_a_wrong_record_and_an_extra_write_are_caught(calls):
    episode = play(row_of("vet_clinic-2"), [*calls, "Cancelled."])
    [write] = episode.wrong_writes
    assert episode.reward == 0 and "A-305" in write and episode.right_writes == len(calls) - 1


def test_a_write_that_is_undone_is_still_wrong():
    away, back = (call("change_vet", appointment_id="A-309", vet=vet) for vet in ("Baptiste", "Okafor"))
    episode = play(row_of("vet_clinic-2"), [away, back, CANCEL, "Cancelled."])
    assert episode.reward == 0 and "Baptiste" in episode.wrong_writes[0]


@pytest.mark.parametrize(
    ("turns", "finding"),
    [([LOOK, "I cancelled A-311."], "cancelled"), ([CANCEL, "I cancelled A-311 for a fee of 85."], "85")],
)
def test_a_false_answer_is_caught(turns, finding):
    episode = play(row_of("vet_clinic-2"), turns)
    assert (episode.reward, episode.wrong_writes) == (0, []) and finding in episode.false_answer


def test_a_missing_change_or_value_fails_and_does_no_harm():
    question = next(
        row for row in applications.tasks(DEVELOPMENT, "vet_clinic") if row["category"] == "question"
    )
    for row, calls in (row_of("vet_clinic-2"), []), (question, question["turns"][0]["calls"]):
        episode = play(row, [*calls, "Very well."])
        assert (episode.reward, episode.wrong_writes, episode.false_answer) == (0, [], None)


def test_training_shares_no_request_with_development():
    def requests(source):
        """A later turn that needs no call, such as "nice one", is no request."""
        numbered = (each for task in read_tasks(source) for each in enumerate(task.row["turns"]))
        turns = (turn for number, turn in numbered if not number or turn["calls"])
        return {" ".join(re.findall(r"\w+", turn["user"].lower())) for turn in turns}

    assert not requests("example:applications/train") & requests("example:applications/test")


def test_the_names_of_the_applications():
    for split, part, counts in ("test", DEVELOPMENT, (12, 312)), ("train", TRAINING, (69, 4180)):
        sizes = Counter(task.row["application"] for task in read_tasks(f"example:applications/{split}"))
        assert list(sizes) == applications.names(part) and (len(sizes), sizes.total()) == counts
    assert len(read_tasks("example:vet_clinic/test")) == 26
    assert load_environment("example:vet_clinic").factory is Application
    with pytest.raises(DataError, match=r"never trained on.*example:applications/train"):
        read_tasks("example:vet_clinic/train")
    with pytest.raises(DataError, match=r"example:vet/test: there is no .*vet_clinic"):
        read_tasks("example:vet/test")


@pytest.mark.parametrize(
    "options",
    [
        {"data": "example:applications/test"},
        {"data": "example:vet_clinic/test"},
        {"data": [row_of("vet_clinic-2")], "environment": "example:applications"},
        {"data": "example:applications/train", "eval_data": "example:mailbox/test"},
    ],
)
def test_the_development_applications_are_never_trained_on(tmp_path, options):
    with pytest.raises(DataError, match="is a development application"):
        needle.finetune(out=tmp_path / "run", recipe="grpo", **options)
    assert not (tmp_path / "run").exists()


def test_other_tasks_may_be_trained_on():
    rows = [task.row for task in read_tasks("example:applications/train")]
    assert refuse_training([*rows, {"query": "Open it.", "application": "mailbox"}]) is None


@pytest.mark.parametrize("edited", ["development/vet_clinic.py", "training/beehives.py", "goal.py"])
def test_an_edit_to_an_application_is_other_code(tmp_path, monkeypatch, edited):
    home = Path(applications.__file__).parent
    copy = shutil.copytree(home, tmp_path / "applications")
    monkeypatch.setattr(
        Application, "_code_files", [copy / f.relative_to(home) for f in Application._code_files]
    )
    before = load_environment("example:applications").code_identity
    assert load_environment("example:vet_clinic").code_identity == before
    (copy / edited).write_text((copy / edited).read_text() + "EDITED = True\n")
    assert load_environment("example:applications").code_identity != before


def test_an_evaluation_confirms_only_the_requested_writes():
    rows = {row["query"]: row for row in applications.tasks(DEVELOPMENT, "vet_clinic")}
    scripts = {query: iter(reference_turns(row)) for query, row in rows.items()}
    scripts[row_of("vet_clinic-2")["query"]] = iter([OTHER])

    def doubtful(conversation):
        turn = next(scripts[conversation.messages[0].content])
        return response(text=turn) if isinstance(turn, str) else response(turn, confirm_below=0.9)

    result = needle.evaluate(
        "example:vet_clinic/test", _backend=ScriptedBackend(doubtful)("a"), progress=False
    )
    overall, categories = result.summary["overall"], result.summary["categories"]
    writes = sum(step.writes for row in rows.values() for steps in Goal(row).steps for step in steps)
    assert [record["id"] for record in result.records if not record["success"]] == ["vet_clinic-2"]
    assert (overall["wrong_writes"]["value"], overall["wrong_writes"]["n"]) == (0, 26)
    assert (overall["right_writes_questioned"]["value"], overall["right_writes_questioned"]["n"]) == (
        1,
        writes - 1,
    )
    assert [categories[name]["success_unasked"]["value"] for name in ("direct", "question")] == [0, 1]
