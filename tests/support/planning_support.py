"""A small application, and a mock server that writes plain requests from briefs."""

import json
import re
from contextlib import contextmanager
from typing import Literal

from chat_server import chat_server, completion

import needle

_BOATS = [
    ("Kestrel", "wooden dinghy", "moored", 12),
    ("Marigold", "steel barge", "moored", 48),
    ("Osprey", "racing yacht", "away", 31),
    ("Tansy", "wooden yacht", "moored", 27),
    ("Juniper", "river launch", "away", 19),
    ("Bramble", "fishing smack", "moored", 36),
]


class Boatyard:
    def __init__(self):
        self.boats = {
            f"B-{number}": dict(zip(("name", "type", "state", "feet"), boat, strict=True), fee=10 * number)
            for number, boat in enumerate(_BOATS, 11)
        }

    def _boat(self, boat_id):
        if boat_id not in self.boats:
            raise LookupError(f"there is no boat {boat_id}")
        return self.boats[boat_id]

    def fleet(self):
        """Boats, in brief."""
        return [{"id": key, **{k: b[k] for k in ("name", "type", "state")}} for key, b in self.boats.items()]

    @needle.tool(read_only=True)
    def get_boat(self, boat_id: str):
        """Show one boat in full."""
        return {"id": boat_id, **self._boat(boat_id)}

    def set_fee(self, boat_id: str, pounds: int):
        """Set the monthly fee of a boat, from 20 to 400."""
        self._boat(boat_id)["fee"] = pounds
        return {"id": boat_id, "fee": pounds}

    def launch(self, boat_id: str):
        """Record that a moored boat has left."""
        if self._boat(boat_id)["state"] != "moored":
            raise ValueError(f"{boat_id} is away")
        self.boats[boat_id]["state"] = "away"
        return "done"

    def plan_survey(self, boat_id: str, day: str, kind: Literal["hull", "engine"]):
        """Plan a survey of a boat. The day is YYYY-MM-DD."""
        self._boat(boat_id)["survey"] = f"{kind} {day}"
        return {"id": boat_id, "survey": day}


def _reply(body):
    text = body["messages"][-1]["content"]
    if "Invent a value" in text:
        is_number = '"integer"' in body["messages"][0]["content"]
        return completion(json.dumps({"value": 90 if is_number else "purple raft"}))
    if tools := [tool["function"] for tool in body.get("tools", ())]:
        name = max(tools, key=lambda tool: tool["name"].replace("_", " ") in text)["name"]
        call = {"id": "a", "type": "function", "function": {"name": name, "arguments": "{}"}}
        return completion(None, "tool_calls", tool_calls=[call])
    heading, *lines = (line for line in text.splitlines() if not line.startswith("Like: "))
    values = [("all " if "(all" in line else "") + line.partition(": ")[2] for line in lines]
    return completion(" ".join([re.sub("_", " ", heading.partition(":")[0]), *values]).replace(",", ""))


class _Endless(list):
    def pop(self, _):
        return self[0]


@contextmanager
def request_server():
    """Its `options` are the arguments with which `synth` and `teach` reach it."""
    with chat_server() as server:
        server.script = _Endless([_reply])
        del server.options["tools"]
        yield server
