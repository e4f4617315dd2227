"""What the scorer reads of each candidate: a few dozen named numbers, of which most are 0."""

import json
import math
from collections.abc import Sequence

from needle.agent.chat.conversation import Call
from needle.agent.choosing.candidates import FIRST, Candidate, Likelihood, is_stated
from needle.agent.choosing.declines import Decline
from needle.agent.choosing.requests import cues_of
from needle.agent.choosing.results import record_text
from needle.agent.choosing.situation import Situation
from needle.agent.choosing.words import numbers, terms

Features = dict[str, float]


def features(candidates: Sequence[Candidate], situation: Situation) -> list[Features]:
    """One for each candidate, and a last one for the case that none of them is right."""
    stage = _stage(situation)
    rows = []
    for candidate in candidates:
        if candidate.decline:
            row = _of_decline(candidate.decline, candidate.judged, situation)
        elif candidate.calls:
            row = _of_calls(candidate, situation, stage)
        else:
            row = _of_words(candidate, situation, stage)
        rows.append({name: float(value) for name, value in row.items() if value})
    return [*rows, {"none": 1.0, f"none.{stage}": 1.0, "none.records": float(situation.has_records)}]


def _stage(situation: Situation) -> str:
    if not situation.steps:
        return "start"
    last = situation.steps[-1]
    if last.result.failed:
        return "after_failure"
    if situation.changes:
        return "after_change"
    return "after_nothing" if last.result.is_empty else "after_read"


def _of_decline(decline: Decline, score: float, situation: Situation) -> Features:
    reason, tool, key = decline
    cues = cues_of(situation.request)
    return {
        f"decline.{reason}": 1,
        f"decline.{reason}.judge": _squashed(score),
        f"decline.{reason}.records": situation.has_records,
        "decline.later": bool(situation.steps),
        "decline.optional": key is not None and key not in situation.required(tool or ""),
        "decline.read": key is not None and situation.only_reads(tool or ""),
        "decline.id": key is not None and situation.is_id(tool or "", key),
        "decline.negation": reason == "negated" and cues.negation,
        "decline.condition": cues.condition,
        "decline.relevance": reason == "no_tool"
        and math.log1p(max(map(situation.relevance, situation.tools))),
    }


def _of_words(candidate: Candidate, situation: Situation, stage: str) -> Features:
    cues = cues_of(situation.request)
    when = "start" if stage == "start" else "later"
    row: Features = {
        f"words.{stage}": 1,
        f"words.{stage}.asks": cues.asks,
        f"words.{stage}.condition": cues.condition,
        "words.records": situation.has_records and not situation.changes,
        "words.first": candidate.source == FIRST,
        "words.overruling": candidate.source != FIRST and not situation.changes,
        "words.unsound": candidate.is_unsound,
        "words.courtesy": cues.courtesy and stage == "start",
        "words.negation": cues.negation,
        "words.several": cues.several and stage == "after_change",
        "words.unused_numbers": min(len(_unused_numbers((), situation)), 2),
        "words.calls_so_far": math.log1p(len(situation.steps)),
    }
    for writer, measured in ("own", candidate.own), ("base", candidate.base):
        row[f"words.{when}.{writer}"] = _squashed(measured.opening) if measured else 0
    return row


def _of_calls(candidate: Candidate, situation: Situation, stage: str) -> Features:
    calls, first = candidate.calls, candidate.calls[0]
    kind = "read" if all(situation.only_reads(call.name) for call in calls) else "write"
    cues = cues_of(situation.request)
    row: Features = {
        f"{kind}.{stage}": 1,
        f"{kind}.asks": cues.asks,
        f"{kind}.negation": cues.negation,
        f"{kind}.condition_unchecked": cues.condition and stage == "start",
        f"{kind}.condition_checked": cues.condition and stage == "after_read",
        "first": candidate.source == FIRST,
        "first.records": candidate.source == FIRST and situation.has_records,
        f"{kind}.records": situation.has_records,
        "base_choice": candidate.is_base_choice,
        "both_choice": candidate.is_base_choice and candidate.source == FIRST,
        "several_calls": len(calls) > 1,
        "write_beside_read": kind == "write" and situation.only_reads(first.name),
    }
    row |= _of_likelihood("own", candidate.own, kind, stage) | _of_likelihood(
        "base", candidate.base, kind, stage
    )
    row |= _of_history(first, situation, kind) | _of_coverage(calls, situation, kind)
    row |= _of_days(calls, situation)
    for call in calls:
        for name, value in (_of_arguments(call, situation) | _of_record(call, situation)).items():
            row[f"{kind}.{name}"] = max(row.get(f"{kind}.{name}", 0), value)
    return row


def _of_likelihood(writer: str, measured: Likelihood | None, kind: str, stage: str) -> Features:
    if measured is None:
        return {}
    return {
        f"{writer}.opening.{'start' if stage == 'start' else 'later'}": _squashed(measured.opening),
        f"{writer}.sure": -math.log(
            1.01 - math.exp(sum(measured))
        ),  # tells 0.99 from 0.8, as a logarithm cannot
        f"{writer}.name": measured.name / 4,
        f"{writer}.{kind}.name": _squashed(measured.name),
        f"{writer}.rest": max(measured.rest, -30) / 4,
        f"{writer}.{kind}.rest": _squashed(measured.rest),
    }


