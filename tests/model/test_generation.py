from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import needle.model
from needle.errors import ContextError
from needle.model.engine import batching as engine_module
from needle.model.engine.batching import Engine
from needle.model.engine.cache import PrefixStore
from needle.model.engine.draft_length import DraftPolicy
from needle.model.engine.request import GREEDY, Guess, Request, Sampling
from needle.model.engine.sampling import choose
from needle.model.run import batch_generate, decode, generate, stream_generate


@pytest.fixture(scope="module")
def loaded(tiny_weights):
    return needle.model.load(tiny_weights, dtype="float32")


def new_engine(loaded, **options):
    """With no stop token, every output has its full length."""
    return Engine(loaded[0].config, loaded[1], (), **options)


def finished(engine, requests, sampling=GREEDY, **options):
    requests = [replace(request, sampling=sampling) for request in requests]
    done = [generation for generation in engine.stream(requests, **options) if generation.finished]
    return sorted(done, key=lambda generation: generation.index)


def prompt(length, seed=0):
    return np.random.default_rng(seed).integers(4, 400, length).tolist()


@pytest.mark.parametrize("length", [1, 70, 600])
def test_cached_equals_uncached(loaded, length):
    [generation] = finished(new_engine(loaded), [Request(prompt(length), 10)])
    logits = jax.jit(loaded[0].__call__)(np.array([prompt(length) + generation.ids]))[0, length - 1 : -1]
    shares = np.asarray(jax.nn.softmax(logits))
    assert generation.ids == shares.argmax(-1).tolist()
    np.testing.assert_allclose([token.probability for token in generation.output], shares.max(-1), rtol=1e-3)
    entropies = -(shares * np.log(shares)).sum(-1)
    np.testing.assert_allclose([token.entropy for token in generation.output], entropies, rtol=1e-3)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(seed=st.integers(0, 99), temperature=st.sampled_from([0.0, 0.7, 2.0]), stop=st.integers(0, 12))
def test_the_engine_chooses_the_tokens_of_the_plain_loop(loaded, seed, temperature, stop):
    ids, engine = prompt(9, seed), new_engine(loaded)
    [whole] = finished(engine, [Request(ids, 12, seed)], Sampling(temperature))
    engine.stop_ids = ([*whole.ids, -1][stop],)
    [expected] = finished(engine, [Request(ids, 12, seed)], Sampling(temperature))
    output, count = decode(loaded[0], np.array(ids), 12, engine.stop_ids, temperature, seed)
    assert output.tolist()[:count] == expected.ids


@pytest.mark.parametrize("temperature", [0.0, 0.9])
def test_batch_equals_single(loaded, temperature):
    shared = prompt(300)
    prompts = [prompt(3), [*shared, 5], prompt(90, 1), [*shared, 6, 7], shared, shared, prompt(1, 2)]
    batch = batch_generate(*loaded, prompts, 12, temperature=temperature, seed=5, batch_size=4)
    assert batch == [generate(*loaded, p, 12, temperature, 5 + i) for i, p in enumerate(prompts)]
    assert len(set(batch)) > 4


def test_each_request_of_a_batch_has_its_own_sampling(loaded):
    samplings = [GREEDY, Sampling(1.0), Sampling(2.0, top_k=3), Sampling(0.7, top_p=0.5)]
    requests = [Request(prompt(9), 8, 1, sampling) for sampling in samplings]
    together = {g.index: g.ids for g in new_engine(loaded).stream(requests)}
    assert together == {
        i: finished(new_engine(loaded), [r], r.sampling)[0].ids for i, r in enumerate(requests)
    }
    assert len({tuple(ids) for ids in together.values()}) == 4


class PartlyRightDrafter:
    def __init__(self, truth, wrong):
        self.truth, self.wrong = truth, wrong

    def guess(self, output, allowed):
        return Guess((self.truth[len(output)] + (len(output) in self.wrong)) % 400, 0.99)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(wrong=st.sets(st.integers(0, 19), max_size=6), temperature=st.sampled_from([0.0, 1.0]))
