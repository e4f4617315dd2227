"""Packed training computes what plain, one-sequence-at-a-time training would."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tuning_support import row_step

from needle.model.decoder import Decoder
from needle.model.files.hub import locate
from needle.model.files.loading import load_params
from needle.model.params import bind
from needle.training.tuning import lower_states
from needle.training.tuning.backpropagation import TrainableModel
from needle.training.tuning.batch_order import batches
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.kl_penalty import PenaltyTurn
from needle.training.tuning.losses import supervised_loss
from needle.training.tuning.methods import method_for
from needle.training.tuning.objective import Objective
from needle.training.tuning.packing import joint_layout, pack_rounds
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.rows import TokenizedTurn
from needle.training.tuning.source import Step, TurnSequence

LENGTH = 200


def sample_turns():
    """Two catalogues behind one preamble, and a conversation whose second turn continues its first."""
    rng = np.random.default_rng(0)
    preamble, *catalogues = (rng.integers(400, size=size) for size in (20, 130, 60))
    prompts = [np.concatenate([preamble, catalogues[i % 2], rng.integers(400, size=5 + i)]) for i in range(7)]
    turns = [
        TokenizedTurn(np.append(p, rng.integers(400, size=12)).astype(np.int32), len(p)) for p in prompts
    ]
    longer = np.append(turns[0].ids, rng.integers(400, size=15)).astype(np.int32)
    return [*turns, TokenizedTurn(longer, len(longer) - 6), replace(turns[1])]


def plain_loss(method, frozen, tuned, labelled, penalised):
    def log_probabilities(params, turns):
        ids = np.stack([np.pad(turn.ids, (0, LENGTH - len(turn.ids))) for turn in turns])
        mask = np.stack(
            [(turn.start <= np.arange(LENGTH)) & (np.arange(LENGTH) < len(turn.ids)) for turn in turns]
        )
        return jax.nn.log_softmax(bind(Decoder, method.config, params)(ids))[:, :-1], ids[:, 1:], mask[:, 1:]

    params = tuned
    if not tuned["vocabulary"]:
        params = jax.tree.map(lambda array: array, frozen)
        for layer, block in tuned["blocks"].items():
            for name, factors in block.items():
                pairs = zip(factors["ups"], jnp.split(factors["down"], len(factors["ups"])), strict=True)
                change = jnp.concatenate([up @ down for up, down in pairs])
                params["blocks"][layer][name]["weight"] += method.alpha / method.rank * change
    logs, wanted, mask = log_probabilities(params, labelled)
    loss = -jnp.take_along_axis(logs, wanted[..., None], -1)[..., 0].mean(where=mask)
    (logs, _, mask), (before, _, _) = (
        log_probabilities(params, penalised),
        log_probabilities(frozen, penalised),
    )
    divergence = (jnp.exp(before) * (before - logs)).sum(-1).sum(
        where=mask
    ) / 64  # the least number of tokens in the mean
    return loss + 0.5 * divergence, (loss, divergence)


@pytest.mark.parametrize(
    ("options", "repeated"),
    [
        pytest.param({"layers": 1}, 0, id="top layer"),
        pytest.param({"layers": 1, "pack_tokens": 190}, 5, id="some lower states kept"),
        pytest.param({"pack_tokens": 190, "rematerialize": True}, 0, id="accumulated and rematerialised"),
        pytest.param({"method": "full", "rematerialize": False}, 5, id="full"),
    ],
)
def test_packed_loss_and_gradients_equal_the_unpacked(tiny_weights, options, repeated):
    recipe = load_recipe(None, {"rank": 4, "kl_weight": 0.5} | options)
    config, frozen = load_params(locate(tiny_weights), dtype="float32")
    method, devices = method_for(recipe, config), DeviceMesh((jax.devices()[0],))
    rng = np.random.default_rng(1)
    tuned = jax.tree.map(lambda a: a + rng.normal(0, 0.02, a.shape).astype(a.dtype), method.start(frozen, 0))
    model = TrainableModel(method, frozen, recipe, devices)
    turns = sample_turns()
    model.expect_again(turns[:repeated])
    labelled, penalised = turns[:2] + turns[4:], turns[2:4]
    states = model.starting_states(penalised)

    with_states = [PenaltyTurn(turn.ids, turn.start, states[turn]) for turn in penalised]
    objective = Objective(supervised_loss, model, recipe, call_token=0)
    packed, metrics = objective.gradients(devices.replicate(tuned), row_step(labelled, with_states))

    plain = jax.jit(
        jax.grad(lambda tuned: plain_loss(method, frozen, tuned, labelled, penalised), has_aux=True)
    )
    gradients, (loss, divergence) = plain(tuned)
    np.testing.assert_allclose([metrics["loss"], metrics["kl"]], [loss, divergence], rtol=1e-3)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5, rtol=1e-3), packed, gradients)
    assert metrics["tokens"] < sum(len(turn.ids) for turn in turns) * 0.7


@pytest.mark.parametrize(("most_bytes", "is_kept"), [(2**20, True), (2**10, False)])
def test_lower_states_are_computed_once_if_they_fit(monkeypatch, most_bytes, is_kept):
    monkeypatch.setattr(lower_states, "MOST_KEPT_BYTES", most_bytes)
    computed = []

    def ids_as_states(packs):
        computed.append(packs)
        return np.float32(joint_layout(packs).ids).reshape(len(packs), -1, 1)

    turns, pack = sample_turns(), partial(pack_rounds, pack_tokens=190, devices=2)
    states = lower_states.LowerStates(pack, ids_as_states, hidden_size=1)
    states.keep(turns)
    for batch in turns[:3], turns[3:], turns[::2]:
        for packs in pack(batch):
            assert states.has_any(packs) == is_kept
            ids = joint_layout(packs).ids
            np.testing.assert_array_equal(states.of(packs, len(ids) // 2)[:, 0], ids)
    assert (len(computed) == len(pack(turns))) == is_kept


@pytest.fixture(scope="module")
def full(tiny_weights):
    """A model whose packs hold 190 tokens, and tuned weights that differ from its start."""
    recipe = load_recipe("full", {"pack_tokens": 190, "rematerialize": False})
    config, frozen = load_params(locate(tiny_weights), dtype="float32")
    model = TrainableModel(method_for(recipe, config), frozen, recipe, DeviceMesh((jax.devices()[0],)))
    rng = np.random.default_rng(1)
    return model, jax.tree.map(lambda a: np.float32(a + rng.normal(0, 0.02, a.shape)), frozen)


def assert_gradients_of(plain, loss, step, model, tuned, **keys):
    """`plain` takes the tuned and the starting model's log-probabilities [turns, LENGTH, V]."""
    ids = np.stack([np.pad(turn.ids, (0, LENGTH - len(turn.ids))) for turn in step.turns])
    objective = Objective(loss, model, load_recipe(None, keys), call_token=9)
    gradients, metrics = objective.gradients(model.devices.replicate(tuned), step)

    def logs(params):
        return jax.nn.log_softmax(bind(Decoder, model.method.config, params)(ids))

    value, expected = jax.jit(jax.value_and_grad(lambda tuned: plain(logs(tuned), logs(model.frozen))))(tuned)
    assert metrics["loss"] == pytest.approx(float(value), rel=1e-3)
    jax.tree.map(partial(np.testing.assert_allclose, atol=2e-5, rtol=1e-3), gradients, expected)


