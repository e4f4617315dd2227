"""Adapters that the engine applies per request, and prompts that share its steps."""

from itertools import combinations

import numpy as np
import pytest

from needle.agent.loaded_model import shared_model
from needle.model.engine.batching import Engine
from needle.model.engine.cache import KVCache, PrefixStore
from needle.model.engine.request import Request
from needle.model.engine.unmerged import UnmergedAdapter
from needle.model.files.adapter import Factors, merged, write_adapter
from needle.model.files.hub import locate
from needle.model.files.loading import load_params
from needle.model.files.names import modules


@pytest.fixture(scope="module")
def loaded(tiny_weights):
    return load_params(locate(tiny_weights), dtype="float32")


def random_adapter(config, seed, wanted):
    rng = np.random.default_rng(seed)
    draw = lambda *shape: rng.normal(0, 0.2, shape).astype(np.float32)  # noqa: E731
    return {
        name: Factors(
            draw(seed + 2, module.leaves["weight"].shape[1]), draw(rows.stop - rows.start, seed + 2), 1.5
        )
        for module in modules(config)
        for name, rows in module.parts
        if module.layer is not None and module.leaves["weight"].ndim == 2 and wanted in name
    }


def prompt(length, seed=0):
    return np.random.default_rng(seed).integers(4, 400, length).tolist()


def decoded(engine, requests):
    done = sorted((g for g in engine.stream(requests) if g.finished), key=lambda g: g.index)
    return [(g.ids, pytest.approx([token.probability for token in g.output], rel=2e-3)) for g in done]


def test_a_mixed_batch_equals_each_merged_model_alone(loaded):
    config, params = loaded
    adapters = [
        {},
        *(random_adapter(config, seed, part) for seed, part in enumerate(["", "1.self_attn.v_proj"])),
    ]
    unmerged = [None, *(UnmergedAdapter(adapter, config) for adapter in adapters[1:])]
    prompts = [prompt(220), [*prompt(220), 5]]
    engine = Engine(config, params, ())
    requests = [Request(ids, 6, adapter=adapter) for adapter in unmerged for ids in prompts]
    expected = [
        (generation.ids, [token.probability for token in generation.output])
        for adapter in adapters
        for ids in prompts
        for generation in [*Engine(config, merged(params, config, adapter), ()).stream([Request(ids, 6)])][
            -1:
        ]
    ]
    for first, second in combinations(expected[::2], 2):
        assert first[1] != pytest.approx(second[1], rel=2e-2)
    for _ in "computed", "from stored prefixes":
        assert decoded(engine, requests) == expected


def test_adapters_share_the_budget_of_a_store_and_not_its_caches(loaded):
    first, second, third = caches = [KVCache.empty(loaded[0], 9) for _ in range(3)]
    store = PrefixStore(2 * first.nbytes)
    for cache, adapter in zip(caches, "abc", strict=True):
        cache.tokens += prompt(9)
        store.add(cache, adapter)
    assert [store.closest(prompt(9), adapter) for adapter in "abc"] == [None, second, third]


def test_a_new_adapter_converts_nothing(loaded, tiny_weights, tmp_path, monkeypatch):
    base = shared_model(tiny_weights, None)
    monkeypatch.setattr("needle.model.files.loading.load_params", None)
    write_adapter(tmp_path, random_adapter(loaded[0], 0, "q_proj"), str(tiny_weights), None)
    model = shared_model(tmp_path, None)
    assert model.engine is base.engine and model.format is base.format and model.adapter.blocks


def test_a_short_prompt_passes_a_long_one_without_starving_it(loaded):
    batch = Engine(*loaded, ()).batch()
    long = batch.add(Request(prompt(1000), 1))
    for seed in range(1, 4):
        before, short = len(long.cache.tokens), Request(prompt(150, seed), 1)
        assert batch.has_room(short)
        assert [batch.add(short)] == batch.step()
        assert len(long.cache.tokens) > before and not long.finished


def test_watched_tokens_count_together(loaded):
    def first_token(**options):
        return next(Engine(*loaded, ()).stream([Request(prompt(9), 1, **options)])).output[0]

    best = first_token()
    assert best.watched == 0
    assert first_token(watch=(best.id, best.rival)).watched == pytest.approx(
        best.probability + best.rival_probability
    )


def test_the_rival_is_the_second_likeliest_token(loaded):
    *_, generation = Engine(*loaded, ()).stream([Request(prompt(9), 4, alternatives=2)])
    for token in generation.output:
        assert (token.rival, np.log(token.rival_probability)) == pytest.approx(
            token.alternatives[1], abs=1e-4
        )
