"""Collecting rows in the playground, and what the browser keeps, in a real browser."""

import json
import random
from pathlib import Path

import pytest
from eval_support import ScriptedModel
from live_server import live_server
from playground_support import (
    button,
    download_rows,
    finished_turn,
    forecaster,
    message,
    say,
    weather,
)
from playwright.sync_api import expect
from scripted_backend import ScriptedBackend, response

import needle
from needle.agent.catalogue import build_catalogue
from needle.cli import main
from needle.training.data import read_examples

WORKSPACE, ROWS = "needle-playground-workspace", "needle-playground-rows"


@pytest.fixture(scope="module")
def url():
    with live_server({"a": ScriptedBackend(forecaster)}) as url:
        yield url


def test_corrected_rows_are_read_and_scored(page, url, tmp_path, monkeypatch):
    page.goto(url)
    page.get_by_label("Tools, as JSON").fill(
        '{"name": "get_weather", "parameters": {"properties": {"city": {"type": ["string", "integer"]}}}}'
    )
    button(say(page, "in Oslo"), "Correct").click()
    arguments = page.get_by_label("Arguments, as JSON")
    arguments.fill('{"city": true}')
    button(page, "Save correction").click()
    expect(page.locator("fieldset .error")).to_contain_text("city: True is not of type")
    arguments.fill('{"city": "Tromsø"}')
    button(page, "Add a call").click()
    arguments.last.fill(f'{{"city": {2**70 + 1}}}')
    page.reload()
    button(page, "Save correction").click()
    page.locator("#result-0").fill("cold")
    page.locator("#result-1").fill("wet")
    button(page, "Send results").click()
    button(finished_turn(page, 2), "Save as row").click()
    expect(page.locator("#notice")).to_have_text("Saved as row 2.")
    reply = say(page, "not Rome")
    button(reply, "Save as row").click()
    expect(reply).to_contain_text("✓ Row 3")
    button(reply, "Correct").click()
    button(page, "Remove").click()
    page.get_by_label("Reply in words").fill("I will not.")
    button(page, "Save correction").click()
    expect(page.locator("#notice")).to_contain_text("Saved over row 3")

    path, _ = download_rows(page, tmp_path)
    learned = [
        (message.content, [call.to_dict() for call in message.calls])
        for example in read_examples(path)
        for message in example.conversation.messages
        if message.is_target
    ]
    assert learned == [("", [weather("Tromsø"), weather(2**70 + 1)]), ("It is wet.", []), ("I will not.", [])]
    ScriptedModel(monkeypatch).reply = forecaster
    score = needle.evaluate(path, progress=False).summary["overall"]["exact_match"]
    assert (score["n"], score["value"]) == (3, pytest.approx(1 / 3))  # it repeats the two corrected mistakes


def test_a_download_goes_into_finetune(page, url, tmp_path, tiny_weights, quick_compilation):
    page.goto(url)
    page.get_by_label("Tools, as JSON").fill(
        '{"name": "get_weather", "parameters": {"properties": {"city": {}}}}'
    )
    say(page, "in Oslo")
    correct(page, "Bergen")
    button(page, "Reject get_weather").click()
    button(finished_turn(page, 2), "Save as row").click()
    expect(page.locator("#row-count")).to_have_text("2")
    path, _ = download_rows(page, tmp_path)
    out = tmp_path / "tuned"
    assert (
        main(["finetune", str(path), "--weights", str(tiny_weights), "--out", str(out), "--epochs", "1"]) == 0
    )
    assert (out / "adapter_model.safetensors").exists()


def correct(page, city):
    button(page, "Correct").last.click()
    page.get_by_label("Arguments, as JSON").fill(json.dumps({"city": city}))
    button(page, "Save correction").click()
    expect(page.get_by_label("Your correction")).to_contain_text(city)


def learned_cities(page, folder):
    calls = [row["messages"][-1]["tool_calls"][0] for row in download_rows(page, folder)[1]]
    return [json.loads(call["function"]["arguments"])["city"] for call in calls]


