"""Finds the secrets in a server's configuration, however they are written."""

import base64
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from needle.agent.credentials import is_credential_name

Setting = tuple[str, str]  # a name, which may be empty, and its value

_QUOTED = r"""(?:"([^"]*)"|'([^']*)'|\{([^}]*)\}"""
# Each gives a name, and then a value in one of its other groups.
_INNER_SETTINGS = (
    re.compile(r"^([\w.-]+)=(.+)", re.DOTALL),  # a variable
    re.compile(rf"(?<![\w.-])([\w.-]+)\s*=\s*{_QUOTED}|([^\s&;,]+))"),  # a query, a cookie, or --name=value
    re.compile(rf"(?:^|;)\s*([\w .-]+)=\s*{_QUOTED}|([^;]+))"),  # a connection string
    re.compile(r"(?:^|[,;\n])\s*([\w-]+):(?!//)\s*([^\n]+)"),  # a header
    re.compile(rf"(?<!\S)(--?[\w-]+) +(?!-){_QUOTED}|(\S+))"),  # an option in a shell's command
    re.compile(r"\b((?i:bearer)) +([\w.~+/=-]+)"),
)
_LOGINS = (
    re.compile(r"://([^/:@\s]*)(?::([^/\s]+))?@"),
    re.compile(r"://([^/:@\s]*):(?!\d+/)(\S+)@"),  # a password whose slashes were not escaped
    re.compile(r"^([^/:@\s]+):(?!//)(\S+)@(?=tcp\(|unix\(|[\w.-]+(?::\d+\b|/))"),  # with no scheme, as in Go
)
_SCHEME = re.compile(r"(bearer|basic|token|bot|api-?key|key) +(\S+)", re.IGNORECASE)
_ISSUED_TOKEN = re.compile(
    r"\b(?:(?:[sr]k|gh[opsu]|github_pat|glpat|xox[abp]|hf|ntn)[-_](?=[\w-]*\d)|AKIA|AIza|eyJ)[\w.-]{16,}"
)
_RANDOM_RUN = re.compile(r"(?<![^\W_])(?=[^\W_]*\d)(?=\d*[^\W\d_])[^\W_]{12}")
_STAGE = re.compile(r"[-_](prod(uction)?|dev|test|staging|live|local|v?\d+)$", re.IGNORECASE)
_ACCOUNT = re.compile(r"(user( ?name| id)?|uid|db(name)?|database|catalog)$", re.IGNORECASE)
_MAX_NESTING = 4  # as in a header, in JSON, in a variable, in an argument of `docker run`


def settings_in(named: list[Setting], arguments: list[str]) -> list[Setting]:
    """Variables, headers and options, with all the settings that are written inside their values."""
    options = [(flag, value) for flag, value in pairwise(arguments) if flag.startswith("-")]
    values = [option for option in options if not option[1].startswith("--")]
    found = level = {*named, *values, *(("", argument) for argument in arguments)}
    for _ in range(_MAX_NESTING):
        level = {inner for setting in level for inner in _inner_settings(*setting)} - found
        found = found | level
    return sorted(found)


def secrets_in(settings: list[Setting]) -> set[str]:
    """A file that holds credentials is named like them, but its path is no secret."""
    values = {value.strip() for name, value in settings if _is_secret(name, value)}
    return {value for value in values if value and not (os.path.isabs(value) and os.path.exists(value))}


def accounts_in(settings: list[Setting]) -> set[str]:
    """The names of users and databases, which a password for development often repeats."""
    return {value for name, value in settings if _ACCOUNT.search(name)}


def address_keys(url: str) -> list[Setting]:
    """Hosted servers put a key in the path or the query of their address, under any name."""
    parts = re.findall(r"([\w-]+=)?([^/?&#]+)", url.partition("://")[2].partition("/")[2])
    return [
        ("token", part) for name, part in parts if _RANDOM_RUN.search(part) and name.lower()[-3:] != "id="
    ]


def _is_secret(name: str, value: str) -> bool:
    """More names mean a secret in a configuration than in code, such as `key` and `FB_PAGE_TOKEN`."""
    name = _STAGE.sub("", name)
    if name.lower().endswith("key") and (name.isalpha() or _RANDOM_RUN.search(value)):
        return True
    return name.lower().endswith("token") or is_credential_name(f"x-{name}")


def _inner_settings(name: str, value: str) -> Iterator[Setting]:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(value), dict | list):
            yield from _json_settings(name, parsed)
            return
    for pattern in _INNER_SETTINGS:
        for inner_name, *spellings in pattern.findall(value):
            yield ("cookie" if name.lower() == "cookie" else inner_name.strip()), "".join(spellings)
    yield from (("token", token) for token in _ISSUED_TOKEN.findall(value))
    for user, password in (login for pattern in _LOGINS for login in pattern.findall(value)):
        yield "token" if _RANDOM_RUN.search(user) and not password else "user", user
        if password:
            basic = base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
            database = re.split(r"[/?]", value.rpartition("@")[2])[1:2]
            yield from (("password", password), ("token", basic), *(("db", each) for each in database))
    if _is_secret(name, value) and (scheme := _SCHEME.fullmatch(value)):
        yield name, scheme[2]
        if scheme[1].lower() == "basic":
            with suppress(ValueError):
                user, _, password = base64.b64decode(scheme[2]).decode().partition(":")
                yield "password", password or user


def _json_settings(name: str, value: Any) -> Iterator[Setting]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _json_settings(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _json_settings(name, item)
    elif type(value) in (str, int):
        yield name, str(value)
