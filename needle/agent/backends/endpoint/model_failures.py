"""Recognises the errors in which a server reports its model's own mistake or limit.

They are wrong answers, as they are for a local model. If they were left out or retried, the score would rise.
"""

import re

# By the error's `code` or `type`, the `error_code` of a local model's response.
_LABELS = {
    "context_length_exceeded": "context_overflow",  # OpenAI, Groq
    "exceed_context_size_error": "context_overflow",  # llama.cpp
    "tool_use_failed": "malformed_call",  # Groq
    "output_parse_failed": "malformed_call",
    "bad_tools": "bad_tools",  # Needle
}
# Most servers give only a message.
_PHRASES = {
    "context_overflow": (
        r"maximum (context|model|prompt) (length|limit)",
        r"(exceed\w*|longer than|greater than)( [\w']+){0,4} context (length|limit|size|window)",
        r"context (length|size|window) (has been |is |was )?(exceeded|only)",
        r"(prompt|input) is too long",
        r"input token count.{0,30} exceeds",
        r"input tokens exceed",
        r"tokens \+ `max_new_tokens` must be",
    ),
    "malformed_call": (
        r"(error parsing|failed to parse|failed to generate( a valid)?) (the )?(tool|function)[ _]call",
        r"tool call (parsing|validation) failed",
        r"failed to call a function",
        r"failed to parse input at pos",
        r"malformed_function_call",
        r"model (produced|generated) (invalid|output that does not match)",
    ),
    "truncated": (r"could not finish the (message|tool call) because max_tokens",),
}
# With a status of 400, these words are about the request. With 500, they are unless they name a part of it.
_UNPARSED = (
    r"xml syntax error|failed to parse(?! (\w+ ){0,2}(request|messages|tools|grammar|template|schema))"
)
_STATUSES = {200, 400, 413, 422, 500, 502}


def model_failure_code(status: int, labels: set[str], message: str) -> str | None:
    """The `error_code` that an error stands for, or None if the model had no part in it."""
    if status not in _STATUSES:
        return None
    codes = [code for label, code in _LABELS.items() if label in labels]
    codes += [code for code, phrases in _PHRASES.items() if re.search("|".join(phrases), message, re.I)]
    if status >= 500 and re.search(_UNPARSED, message, re.I):
        codes.append("malformed_call")
    return codes[0] if codes else None
