"""Which rows are held out, and which are not trained on at all."""

import random

import pytest
from tuning_support import LAMP, QUICK, lamp_rows, write_rows

import needle
from needle.agent.chat.chat_format import load_chat_format
from needle.training.data import read_examples
from needle.training.data.families import families
from needle.training.synthesis.offline import KINDS
from needle.training.tuning.pairs import read_pairs
from needle.training.tuning.recipe import load_recipe
from needle.training.tuning.row_source import RowSource
from needle.training.tuning.rows import TurnTokenizer, read_rows, read_split


def split_of(rows, read=read_rows, **recipe):
    return read_split(rows, None, read, load_recipe(None, recipe))


def without(key, rows):
    return [{name: value for name, value in row.items() if name != key} for row in rows]


@pytest.fixture(scope="module")
def sources():
    """They have no ids, so their derived rows name them by number."""
    return [row.conversation.to_row() for row in read_examples("example:train")][:60]


@pytest.fixture(scope="module")
def derived(sources):
    first = needle.synth(sources)
    return first + needle.synth(first, kinds="values,negated")


@pytest.mark.parametrize("order", ["appended", "prepended", "shuffled", "alone"])
@pytest.mark.parametrize("is_released", [False, True])
def test_a_row_and_all_that_derive_from_it_are_on_one_side(sources, derived, order, is_released):
    new = without("derived_from", derived) if is_released else derived
    own, made = list(enumerate(sources, 1)), [(int(row["id"].split("/")[0]), row) for row in new]
    numbered = {"prepended": made + own, "alone": made}.get(order, own + made)
    if order == "shuffled":
        random.Random(0).shuffle(numbered)
    for seed in range(3):
        split = split_of([row for _, row in numbered], seed=seed, held_out=0.3)
        train, scored = (
            {numbered[int(row.where.split(":")[1]) - 1][0] for row in part}
            for part in (split.train, split.held_out)
        )
        assert not train & scored and len(split.held_out) > 0.25 * len(numbered)


def test_only_the_number_or_only_derived_from_is_enough(sources):
    made = needle.synth(sources, kinds="values,negated")
    for rows, new in (sources, without("derived_from", made)), (sources[::-1], without("id", made)):
        found = families(read_rows(rows + new))
        family = {index: number for number, members in enumerate(found) for index in members}
        for index, row in enumerate(made, len(rows)):
            assert family[index] == family[rows.index(sources[int(row["id"].split("/")[0]) - 1])]


def test_the_id_of_every_kind_leads_to_its_source():
    source, *rows = lamp_rows(len(KINDS) + 2)
    named = [row | {"id": f"a/b/{kind}-12"} for row, kind in zip(rows, [*KINDS, "page"], strict=True)]
    assert list(map(len, families(read_rows([*named, source | {"id": "a/b"}])))) == [len(KINDS) + 1, 1]


def test_a_conversation_stays_with_its_beginning():
    def chat(*texts):
        turns = [({"role": "user", "content": t}, {"role": "assistant", "content": "ok"}) for t in texts]
        return {"tools": [LAMP], "messages": [message for turn in turns for message in turn]}

    rows = [chat("hi", "a"), chat("hi", "b"), chat("Hi", "a", "c")]
    assert families(read_rows(rows)) == [[0, 2], [1]]


def test_episodes_of_one_task_stay_together_and_failed_ones_are_left_out():
    rows = [
        row | {"task": str(number // 4), "reward": 1, "success": number % 4 > 0}
        for number, row in enumerate(lamp_rows(40))
    ]
    split = split_of(rows, held_out=0.2)
    assert (len(split.train), len(split.held_out), split.failed_episodes) == (24, 6, 10)
    assert len({row.labels["task"] for row in split.held_out}) == 2
    sources = {int(row["id"].split("/")[0]) for row in needle.synth(rows, kinds="renamed")}
    assert sources and all(rows[number - 1]["success"] for number in sources)
    with pytest.raises(needle.NeedleError, match="10 of its 10 rows are failed episodes"):
        split_of(without("reward", rows[::4]))
    others = [row | {"task": "lamps", "derived_from": [1]} for row in lamp_rows(40)]
    assert len(split_of(others).held_out) == 4


def test_pairs_stay_with_their_source():
    pairs = [
        {"id": f"p{n // 2}" + "/values-1" * (n % 2), "prompt": f"q{n}", "chosen": "a", "rejected": "b"}
        for n in range(20)
    ]
    first, second = split_of([pair | {"tools": [LAMP]} for pair in pairs], read_pairs).held_out
    assert second.id == f"{first.id}/values-1"


def test_a_variant_is_never_a_held_out_request(tiny_weights):
    parameters = {"type": "object", "properties": {"colour": {"enum": ["red", "green", "blue"]}}}
    red, green = read_rows(
        {"tools": [{"name": "paint", "parameters": parameters}], "query": f"Paint it {colour}"}
        | {"answers": [{"name": "paint", "arguments": {"colour": colour}}]}
        for colour in ("red", "green")
    )
    chat, recipe = load_chat_format(tiny_weights), load_recipe(None, {"variants": 8, "kl_weight": 0})
    turns = RowSource([red], TurnTokenizer(chat, 999), recipe, None, [green]).step(0, {}).turns
    replies = "".join(chat.tokenizer.decode(turn.reply) for turn in turns)
    assert "blue" in replies and "green" not in replies


def test_the_run_lists_the_held_out_ids_and_counts_failed_episodes(tiny_weights, tmp_path):
    rows = [row | {"id": f"r{n}", "reward": 0, "success": n > 1} for n, row in enumerate(lamp_rows(12))]
    options = QUICK | {"steps": 1, "held_out": 0.2, "weights": tiny_weights}
    needle.finetune(write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "run", **options)
    run = needle.load_training(tmp_path / "run")
    assert run.held_out == [row.id for row in split_of(rows, held_out=0.2).held_out] != []
    assert "lora: 8 rows" in str(run) and "left out: 2 failed episodes" in str(run)
