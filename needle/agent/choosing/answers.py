"""Checks an answer in words against the calls and the results before it.

The checks read numbers, names and a few English phrases. They find much of what a small model makes up, but
they do not understand a sentence, so an answer that passes them may still be false.
"""

import calendar
import json
import re
from collections.abc import Iterator
from itertools import pairwise

from needle.agent.choosing.comparisons import corrected
from needle.agent.choosing.quantities import (
    NUMBER,
    extreme,
    is_among,
    is_unfiltered_total,
    numbers_in,
    record_counts,
    stated_amounts,
)
from needle.agent.choosing.requests import cues_of
from needle.agent.choosing.results import record_text
from needle.agent.choosing.situation import Situation
from needle.agent.choosing.words import NUMBER_WORDS, numbers, terms

_SENTENCE_END = re.compile(
    r"(?<=[^\d\s][.!?])(?<!\b[DM]r\.)(?<!\bM[r]s\.)(?<!\bNo\.)\s+|(?<=\d[.!?]) +(?=[A-Z])|\n+"
)
_NOT_AMOUNTS = re.compile(r"^\s*\d+[.)] |(?<=\d):00\b", re.M)  # a list's marks, and an hour's ":00"
_CODE = re.compile(r"[\w-]*\d[\w-]*")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_IS_ENGLISH = re.compile(r"\b(?:the|is|are|has|have|was|I|to|with)\b")
_USUAL_NAMES = " ".join(
    [*calendar.month_name, *calendar.month_abbr, *calendar.day_name, "Sept Celsius Fahrenheit Kelvin"]
)
_DONE = (
    r"(?:now |just |also |already |successfully )*(\w+ed|set|sent|put|made|taken|took|gave|given|paid|sold)\b"
    r"(?! (?:no|nothing|none|nobody|neither)\b)"
)
_OWN_DEED = re.compile(rf"(?<!should )(?<!shall )(?<!can )\b(?:I|we)(?: have|'ve)? {_DONE}", re.I)
_PASSIVE_DEED = re.compile(
    r"\b(?:has been|have been|is now|are now|was successfully|^successfully|so (?:he|she|they)|"
    rf"^(?:it|that)'s(?!.*\b(?:already|so|but)\b)) {_DONE}",
    re.I,
)
_NEW_STATE = re.compile(r"\b(?:is|are) now\b|^(?:all )?done\b", re.I)
_PROMISE = re.compile(
    r"(?:\bI(?: will|'ll| am going to)|(?:^|, |\b(?:so|now) )let me(?! know)) "
    r"(?!not\b|need\b|be\b|leave\b|keep\b)",
    re.I,
)
_DENIAL = re.compile(r"\b(?:I|we)(?: am|'m| was)? (?:could not|couldn't|unable|cannot|can't)\b", re.I)
_NOT_DONE = re.compile(r"\bI (?:did not|didn't|have not|haven't) (\w+)")
_LEFT_ALONE = re.compile(
    r"\b(?:I|we)(?: have|'ve)? (?:left|kept) (?:it|them) (?:as|alone|unchanged)"
    r"|\b(?:I|we) (?:changed nothing|made no change)|\bnothing (?:was|has been) changed",
    re.I,
)
_ABSENCE = re.compile(r"\bthere is no such\b", re.I)
_NOT_CHANGES = (
    "checked looked searched listed retrieved fetched calculated computed converted counted reviewed needed "
    "tried noticed located identified compared analyzed viewed used wanted asked received failed "
    "stayed remained"
)
_COMPARISON = re.compile(r"\b(?:over|under|above|below|than|least|most|before|after|by|enough|within)\b")
# "One" is more often a pronoun than a count.
_COUNTING_ONE = r"(?:^|(?<=only )|(?<=just )|(?<=is )|(?<=has )|(?<=have ))one"
_NUMBER_WORD = re.compile(rf"\b(?:(?!one)(?:{'|'.join(NUMBER_WORDS)})|{_COUNTING_ONE})\b", re.I)
_CLAUSE_BREAK = re.compile(r", (?:so|and|but) |^With .*?, |\bwas .* and ")


def sentences(text: str) -> list[str]:
    """The prefixes of `text` that end with a whole sentence or line, from the shortest."""
    return [text[: match.start()] for match in _SENTENCE_END.finditer(text) if match.start()]