def _of_days(calls: Sequence[Call], situation: Situation) -> Features:
    days = {
        value[:10] for call in calls for value in call.arguments.values() if situation.is_meant_day(value)
    }
    is_misdated = any(map(situation.misdated, calls))
    return {
        "day.meant": bool(days),
        "day.usual_reading": not days.isdisjoint(situation.meant_days[:1]),
        "day.other": is_misdated and not days,
    }


def _of_history(call: Call, situation: Situation, kind: str) -> Features:
    same_tool = [step for step in situation.steps if step.call.name == call.name]
    repeats = [step for step in same_tool if step.call == call]
    is_bare = not call.arguments and kind == "read"
    last = situation.steps[-1].result if situation.steps else None
    return {
        "repeats_call": any(not step.result.failed for step in repeats),
        "repeats_failure": any(step.call == call for step in situation.standing_failures),
        "repeats_earlier_turn": any(step.call == call for step in situation.earlier_steps),
        f"{kind}.same_tool": bool(same_tool) and not repeats,
        "write.same_tool.several": kind == "write" and bool(same_tool) and cues_of(situation.request).several,
        "retries_tool": any(step.result.failed for step in same_tool) and not repeats,
        "read.bare": is_bare,
        "read.bare.after_miss": is_bare and last is not None and (last.failed or last.is_empty),
        "read.search": situation.is_search(call.name),
        "read.hinted": kind == "read" and last is not None and last.failed and call.name in last.text,
    }


def _of_coverage(calls: Sequence[Call], situation: Situation, kind: str) -> Features:
    wanted = terms(situation.request)
    names = frozenset().union(*(terms(call.name) for call in calls))
    described = frozenset().union(*(situation.tool_terms(call.name) for call in calls))
    values = terms(json.dumps([list(call.arguments.values()) for call in calls], ensure_ascii=False))
    references = (
        situation.reference(call.arguments[key]) for call in calls for key in situation.identifiers(call)
    )
    records = frozenset().union(*(terms(record_text(each.record)) for each in references if each))
    left = wanted - described - values - records
    elsewhere = frozenset().union(*map(terms, situation.tools)) - described
    best = max(map(situation.relevance, situation.tools))
    return {
        f"{kind}.name_overlap": len(wanted & names) / max(len(names), 1),
        f"{kind}.relevance": situation.relevance(calls[0].name) / max(best, 1),
        f"{kind}.uncovered": math.log1p(len(left)),
        f"{kind}.uncovered_share": len(left) / max(len(wanted), 1),
        f"{kind}.names_other_tool": bool(left & elsewhere),
        f"{kind}.unused_numbers": min(len(_unused_numbers(calls, situation) - records), 2),
    }


def _unused_numbers(calls: Sequence[Call], situation: Situation) -> frozenset[str]:
    made = [*calls, *(step.call for step in situation.steps if not step.result.failed)]
    return numbers(terms(situation.request)) - terms(json.dumps([call.arguments for call in made]))


def _of_arguments(call: Call, situation: Situation) -> Features:
    row: Features = {
        "unknown_id": situation.has_unknown_id(call),
        "word_as_id": situation.has_word_as_id(call),
    }
    wanted, identifiers = terms(situation.request), situation.identifiers(call)

    def count(name: str) -> None:
        row[name] = row.get(name, 0) + 1

    for key, value in call.arguments.items():
        schema = situation.parameter(call.name, key)
        need = "required" if key in situation.required(call.name) else "optional"
        own = terms(value) if isinstance(value, str) else frozenset()
        if "default" in schema and value == schema["default"]:
            count("default_value")
        elif not is_stated(value, key, situation):
            count(f"unstated.{need}.{'choice' if 'enum' in schema or isinstance(value, bool) else 'free'}")
        elif key not in identifiers and own and not own <= terms(situation.asked):
            count("copied_from_result")
        else:
            count(f"stated.{need}")
        if own and "enum" not in schema:
            row["value_repeats_tool"] = row.get("value_repeats_tool") or bool(
                own & terms(f"{call.name} {key}")
            )
            row["value_is_request"] = row.get("value_is_request") or (len(wanted) > 1 and wanted <= own)
            row["search_words"] = math.log(len(own)) if situation.is_search(call.name) else 0
    values = [json.dumps(value) for value in call.arguments.values() if not isinstance(value, bool)]
    return row | {"value_twice": len(set(values)) < len(values)}


def _of_record(call: Call, situation: Situation) -> Features:
    row: Features = {}
    for key in situation.identifiers(call):
        value = call.arguments[key]
        digits = numbers(terms(str(value)))
        if (digits or terms(str(value))) <= terms(situation.request):
            row["record.named"] = 1
        elif not situation.steps and any(
            value in step.call.arguments.values() or str(value) in step.result.text
            for step in situation.earlier_steps[-1:]
        ):
            row["record.as_before"] = 1
        elif reference := situation.reference(value):
            matches = reference.table.matches(situation.description_of(call, key))
            own, best = matches[reference.place], max(matches)
            if len(matches) == 1:
                row["record.only" if own else "record.only_unmatched"] = 1
            elif not best:
                row["record.none_match"] = 1
            elif own < best:
                row["record.behind"] = 1 - own / best / 2
            elif matches.count(best) > 1:
                row["record.tied.several" if cues_of(situation.request).several else "record.tied"] = 1
            else:
                row |= {"record.best": 1, "record.lead": min(best - sorted(matches)[-2], 2)}
    return row


def _squashed(score: float) -> float:
    """Far from 0, a log-probability or a logit says little more."""
    return math.copysign(math.log1p(abs(score)), score)
