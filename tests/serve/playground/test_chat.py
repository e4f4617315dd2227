"""Chatting in the playground, in a real browser."""

import json

import pytest
from live_server import TOKEN, live_server
from playground_support import (
    PausingBackend,
    button,
    finished_turn,
    forecaster,
    message,
    say,
    weather,
)
from playwright.sync_api import expect
from scripted_backend import ScriptedBackend, response

from needle.agent.backends.local import LocalBackend
from needle.agent.catalogue import build_catalogue

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'


def test_a_tool_loop_by_keyboard_survives_reloads(page):
    model = ScriptedBackend(forecaster)
    with live_server({"a": model}) as url:
        page.goto(url)
        expect(page.locator("#tools-status")).to_have_text("2 tools")
        expect(message(page)).to_be_focused()
        page.keyboard.type("in Oslo and Rome\n")
        reply = finished_turn(page, 1)
        expect(reply.locator(".call pre")).to_have_text(['{"city": "Oslo"}', '{"city": "Rome"}'])
        for shown in ("confidence 87.5%", "confidence 50.0%", "2 tools shown"):
            expect(reply).to_contain_text(shown)
        expect(button(page, "Run get_weather")).to_have_count(0)
        page.keyboard.type("cold")
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Temperature").fill("0.5")
        page.get_by_label("Tool choice").select_option("required")
        message(page).fill("unsent")
        page.reload()
        expect(page.locator("#result-0")).to_be_focused()
        page.keyboard.press("Tab")  # past Reject
        page.keyboard.press("Tab")
        page.keyboard.type("hot\n")
        expect(finished_turn(page, 2)).to_contain_text("It is hot.")
        expect(message(page)).to_have_value("unsent")
        expect(message(page)).to_be_focused()
    request = model.requests[-1]
    assert [m.content for m in request.conversation.messages] == ["in Oslo and Rome", "", "cold", "hot"]
    assert (request.conversation.system, request.options.sampling.temperature) == ("Be brief.", 0.5)
    assert request.options.tool_choice == "auto"


def test_a_tool_runs_only_after_a_click_and_all_text_stays_text(page):
    ran = []

    def get_weather(city: str):
        ran.append(city)
        return MARKUP

    get_weather.__doc__ = MARKUP
    with live_server({MARKUP: ScriptedBackend(forecaster)}, tools=build_catalogue([get_weather])) as url:
        page.goto(f"{url}/?token={TOKEN}")
        say(page, f"{MARKUP} Oslo")
        assert ran == []
        button(page, "Run get_weather").click()
        expect(page.get_by_label("Result of get_weather")).to_have_value(MARKUP)
        button(page, "Send result").click()
        reply = finished_turn(page, 2)
        button(reply, "Save as row").click()
        expect(page.locator("#row-list p")).to_have_text(f"{MARKUP} Oslo")
    assert ran == ["Oslo"]
    expect(reply.locator(".words")).to_have_text(f"It is {MARKUP}.")
    expect(reply.locator("h2")).to_have_text(MARKUP)
    expect(page.locator("#workspace img, dialog img")).to_have_count(0)


def test_words_stream_in_and_a_reply_can_be_stopped(page):
    model = PausingBackend()
    with live_server({"a": model}) as url:
        page.goto(url)
        button(page, "What is the weather in Lisbon?").click()
        expect(page.locator(".reply .words")).to_have_text("First")
        page.keyboard.press("Escape")
        expect(finished_turn(page, 1)).to_contain_text("This reply was stopped")
        assert model.was_cancelled.wait(30)
        button(page, "Ask again").click()
        expect(page.locator(".reply")).to_contain_text("FirstWriting…")
        page.reload()
        expect(page.locator(".reply")).to_contain_text("FirstThis reply was stopped")
        model.resume.set()
        button(page, "Ask again").click()
        expect(page.locator(".reply .words")).to_have_text("First second")
        finished_turn(page, 1)
    message(page).fill("anyone?")
    button(page, "Send").click()
    expect(page.locator("#notice")).to_contain_text("Nothing was sent. The server cannot be reached")
    expect(message(page)).to_have_value("anyone?")


def test_refusals_and_failures_give_their_reasons(page):
    replies = {
        "refuse": response(text="No.", withdrawn_calls=[weather(2**70 + 1)], refusal_reason="It guessed."),
        "break": response(error_code="invalid_call", rejected_calls=[weather(3)]),
        "overflow": response(error_code="context_overflow"),
    }
    model = ScriptedBackend(lambda conversation: replies[conversation.messages[-1].content])
    with live_server({"a": model}) as url:
        page.goto(url)
        expect(say(page, "refuse")).to_contain_text(f'It guessed.get_weather {{"city":{2**70 + 1}}}')
        expect(page.locator(".reply")).to_contain_text("confidence in declining 0.0%")
        expect(say(page, "break")).to_contain_text("The turn failed (invalid_call)")
        expect(say(page, "overflow")).to_contain_text("The request failed.messages: it failed")
    assert [each.content for each in model.asked[-1].messages] == ["refuse", "No.", "break", "overflow"]


