"""Scripted models and tools for the playground's tests, and the steps that a user takes on its page."""

import json
import threading

from playwright.sync_api import expect
from scripted_backend import ScriptedBackend, response

from needle.agent.backends.protocol import FinishedTurn, TextPiece


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


def weather(city):
    return call("get_weather", city=city)


def forecaster(conversation):
    """Calls `get_weather` for each capitalised word, and repeats the results."""
    last = conversation.messages[-1]
    if last.role == "tool":
        return response(text=f"It is {last.content}.", confidence=0.99)
    calls = [weather(word) for word in last.content.split() if word.istitle()]
    return response(*calls, confidence=0.875, text="" if calls else "Which city?")


class PausingBackend(ScriptedBackend):
    """Streams the first word of each reply, and the rest once `resume` is set."""

    def __init__(self):
        super().__init__(forecaster)
        self.resume, self.was_cancelled = threading.Event(), threading.Event()

    def generate(self, requests):
        for request in requests:
            yield TextPiece(request, "First")
            while not (self.resume.wait(0.01) or request.cancelled.is_set()):
                pass
            if request.cancelled.is_set():
                self.was_cancelled.set()
            yield TextPiece(request, " second")
            yield FinishedTurn(request, response(text="First second"))


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def message(page):
    return page.get_by_label("Message", exact=True)


def say(page, text):
    """Sends a message, waits for its turn to end, and returns the last reply."""
    turns = page.locator(".turn").count()
    message(page).fill(text)
    page.keyboard.press("Enter")
    return finished_turn(page, turns + 1)


def finished_turn(page, number):
    expect(page.locator(".turn")).to_have_count(number)
    expect(button(page, "Send")).to_be_enabled()
    return page.locator(".reply").last


def download_rows(page, folder):
    page.locator("#show-rows").click()
    with page.expect_download() as download:
        button(page, "Download").click()
    path = folder / download.value.suggested_filename
    download.value.save_as(path)
    button(page, "Close").click()
    return path, [json.loads(line) for line in path.read_bytes().splitlines()]
