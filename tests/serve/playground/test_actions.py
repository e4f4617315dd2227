"""Running tools, giving results and undoing actions in the playground, in a real browser."""

import threading

import pytest
from live_server import TOKEN, live_server
from playground_support import PausingBackend, button, finished_turn, forecaster, message, say
from playwright.sync_api import expect
from scripted_backend import ScriptedBackend, response

from needle.agent.catalogue import build_catalogue

REJECTED = '{"error": "refused: the user rejected this call"}'


class Station:
    """A tool that counts its runs, and returns once `ready` is set."""

    def __init__(self):
        self.ran, self.started, self.ready = [], threading.Event(), threading.Event()
        self.model = ScriptedBackend(forecaster)

    def get_weather(self, city: str):
        self.ran.append(city)
        self.started.set()
        self.ready.wait()
        return f"sunny {len(self.ran)}"

    def server(self, **options):
        return live_server({"a": self.model}, tools=build_catalogue([self.get_weather]), **options)

    @property
    def last_prompt(self):
        return [each.content for each in self.model.asked[-1].messages]


@pytest.fixture
def station(page):
    station = Station()
    with station.server() as station.url:
        page.goto(f"{station.url}/?token={TOKEN}")
        yield station
        station.ready.set()


def run(page):
    button(page, "Run get_weather").first.click()


def test_a_tool_runs_once_however_it_is_clicked(page, station):
    station.ready.set()
    say(page, "in Oslo")
    button(page, "Run get_weather").evaluate("(run) => [run.click(), run.click()]")
    expect(page.locator("#result-0")).to_have_value("sunny 1")
    button(page, "Run get_weather").dblclick(force=True)
    button(page, "Run again").dblclick(delay=100)
    expect(page.locator("#result-0")).to_have_value("sunny 2")
    button(page, "Undo").click()
    button(page, "Send result").dblclick()
    finished_turn(page, 2)
    assert (station.ran, station.last_prompt) == (["Oslo"] * 2, ["in Oslo", "", "sunny 1"])
    assert len(station.model.asked) == 2


def test_a_double_click_on_send_does_not_stop_the_reply(page):
    model = PausingBackend()
    with live_server({"a": model}) as url:
        page.goto(url)
        message(page).fill("hello")
        button(page, "Send").dblclick(delay=100)
        expect(page.locator(".reply")).to_contain_text("FirstWriting…")
        page.mouse.down()  # a slow second click
        page.mouse.up()
        model.resume.set()
        expect(finished_turn(page, 1).locator(".words")).to_have_text("First second")
    assert not model.was_cancelled.is_set()


@pytest.mark.parametrize("action", ["New chat", "Load", "Edit", "Ask again", "Reject get_weather"])
def test_what_an_action_takes_away_comes_back_even_after_a_reload(page, station, action):
    tools = '{"name": "get_weather", "description": "Pasted."}'
    page.get_by_label("Tools, as JSON").fill(tools)
    say(page, "in Oslo")
    page.locator("#result-0").fill("cold")
    message(page).fill("unsent")
    button(page, action).dblclick(delay=50)
    expect(button(page, "Undo")).to_be_enabled()
    page.reload()
    button(page, "Undo").click()
    expect(page.locator("#result-0")).to_have_value("cold")
    expect(message(page)).to_have_value("unsent")
    expect(page.get_by_label("Tools, as JSON")).to_have_value(tools)
    expect(button(page, "Undo")).to_be_disabled()


def test_undo_loses_nothing_that_came_after_its_action(page, station):
    say(page, "first")
    button(page, "New chat").click()
    say(page, "second")
    for direction, text in [("Undo", "first"), ("Redo", "second")]:
        button(page, direction).click()
        expect(page.locator(".user .words")).to_have_text([text])


def test_results_go_with_the_next_message(page, station):
    station.ready.set()
    say(page, "Oslo Rome Lima")
    run(page)
    expect(page.locator("#result-0")).to_have_value("sunny 1")
    page.locator("#result-1").fill("hot")
    say(page, "thanks")
    results = ["sunny 1", "hot", '{"error": "the user gave no result for this call"}']
    assert station.last_prompt == ["Oslo Rome Lima", "", *results, "thanks"]
    expect(page.locator(".results pre")).to_have_text(results)
    expect(page.locator(".results")).to_contain_text("get_weather ran in")


