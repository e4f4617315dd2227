"""An episode while it is planned. Its calls are executed, and its requests are still briefs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from needle.agent.chat.conversation import Call, Conversation, Message
from needle.agent.choosing.answers import sound_part
from needle.agent.choosing.sentences import report
from needle.agent.choosing.situation import Situation
from needle.agent.execution import Outcome
from needle.training.synthesis.planned.briefs import Brief
from needle.training.synthesis.planned.sandbox import Session
from needle.training.synthesis.source import Skip

Part = str | Brief


@dataclass
class _Turn:
    request: Sequence[Part] = ()
    messages: list[Message] = field(default_factory=list)
    answer: str = ""
    says: Sequence[Any] = ()
    is_learned: bool = False


class Script:
    def __init__(self, opening: Conversation, session: Session):
        self.opening, self._session = opening, session
        self.calls: list[Call] = []  # those that have succeeded
        self.results: dict[str, str] = {}  # the latest of each tool that was called with no argument
        self.has_ended = False  # at a call that may not be executed, and so has no result
        self._turns: list[_Turn] = []

    @property
    def briefs(self) -> list[Brief]:
        return [part for turn in self._turns for part in turn.request if isinstance(part, Brief)]

    def begin_turn(self) -> None:
        if self.has_ended:
            raise Skip("it needs the result of a tool that may not run")
        self._turns.append(_Turn())

    @contextmanager
    def optional_turn(self) -> Iterator[None]:
        """A turn that cannot be planned is left out. It must not have changed anything by then."""
        turns, results = list(self._turns), dict(self.results)
        try:
            yield
        except Skip:
            self._turns, self.results = turns, results

    def request(self, *parts: Part) -> None:
        """The user's words for this turn. They may be given after its calls, which they often depend on."""
        self._turns[-1].request = parts

    def call(
        self,
        *calls: Call,
        finding: str = "",
        fails: bool = False,
        is_mistake: bool = False,
        cut: Callable[[str], str] = str,
    ) -> str:
        """Adds a turn with these calls, and returns the last result as it was before any `cut`.

        A mistake is there only as context.
        """
        outcomes: list[Outcome] = [each for call in calls if (each := self._session.execute(call))]
        if any(outcome.has_failed != fails for outcome in outcomes) or (fails and not outcomes):
            raise Skip("a call did not go as planned")
        self._turns[-1].messages.append(Message("assistant", finding, calls, context_only=is_mistake))
        self.has_ended = len(outcomes) < len(calls)
        if self.has_ended:
            return ""
        shown = [cut(outcome.text) for outcome in outcomes]
        self._turns[-1].messages += [Message("tool", text) for text in shown]
        self.calls += () if fails else calls
        self.results |= {c.name: text for c, text in zip(calls, shown, strict=True) if not c.arguments}
        return outcomes[-1].text

    def answer(self, text: str, says: Sequence[Any] = (), is_learned: bool = False) -> None:
        """Any right answer has one of `says`.

        Most turns teach only to stop calling, since a model that learns a template says it where it is false.
        """
        turn = self._turns[-1]
        turn.answer, turn.says, turn.is_learned = text, says, is_learned

    def finished(self, requests: Mapping[Brief, str], declared: Mapping[str, bool]) -> Conversation:
        """The conversation, up to the first turn whose request could not be written."""
        conversation = self.opening
        for turn in self._turns:
            if any(isinstance(part, Brief) and part not in requests for part in turn.request):
                break
            conversation = conversation.extended(
                Message("user", _joined(turn.request, requests)), *turn.messages
            )
            if conversation.messages[-1].calls:
                break
            # Training on words that a run would withdraw would turn the check of answers off.
            situation = Situation(conversation, declared)
            if turn.is_learned and sound_part(turn.answer, situation) != turn.answer:
                raise Skip("its answer does not pass the check against the results")
            answer = turn.answer or report(situation)
            conversation = conversation.extended(
                Message("assistant", answer, decision_only=not turn.is_learned)
            )
        if not conversation.messages:
            raise Skip("no request was written that means its call")
        return conversation

    def says(self, finished: Conversation) -> list[list[str]]:
        turns = self._turns[: sum(message.role == "user" for message in finished.messages)]
        return [list(dict.fromkeys(map(str, turn.says))) for turn in turns]


def _joined(parts: Sequence[Part], requests: Mapping[Brief, str]) -> str:
    """A written request loses its full stop if words follow, and its capital if they come before."""
    texts = []
    for place, part in enumerate(parts):
        text = requests[part] if isinstance(part, Brief) else part
        if isinstance(part, Brief) and place + 1 < len(parts) and not str(parts[place + 1]).startswith(". "):
            text = text.rstrip(".!?")
        if isinstance(part, Brief) and place and part.is_command:
            text = text[0].lower() + text[1:]
        texts.append(text)
    return "".join(texts).replace(".. ", ". ").replace("?. ", "? ").replace("!. ", "! ")
