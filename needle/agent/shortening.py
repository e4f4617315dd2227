"""Makes text and JSON values fit a number of characters, with a note wherever something is left out."""

import json
import re
from typing import Any

NOTE_KEY = "..."  # in an object, the note is the value of this key
_CUT = " [... {:,} characters left out ...] "
_EARLIER_CUT = re.compile(r" \[\.\.\. (\d[\d,]{0,15}) characters left out \.\.\.\] ")
_EARLIER_NOTE = re.compile(r"\[\.\.\. \d+ more left out, (\d{1,20}) in total \.\.\.\]")
_USEFUL_CHARS = 200  # a field that is cut to less says too little


def note(kept: int, total: int) -> str:
    """The last entry of a list or an object that has lost its other entries."""
    return f"[... {total - kept} more left out, {total} in total ...]"


def noted_total(text: str) -> int | None:
    """How many entries there were, if `text` has the note of a collection that lost some."""
    return int(found[1]) if (found := _EARLIER_NOTE.search(text)) else None


def excerpt(text: str, limit: int) -> str:
    """`text` if it fits in `limit` characters, and otherwise its head and tail around a note of the cut."""
    if len(text) <= limit:
        return text
    # If the text was cut before, the new count includes the characters that were left out then.
    length = len(text) + sum(
        int(cut[1].replace(",", "")) - len(cut[0]) for cut in _EARLIER_CUT.finditer(text)
    )
    kept = max(limit - len(_CUT.format(length)), 0)
    head, tail = text[: kept - kept // 4], text[len(text) - kept // 4 :]
    # A line is often a record, so lines stay whole unless that would waste half of the room.
    head = head[: head.rfind("\n", len(head) // 2) + 1] or head
    tail = tail[max(tail.find("\n", 0, len(tail) // 2), 0) :]
    return head + _CUT.format(length - len(head) - len(tail)) + tail


def fitted(value: Any, limit: int) -> Any:
    """`value` itself if its JSON fits in `limit` characters, and otherwise a shorter value.

    A collection loses whole entries from its end, and a record keeps its fields and shortens the longest.
    Under a limit too small for the notes themselves, the value is still too long.
    """
    if _size(value) <= limit or not isinstance(value, str | list | dict) or not value:
        return value
    if isinstance(value, str):
        room = limit
        while (size := _size(short := excerpt(value, room))) > limit and room > 0:
            room = room * limit // size  # quotes and escapes take room too
        return short
    entries, total = _entries(value)
    share = _fair_share(entries, limit) if total == len(entries) and _is_record(value) else 0
    if share >= max(min(_USEFUL_CHARS, limit // 4), len(note(0, total)) + 16):
        entries = [(key, fitted(item, share)) for key, item in entries]
    else:
        entries = _leading(entries, total, limit)
    return dict(entries) if isinstance(value, dict) else [item for _, item in entries]


_Entry = tuple[str | None, Any]  # the items of a list have no key


def _entries(value: list[Any] | dict[str, Any]) -> tuple[list[_Entry], int]:
    """The entries without any note from an earlier cut, and how many there were at first."""
    entries: list[_Entry] = [*value.items()] if isinstance(value, dict) else [(None, item) for item in value]
    last = entries[-1][1]
    if len(entries) > 1 and isinstance(last, str) and (earlier := _EARLIER_NOTE.fullmatch(last)):
        return entries[:-1], int(earlier[1])
    return entries, len(entries)


def _is_record(value: list[Any] | dict[str, Any]) -> bool:
    """Whether the entries play different parts, as in `(rows, count)`, and are not many of one kind."""
    if isinstance(value, list):
        return len(set(map(type, value))) == len(value)
    first, *others = value.values()
    if not others or not all(isinstance(item, dict) for item in value.values()):
        return True
    return not all(2 * len(item.keys() & first.keys()) > len(first) for item in others)


def _fair_share(entries: list[_Entry], limit: int) -> int:
    """The size to which the long values must be cut, if the short ones stay whole."""
    room = limit - sum(_overhead(key) for key, _ in entries)
    sizes = sorted((_size(item) for _, item in entries), reverse=True)
    while len(sizes) > 1 and sizes[-1] * len(sizes) <= room:
        room -= sizes.pop()
    return room // len(sizes)


def _leading(entries: list[_Entry], total: int, limit: int) -> list[_Entry]:
    note_key = None if entries[0][0] is None else NOTE_KEY
    room = limit - _overhead(note_key) - _size(note(0, total))
    kept: list[_Entry] = []
    for key, item in entries:
        room -= _overhead(key)
        if (size := _size(item)) > room:
            # An entry is cut inside only if it could never be shown whole, and little else would be shown.
            if not kept or (size > limit and room > limit // 2):
                kept.append((key, fitted(item, max(room, 0))))
            break
        kept.append((key, item))
        room -= size
    return kept if len(kept) == total else [*kept, (note_key, note(len(kept), total))]


def _overhead(key: str | None) -> int:
    """Each entry pays for a comma and a space, and the last one for the brackets instead."""
    return 2 if key is None else _size(key) + 4


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False))
