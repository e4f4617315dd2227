import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from needle.agent.results import excerpt, result_text, shortened, within_tokens

TASKS = [{"id": number, "title": f"task {number} " * 20, "tags": ["a", "b"]} for number in range(24)]


def assert_whole_records(shown):
    *records, note = shown
    assert records and records == TASKS[: len(records)]
    assert note == f"[... {24 - len(records)} more left out, 24 in total ...]"


@pytest.mark.parametrize("limits", [[4000], [4000, 1500, 700]])
@pytest.mark.parametrize(
    ("value", "path"),
    [
        (TASKS, []),
        (json.dumps(TASKS, indent=2), []),
        ({"tasks": TASKS, "next": "page 2"}, ["tasks"]),
        ({"user": {"id": 1}, "data": {"rows": TASKS}}, ["data", "rows"]),
        ({"open": TASKS, "done": TASKS}, ["done"]),
        ([TASKS, 24], [0]),
    ],
)
def test_a_list_loses_whole_records_however_often_it_is_cut(value, path, limits):
    text = value
    for limit in limits:
        text = result_text(text, limit)
        assert len(text) <= limit
    shown = json.loads(text)
    if path:
        assert len(shown) == len(value)
    for step in path:
        shown = shown[step]
    assert_whole_records(shown)


def test_a_limit_of_tokens_drops_whole_records_too():
    assert_whole_records(json.loads(within_tokens(result_text(TASKS), 500, lambda text: len(text) // 2)))


@pytest.mark.parametrize(
    "value", [{f"t{task['id']}": task for task in TASKS}, dict.fromkeys(map(str, range(999)), 5)]
)
def test_an_object_of_many_entries_loses_whole_entries(value):
    *entries, (key, note) = json.loads(result_text(result_text(value), 1000)).items()
    assert entries == list(value.items())[: len(entries)]
    assert (key, note) == (
        "...",
        f"[... {len(value) - len(entries)} more left out, {len(value)} in total ...]",
    )


def test_a_record_that_cannot_fit_keeps_its_short_fields():
    first, note = json.loads(result_text([{"body": "word\n" * 5000, "id": 7}] * 2))
    assert first["id"] == 7 and "characters left out" in first["body"]
    assert note == "[... 1 more left out, 2 in total ...]"


def test_text_loses_whole_lines():
    lines = [f"{number},row {number}" for number in range(2000)]
    [note] = set(excerpt("\n".join(lines)).splitlines()) - set(lines)
    assert note.strip().startswith("[...") and note.strip().endswith("...]")


def test_json_that_fits_without_its_indentation_is_whole():
    assert shortened(json.dumps(TASKS[:2], indent=40), 600) == (TASKS[:2], False)


LEAVES = st.none() | st.integers() | st.text(max_size=5).map(lambda text: text * 60)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=40
)


@settings(derandomize=True, deadline=None)
@given(VALUES, st.integers(100, 1500))
def test_any_result_fits_and_any_loss_is_reported(value, limit):
    shown, is_shortened = shortened(value, limit)
    assert len(result_text(shown, 10**9)) <= limit
    assert is_shortened == (shown != value)
    assert not is_shortened or "left out" in json.dumps(shown)
