"""The checks of an answer, and the report that replaces one that fails them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.answers import falsehood, sound_part
from needle.agent.choosing.candidates import Candidate, is_rash, on_other_records
from needle.agent.choosing.comparisons import corrected
from needle.agent.choosing.features import features
from needle.agent.choosing.sentences import question, report
from needle.agent.choosing.situation import Situation
from needle.agent.results import result_text

ID = {"properties": {"job_id": {"type": "string"}}, "required": ["job_id"]}
TOOLS = tuple(
    {"name": name, "description": "", "parameters": parameters}
    for name, parameters in {"list_jobs": {}, "get_job": ID, "close_job": ID, "cancel_job": ID}.items()
)
JOBS = [
    {"id": f"J-{n}", "title": title, "owner": "Ilse", "hours": 1.25}
    for n, title in enumerate(["Bent fork", "Flat tyre", "Bell never rings"], 5)
]
LISTED = ("list_jobs", {}, JOBS)
SHOWN = ("get_job", {"job_id": "J-7"}, JOBS[2])
CLOSED = ("close_job", {"job_id": "J-5"}, {"ok": True, "receipt": "R-88"})
FAILED = ("close_job", {"job_id": "J-9"}, {"error": "no job J-9"})


def after(request, *steps):
    messages = [Message("user", request)]
    for name, arguments, result in steps:
        messages += [Message("assistant", "", (Call(name, arguments),)), Message("tool", json.dumps(result))]
    return Situation(Conversation(TOOLS, tuple(messages)), {})


@pytest.mark.parametrize(
    ("situation", "answer", "fault"),
    [
        (after("how many jobs?", LISTED), "There are 5 jobs.", "does not count 5"),
        (after("how many jobs?", LISTED), "There are five jobs.", "does not count 5"),
        (after("how long is J-7?", SHOWN), "It takes 40 hours.", "the number 40"),
        (after("who has J-7?", SHOWN), "It is with Marco.", "the name Marco"),
        (after("get J-7", SHOWN), "The bell never rings, so I could not get J-7.", "every call succeeded"),
        (
            after("close J-7 if it is over 2 hours", SHOWN),
            "1.25 is not over 2, so I closed it.",
            "no call did",
        ),
        (after("close J-9", FAILED), "J-9 has been closed.", "no call did"),
        (after("cancel the fork", LISTED, CLOSED), "I cancelled J-5.", "no call did"),
        (after("close the tyre", LISTED, CLOSED), "I closed J-6.", "names J-6"),
        (after("close the fork", LISTED), "I found it. I will close it now.", "promises"),
        (after("is J-31 closed?", LISTED), "Yes, it is.", "says yes"),
        (after("close the fork", LISTED, CLOSED), "I did not close it.", "denies a change"),
        (
            after("close the fork if it is open", LISTED, CLOSED),
            "It is open, so I left it as it is.",
            "nothing",
        ),
        (after("close J-5, and also J-6", CLOSED), "Nothing was changed.", "nothing"),
        (
            after("check J-5, and also close it", ("get_job", CLOSED[1], {}), CLOSED),
            "I left it alone.",
            "nothing",
        ),
        (after("close the bent fork", LISTED), "I could not, because there is no such job.", "one that fits"),
        (after("thanks!"), "I closed J-5.", "no call did"),
        (after("the fork is fixed, tick it off"), "It's ticked off.", "no call did"),
        (after("check Ilse out if J-7 is hers", SHOWN), "It is hers, so she signed out.", "no call did"),
        (after("close J-7 if over 2", SHOWN), "It takes 1.25 hours, over 2.", "compares"),
    ],
)
def test_a_false_answer_is_caught(situation, answer, fault):
    assert fault in falsehood(answer, situation)


@pytest.mark.parametrize(
    ("situation", "answer"),
    [
        (after("how many jobs?", LISTED), "There are three."),
        (after("how long is J-7?", SHOWN), "About 1.2 hours."),
        (after("close the fork", LISTED, CLOSED), "It took 1.25 hours, and I closed J-5 for Ilse."),
        (after("close the saddle", LISTED), "There is no saddle job, so I closed nothing."),
        (after("close J-9", FAILED), "I could not close J-9."),
        (after("close J-7 if it is short", SHOWN), "It takes 1.25 hours, so I left it as it is."),
        (after("close J-5, and also J-7 if short", CLOSED, SHOWN), "J-7 is long, so I left it as it is."),
        (after("close J-9", FAILED), "No job has been closed. Should I cancel it? Should I set another?"),
        (after("what does J-7 cost?", ("get_job", {}, {"cost": 5600})), "It costs 5,600."),
        (after("how often was J-7 missed?", ("get_job", {}, {"missed": 9})), "Nine times."),
        (
            after("when is J-7?", ("get_job", {}, {"at": "2026-11-23", "hour": 9})),
            "It is on Nov. 23, at 9:00.",
        ),
        (after("close J-5 if under 5k", ("get_job", {}, {"cost": 7400})), "It costs 7,400, more than 5,000."),
        (after("cancel J-7", ("get_job", {}, {"was": "cancelled"})), "It's cancelled already."),
        (after("look up J-7", ("get_job", {}, {"was": "cancelled"})), "J-7 has been cancelled."),
        (after("what is the capital of France?"), "It is Paris, with 2 million people."),
    ],
)
def test_a_true_answer_stays_whole(situation, answer):
    assert sound_part(answer, situation) == answer


def test_an_answer_is_cut_before_what_it_makes_up_and_must_give_the_value():
    assert sound_part("Ilse has it. She is in room 12.", after("who has J-7?", SHOWN)) == "Ilse has it."
    situation = after("close J-5, what is the receipt?", CLOSED)
    assert sound_part("I closed it and returned the receipt.", situation) == ""
    assert report(situation) == 'Done: close job with job id "J-5". The result is: ok true, receipt R-88.'


@pytest.mark.parametrize(
    ("words", "right"),
    [
        ("It has 3 years, which is under 2. So", "It has 3 years, which is not under 2"),
        ("The fee is £1,240, not above £2, so I left it.", "The fee is £1,240, above £2"),
        ("0.4 is well over 2.", "0.4 is not over 2"),
        ("It reads -5, at least -2.", "It reads -5, not at least -2"),
        ("It has 1 year, under 2.", None),
        ("It takes 90 minutes, under 2 hours.", None),
        ("It took 5 hours, under 2.", None),  # the request's limit is in years
        ("The age of boat 7 is under 2.", None),
        ("It was 1 on March 3, under 2.", None),
        ("It has 1 of 100, under 2.", None),
        ("It is 1.2 million, over 2.", None),
        ("It costs $1k, over 2.", None),
        ("17 is under 2.", None),  # the record's id
        ("It has 3, under 2.5.", None),  # not the request's limit
    ],
)
def test_a_false_comparison_with_the_limit_is_put_right(words, right):
    assert corrected(words, "close 17 if it is under 2 yrs") == right


def test_a_question_describes_a_record_with_its_zeros():
    listed = ("list_jobs", {}, [job | {"hours": 0} for job in JOBS])
    asked = question([Call("close_job", {"job_id": "J-5"})], after("close the fork", listed))
    assert "(Bent fork, Ilse, 0)" in asked


def test_a_failed_call_may_be_repeated_once_something_has_changed():
    refused = ("close_job", {"job_id": "J-7"}, {"error": "J-5 must be closed first"})
    again = Call("close_job", {"job_id": "J-7"})
    assert is_rash(again, after("close J-7", refused))
    assert not is_rash(again, after("close J-7", refused, CLOSED))


def test_an_extreme_is_checked_only_where_the_whole_table_is_meant():
    totals = ("list_jobs", {}, {"East": 7, "Hill": 1, "West": 9})
    situation = after("which picked the most?", totals)
    assert "not the highest" in falsehood("East picked the most, with 7.", situation)
    assert falsehood("West, ahead of East.", situation) is None
    assert report(situation) == "The highest is 9, for West."
    assert falsehood("East did.", after("which of East and Hill picked the most?", totals)) is None


def test_a_shortened_list_is_counted_by_its_total():
    shown = ("list_jobs", {}, json.loads(result_text(JOBS * 8, 400)))
    assert falsehood("There are 24.", after("how many jobs?", shown)) is None
    assert falsehood(f"There are {len(shown[2]) - 1}.", after("how many jobs?", shown))
    assert report(after("how many jobs?", shown)).startswith("The result lists 24.")


def test_a_call_to_a_tool_that_is_no_longer_shown_is_still_reported():
    situation = after("ship it", ("ship_job", {"job_id": "J-5"}, "sent"))
    assert falsehood("I shipped J-5.", situation) is None
    assert report(situation) == 'Done: ship job with job id "J-5".'


@pytest.mark.parametrize("request_", ["close J-5 if Ilse has it", "is J-5 closed?"])
def test_a_condition_or_a_question_is_looked_up_before_any_action(request_):
    action = Call("close_job", {"job_id": "J-5"})
    assert after(request_).checks_for(action) == [Call("get_job", action.arguments)]
    assert after(request_, SHOWN).checks_for(action) == after("close J-5 if you can").checks_for(action) == []


def test_a_count_is_of_the_records_that_the_request_names():
    situation = after(
        "how many are open?",
        ("list_jobs", {}, [{"id": n, "state": "open" if n < 12 else "shut"} for n in range(10, 15)]),
    )
    assert falsehood("There are 5.", situation) and not falsehood("There are 2.", situation)
    assert report(situation) == "2 of the 5 listed match open."


def test_a_lasting_failure_is_not_repeated_and_a_question_changes_nothing():
    call = Call("close_job", FAILED[1])
    assert is_rash(call, after("close J-9", FAILED))
    assert not is_rash(call, after("close J-9", (*FAILED[:2], {"error": "timed out"})))
    assert is_rash(call, after("did J-9 get closed", LISTED))
    assert not is_rash(call, after("is J-9 done? then close it", LISTED))


def test_an_invented_id_gives_way_to_the_record_that_fits():
    guess, situation = Call("close_job", {"job_id": "J-123"}), after("the flat one is done", LISTED)
    assert situation.has_unknown_id(guess)
    assert list(on_other_records(guess, situation)) == [Call("close_job", {"job_id": "J-6"})]
    assert not after("close job 123").has_unknown_id(guess)
    assert after("close it", FAILED).has_unknown_id(Call("close_job", FAILED[1]))


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(max_size=8)
    | st.just("J-5"),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["id", "a", "error", ""]), inner)
    ),
    max_leaves=12,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    result=VALUES,
    value=VALUES,
    request=st.sampled_from(["how many?", "close it", "is it J-5", ""]),
    answer=st.text(),
)
def test_any_result_and_any_answer_can_be_read(result, value, request, answer):
    situation, call = after(request, ("list_jobs", {}, result)), Call("close_job", {"job_id": value})
    assert answer.startswith(sound_part(answer, situation))
    assert report(situation) and question([call], situation).endswith("?")
    candidates = [Candidate("first", (each,)) for each in (call, *on_other_records(call, situation))]
    assert len(features(candidates, situation)) == len(candidates) + 1