@pytest.mark.parametrize("withdrawn", [[], [weather("Rome")]])
def test_a_refusal_corrected_into_a_call_leaves_only_the_call(page, tmp_path, withdrawn):
    model = ScriptedBackend(lambda _: response(text="I cannot.", withdrawn_calls=withdrawn))
    with live_server({"a": model}) as url:
        page.goto(url)
        page.get_by_label("System prompt").fill("Be brief.")
        button(say(page, "in Oslo"), "Correct").click()
        if not withdrawn:
            button(page, "Add a call").click()
        page.get_by_label("Arguments, as JSON").fill('{"city": "Oslo"}')
        button(page, "Remove").dblclick()
        expect(page.get_by_label("Reply in words")).to_have_value("I cannot.")
        button(page, "Restore").click()
        button(page, "Save correction").dblclick()
        expect(page.locator("#notice")).to_have_text("Saved as row 1.")
    path, (row,) = download_rows(page, tmp_path)
    assert (row["messages"][-1]["content"], learned_cities(page, tmp_path)) == ("", ["Oslo"])
    page.locator("#show-rows").click()
    page.locator("#row-list summary").click()
    whole = [
        "get_weather, get_forecast",
        "Be brief.",
        "in Oslo",
        'get_weather {"city": "Oslo"}',
        path.read_text(),
    ]
    expect(page.locator("#row-list dd")).to_have_text(whole)


def test_a_correction_and_its_row_come_and_go_together(page, url, tmp_path):
    page.goto(url)
    button(say(page, "in Oslo"), "Save as row").dblclick()
    expect(page.locator("#notice")).to_have_text("Saved as row 1.")
    say(page, "later")
    button(page, "Correct").first.click()
    page.get_by_label("Arguments, as JSON").fill('{"city":"Bergen"}')
    button(page, "Save correction").click()
    expect(page.get_by_label("Your correction")).to_contain_text("✓ Row 1")
    expect(page.get_by_label("Reply from a").get_by_role("button")).to_have_text(["Ask again"])
    button(page, "Correct").click()
    expect(page.get_by_label("Arguments, as JSON")).to_have_value('{"city":"Bergen"}')
    page.keyboard.press("Escape")
    correct(page, "Lima")
    assert learned_cities(page, tmp_path) == ["Lima"]
    page.reload()
    for city, turns in [("Bergen", 1), ("Oslo", 2)]:
        button(page, "Undo").click()
        expect(page.locator(".reply:has(.saved)")).to_contain_text(city)
        expect(page.locator(".turn")).to_have_count(turns)
        assert learned_cities(page, tmp_path) == [city]
    button(page, "Redo").click()
    button(page, "Ask again").click()
    expect(page.locator(".turn")).to_contain_text("Row 1 has another answer to this prompt.")


