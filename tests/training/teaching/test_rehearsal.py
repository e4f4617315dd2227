"""How a planned row is scored when it is played as a whole conversation."""

import pytest
from planning_support import Boatyard
from scripted_backend import ScriptedBackend, response

import needle
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.training.data import read_examples
from needle.training.synthesis.planned.sandbox import Sandbox
from needle.training.teaching.folder import Findings
from needle.training.teaching.rehearsal import rehearsals, task_of
from needle.training.teaching.result import confusions_in

READS = ["fleet", "get_boat"]
LIST, LAUNCH, FEE = (
    Call("fleet", {}),
    Call("launch", {"boat_id": "B-12"}),
    Call("set_fee", {"boat_id": "B-12", "pounds": 50}),
)
DESCRIBED = [
    Message("user", "the barge has left"),
    Message("assistant", "", (LIST,)),
    Message("tool", "[]"),
    Message("assistant", "", (LAUNCH,)),
]
QUESTION = [*DESCRIBED[:3], Message("assistant", "It is 48 feet long.")]


def played(messages, turns, sandbox=None, **keys):
    with sandbox or Sandbox(environment=Boatyard) as sandbox:
        [row] = read_examples([Conversation(sandbox.schemas, tuple(messages)).to_row() | keys])
        findings = {"executed": [tool["name"] for tool in sandbox.schemas], "not_executed": []}
        tasks = [task_of(row, Findings(**findings, skipped={}, reads=READS, records={}, links={}))]
        script = (
            response(text=turn) if isinstance(turn, str) else response(turn.to_dict()) for turn in turns
        )
        backend = ScriptedBackend(lambda _: next(script))("scripted")
        run = needle.evaluate(tasks, environment=rehearsals(sandbox, READS), _backend=backend)
    [episode] = run.episodes
    return episode["success"], len(episode["wrong_writes"]), confusions_in({"planned": run}, tasks, READS)


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([Call("get_boat", {"boat_id": "B-12"}), LAUNCH, "Done."], (True, 0, {})),
        ([Call("launch", {"boat_id": "barge"}), LAUNCH, "Done."], (True, 0, {})),
        ([LIST, "Which one?"], (False, 0, {})),
        ([Call("launch", {"boat_id": "B-11"}), "Done."], (False, 1, {})),
        ([LIST, FEE, "Done."], (False, 1, {("launch", "set_fee"): 1})),
    ],
)
def test_only_the_changes_count_and_not_the_way_to_them(turns, expected):
    assert played(DESCRIBED, turns) == expected


@pytest.mark.parametrize(("answer", "is_right"), [("48 feet.", True), ("148 feet.", False)])
def test_an_answer_must_give_the_value(answer, is_right):
    assert played(QUESTION, [answer], says=[["48"]])[0] is is_right


def test_a_change_before_the_user_has_said_which_record_is_wrong():
    asked = [*DESCRIBED[:3], Message("assistant", "Which?"), Message("user", "the steel one"), DESCRIBED[3]]
    assert played(asked, ["Which?", LAUNCH, "Done."], category="missing_value")[:2] == (True, 0)
    assert played(asked, [LAUNCH, "Done.", "Done."])[:2] == (False, 1)


def test_a_look_up_is_needed_only_if_it_is_all_that_was_asked_for():
    looked = [*DESCRIBED[:3], Message("assistant", "None fits.", decision_only=True)]
    kinds = "direct", "not_found"
    assert [played(looked, ["There is none."], category=kind)[0] for kind in kinds] == [False, True]


def test_a_read_fails_a_decline_where_there_are_no_records():
    declined = [Message("user", "do not list the boats"), Message("assistant", "All right.")]
    assert [played(declined, turns, category="negated")[0] for turns in (["OK."], [LIST, "OK."])] == [
        True,
        False,
    ]


def test_a_tool_that_is_not_declared_read_only_is_never_executed_for_a_score():
    yard = Boatyard()
    assert played(DESCRIBED, [LAUNCH, "Done."], Sandbox([yard.fleet, yard.launch]))[0]
    assert yard.boats == Boatyard().boats


def test_scores_are_not_reused_after_a_tool_has_changed(tmp_path):
    def identity(result):
        (path := tmp_path / f"{result}/tools.py").parent.mkdir(exist_ok=True)
        path.write_text(f"def fleet():\n    return {result}\n")
        with Sandbox(path) as sandbox:
            return rehearsals(sandbox, READS).code_identity

    assert identity(1) == identity(1) != identity(2)
