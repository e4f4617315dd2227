"""The turn of weights with no scorer: the calls are made, unless a judge or too little support says no."""

from typing import TYPE_CHECKING

from needle.agent.backends.protocol import TurnRequest
from needle.agent.choosing.gathering import Decoding, Writer
from needle.agent.choosing.responses import declined, judged, withdrawal
from needle.agent.choosing.support import support_of
from needle.agent.decoding.confidence import calibrated
from needle.agent.decoding.response import Response

if TYPE_CHECKING:
    from needle.model.engine.generation import Generation


def checked_turn(
    writer: Writer, turn: TurnRequest, generation: "Generation", response: Response
) -> Decoding[tuple[Response, "Generation"]]:
    model, withdrawn = writer.model, {}
    if response["function_calls"] and turn.options.tool_choice == "auto":
        withdrawn = _unsupported(writer, turn, generation, response)
        if not withdrawn and model.judge:
            verdict = model.judge.verdict(writer.grounds(turn.conversation, generation, response))
            if verdict.decline is None:
                response = judged(response, verdict, turn.conversation.tools, "")
            elif turn.options.answer_schema:  # only the model can write an answer that fits
                withdrawn = withdrawal(response, verdict.decline, verdict.acceptance)
            else:
                response = declined(response, verdict, turn, model.format.read(generation.ids).leading_words)
    if withdrawn:
        # The words before the call may have been streamed already, so the answer keeps them.
        [generation] = yield [writer.request((), model.format.tokens_before_call(generation.ids))]
        response = writer.read(generation, ()) | withdrawn
    return calibrated(response, model.calibration), generation


def _unsupported(writer: Writer, turn: TurnRequest, generation: "Generation", response: Response) -> Response:
    """If the calls are too unlikely, the keys to add to the answer in words that replaces them."""
    if not (least := writer.model.least_support):
        return {}
    calls = response["function_calls"]
    support = support_of(generation.output, calls, turn.conversation.tools, writer.model.format)
    if support.reaches(least):
        return {}
    reason = {"refusal_reason": support.shortfall(least)} if turn.options.return_details else {}
    return {"withdrawn_calls": calls, "confidence": 1 - min(support), **reason}
