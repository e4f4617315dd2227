"""The gradients of a loss and of the KL penalty, in bounded memory.

The loss sees only a few values for each reply token. Its gradients for those are then the weights of a sum
over tokens, which is backpropagated one pack at a time. If the loss is linear, as cross-entropy is, the
weights are known beforehand and one pass does it all. Otherwise a forward pass must find the values first.
"""

from dataclasses import dataclass

import numpy as np

from needle.model.params import Params
from needle.training.tuning.backpropagation import TokenTerm, TrainableModel, TurnValues
from needle.training.tuning.batch import Batch
from needle.training.tuning.losses import Loss
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.source import Step
from needle.training.tuning.token_values import REFERENCE, TokenValues, divergence, token_inputs
from needle.training.tuning.traced_loss import TracedLoss, Values

# The penalty is averaged over at least this many tokens. Otherwise a few tokens could dominate the gradient.
_MIN_PENALTY_TOKENS = 64


@dataclass(frozen=True)
class Objective:
    loss: Loss
    model: TrainableModel
    recipe: Recipe
    call_token: int  # the token that starts a call

    def gradients(self, tuned: Params, step: Step) -> tuple[Params, dict[str, float]]:
        """Besides the loss and its own, the metrics have "kl", the penalty before `kl_weight` scales it."""
        model, batch, turns = self.model, Batch(step, self.recipe, self.call_token), step.turns
        loss, rounds = TracedLoss(self.loss, batch), model.pack([*turns, *step.penalty_turns])
        states = model.starting_states(turns, rounds) if REFERENCE in loss.uses else {}
        penalty_tokens = max(sum(turn.reply_length for turn in step.penalty_turns), _MIN_PENALTY_TOKENS)
        weight = np.float32(self.recipe.kl_weight / penalty_tokens)
        penalty = TokenTerm(
            divergence, {t: (t.starting_states, weight.repeat(t.reply_length)) for t in step.penalty_turns}
        )

        def term(names: tuple[str, ...], weights: Values) -> TokenTerm:
            by_turn = _by_turn(batch, weights)
            inputs = {turn: token_inputs(turn, by_turn[turn], states.get(turn)) for turn in turns}
            return TokenTerm(TokenValues(names, self.call_token, self.recipe.temperature), inputs)

        if loss.is_linear:
            gradients, values = model.backward(tuned, rounds, term(loss.uses, loss({})[1]), penalty)
            metrics, _ = loss(_padded(batch, values, loss.uses))
        else:
            metrics, weights = loss(
                _padded(batch, model.forward(tuned, rounds, term(loss.uses, {})), loss.uses)
            )
            gradients, values = model.backward(tuned, rounds, term(tuple(weights), weights), penalty)
        kl = sum(float(values[turn]["kl"].sum()) for turn in step.penalty_turns) / penalty_tokens
        tokens = sum(len(pack) for each in rounds for pack in each.packs)  # a shared prefix counts once
        return gradients, metrics | {"kl": kl, "tokens": tokens}


def _padded(batch: Batch, values: TurnValues, names: tuple[str, ...]) -> Values:
    arrays = {name: np.zeros(batch.mask.shape, np.float32) for name in names}
    for index, turn in enumerate(batch.turns):
        for name, array in arrays.items():
            array[index, turn.reply_positions - turn.start] = values[turn][name]
    return arrays


def _by_turn(batch: Batch, gradients: Values) -> TurnValues:
    """The transpose of `_padded`, so a turn that several sequences share gets the sum of their gradients."""
    sums: TurnValues = {turn: {} for turn in batch.turns}
    for index, turn in enumerate(batch.turns):
        for name, array in gradients.items():
            sums[turn][name] = sums[turn].get(name, 0) + array[index, turn.reply_positions - turn.start]
    return sums