def test_the_choice_to_call_has_its_own_weights_and_is_all_of_a_decision_only_turn(full):
    turns = [TokenizedTurn(np.int32(ids), 2) for ids in ([4, 5, 9, 6], [5, 4, 7, 6])]
    turns.append(TokenizedTurn(np.int32([6, 4, 7]), 2, decision_only=True))

    def plain(logs, _):
        call, words, decision = logs
        tokens = call[1, 9] + call[2, 6] + words[1, 7] + words[2, 6]
        choices = (
            3 * call[1, 9] + 5 * jnp.log1p(-jnp.exp(words[1, 9])) + 6 * jnp.log1p(-jnp.exp(decision[1, 9]))
        )
        return -(tokens + choices) / (4 + 3 + 5 + 6)

    assert_gradients_of(plain, supervised_loss, row_step(turns), *full, call_weight=3, no_call_weight=5)


def largest(values):
    """Its gradient is finite, and wrong, while some of the values are still NaN."""
    return jnp.where(values == values.max(), values, 0).sum()


@pytest.mark.parametrize("joined", [jax.nn.logsumexp, largest])
def test_a_loss_on_whole_sequences_has_the_gradients_of_plain_autodiff(full, joined):
    """The sequences span packs and share a turn, and one reply spans two chunks of logits."""
    turns = [*sample_turns()[:3], TokenizedTurn(np.arange(150, dtype=np.int32), 4)]
    sequences = [turns[:2], turns[1:]]
    assert len(full[0].pack(turns)) > 1

    def loss(batch):
        sums = batch.sum_sequences(batch.log_probs - batch.reference_log_probs + 0.1 * batch.entropy)
        return joined(sums / 100)

    def plain(logs, before):
        def total(turn):
            now, then = (each[turns.index(turn), turn.reply_positions - 1] for each in (logs, before))
            return (now - then)[np.arange(len(now)), turn.reply].sum() - 0.1 * (jnp.exp(now) * now).sum()

        return joined(jnp.array([sum(map(total, each)) for each in sequences]) / 100)

    assert_gradients_of(plain, loss, Step([[TurnSequence(each, ()) for each in sequences]]), *full)