def test_drafts_save_steps_and_never_change_the_output(loaded, wrong, temperature):
    sampling = Sampling(temperature)
    [plain] = finished(new_engine(loaded), [Request(prompt(9), 20, seed=3)], sampling)
    request = Request(prompt(9), 20, seed=3, drafter=PartlyRightDrafter(plain.ids, wrong))
    # With the real costs, two short steps can be cheaper than one long one, so a right draft may be split.
    with mock.patch("needle.model.engine.draft_length._step_costs", return_value=[1.0] * 257):
        [drafted] = finished(new_engine(loaded), [request], sampling)
    assert drafted.ids == plain.ids
    assert drafted.steps <= len(wrong) + 1 + sum(token >= 400 for token in plain.ids) < plain.steps


def test_a_draft_is_verified_as_far_as_it_is_likely_to_save_a_step():
    alone = DraftPolicy("bfloat16", requests=1)
    assert alone.length(1, [1.0] * 15) == 15
    assert alone.length(1, [0.01] + [1.0] * 14) == 0
    assert alone.length(1, [1.0] * 7 + [0.05] + [1.0] * 20) == 7
    assert alone.length(17, [0.2] * 15) == 15  # these rows would be padding anyway


def test_running_ahead_gives_the_same_tokens_with_few_reads_from_the_device(loaded, monkeypatch):
    requests = [Request(prompt(5 + i, i), 40 - 9 * i, seed=i) for i in range(3)]
    expected = [g.ids for g in finished(new_engine(loaded, run_ahead=False), requests, Sampling(1.0))]
    engine = new_engine(loaded, run_ahead=True)
    assert sum(g.index == 0 for g in engine.stream(requests)) <= 6
    assert [g.ids for g in finished(engine, requests, Sampling(1.0))] == expected

    engine.stop_ids = (stop := expected[0][7],)
    assert finished(engine, requests, Sampling(1.0))[0].ids == expected[0][: expected[0].index(stop)]


@pytest.fixture
def fed(monkeypatch):
    """How many tokens each forward pass took."""
    counts, forward = [], engine_module.hidden_states

    def counting(config, params, ids, spans, *more, **options):
        counts.append(sum(span.length for span in spans))
        return forward(config, params, ids, spans, *more, **options)

    monkeypatch.setattr(engine_module, "hidden_states", counting)
    return counts


def test_a_shared_prefix_is_computed_once_in_a_batch_and_kept_for_later(loaded, fed):
    engine, shared = new_engine(loaded), prompt(600)
    finished(engine, [Request([*shared, token], 1) for token in range(10)])
    assert sum(fed) == 610
    finished(engine, [Request(prompt(40, 1), 1)])
    fed.clear()
    [reused] = finished(engine, [Request([*shared[:500], 7, 8], 5)])
    assert fed[0] == 2
    assert reused.ids == finished(new_engine(loaded), [reused.request])[0].ids


def test_a_later_turn_or_a_new_ending_continues_a_finished_branch_of_its_batch(loaded, fed):
    batch, shared = new_engine(loaded).batch(), prompt(300)

    def run(*requests):
        generations = []
        for request in requests:
            while not batch.has_room(request):
                batch.step()
            generations.append(batch.add(request))
        while batch.active:
            batch.step()
        return generations

    _, branch = run(Request(shared + prompt(20, 1), 30), Request(shared + prompt(40, 2), 6))
    later = Request([*branch.request.prompt, *branch.ids, 7, 8], 1)
    ending = replace(branch.request, first_output=branch.ids[:4])
    fed.clear()
    continued, repeated = run(later, ending)
    assert fed == [3 + 1, 1] and repeated.ids == branch.ids
    assert continued.ids == finished(new_engine(loaded), [later])[0].ids


@pytest.mark.parametrize("run_ahead", [False, True])
def test_branches_of_several_prefixes_decode_as_they_do_alone(loaded, run_ahead):
    first, second = prompt(260), prompt(330, 1)
    tails = [prompt(length, length) for length in (3, 90, 140, 1)]
    prompts = [first + tails[0], first + tails[1], first + tails[1] + tails[2], first[:200] + tails[3]]
    prompts += [second + tail for tail in tails] + [first + tails[2], prompt(9)]
    requests = [Request(ids, 6 + index) for index, ids in enumerate(prompts)]
    together = finished(new_engine(loaded, run_ahead=run_ahead), requests)
    for generation, request in zip(together, requests, strict=True):
        [alone] = finished(new_engine(loaded), [request])
        numbers = ([token[:-1] for token in each.output] for each in (generation, alone))  # not alternatives
        np.testing.assert_allclose(*numbers, rtol=2e-3, atol=1e-6)