def test_the_exact_prompt_of_a_real_model_is_shown(page, tiny_weights):
    with live_server({"tiny": LocalBackend(tiny_weights)}) as url:
        page.goto(url)
        page.get_by_label("Tools, as JSON").fill("")
        page.get_by_label("Max tokens").fill("3")
        reply = say(page, "Hello")
    reply.get_by_text("Exact prompt").click()
    assert (
        reply.locator("details[open] pre").text_content() == "<|role|>user\nHello<|end|><|role|>assistant\n"
    )
    expect(reply).to_contain_text("3 written at")


def test_two_models_get_the_same_request_and_either_can_go_on(page):
    first, second = ScriptedBackend(forecaster), ScriptedBackend(lambda _: response(weather("Rome")))
    with live_server({"first": first, "second": second}) as url:
        page.goto(url)
        page.get_by_label("Compare with").select_option("second")
        say(page, "in Oslo")
        left, right = (reply.bounding_box() for reply in page.locator(".reply").all())
        assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
        expect(page.locator(".turn")).to_contain_text("calls differ")
        button(page, "Use in the chat").click()
        say(page, "in Rome")
        expect(page.locator(".turn").last).to_contain_text("Both models make the same calls")
    assert first.asked == second.asked
    assert first.asked[-1].messages[1].calls[0].to_dict() == weather("Rome")


def test_bad_tools_are_marked_and_stop_a_message_in_a_narrow_window(page):
    model = ScriptedBackend(forecaster)
    page.set_viewport_size({"width": 320, "height": 600})
    with live_server({"a": model, "b" * 80: model}) as url:
        page.goto(url)
        page.get_by_label("Compare with").select_option("b" * 80)
        button(page, "Tools").click()
        editor = page.get_by_label("Tools, as JSON")
        editor.fill('[\n{"name": "get_weather"},\n{"nmae": "b"}\n]')
        expect(page.locator("#tools-problems")).to_contain_text('Line 3: a tool schema needs a "name"')
        expect(page.locator("mark")).to_have_text('{"nmae": "b"}')
        button(page, "Tools").click()
        message(page).fill("X" + "x" * 200)
        button(page, "Send").click()
        expect(editor).to_be_focused()
        assert model.requests == []
        for _ in '{"nm':
            page.keyboard.press("Delete")
        page.keyboard.type('{"name": "b", "')
        expect(page.locator("#tools-status")).to_have_text("2 tools")
        button(page, "Tools").click()
        button(page, "Send").click()
        finished_turn(page, 1)
    overflows = "elements => elements.filter((element) => element.scrollWidth > element.clientWidth).length"
    assert page.locator("html, #scroller, .reply").evaluate_all(overflows) == 0


@pytest.mark.parametrize("indent", [None, 2])
def test_the_bad_tool_of_a_pasted_listing_is_marked_and_scrolled_to(page, indent):
    tools = [
        {
            "name": f"tool_{number}",
            "description": "😀 " * 20,
            "inputSchema": {"properties": {"a": {"type": kind}}},
        }
        for number, kind in enumerate(["string"] * 40 + ["strung"])
    ]
    listing = {"jsonrpc": "2.0", "id": 1, "result": {"tools": tools, "nextCursor": "2"}}
    with live_server({"a": ScriptedBackend(forecaster)}) as url:
        page.goto(url)
        page.get_by_label("Tools, as JSON").fill(json.dumps(listing, indent=indent, ensure_ascii=False))
        expect(page.locator("mark")).to_be_in_viewport()
    assert json.loads(page.locator("mark").text_content()) == tools[-1]
    expect(page.locator("#tools-problems")).to_contain_text("tool_40")
    expect(page.locator("#tools-notice")).to_contain_text("nextCursor")


def test_the_api_key_is_asked_for_and_kept_only_in_the_tab(page):
    with live_server({"a": ScriptedBackend(forecaster)}, api_key="secret") as url:
        page.goto(url)
        key = page.get_by_label("API key", exact=True)
        key.press("Escape")
        button(page, "Try again").click()
        key.fill("wrong")
        key.press("Enter")
        expect(page.get_by_text("The server refused that key.")).to_be_visible()
        key.fill("secret")
        key.press("Enter")
        say(page, "hello")
        page.reload()
        expect(page.locator(".reply")).to_contain_text("Which city?")
        expect(say(page, "in Oslo")).to_contain_text("get_weather")
    assert "secret" not in str(page.context.storage_state())