def test_a_run_outlasts_a_reload_and_holds_a_message_back(page, station):
    say(page, "in Oslo")
    run(page)
    assert station.started.wait(60)
    page.reload()
    expect(page.locator(".results")).to_contain_text("get_weather is running")
    message(page).fill("thanks")
    button(page, "Send").click()
    expect(page.locator("#notice")).to_contain_text("Nothing was sent, because get_weather is still running")
    station.ready.set()
    expect(page.locator("#result-0")).to_have_value("sunny 1")
    assert (station.ran, len(station.model.asked)) == (["Oslo"], 1)


def test_a_result_that_was_sent_during_a_run_stays(page, station):
    say(page, "in Oslo")
    run(page)
    page.locator("#result-0").fill("cold")
    button(page, "Send result").click()
    finished_turn(page, 2)
    station.ready.set()
    expect(page.locator(".results")).to_contain_text("gave another result")
    expect(page.locator("#transcript")).not_to_contain_text("sunny")
    say(page, "thanks")
    assert station.last_prompt == ["in Oslo", "", "cold", "It is cold.", "thanks"]
    button(page, "Use that result").click()
    expect(page.locator("#result-0")).to_have_value("sunny 1")


def test_a_call_that_ran_is_remembered_through_corrections(page, station):
    station.ready.set()
    say(page, "Oslo Rome")
    for at in range(2):
        page.locator(f"#run-{at}").click()
        expect(page.locator(f"#result-{at}")).to_have_value(f"sunny {at + 1}")
    button(page, "Correct").click()
    button(page, "Remove").first.click()
    button(page, "Save correction").click()
    expect(page.locator(".turn")).to_contain_text('get_weather {"city": "Oslo"} was run')
    expect(page.locator("#result-0")).to_have_value("sunny 2")
    expect(button(page, "Run get_weather")).to_be_disabled()


def test_rejected_calls_are_not_run_and_the_model_is_told(page, station):
    say(page, "Oslo Rome")
    page.locator("#reject-0").dblclick()
    expect(page.locator("#result-0")).to_have_value(REJECTED)
    assert len(station.model.asked) == 1
    page.locator("#reject-1").click()
    finished_turn(page, 2)
    assert (station.ran, station.last_prompt) == ([], ["Oslo Rome", "", REJECTED, REJECTED])


def test_a_result_that_was_too_long_can_be_edited(page, station):
    station.model.reply = lambda conversation: (
        response(error_code="context_overflow") if len(str(conversation)) > 5000 else forecaster(conversation)
    )
    say(page, "in Oslo")
    page.locator("#result-0").fill("cold " * 1000)
    button(page, "Send result").click()
    expect(finished_turn(page, 2)).to_contain_text("The request failed")
    button(page, "Edit result").click()
    expect(page.locator("#result-0")).to_have_value("cold " * 1000)
    page.locator("#result-0").fill("cold")
    button(page, "Send result").click()
    expect(finished_turn(page, 2)).to_contain_text("It is cold.")


def test_the_token_leaves_the_address_and_is_needed_to_run(page, station):
    station.ready.set()
    say(page, "in Oslo")
    assert page.url == f"{station.url}/"
    page.goto(f"{station.url}/?token=wrong")
    run(page)
    expect(page.locator("#notice")).to_contain_text("open the address that the server printed")
    page.goto(f"{station.url}/?token={TOKEN}")
    page.reload()
    run(page)
    expect(page.locator("#result-0")).to_have_value("sunny 1")


def get_time():
    return "noon"


def test_a_restarted_server_brings_its_tools_and_runs_nothing_again(page):
    station, editor = Station(), page.get_by_label("Tools, as JSON")
    with station.server() as url:
        page.goto(f"{url}/?token={TOKEN}")
        say(page, "in Oslo")
        run(page)
        assert station.started.wait(60)
    station.ready.set()
    port = int(url.rpartition(":")[2])
    with station.server(port=port):
        page.reload()
        expect(page.locator("#notice")).to_contain_text("no record of this run")
        expect(page.locator(".results")).to_contain_text("get_weather may have run")
    assert station.ran == ["Oslo"]

    with live_server({"b": station.model}, tools=build_catalogue([get_time]), port=port):
        say(page, "in Rome")
        assert [tool["name"] for tool in station.model.asked[-1].tools] == ["get_time"]
        expect(button(page, "Run get_weather")).to_have_count(0)
        editor.fill('{"name": "mine"}')
    with station.server(port=port):
        page.reload()
        expect(button(page, "Run get_weather")).to_be_enabled()
        expect(editor).to_have_value('{"name": "mine"}')
        button(page, "Use the server's").click()
        expect(page.locator("#warnings")).to_be_empty()
        assert "get_weather" in editor.input_value()
