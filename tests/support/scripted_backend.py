"""A backend whose turns come from a function, and not from a model."""

from itertools import islice, takewhile

from needle.agent.backends.protocol import FinishedTurn, TextPiece
from needle.agent.decoding.response import empty_response, failure


def response(*calls, error_code=None, **fields):
    base = failure(error_code, "it failed") if error_code else empty_response()
    made = {"type": "call", "function_calls": list(calls), "call_confidences": [0.5] * len(calls)}
    return base | (made if calls else {}) | fields


class ScriptedBackend:
    """Like the real one, it reads ahead and finishes out of order. Calling it stands in for building one."""

    def __init__(self, reply):
        self.reply = reply  # from a conversation to a response
        self.requests = []

    def __call__(self, weights, **options):
        self.identity = {"name": str(weights), "sha256": str(weights)}
        return self

    @property
    def asked(self):
        return [request.conversation for request in self.requests]

    def fits(self, conversation, max_new_tokens):
        return True

    def count_tokens(self, text):
        return len(text) // 4

    def generate(self, requests):
        requests = iter(requests)
        while batch := list(islice(takewhile(bool, requests), 3)):
            for request in reversed(batch):
                self.requests.append(request)
                reply = self.reply(request.conversation)
                if request.options.stream_text and reply["text"]:
                    yield TextPiece(request, reply["text"])
                yield FinishedTurn(request, reply)