def sound_part(answer: str, situation: Situation) -> str:
    """`answer` up to its first unsupported sentence, or nothing if that lacks what was asked for."""
    kept = ""
    for prefix in (*sentences(answer), answer):
        if unsupported(prefix[len(kept) :].strip(), situation, is_opening=not kept):
            break
        kept = prefix
    return kept if _gives_value(kept, situation) else ""


def falsehood(answer: str, situation: Situation) -> str | None:
    """What is wrong with the first sentence that the calls and results do not support."""
    ends = [0, *map(len, sentences(answer)), len(answer)]
    parts = ((answer[start:end].strip(), not start) for start, end in pairwise(ends))
    return next(filter(None, (unsupported(part, situation, is_opening) for part, is_opening in parts)), None)


def unsupported(sentence: str, situation: Situation, is_opening: bool) -> str | None:
    faults = _deeds(sentence, situation)
    # With no result to report, the model answers from what it knows.
    return next(faults, None) or (
        next(_facts(sentence, situation, is_opening), None) if situation.steps else None
    )


def _deeds(sentence: str, situation: Situation) -> Iterator[str]:
    """What the sentence says wrongly about what was done."""
    changes, steps, cues = situation.changes, situation.steps, cues_of(situation.request)
    actions = [name for name in situation.tools if not situation.only_reads(name)]
    if not actions and not steps:
        return
    done = frozenset().union(
        *(situation.tool_terms(s.call.name) | terms(s.result.text[:2000]) for s in changes)
    )
    read = frozenset().union(*(terms(step.call.name) for step in steps if not step.result.failed))
    for verb in _claimed_verbs(sentence, situation):
        is_of_another_tool = any(terms(verb) <= terms(name) for name in actions)
        if not terms(verb) <= terms(_NOT_CHANGES) | read | done and (not changes or is_of_another_tool):
            yield f'it claims "{verb}", which no call did'
    if actions and not (changes or cues.asks) and _NEW_STATE.search(sentence):
        yield "it claims a change, and nothing was changed"
    if steps and _PROMISE.search(sentence):
        yield "it promises an action that does not follow"
    denied = [terms(verb) for verb in _NOT_DONE.findall(sentence)]
    is_one_task = len(changes) == 1 and not cues.several
    if is_one_task and any(verb and verb <= done for verb in denied):
        yield "it denies a change that was made"
    if changes and _LEFT_ALONE.search(sentence) and (is_one_task or not _saw_something_else(situation)):
        yield "it says that it changed nothing, and it did"
    if _ABSENCE.search(sentence) and not changes and _shows_one_that_fits(situation):
        yield "it says that there is no such record, and a result shows one that fits"
    went_well = steps and not any(step.result.is_miss for step in steps)
    if went_well and (changes or (cues.asks and not _had_a_list(situation))) and _DENIAL.search(sentence):
        yield "it reports a failure, and every call succeeded"


def _claimed_verbs(sentence: str, situation: Situation) -> list[str]:
    """A passive claims no deed if it answers a question, or if its verb comes from a result."""
    own = [match[1] for match in _OWN_DEED.finditer(sentence)]
    if cues_of(situation.request).asks:
        return own if situation.steps else []
    if re.match(r"(?:no|nothing|none)\b(?!,)", sentence, re.I):
        return own
    requested = terms(situation.request.split(" if ")[0])
    shown = frozenset().union(*(terms(step.result.text) for step in situation.steps)) - requested
    return own + [match[1] for match in _PASSIVE_DEED.finditer(sentence) if not terms(match[1]) <= shown]


def _saw_something_else(situation: Situation) -> bool:
    """Whether a failure, or a read of more than what was changed, may have shown a reason to leave a task."""
    changed = [value for step in situation.changes for value in step.call.arguments.values()]
    others = (step for step in situation.steps if step not in situation.changes)
    return any(
        step.result.failed or not any(value in changed for value in step.call.arguments.values())
        for step in others
    )


def _shows_one_that_fits(situation: Situation) -> bool:
    """Whether one record has a term of the request that no other has, or as much in shared ones."""
    wanted = terms(situation.request).difference(*map(terms, situation.tools))
    tables = (table for step in situation.steps if not step.result.failed for table in step.result.tables)
    return any(max(table.matches(wanted)) >= 1 for table in tables)