def test_memory_stays_flat_over_a_thousand_turns(loaded):
    engine = new_engine(loaded, prefixes=PrefixStore(2**20))
    sizes = []
    for turn in range(1000):
        finished(engine, [Request(prompt(6, turn), 1)])
        if turn in (100, 999):
            sizes.append(sum(array.nbytes for array in jax.live_arrays()))
    assert engine.prefixes.nbytes <= 2**20
    assert sizes[1] <= sizes[0]


def test_a_long_mixed_workload_stops_compiling(loaded):
    compiled = []

    def listen(event, duration, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    def workload(seed):
        rng, engine = np.random.default_rng(seed), new_engine(loaded)
        for _ in range(40):
            sizes = rng.integers(1, 500, rng.choice([1, 1, 1, 6]))
            finished(engine, [Request(prompt(size, size), int(rng.integers(1, 6))) for size in sizes])

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        workload(0)
        workload(1)
        first = len(compiled)
        workload(2)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 0 < first < 140  # for some 180 prompts of up to 500 tokens
    assert len(compiled) - first < 20  # rare pairs of sizes


def test_threads_on_one_engine_answer_as_one_thread_does(loaded):
    requests = [Request(prompt(60) + prompt(4, i), 10) for i in range(12)]
    engine = new_engine(loaded)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda request: finished(engine, [request])[0].ids, requests))
    assert together == [finished(new_engine(loaded), [request])[0].ids for request in requests]


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(1.0), [0.5, 0.3, 0.15, 0.05]),
        (Sampling(0.5), np.array([0.25, 0.09, 0.0225, 0.0025]) / 0.365),
        (Sampling(1.0, top_k=2), [0.625, 0.375, 0, 0]),
        (Sampling(1.0, top_p=0.9), np.array([0.5, 0.3, 0.15, 0]) / 0.95),
        (Sampling(1.0, top_k=1), [1, 0, 0, 0]),
    ],
)
def test_sampling_has_the_right_distribution(sampling, expected):
    rows = 4000
    logits = np.tile(np.log(np.float32([0.5, 0.3, 0.15, 0.05])), (rows, 1))
    zeros = np.zeros(rows, np.int32)
    tokens = choose(
        logits, None, np.full((rows, 1), 15, np.uint32), zeros, zeros, np.arange(rows), [sampling] * rows
    ).token
    counts = Counter(tokens.tolist())
    np.testing.assert_allclose([counts[token] / rows for token in range(4)], expected, atol=0.025)
    assert all(expected[token] > 0 for token in counts)


def test_streaming_and_signals_agree_with_generate(loaded):
    text = generate(*loaded, "What is the weather", 30, 1.0, 2)
    pieces = list(stream_generate(*loaded, "What is the weather", 30, 1.0, 2))
    signals = generate(*loaded, "What is the weather", 30, 1.0, 2, return_signals=True)
    assert "".join(pieces) == signals["text"] == text != generate(*loaded, "What is the weather", 30, 1.0, 3)
    assert len(pieces) > 1
    assert len(signals["token_ids"]) == len(signals["probabilities"]) == len(signals["entropies"])


def test_a_logits_processor_steers_the_choice_and_not_the_signals(loaded):
    def count_up(output, logits):
        return np.where(np.arange(len(logits)) == 10 + len(output) % 3, 0, -np.inf)

    signals = generate(*loaded, [10, 11, 12] * 4, 8, logits_processor=count_up, return_signals=True)
    assert signals["token_ids"] == [10, 11, 12, 10, 11, 12, 10, 11]
    assert max(signals["probabilities"]) < 0.5
    with pytest.raises(ValueError, match="logits_processor must return 410 logits"):
        generate(*loaded, "a", logits_processor=lambda output, logits: None)


def test_bad_requests_name_their_cause(loaded):
    assert batch_generate(*loaded, []) == []
    for arguments, error, cause in [
        (("",), ValueError, "empty"),
        (([999],), ValueError, "vocabulary"),
        (("a", 0), ValueError, "max_new_tokens"),
        (("a", 5, -1.0), ValueError, "temperature"),
        ((prompt(4090), 10), ContextError, "4096"),
    ]:
        with pytest.raises(error, match=cause):
            generate(*loaded, *arguments)
    with pytest.raises(TypeError, match="list"):
        batch_generate(*loaded, "one prompt")
