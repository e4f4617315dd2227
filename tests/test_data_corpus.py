from needle.training.data import read_examples

CALLING = {"single", "parallel", "chain", "recovery", "follow_up"}
DECLINING = {"no_tool", "negated", "out_of_range", "missing_value"}


def test_every_row_is_valid_and_the_held_out_part_stands_apart():
    train, held_out = (list(read_examples(f"corpus:{part}")) for part in ("train", "held_out"))
    for row in train + held_out:
        assert row.category in (CALLING if any(m.calls for m in row.conversation.messages) else DECLINING), (
            row.where
        )
    seen, unseen = (
        {row.conversation.messages[0].content.casefold() for row in part} for part in (train, held_out)
    )
    assert (len(train), len(held_out)) == (3112, 420)
    assert not seen & unseen
