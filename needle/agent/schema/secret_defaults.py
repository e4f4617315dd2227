"""Takes the defaults that are credentials out of a schema, with their parameters if Python applies them."""

import json
import os
import re
from typing import Any

from needle.agent.credentials import is_credential_name
from needle.agent.mcp.config_secrets import Setting, settings_in
from needle.agent.schema.json_schema import Schema, walk

_ISSUED_KEY = re.compile(r"^[psr]k[-_]|(?<![^\W_])(?=[^\W_]*\d)[^\W_]{16}")
_LEAST_DISTINCT_CHARS = 12  # a shorter password, such as "postgres", may also be an ordinary default
_MOST_SEARCHED_CHARS = 4_000  # a request may bring any default, and the search is not linear


def without_secret_defaults(schema: Schema) -> list[Setting]:
    """Edits `schema` at every depth, and returns the names and the defaults that it took out."""
    hidden = []
    for node in walk(schema):
        for name, body in list(node.get("properties", {}).items()):
            if isinstance(body, dict) and _is_secret(name, body, schema):
                default = node["properties"].pop(name)["default"]
                hidden.append((name, _text(default)))
    return hidden


def drop_secret_defaults(schema: Schema) -> None:
    """Edits a schema that was written as JSON. Its parameters stay, since stored calls may give them."""
    named = (each for node in walk(schema) for each in node.get("properties", {}).items())
    for name, body in [("", schema), *named]:
        branches = [body, *body.get("anyOf", ()), *body.get("oneOf", ())] if isinstance(body, dict) else []
        for branch in branches:
            if isinstance(branch, dict) and _is_secret(name, branch, schema):
                del branch["default"]


def _is_secret(name: str, body: Schema, root: Schema) -> bool:
    default = body.get("default")
    target = root.get("$defs", {}).get(body.get("$ref", "").rpartition("/")[2], body)
    # An empty default holds no secret, and the user may be meant to give the value. Nor does a choice.
    if not default or default is True or any("enum" in node for node in walk(target)):
        return False
    text = _text(default)
    if len(text) >= _LEAST_DISTINCT_CHARS and any(
        value == text and is_credential_name(variable) for variable, value in os.environ.items()
    ):
        return True
    return any(
        value and (is_credential_name(inner) or (inner.lower().endswith("key") and _ISSUED_KEY.search(value)))
        for inner, value in settings_in([(name, text[:_MOST_SEARCHED_CHARS])], [])
    )


def _text(default: Any) -> str:
    return default if isinstance(default, str) else json.dumps(default)
