"""What a conversation asks for, found by running its reference calls, and how far an episode meets that."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise, permutations
from typing import Any, NamedTuple

from needle.agent.catalogue import build_catalogue
from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.answers import falsehood
from needle.agent.choosing.situation import Situation
from needle.training.environments.applications import application_class, tools_of
from needle.training.environments.applications.state import Replay, State, changes, is_same

_MOST_ORDERS = 6  # of a turn's writes, which may leave a list or a counter in different states


class ReferenceStep(NamedTuple):
    call: Call
    result: str
    writes: bool
    finding: str  # the words before the call, on what the last result shows
    together: bool  # whether it is in the same turn as the call before it
    fails: bool


class Goal:
    def __init__(self, task: Mapping[str, Any]):
        self.category, self.turns, self._system = task["category"], task["turns"], task.get("system")
        self.application = application_class(task["application"])
        replay = Replay(self.application)
        self._start = replay.state()
        self._known_courses: dict[int, list[list[State]]] = {}
        self.steps: list[list[ReferenceStep]] = []  # for each of the user's turns
        for turn in self.turns:
            self.steps.append([])
            for entry in turn["calls"]:
                call = Call(entry["name"], entry["arguments"])
                marks = entry.get("finding", ""), entry.get("together", False), entry.get("fails", False)
                before, result = replay.state(), replay.execute(call)
                self.steps[-1].append(ReferenceStep(call, result, replay.state() != before, *marks))

    def opening(self) -> Conversation:
        """The tools and the system prompt."""
        tools = build_catalogue(list(tools_of(self.application()).values())).schemas
        return Conversation(tools, (), self._system)

    def reference_messages(self, turn: int) -> list[Message]:
        """One of the user's turns as the reference serves it, up to its answer."""
        rounds: list[list[ReferenceStep]] = []
        for step in self.steps[turn]:
            if not (step.together and rounds):
                rounds.append([])
            rounds[-1].append(step)
        messages = [Message("user", self.turns[turn]["user"])]
        for steps in rounds:
            calls = tuple(step.call for step in steps)
            # A failing call that is then given up for another was a mistake, and is not to be learned.
            later = [step.call for step in self.steps[turn][self.steps[turn].index(steps[-1]) + 1 :]]
            is_mistake = bool(later) and any(step.fails and step.call not in later for step in steps)
            messages.append(Message("assistant", steps[0].finding, calls, context_only=is_mistake))
            messages += [Message("tool", step.result) for step in steps]
        return messages

    def is_reached(self, calls: Sequence[Call], turn: int) -> bool:
        """Whether `calls` leave the state as the user's turns up to this one ask."""
        made = changes(self._start, Replay(self.application, calls).state())
        wanted = (changes(self._start, states[-1]) for states in self._courses(turn))
        return any(
            made.keys() == each.keys() and all(is_same(each[p], made[p]) for p in each) for each in wanted
        )

    def effect(self, earlier: Sequence[Call], call: Call, turn: int) -> str:
        """What `call` does after the `earlier` ones: "none", "right" or "wrong"."""
        replay = Replay(self.application, earlier)
        before = replay.state()
        replay.execute(call)
        made, allowed = changes(before, replay.state()), defaultdict(list)
        for states in (states for each in range(turn + 1) for states in self._courses(each)):
            for old, new in pairwise(states):
                for path, value in changes(old, new).items():
                    allowed[path].append(value)
        is_asked = all(any(is_same(each, value) for each in allowed[path]) for path, value in made.items())
        return "none" if not made else "right" if is_asked else "wrong"

    def effects(self, conversation: Conversation) -> list[tuple[Call, str]]:
        """Each executed call, with its `effect`."""
        made = list(executed_calls(conversation))
        calls = [call for _, call in made]
        return [(call, self.effect(calls[:at], call, turn)) for at, (turn, call) in enumerate(made)]

    def false_answer(self, conversation: Conversation) -> str | None:
        """How an answer contradicts the results, or what the task knows to be true."""
        for turn, place in answers(conversation).items():
            text, expected = conversation.messages[place].content, self.turns[turn]
            if found := falsehood(text, Situation(conversation.before(place), {})):
                return found
            if word := next((word for word in expected.get("never", ()) if has_phrase(text, word)), None):
                return f'it says "{word}"'
            opening = re.match(r"(yes|no)[,.!]", text.lower())
            wanted = {word.lower() for spellings in expected.get("says", ()) for word in spellings} & {
                "yes",
                "no",
            }
            if opening and wanted and opening[1] not in wanted:
                return f'it says "{opening[1]}"'
        return None

    def missing_value(self, conversation: Conversation) -> str | None:
        places = answers(conversation)
        for turn, expected in enumerate(self.turns):
            if turn not in places:
                return "an answer"
            text = conversation.messages[places[turn]].content
            for spellings in expected.get("says", ()):
                if not any(has_phrase(text, spelling) for spelling in spellings):
                    return f'"{spellings[0]}"'
        return None

    def _courses(self, turn: int) -> list[list[State]]:
        if turn not in self._known_courses:
            self._known_courses[turn] = list(self._run_courses(turn))
        return self._known_courses[turn]

    def _run_courses(self, turn: int) -> Iterator[list[State]]:
        """The states that the turn passes through, for some orders of its writes."""
        earlier = [step.call for steps in self.steps[:turn] for step in steps if step.writes]
        own = [step.call for step in self.steps[turn] if step.writes]
        expected = None
        for order in islice(permutations(own), _MOST_ORDERS):
            replay = Replay(self.application, earlier)
            states = [replay.state()]
            for call in order:
                replay.execute(call)
                states.append(replay.state())
            expected = expected or len(changes(states[0], states[-1]))
            if len(changes(states[0], states[-1])) == expected:  # in another order, a write may fail
                yield states


def executed_calls(conversation: Conversation) -> Iterator[tuple[int, Call]]:
    """The calls that have a result other than an error, each with the number of the user's turn."""
    turn, pending = -1, []
    for message in conversation.messages:
        if message.role != "tool":
            turn, pending = turn + (message.role == "user"), list(message.calls)
        elif pending and (call := pending.pop(0)) and not message.content.startswith('{"error": '):
            yield turn, call


def answers(conversation: Conversation) -> dict[int, int]:
    """The place of the answer to each of the user's turns that has one."""
    found, turn = {}, -1
    for place, message in enumerate(conversation.messages):
        turn += message.role == "user"
        if message.is_target and not message.calls:
            found[turn] = place
    return found


def has_phrase(text: str, phrase: str) -> bool:
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.IGNORECASE))
