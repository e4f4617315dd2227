"""Plays planned rows as whole conversations, so that any way of finding the right record counts."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError

from needle.agent.catalogue import Catalogue
from needle.agent.chat.conversation import Call, Conversation
from needle.agent.chat.message_reader import read_conversation
from needle.agent.choosing.declines import REASONS
from needle.agent.choosing.results import read_result
from needle.agent.results import result_text
from needle.errors import DataError
from needle.training.data import Example
from needle.training.environments.applications.goal import answers, has_phrase
from needle.training.environments.applications.state import is_same
from needle.training.environments.environment import Environment
from needle.training.evaluation.matching import Matcher
from needle.training.evaluation.replay import recorded_calls
from needle.training.synthesis.planned.sandbox import Sandbox
from needle.training.teaching.folder import Findings

_SAYS = TypeAdapter(list[list[str]])
_ONLY_LOOKING = ("not_found", "ambiguous")  # any look-up may show that nothing can be done

_Timed = tuple[int, Call]  # with the number of the user's turn


class Rehearsal:
    """A tool that may not run is not executed. The model is told that it worked."""

    _max_instances = 8  # results are long, and more episodes would push each other out of the engine's caches

    def __init__(self, sandbox: Sandbox, reads: Collection[str]):
        self._sandbox, self._reads, self._session = sandbox, reads, sandbox.session()
        self._made: list[_Timed] = []  # the calls that have succeeded
        self._turn = 0

    def reset(self, calls: list[dict[str, Any]], says: list[list[str]], may_read: bool, **_: Any) -> None:
        self._wanted = _one_by_one((call["turn"], Call(call["name"], call["arguments"])) for call in calls)
        self._says, self._may_read = says, may_read

    def _task_tools(self) -> Catalogue:
        schemas = self._sandbox.schemas
        functions = {tool["name"]: self._function(tool["name"]) for tool in schemas}
        return Catalogue(schemas, functions, hints=self._sandbox.declared)

    def _confirms(self, calls: list[dict[str, Any]], messages: list[dict[str, Any]]) -> bool:
        return not self._unmatched([*self._made, *((self._turn, Call(**call)) for call in calls)])[1]

    def _user_turn_ended(self, stop_reason: str) -> None:
        self._turn += 1

    def get_reward(self, messages: list[dict[str, Any]] | None = None) -> float:
        conversation = read_conversation(messages or [], self._sandbox.schemas)
        missing, wrong = self._unmatched(self._made)
        self._wrong_writes = [json.dumps(call.to_dict()) for call in wrong]
        texts = {turn: conversation.messages[place].content for turn, place in answers(conversation).items()}
        unsaid = [
            spellings[0]
            for turn, spellings in enumerate(self._says)
            if spellings and not any(has_phrase(texts.get(turn, ""), each) for each in spellings)
        ]
        faults = [
            *["It made a change that nobody asked for."] * bool(wrong),
            *["It did not decline."] * bool(self._made and not self._may_read),
            *(f"It did not call {call.name} with {json.dumps(call.arguments)}." for call in missing),
            *(f'It does not give "{value}".' for value in unsaid),
        ]
        self._explanation = " ".join(faults)
        return float(not faults)

    def close(self) -> None:
        self._session.close()

    def _function(self, name: str) -> Callable[..., Any]:
        def run(**arguments: Any) -> Any:
            outcome = self._session.execute(call := Call(name, arguments))
            self._made += [] if outcome and outcome.has_failed else [(self._turn, call)]
            return outcome.result if outcome else {"ok": True, **arguments}

        return run

    def _unmatched(self, made: Sequence[_Timed]) -> tuple[list[Call], list[Call]]:
        """The wanted calls that were not made, and the changes that were not wanted, or not yet."""
        missing, wrong, matcher = list(self._wanted), [], Matcher(self._sandbox.schemas)
        for turn, call in _one_by_one(made):
            due = (each for each in missing if each[0] <= turn or call.name in self._reads)
            if match := next((each for each in due if _is_same_call(each[1], call, matcher)), None):
                missing.remove(match)
            elif call.name not in self._reads:
                wrong.append(call)
        return [call for _, call in missing], wrong


def rehearsals(sandbox: Sandbox, reads: Collection[str]) -> Environment:
    class Rehearsals(Environment):
        code_identity = sandbox.code  # the factory also holds results, which differ from process to process

    return Rehearsals(partial(Rehearsal, sandbox, reads), "the planned conversations")


def task_of(row: Example, findings: Findings) -> dict[str, Any]:
    """The row's requests, the calls that must be made, and what the answers must give."""
    conversation = row.conversation
    try:
        says = _SAYS.validate_python(row.row.get("says") or [])
    except ValidationError:
        raise DataError(f'{row.where}: "says" must have a list of strings for each user message') from None
    calls = [call.to_dict() | {"turn": turn} for turn, call in _needed_calls(row, says, findings.reads)]
    if gone := [
        call["name"] for call in calls if call["name"] not in findings.executed + findings.not_executed
    ]:
        raise DataError(
            f"{row.where} needs the tool {gone[0]}, which is no longer there: edit or remove the row"
        )
    query, *follow_ups = (message.content for message in conversation.messages if message.role == "user")
    labels = {"id": row.id, "category": row.category, "system": conversation.system}
    # Where there are records, it does no harm to look at one before declining.
    may_read = bool(findings.records or calls) or row.category not in REASONS
    return labels | {
        "query": query,
        "follow_ups": follow_ups,
        "calls": calls,
        "says": says,
        "may_read": may_read,
    }


def _needed_calls(row: Example, says: Sequence[Sequence[str]], reads: Collection[str]) -> Iterator[_Timed]:
    """A read is needed only where it is all that was asked for."""
    for number, messages in enumerate(row.conversation.exchanges()):
        turn, last = Conversation((), messages), messages[-1]
        is_a_means = row.category in _ONLY_LOOKING or any(says[number : number + 1])
        recorded = (each for each in recorded_calls(turn) if each.is_target)
        made = [each.call for each in recorded if not read_result(result_text(each.result)).failed]
        if changes := [call for call in made if call.name not in reads]:
            yield from ((number, call) for call in changes)
        elif (last.calls or last.decision_only) and not is_a_means:
            final = next((message.calls for message in reversed(turn.messages) if message.calls), ())
            yield from ((number, call) for call in final if call in made)


def _one_by_one(calls: Iterable[_Timed]) -> list[_Timed]:
    """A tool that takes a list of records does the same in one call as in several."""
    single = []
    for turn, call in calls:
        name, first = next(iter(call.arguments.items()), ("", None))
        parts = [{name: [each]} for each in first] if isinstance(first, list) and first else [{}]
        single += [(turn, Call(call.name, call.arguments | part)) for part in parts]
    return single


def _is_same_call(wanted: Call, made: Call, matcher: Matcher) -> bool:
    """A request may write a name in lower case."""
    ours, theirs = wanted.arguments, made.arguments
    differing = (ours.keys() | theirs.keys()) - matcher.agreeing(made.name, ours, theirs)
    return wanted.name == made.name and all(is_same(ours.get(key), theirs.get(key)) for key in differing)
