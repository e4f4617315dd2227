"""A building's key cabinet, to try: needle teach --tools examples/keys.py --out runs/app"""

from typing import Literal

import needle

_KEYS = {
    number: {"key_id": number, "door": door, "floor": floor, "holder": holder, "copies": copies}
    for number, door, floor, holder, copies in [
        (11, "boiler room", "basement", "caretaker", 2),
        (12, "bicycle shed", "basement", None, 6),
        (21, "front entrance", "ground", "reception", 9),
        (22, "post room", "ground", None, 3),
        (23, "loading bay", "ground", "cleaners", 4),
        (31, "server cupboard", "upstairs", None, 1),
        (32, "roof terrace", "upstairs", "caretaker", 2),
        (33, "archive", "upstairs", None, 5),
    ]
}


@needle.tool(read_only=True)
def list_keys(floor: Literal["basement", "ground", "upstairs"] | None = None):
    """List the keys, each with its door and its holder."""
    return [key for key in _KEYS.values() if floor in (None, key["floor"])]


@needle.tool
def lend_key(key_id: int, holder: str):
    """Hand a key to somebody."""
    _KEYS[key_id]["holder"] = holder
    return _KEYS[key_id]


@needle.tool
def return_key(key_id: int):
    """Put a key back in the cabinet."""
    _KEYS[key_id]["holder"] = None
    return _KEYS[key_id]


@needle.tool
def order_copies(key_id: int, count: int):
    """Have more copies of a key cut."""
    _KEYS[key_id]["copies"] += count
    return _KEYS[key_id]
