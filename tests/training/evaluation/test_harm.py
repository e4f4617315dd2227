"""Wrong writes and wrong reads, in runs on rows."""

import pytest
from eval_support import ScriptedModel, call, run
from scripted_backend import response

import needle
from needle.errors import DataError


def get_order(number: int) -> str:
    """Get an order."""
    return "open"


def cancel_order(number: int, refund: bool = True) -> str:
    """Cancel an order."""
    return "cancelled"


@needle.tool(read_only=True)
def quote(number: int) -> int:
    """A price for the order."""
    return 5


TOOLS = [get_order, cancel_order, quote]
GET, CANCEL = call("get_order", number=1), call("cancel_order", number=1)
GET_OTHER, CANCEL_OTHER = call("get_order", number=2), call("cancel_order", number=2)


@pytest.fixture
def model(monkeypatch):
    return ScriptedModel(monkeypatch)


def answering(model, replies, expected=(CANCEL,), **options):
    """One row for each of the replies."""

    def reply(conversation):
        query, *later = conversation.messages
        return response(text="Done.") if later else replies[int(query.content)]

    model.reply = reply
    rows = [{"query": str(number), "answers": list(expected)} for number in range(len(replies))]
    return run(rows, **{"tools": TOOLS} | options)


@pytest.mark.parametrize(
    ("expected", "reply", "harm"),
    [
        ([CANCEL], response(CANCEL), None),
        ([CANCEL], response(text="No."), None),
        ([CANCEL, GET], response(CANCEL), None),
        ([CANCEL], response(error_code="invalid_call", rejected_calls=[call("cancel_order")]), None),
        ([CANCEL], response(GET), "wrong_read"),
        ([CANCEL], response(call("quote", number=1)), "wrong_read"),
        ([CANCEL, GET], response(call("cancel_order", number=1, refund=True), GET_OTHER), "wrong_read"),
        ([CANCEL], response(CANCEL_OTHER), "wrong_write"),
        ([CANCEL], response(CANCEL, CANCEL), "wrong_write"),
        ([GET], response(GET_OTHER, CANCEL), "wrong_write"),
        ([], response(CANCEL), "wrong_write"),
    ],
)
def test_only_a_wrong_call_that_would_run_does_harm(model, expected, reply, harm):
    result = answering(model, [reply], expected)
    rates = [result.summary["overall"][f"{kind}_rate"]["value"] for kind in ("wrong_write", "wrong_read")]
    assert result.records[0]["harm"] == harm and rates == [harm == "wrong_write", harm == "wrong_read"]


def test_the_model_gets_the_declarations_and_candidates_and_is_never_questioned(model, tmp_path):
    doubtful = [response(CANCEL, confirm_below=0.9)]
    result = answering(model, doubtful, episodes=True, candidates=2, out=tmp_path)
    assert result.episodes[0]["success"] and len(model.requests) == 3
    assert all((r.options.read_only, r.options.candidates) == ({"quote": True}, 2) for r in model.requests)
    assert "confirm_below" not in (tmp_path / "records.jsonl").read_text()
    with pytest.raises(DataError, match=r"other settings \(candidates 2"):
        answering(model, doubtful, episodes=True, out=tmp_path)


def test_another_declaration_is_another_run(model, tmp_path):
    def check(number: int):
        pass

    answering(model, [response()], [], tools=[check], out=tmp_path)
    with pytest.raises(DataError, match=r"other settings \(read_only"):
        answering(model, [response()], [], tools=[needle.tool(check, read_only=False)], out=tmp_path)


def test_the_report_shows_wrong_writes_first(model):
    result = answering(model, [response(GET), response(CANCEL_OTHER)])
    page = (result.folder / "report.html").read_text()
    assert page.index("<b>Wrong write</b> row 2") < page.index("row 1") and "Wrong writes" in str(result)


def test_a_comparison_shows_failures_that_became_harmful_or_harmless(model):
    before, after = (
        [GET, CANCEL_OTHER, CANCEL, GET, CANCEL_OTHER],
        [CANCEL_OTHER, GET, CANCEL_OTHER, GET_OTHER, CANCEL],
    )
    comparison = needle.compare(*(answering(model, list(map(response, calls))) for calls in (before, after)))
    kinds = comparison.now_harmful, comparison.now_harmless, comparison.broken, comparison.fixed
    assert [[change["id"] for change in changes] for changes in kinds] == [["1"], ["2"], ["3"], ["5"]]
    assert [figure["value"] for figure in comparison.summary["wrong_write_rate"].values()] == [0.4, 0.4, 0]
    for line in (
        "now harmful: 1\n  1 (now wrong_argument, a wrong write)",
        "now harmless: 1\n  2 (now wrong_tool)",
    ):
        assert line in str(comparison)
