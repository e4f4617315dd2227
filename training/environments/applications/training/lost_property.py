"""A railway station's lost property office (model-written)."""

from typing import Any, Literal

Shelf = Literal["A", "B", "C", "safe"]
COLUMNS = ("tag", "what", "where", "found", "shelf", "state", "note")
# fmt: off
ITEMS = [
    ("3fa1", "black umbrella", "platform 2", "2026-08-03", "A", "held", ""),
    ("b7c2", "black umbrella", "cafe", "2026-09-14", "A", "held", "one bent rib"),
    ("90de", "red umbrella", "cafe", "2026-09-20", "B", "held", ""),
    ("5c08", "envelope marked Do not bend", "ticket hall", "2026-09-18", "B", "held", ""),
    ("e41b", "envelope marked Open immediately", "taxi rank", "2026-09-02", "B", "held", ""),
    ("27af", "brown wallet", "platform 1", "2026-09-21", "safe", "held", "initials RM"),
    ("d963", "brown wallet", "car park", "2026-09-09", "C", "held", ""),
    ("a150", "book: Never Let Me Go", "waiting room", "2026-06-11", "C", "held", ""),
    ("6be4", "mug: Hands Off", "waiting room", "2026-07-25", "C", "held", "chipped"),
    ("c72d", "grey rucksack", "platform 2", "2026-09-05", "A", "collected", ""),
    ("18f9", "grey rucksack", "footbridge", "2026-09-22", "A", "held", ""),
    ("f3b5", "keys, fob says Return to Reception", "lift", "2026-09-16", "B", "held", ""),
    ("4d7c", "mobile phone", "lift", "2026-09-23", "safe", "held", "cracked screen"),
    ("82ea", "teddy bear", "footbridge", "2026-05-30", "C", "held", ""),
]
# fmt: on


class LostProperty:
    def __init__(self) -> None:
        self.items: dict[str, dict[str, Any]] = {r[0]: dict(zip(COLUMNS, r, strict=True)) for r in ITEMS}

    def _item(self, tag: str) -> dict[str, Any]:
        if tag not in self.items:
            raise LookupError(f"unknown tag {tag}; try item_search")
        return self.items[tag]

    def _held(self, tag: str) -> dict[str, Any]:
        item = self._item(tag)
        if item["state"] != "held":
            raise ValueError(f"{tag} was already {item['state']}")
        return item

    def _lines(self, items: list[dict[str, Any]]) -> str:
        line = "{what} ({where}, {found}) {state}, shelf {shelf}, tag {tag}"
        return "\n".join(line.format(**item) for item in items) or "nothing"

    def item_log(self, what: str, where: str, shelf: Shelf = "A") -> str:
        """book in a find"""
        tag = f"{0x7A00 + 13 * len(self.items):x}"
        self.items[tag] = dict(zip(COLUMNS, (tag, what, where, "new", shelf, "held", ""), strict=True))
        return f"tag {tag}"

    def item_show(self, tag: str) -> dict[str, Any]:
        """everything on one tag, with its note"""
        return dict(self._item(tag))

    def item_release(self, tag: str, owner: str) -> str:
        """hand over to the named owner"""
        self._held(tag).update(state="collected", owner=owner)
        return "ok"

    def item_donate(self, tag: str) -> str:
        """give to charity"""
        item = self._held(tag)
        if item["shelf"] == "safe":
            raise ValueError("items in the safe cannot be donated")
        item["state"] = "donated"
        return "ok"

    def item_search(self, text: str) -> str:
        """match the description or the place found"""
        items = self.items.values()
        return self._lines([i for i in items if text.lower() in f"{i['what']} {i['where']}".lower()])

    def item_move(self, tag: str, shelf: Shelf) -> str:
        """store elsewhere"""
        self._held(tag)["shelf"] = shelf
        return "ok"

    def item_note(self, tag: str, note: str) -> str:
        """write its note"""
        self._item(tag)["note"] = note
        return "ok"

    def item_keep(self, tag: str, until: str) -> str:
        """reserve until YYYY-MM-DD"""
        self._held(tag)["until"] = until
        return "ok"

    def shelf_list(self, shelf: Shelf) -> str:
        """what a shelf holds now"""
        return self._lines([i for i in self.items.values() if i["shelf"] == shelf and i["state"] == "held"])
