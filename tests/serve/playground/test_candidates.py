"""Candidates, replaced answers and questions in the playground, in a real browser."""

import json

import pytest
from live_server import TOKEN, live_server
from playground_support import button, call, download_rows, say
from playwright.sync_api import expect
from scripted_backend import ScriptedBackend, response

from needle.agent.catalogue import build_catalogue

MARKUP = "<img src=x>"
FIRST, OTHER = call("close_job", job_id=7), call("close_job", job_id=2**70 + 1, note=MARKUP)
DECLINE = {"reason": "missing_value", "tool": "close_job", "parameter": "job_id"}
CANDIDATES = [
    {"calls": [FIRST], "decline": None, "source": "first", "probability": 0.45},
    {"calls": [OTHER], "decline": None, "source": "other record", "probability": 0.3},
    {"calls": [], "decline": DECLINE, "source": "judge", "probability": 0.2},
    {"calls": [], "decline": None, "source": "words", "probability": 0.05},
]


def close_job(job_id: int, note: str = ""):
    return "closed"


def hesitant(conversation):
    if conversation.messages[-1].content == "is it done?":
        return response(text="It is open.", withdrawn_text=f"I closed {MARKUP}.", confidence=0.9)
    return response(FIRST, confidence=0.45, confirm_below=0.5, candidates=CANDIDATES)


@pytest.fixture(autouse=True)
def workshop(page):
    with live_server({"a": ScriptedBackend(hesitant)}, tools=build_catalogue([close_job])) as url:
        page.goto(f"{url}/?token={TOKEN}")
        yield


def test_a_candidate_is_taken_as_a_correction_in_one_step(page, tmp_path):
    reply = say(page, "close the fork one")
    items, question = reply.locator(".candidates li"), page.locator("form.results .question")
    expect(items.first).to_be_hidden()
    expect(question).to_contain_text("7")
    reply.get_by_text("4 candidates").click()
    page.reload()
    expect(items).to_contain_text(["first", MARKUP, "Decline: missing_value, close_job, job_id", "in words"])
    expect(items).to_contain_text(["45.0%", "30.0%", "20.0%", "5.0%"])
    button(items.nth(1), "Take").click()
    expect(page.get_by_label("Your correction")).to_contain_text(str(2**70 + 1))
    expect(question).to_have_count(0)
    expect(page.locator("#transcript img")).to_have_count(0)
    _, [row] = download_rows(page, tmp_path)
    assert json.loads(row["messages"][-1]["tool_calls"][0]["function"]["arguments"]) == OTHER["arguments"]
    button(page, "Undo").click()
    expect(page.get_by_label("Your correction")).to_have_count(0)
    expect(question).to_be_visible()
    expect(page.locator("#show-rows")).not_to_contain_text("1")


def test_a_candidate_with_no_call_asks_for_its_words(page):
    reply = say(page, "close it")
    reply.get_by_text("4 candidates").click()
    button(reply, "Take").nth(2).click()
    page.locator("#correction-text").fill("Which job?")
    button(page, "Save correction").click()
    expect(page.get_by_label("Your correction")).to_contain_text("Which job?")
    expect(page.locator("form.results")).to_have_count(0)


def test_a_replaced_answer_is_shown_as_such(page):
    reply = say(page, "is it done?")
    expect(reply.locator(".words")).to_have_text("It is open.")
    expect(reply.locator(".note code")).to_have_text(f"I closed {MARKUP}.")
    expect(reply).not_to_contain_text("candidate")


def test_a_pasted_tool_keeps_its_hint(page):
    tool = {"name": "close_job", "inputSchema": {}, "annotations": {"readOnlyHint": True}}
    page.get_by_label("Tools, as JSON").fill(json.dumps({"tools": [tool]}))
    say(page, "close 7")
    expect(page.locator("form.results")).to_be_visible()
    expect(page.locator(".question")).to_have_count(0)