def test_cancel_during_a_save_saves_nothing_and_can_be_undone(page, url):
    page.goto(url)
    button(say(page, "in Oslo"), "Correct").click()
    page.get_by_label("Arguments, as JSON").fill('{"city": "Bergen"}')
    held = []
    page.route("**/api/row", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/row"):
        button(page, "Save correction").click()
    button(page, "Cancel").click()
    with page.expect_request_finished():
        held[0].continue_()
    say(page, "later")
    expect(page.locator("#row-count")).to_have_text("0")
    expect(page.get_by_label("Your correction")).to_have_count(0)
    button(page, "Undo").click()
    expect(page.get_by_label("Arguments, as JSON")).to_have_value('{"city": "Bergen"}')


def test_a_double_click_deletes_one_row_and_each_deletion_is_undone_in_place(page, url, tmp_path):
    page.goto(url)
    for number, city in enumerate(["Oslo", "Rome", "Lima"], 1):
        button(say(page, city), "Save as row").click()
        expect(page.locator("#row-count")).to_have_text(str(number))
    page.locator("#show-rows").click()
    for left in (["Oslo", "Lima"], ["Oslo"]):
        button(page, "Delete row 2").dblclick()
        expect(page.locator("#row-list p")).to_have_text(left)
    expect(page.locator(".saved")).to_have_text(["✓ Row 1"])
    button(page, "Undo").click()
    button(page, "Undo").click()
    button(page, "Close").click()
    assert learned_cities(page, tmp_path) == ["Oslo", "Rome", "Lima"]


def test_after_any_actions_the_chat_the_prompt_and_the_rows_agree(page):
    model, rng = ScriptedBackend(forecaster), random.Random(0)
    actions = [
        "Save as row",
        "Correct",
        "Ask again",
        "Edit result",
        "Reject get_weather",
        "Undo",
        "Undo",
        "Redo",
    ]
    shown = ".user .words, .reply:not(.replaced) :is(.words, .call pre), div.results pre"
    with live_server({"a": model}) as url:
        page.goto(url)
        for step in range(40):
            offered = [
                name for name in actions if page.locator("main").get_by_role("button", name=name).count()
            ]
            action, asked = rng.choice([*offered, "say", "say", "type"]), len(model.asked)
            if action == "say":
                say(page, rng.choice([" in Oslo\t", "Rome or Rome", "<tool_call> é"]))
            elif action == "type":
                for box in page.locator("#result-0").all():
                    box.fill(f' {{"n":{step}.0}}')
            else:
                button(page, action).last.click(force=True)
            if action == "Correct":
                page.get_by_label("Reply in words").fill(f" Step {step}. ")
                button(page, "Save correction").click()
                expect(page.locator(".turn").last.get_by_label("Your correction")).to_contain_text("✓ Row")
                expect(page.locator("#correction")).to_be_hidden()
            elif action == "Save as row":
                expect(page.locator("#notice")).to_contain_text("Saved")
            expect(button(page, "Send")).to_be_enabled()
            texts = page.locator(shown).all_text_contents()
            if len(model.asked) > asked:
                prompt = texts_of(model.asked[-1].messages)
                assert texts[: len(prompt)] == prompt
            saved, cards = page.evaluate(SAVED_ROWS_AND_CARDS, ROWS)
            for number, card in cards:
                (example,) = read_examples([json.loads(saved[number - 1]["line"])])
                *prompt, answer = example.conversation.messages
                assert (texts[: len(texts_of(prompt))], card) == (texts_of(prompt), texts_of([answer]))
    assert len(saved) > 2


SAVED_ROWS_AND_CARDS = """(key) => [
  JSON.parse(localStorage[key] ?? '{"value": []}').value,
  [...document.querySelectorAll(".reply:has(.saved)")].map((card) => [
    Number(card.querySelector(".saved").textContent.split(" ").at(-1)),
    [...card.querySelectorAll(".words, .call pre")].map((part) => part.textContent),
  ]),
]"""


def texts_of(messages):
    parts = ([each.content, *(json.dumps(call.arguments) for call in each.calls)] for each in messages)
    return [text for part in parts for text in part if text]


def test_what_was_stored_in_format_1_opens_whole(page, tmp_path):
    """The fixture is the browser's storage, and the download, as the first release's page left them."""

    def get_weather(city: str):
        """Get the current weather in a city."""

    fixture = json.loads(Path(__file__).with_name("format-1.json").read_bytes())
    model = ScriptedBackend(forecaster)
    with live_server(
        {"a": model, "b": ScriptedBackend(forecaster)}, tools=build_catalogue([get_weather])
    ) as url:
        page.goto(f"{url}/v1/models")
        stored = {key: json.dumps(value) for key, value in fixture["storage"].items()}
        page.evaluate("(stored) => void Object.assign(localStorage, stored)", stored)
        page.goto(url)
        for _ in ("as it is migrated", "as it is then stored"):
            expect(page.get_by_label("Reply in words")).to_have_value("half written")
            expect(page.get_by_label("Arguments, as JSON")).to_have_value('{"city": "Rome"}')
            expect(page.get_by_label("Tools, as JSON")).to_have_value(
                fixture["storage"][WORKSPACE]["value"]["toolsText"]
            )
            expect(page.locator("#result-0")).to_have_value("not sent yet")
            expect(page.locator("div.results pre")).to_have_text(["sunny in Tromsø", "typed, and never sent"])
            expect(page.locator(".saved")).to_have_text(["✓ Row 2", "✓ Row 3"])
            expect(message(page)).to_have_value("a draft")
            expect(page.locator("#warnings")).to_be_empty()
            page.reload()
        button(page, "Cancel").click()
        assert download_rows(page, tmp_path)[0].read_text() == fixture["download"]
        button(page, "Send result").click()
        finished_turn(page, 5)
    (request,) = model.requests
    assert (request.conversation.system, request.options.sampling.temperature) == ("Be brief.", 0.5)
    assert texts_of(request.conversation.messages) == [
        *("in Oslo", '{"city": "Troms\\u00f8"}', "sunny in Tromsø", "It is sunny in Tromsø."),
        *("in Bergen", '{"city": "Bergen"}', "in Lima", '{"city": "Rome"}', "not sent yet"),
    ]


def test_a_row_has_the_tools_and_system_prompt_that_its_turn_was_asked_with(page, url, tmp_path):
    page.goto(url)
    say(page, "hello")
    page.get_by_label("Tools, as JSON").fill('{"name": "other"}')
    page.get_by_label("System prompt").fill("New.")
    say(page, "again")
    for number in (1, 2):
        button(page, "Save as row").first.click()
        expect(page.locator("#row-count")).to_have_text(str(number))
    _, rows = download_rows(page, tmp_path)
    assert [(row["tools"][0]["name"], row["messages"][0]["content"]) for row in rows] == [
        ("get_weather", "hello"),
        ("other", "New."),
    ]


def test_tabs_keep_their_own_chats_and_share_the_rows(page, url):
    tabs = {"one": page, "two": page.context.new_page()}
    for tab in tabs.values():
        tab.goto(url)
    for number, (text, tab) in enumerate(tabs.items(), 1):
        button(say(tab, text), "Save as row").click()
        for each in tabs.values():
            expect(each.locator("#row-count")).to_have_text(str(number))
    for text, tab in tabs.items():
        tab.reload()
        expect(tab.locator(".user .words")).to_have_text(text)
    page.locator("#show-rows").click()
    button(page, "Delete all").click()
    expect(button(page, "Download")).to_be_disabled()
    page.keyboard.press("Enter")
    expect(page.locator("#row-list p")).to_have_text(["one", "two"])


def test_what_cannot_be_read_is_not_overwritten(page, url):
    saved = {ROWS: json.dumps({"version": 3, "value": "newer"}), WORKSPACE: '{"version": 1, "val'}
    page.goto(f"{url}/v1/models")
    page.evaluate("(saved) => void Object.assign(localStorage, saved)", saved)
    page.goto(url)
    expect(page.locator("#warnings")).to_contain_text("came from a newer version")
    expect(page.locator("#warnings")).to_contain_text("workspace cannot be read")
    button(say(page, "hello"), "Save as row").click()
    expect(page.locator("#row-count")).to_have_text("1")
    assert page.evaluate("({...localStorage})") == saved
    button(page.locator(f"#{ROWS}"), "Discard the saved copy").click()
    stored = json.loads(page.evaluate("(key) => localStorage[key]", ROWS))
    assert (stored["version"], len(stored["value"])) == (2, 1)


def test_full_storage_is_reported_and_the_rows_still_download(page, url, tmp_path):
    page.goto(url)
    page.evaluate(
        "void (localStorage.filler = 'x'.repeat(5 * 2 ** 20 - 100 - JSON.stringify(localStorage).length))"
    )
    button(say(page, "hello " * 200), "Save as row").click()
    expect(page.locator("#warnings")).to_contain_text("Your rows could not be saved")
    assert len(download_rows(page, tmp_path)[1]) == 1