@pytest.mark.parametrize(
    ("loss", "passes"),
    [
        (supervised_loss, lambda packs: packs),
        (
            lambda batch: (-batch.log_probs.mean(where=batch.mask), {"h": batch.entropy.max()}),
            lambda packs: packs,
        ),
        (lambda batch: jnp.log(-batch.log_probs).mean(where=batch.mask), lambda packs: packs),
        (lambda batch: jax.nn.logsumexp(batch.log_probs), lambda packs: 2 * packs - 1),
        (lambda batch: (batch.log_probs - batch.reference_log_probs).sum(), lambda packs: 2 * packs),
    ],
    ids=["supervised", "linear", "each token alone", "all turns together", "with the reference"],
)
def test_a_loss_costs_only_the_forward_passes_that_it_needs(full, monkeypatch, loss, passes):
    (model, tuned), turns, made = full, sample_turns(), []
    forward = model._forward
    monkeypatch.setattr(model, "_forward", lambda *given, **named: made.append(1) or forward(*given, **named))
    objective = Objective(loss, model, load_recipe(None, {"call_weight": 1}), call_token=9)
    for some in turns[:1], turns:
        made.clear()
        objective.gradients(model.devices.replicate(tuned), row_step(some))
        assert len(made) == passes(len(model.pack(some)))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 300), st.lists(st.integers(0, 2), min_size=2, max_size=90)),
        min_size=1,
        max_size=9,
    ),
    st.integers(1, 600),
    st.integers(1, 3),
)
def test_every_target_sees_exactly_its_own_past(shapes, pack_tokens, devices):
    turns = [TokenizedTurn(np.array([7] * shared + own, np.int32), shared + 1) for shared, own in shapes]
    rounds = pack_rounds(turns, pack_tokens, devices)
    assert sorted(id(turn) for packs in rounds for pack in packs for turn in pack.turns) == sorted(
        map(id, turns)
    )
    for packs in rounds:
        layouts = zip(*(np.split(array, devices) for array in joint_layout(packs)), strict=True)
        for pack, (ids, positions, ends, parents) in zip(packs, layouts, strict=True):
            for turn, rows in zip(pack.turns, pack.reply_rows, strict=True):
                for place, row in list(enumerate(rows, turn.start))[:: max(1, len(rows) - 1)]:
                    seen = [j for j in range(row + 1) if row < ends[j]]
                    assert ids[seen].tolist() == turn.ids[:place].tolist()
                    assert positions[seen].tolist() == list(range(place))
                    assert parents[seen[1:]].tolist() == seen[:-1]


def test_a_pack_ends_early_where_that_saves_repeating_a_catalogue():
    def on_catalogue(token, size, rows):
        return [TokenizedTurn(np.array([token] * size + [row] * 50, np.int32), size) for row in range(rows)]

    rounds = pack_rounds([*on_catalogue(20, 300, 4), *on_catalogue(21, 900, 12)], 1600, 1)
    assert [len(pack.turns) for [pack] in rounds] == [4, 12]


def test_an_epoch_has_each_row_once_and_keeps_catalogues_together():
    groups = [list(range(9)), list(range(9, 17)), [17, 18], [19, 20]]
    order = batches(groups, 4, seed=0)
    first, second = ([next(order) for _ in range(6)] for _ in range(2))
    assert sorted(row for batch in first for row in batch) == list(range(21))
    assert sorted(map(len, first)) == [3, 3, 3, 4, 4, 4]
    assert sum(any(set(batch) <= set(group) for group in groups) for batch in first) == 5
    assert first != second
