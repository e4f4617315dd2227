"""A scuba diver's logbook and cylinders (model-written)."""

from typing import Any

COLS = ("site", "date", "depth", "mins", "buddy", "saw", "signed", "n")
# fmt: off
DIVES = [
    ("Blue Hole", "2028-01-08", 28, 41, "Jonas", "turtle", True, 71),
    ("Coral Garden", "2028-01-09", 12, 63, "Mira", "octopus", True, 72),
    ("Carnatic wreck", "2028-01-11", 24, 46, "Jonas", "lionfish", False, 73),
    ("Shark Reef", "2028-01-12", 31, 38, "Teo", "hammerhead", True, 74),
    ("Vobster Quarry", "2028-02-19", 18, 33, "Alison", "perch", False, 75),
    ("Swanage Pier", "2028-03-04", 5, 72, "Alison", "cuttlefish", True, 76),
    ("Farne Islands", "2028-03-25", 16, 52, "Kofi", "seals", False, 77),
    ("Vobster Quarry", "2028-04-01", 34, 29, "Kofi", "nothing", False, 78),
    ("Manta Point", "2028-05-14", 14, 58, "Wayan", "mantas", True, 79),
    ("Crystal Bay", "2028-05-15", 27, 44, "Wayan", "sunfish", False, 80),
    ("Secret Bay", "2028-05-17", 8, 81, "Mira", "seahorse", False, 81),
    ("Liberty wreck", "2028-05-19", 22, 55, "Teo", "barracuda", False, 82),
]
# fmt: on


class Logbook:
    def __init__(self) -> None:
        self.entries: dict[int, dict[str, Any]] = {d[-1]: dict(zip(COLS, d, strict=True)) for d in DIVES}
        self.cylinders: list[dict[str, Any]] = [
            {"label": "steel 12L", "bar": 60, "serial": "FB2291"},
            {"label": "aluminium 11L", "bar": 200, "serial": "LX0748"},
            {"label": "pony 3L", "bar": 140, "serial": "CT5513"},
        ]
        self.outbox: list[dict[str, Any]] = []
        self.last = 82

    def _put(self, n: int, guard: bool, **fields: Any) -> dict[str, Any]:
        if n not in self.entries:
            return {"error": "no such dive"}
        if guard and self.entries[n]["signed"]:
            return {"error": "signed dives are locked"}
        self.entries[n].update(fields)
        return dict(self.entries[n])

    def log(self, site: str, depth: int, mins: int, buddy: str | None = None) -> dict[str, Any]:
        """new dive, depth in metres"""
        self.last += 1
        row = (site, None, depth, mins, buddy, None, False, self.last)
        self.entries[self.last] = dict(zip(COLS, row, strict=True))
        return {"n": self.last}

    def dives(self) -> list[dict[str, Any]]:
        """the whole logbook"""
        return [dict(d) for d in self.entries.values()]

    def show(self, n: int) -> dict[str, Any]:
        """one dive by number"""
        return dict(self.entries.get(n, {"error": "no such dive"}))

    def amend(
        self,
        n: int,
        depth: int | None = None,
        mins: int | None = None,
        buddy: str | None = None,
        date: str | None = None,
    ) -> dict[str, Any]:
        """correct a dive; date is yyyy-mm-dd"""
        given = {"depth": depth, "mins": mins, "buddy": buddy, "date": date}
        return self._put(n, True, **{k: v for k, v in given.items() if v is not None})

    def rate(self, n: int, stars: int) -> dict[str, Any]:
        """1-5 stars"""
        return self._put(n, False, stars=stars) if 1 <= stars <= 5 else {"error": "stars must be 1-5"}

    def sign(self, n: int) -> dict[str, Any]:
        """sign a dive off"""
        return self._put(n, True, signed=True)

    def drop(self, n: int) -> dict[str, Any]:
        """delete a dive"""
        found = self._put(n, True)
        return found if "error" in found else {"dropped": self.entries.pop(n)["n"]}

    def share(self, ns: list[int], email: str) -> dict[str, Any]:
        """email dives to someone"""
        if not ns or any(n not in self.entries for n in ns):
            return {"error": "no such dive"}
        self.outbox.append({"to": email, "dives": sorted(ns)})
        return {"sent": len(ns)}

    def tanks(self) -> list[dict[str, Any]]:
        """my cylinders"""
        return [dict(c) for c in self.cylinders]

    def fill(self, serial: str, bar: int) -> dict[str, Any]:
        """record an air fill, 232 bar at most"""
        if not 0 < bar <= 232:
            return {"error": "232 bar at most"}
        for cylinder in self.cylinders:
            if cylinder["serial"] == serial:
                cylinder["bar"] = bar
                return dict(cylinder)
        return {"error": "unknown serial"}