def _had_a_list(situation: Situation) -> bool:
    """A record that was asked for may be absent from a list."""
    return any(len(t.records) > 1 for step in situation.steps for t in step.result.tables)


def _facts(sentence: str, situation: Situation, is_opening: bool) -> Iterator[str]:
    calls = json.dumps([step.call.arguments for step in situation.steps], ensure_ascii=False)
    source = "\n".join(
        [situation.asked, calls, *(s.result.text for s in (*situation.earlier_steps, *situation.steps))]
    )
    stated, counts = numbers_in(source) | set(map(float, numbers(terms(source)))), record_counts(situation)
    written = NUMBER.findall(_NOT_AMOUNTS.sub("", sentence))
    for text in written:
        if not is_among(text, stated | counts):
            yield f"no result has the number {text}"
    if corrected(sentence, situation.request):
        yield "it compares two numbers wrongly"
    if _IS_ENGLISH.search(sentence):
        known = terms(source).union(
            terms(_USUAL_NAMES), *(situation.tool_terms(s.call.name) for s in situation.steps)
        )
        yield from (f"no result has the name {n}" for n in _NAME.findall(sentence) if not terms(n) <= known)
    cues, asked = cues_of(situation.request), numbers_in(situation.request)
    new = [text for text in NUMBER.findall(_in_digits(sentence)) if not is_among(text, asked)]
    is_one_count = is_opening and cues.counting and new and not (cues.several and len(situation.steps) > 1)
    amounts = stated_amounts(situation) if is_one_count else None
    if amounts is not None and (
        not is_among(new[0], counts | amounts) or is_unfiltered_total(new[0], situation)
    ):
        yield f"the result does not count {new[0]}"
    if is_opening and cues.asks and (found := extreme(situation)):
        names = (str(record[found.label]) for record in found.table.records)
        named = {
            m.start(): at
            for at, name in enumerate(names)
            if (m := re.search(rf"\b{re.escape(name)}\b", sentence))
        }
        if named and named[min(named)] not in found.places:
            yield f"it names a record that is not the {'highest' if found.is_highest else 'lowest'}"
    if is_opening and cues.yes_no and re.match(r"yes\b", sentence, re.I):
        seen = numbers_in(" ".join([calls, *(step.result.text for step in situation.steps)]))
        if situation.steps[-1].result.is_empty or not (
            asked <= seen or _COMPARISON.search(situation.request)
        ):
            yield "it says yes about something that no result shows"
    if situation.changes and (deed := _OWN_DEED.search(sentence)):
        yield from _other_records(sentence[deed.end() :], situation)
    elif situation.changes and (deed := _PASSIVE_DEED.search(sentence)):
        yield from _other_records(_CLAUSE_BREAK.split(sentence[: deed.start()])[-1], situation)


def _other_records(sentence: str, situation: Situation) -> Iterator[str]:
    changed = [json.dumps(step.call.arguments) + step.result.text for step in situation.changes]
    for step in situation.changes:
        references = filter(None, map(situation.reference, step.call.arguments.values()))
        changed += [record_text(reference.record) for reference in references]
    about = terms(" ".join(changed))
    for code in _CODE.findall(sentence):
        if (situation.reference(code) or _is_requested_id(code, situation)) and not terms(code) <= about:
            yield f"it names {code}, which no call changed"


def _is_requested_id(code: str, situation: Situation) -> bool:
    return not code.isdigit() and code[0].isalpha() and code.casefold() in situation.request.casefold()


def _gives_value(answer: str, situation: Situation) -> bool:
    cues = cues_of(situation.request)
    results = [step.result for step in situation.steps if not step.result.is_miss]
    if (
        not (answer.strip() and cues.asks and results)
        or cues.yes_no
        or cues.condition
        or _DENIAL.search(answer)
    ):
        return bool(answer.strip())
    values = " ".join(record_text({"": result.value}) for result in results)
    news = terms(values) - terms(situation.request) - terms(situation.steps[-1].call.name)
    amounts = numbers_in(values) - numbers_in(situation.request)
    amounts |= record_counts(situation) if cues.counting or _had_a_list(situation) else set()
    gives_amount = any(is_among(text, amounts) for text in NUMBER.findall(_in_digits(answer)))
    return not news or bool(news & terms(answer)) or gives_amount


def _in_digits(text: str) -> str:
    return _NUMBER_WORD.sub(lambda match: str(NUMBER_WORDS.index(match[0].lower())), text)
