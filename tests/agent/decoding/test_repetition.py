import pytest

from needle.agent.decoding.repetition import RepetitionCheck
from needle.model.tokenizer import load_tokenizer


@pytest.mark.parametrize(("limit", "stopped_at"), [(100, 64), (256, 128), (1_024, 512), (16_384, 512)])
def test_a_loop_is_stopped_soon_however_high_the_limit(tiny_weights, limit, stopped_at):
    tokenizer = load_tokenizer(tiny_weights)
    repeats = RepetitionCheck(tokenizer, tokenizer.encode("go"), limit)
    loop = tokenizer.encode("so, ") * limit
    assert next(length for length in range(1, limit) if repeats(loop[:length])) == stopped_at
