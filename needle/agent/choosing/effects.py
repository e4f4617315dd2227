"""Whether a tool only reads. A declaration decides. Without one, doubt counts as "may change something"."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from needle.agent.retrieval.texts import spelled


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READING = _words(
    """analyse analyze browse calculate cat compare compute count describe display estimate explain fetch
    filter find forecast get grep inspect list look lookup ls peek predict preview query read retrieve search
    see show summarise summarize translate view what whether which who whois"""
)
# In a name, these nouns ask for information, unless a verb beside them does something else.
_INFORMATION = _words(
    """availability balance details history info information level overview profile report stats statistics
    status summary total totals"""
)
_ACTING = _words(
    """accept activate add adjust append apply approve archive assign ban block book buy cancel change
    charge claim clean clear close commit complete confirm consume copy create deactivate decrement delete
    deploy destroy disable discard dismiss download drop edit empty enable erase exec execute finish flag
    flush forward grant hand increment insert install invite issue kill lock log mark merge modify move
    notify open order overwrite pause pay pop post publish purchase purge push put record refund register
    reject release remove rename renew replace reply reserve reset restart restore resume return revoke run
    save schedule sell send set share start stop submit subscribe sync toggle transfer trash turn unlock
    unsubscribe update upload upsert wipe withdraw write"""
)
_ALSO_NOUNS = _words(
    """archive block book change charge claim commit flag invite issue lock log open order post purchase
    record refund register release reply report return run schedule set share transfer trash update upload"""
)
_READING_NOUNS = _words("count estimate filter forecast list preview query read view")
_LANGUAGES = _words("cypher database db graphql mongo mongodb mysql postgres postgresql sparql sql sqlite")
_SOURCES = _words("api docs engine google knowledge news web wiki wikipedia")
_ARITHMETIC = _words("add average divide factorial mean multiply numbers power sqrt square subtract sum two")
_OPERAND = re.compile(r"(?:[a-z]|num|numbers?|first|second|base|exponent|dividend|divisor)_?\d?")
_SEVERAL = _words("and or then")
_CHECKING = re.compile(r"(check|tell|say|report|return|give)s? (?!in\b|out\b|off\b|back\b)")
_SIDE_EFFECT = re.compile(r"\b(?:and|or|then|also|this) (?:also |then |will )?(\w+)|(?:^|[.;] )(\w+)")
_OBJECT = re.compile(r" (it|them|the|an?|one|its|their|all|every)\b")
_RETURNING = re.compile(r"@?(?:returns?|gives|tells?) (?!an? |back\b)(?![^.]* to )|works? out\b")
_PLURAL = re.compile(r"\w+s(?:,| of | that )")  # as in "Orders, oldest first"
_RETURNED = re.compile(r"(?:the|all|every|everything|how|one|a single|current|full)\b")


def is_read_only(tool: Mapping[str, Any], declared: Mapping[str, bool]) -> bool:
    if tool["name"] in declared:
        return declared[tool["name"]]
    name, description = tool["name"], tool.get("description") or ""
    if "query" in (parameters := list(tool["parameters"].get("properties", ()))) or "query" in name.lower():
        words = set(spelled(f"{name} {description}").split())
        if not _LANGUAGES.isdisjoint(words) and "search" not in words:  # a query in these can also write
            return False
        is_source = not _SOURCES.isdisjoint(spelled(name).split()[-1:])  # such as `wikipedia(query)`
        if is_source and parameters == ["query"] and _ACTING.isdisjoint(map(_as_verb, words)):
            return True
    return _is_arithmetic(tool) or _is_named_for_its_result(tool) or _estimate(name, description)


def names_an_action(name: str) -> bool:
    """Whether a tool's name has a verb of change that cannot be a noun."""
    return not (_ACTING - _ALSO_NOUNS).isdisjoint(spelled(name).split())


def _is_named_for_its_result(tool: Mapping[str, Any]) -> bool:
    """As `rig_status()` and `players(team)` are, if no word or parameter hints at a change."""
    if not (named := _verbless_name(tool["name"], tool.get("description") or "")):
        return False
    parameters = tool["parameters"]
    if len(named) == 1:
        return bool(re.fullmatch(r"\w+[^su]s", named[0])) and not parameters.get("required")
    is_settable = any(named[-1] in key.lower() for key in parameters.get("properties", ()))
    return named[-1] in _INFORMATION | {"list", "readings"} and not is_settable


@lru_cache(maxsize=4096)
def _verbless_name(name: str, description: str) -> tuple[str, ...]:
    """The name's words, or none unless there is a description and neither has a sign of an action."""
    named, text = tuple(spelled(name).split()), description.lower()
    words = re.findall(r"\w+", text)
    # A verb that no list has shows by its object, as in "Flips the switch".
    has_verb = words[:1] and (_as_verb(words[0]) in _ACTING or _OBJECT.match(text.removeprefix(words[0])))
    return () if not words or has_verb or _has_side_effect(text) or not _ACTING.isdisjoint(named) else named


def _is_arithmetic(tool: Mapping[str, Any]) -> bool:
    """`add(a, b)` changes nothing, unlike `add(item)`."""
    if not set(spelled(tool["name"]).split()) <= _ARITHMETIC:
        return False
    operands = tool["parameters"].get("properties", {})
    return bool(operands) and all(_OPERAND.fullmatch(name) for name in operands)


@lru_cache(maxsize=4096)
def _estimate(name: str, description: str) -> bool:
    named, text = spelled(name).split(), " ".join(description.lower().split())
    if not named or _has_side_effect(text):
        return False
    verbs = [word for word in named if word in _ACTING]
    reads_at = next((at for at, word in enumerate(named) if word in _READING), None)
    if any(word not in _ALSO_NOUNS for word in verbs) or (verbs and not _SEVERAL.isdisjoint(named)):
        return False
    if (
        len(named) > 1
        and named[0] in _ACTING
        and not _names_information(named)
        and not _RETURNING.match(text)
    ):
        return False  # `post_notice` posts one, although its description may say that it shows one
    first = _as_verb(next(iter(re.findall(r"\w+", text)), ""))
    if reads_at == 0 or first in _READING or _RETURNING.match(text):
        return True
    if named[0] in _ACTING:  # a name such as `order_list` is ambiguous, and no description settled it
        return False
    if _RETURNED.match(text) or (reads_at is not None and named[reads_at] not in _READING_NOUNS):
        return True
    if named[-1] == "list" and _PLURAL.match(text):
        return True
    is_check = named[0] == "check" and {"in", "out", "off"}.isdisjoint(named)
    is_named = is_check or reads_at is not None or named[-1] in _INFORMATION or named[0] in ("is", "has")
    return is_named and (not text or bool(_CHECKING.match(text)) or first in _INFORMATION)


def _names_information(named: list[str]) -> bool:
    return named[1] in _READING or named[-1] in _INFORMATION | _READING_NOUNS | {"detail"}


def _has_side_effect(description: str) -> bool:
    """As in "Get the next job and mark it as taken", or "Find a user. Creates one if there is none"."""
    for match in _SIDE_EFFECT.finditer(description):
        verb = _as_verb(match[1] or match[2])
        has_object = _OBJECT.match(description[match.end() :])
        opens_sentence = match[2] and (verb == "run" or verb not in _ALSO_NOUNS)
        if verb in _ACTING - {"return"} and (has_object or opens_sentence):
            return True
    return False


def _as_verb(word: str) -> str:
    forms = (word, word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("ies") + "y")
    return next((form for form in forms if form in _READING | _ACTING), word)
