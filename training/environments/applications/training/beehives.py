"""A beekeeper's hive records and honey log (model-written)."""

from typing import Any, Literal

Yard = Literal["orchard", "heath", "roof", "home"]

COLS = ("n", "yard", "box", "queen", "supers", "temper", "mites", "kg", "syrup_l", "visit")
HIVES = [
    (1, "home", "cedar national", "Buckfast", 2, "calm", 2, 41.0, 0.0, "2026-07-11"),
    (2, "home", "yellow poly", "Carniolan", 1, "calm", 1, 33.5, 0.0, "2026-07-11"),
    (3, "home", "top bar", "local", 0, "lively", 4, 27.0, 1.0, "2026-07-18"),
    (4, "orchard", "green national", "Buckfast", 3, "calm", 3, 55.0, 0.0, "2026-07-14"),
    (5, "orchard", "white WBC", "Italian", 2, "calm", 9, 44.5, 0.0, "2026-07-14"),
    (6, "orchard", "red langstroth", "local", 2, "nasty", 5, 48.0, 0.0, "2026-07-14"),
    (7, "orchard", "blue nuc", "none", 0, "lively", 0, 12.0, 2.0, "2026-07-09"),
    (8, "orchard", "cedar national", "Carniolan", 1, "calm", 2, 36.0, 0.0, "2026-07-14"),
    (9, "orchard", "warre", "local", 0, "calm", 6, 30.5, 0.0, "2026-07-21"),
    (10, "heath", "grey poly", "black", 2, "lively", 1, 39.0, 0.0, "2026-07-16"),
    (11, "heath", "smith", "black", 1, "calm", 3, 34.0, 0.0, "2026-07-16"),
    (12, "heath", "pine dadant", "Buckfast", 3, "calm", 12, 61.5, 0.0, "2026-07-16"),
    (13, "heath", "straw skep", "local", 0, "lively", 2, 15.0, 0.0, "2026-07-23"),
    (14, "heath", "green national", "Carniolan", 2, "calm", 4, 43.0, 0.0, "2026-07-16"),
    (15, "roof", "flow hive", "Italian", 1, "calm", 1, 37.5, 0.0, "2026-07-13"),
    (16, "roof", "purple nuc", "Buckfast", 0, "calm", 0, 14.0, 3.0, "2026-07-13"),
    (17, "home", "glass observation", "Carniolan", 0, "calm", 1, 9.5, 0.5, "2026-07-18"),
]


class Apiary:
    def __init__(self) -> None:
        self.colonies: dict[int, dict[str, Any]] = {r[0]: dict(zip(COLS, r, strict=True)) for r in HIVES}
        self.crop = {1: 8.0, 4: 14.5, 12: 17.0}
        self.treated: dict[int, list[str]] = {9: ["thymol"]}

    def _h(self, n: int) -> dict[str, Any]:
        if n not in self.colonies:
            raise KeyError(n)
        return self.colonies[n]

    def hives(self) -> list[dict[str, Any]]:
        """all hives, short form"""
        return [{c: h[c] for c in COLS[:6]} for h in self.colonies.values()]

    def peek(self, n: int) -> dict[str, Any]:
        """full record of hive n: mites, weight, syrup, next visit, treatments"""
        return {**self._h(n), "treated": list(self.treated.get(n, []))}

    def honey(self) -> dict[str, Any]:
        """kg of honey taken this season"""
        return {"by_hive": {str(n): kg for n, kg in self.crop.items()}, "total": sum(self.crop.values())}

    def harvest(self, n: int, kg: float) -> str:
        """record honey taken off hive n"""
        self._h(n)
        self.crop[n] = self.crop.get(n, 0.0) + kg
        return "ok"

    def weigh(self, n: int, kg: float) -> str:
        """record what the whole hive weighs"""
        self._h(n)["kg"] = kg
        return "ok"

    def mite_count(self, n: int, mites: int) -> str:
        """record a new varroa count"""
        self._h(n)["mites"] = mites
        return "ok"

    def feed(self, n: int, litres: float) -> str:
        """record syrup given"""
        self._h(n)["syrup_l"] += litres
        return "ok"

    def treat(self, n: int, agent: Literal["oxalic", "formic", "thymol"]) -> str:
        """record a varroa treatment"""
        self._h(n)
        self.treated.setdefault(n, []).append(agent)
        return "ok"

    def add_super(self, n: int) -> str:
        """one more honey super on hive n"""
        self._h(n)["supers"] += 1
        return "ok"

    def requeen(self, n: int, strain: Literal["Buckfast", "Carniolan", "Italian", "black", "local"]) -> str:
        """record a new queen"""
        self._h(n)["queen"] = strain
        return "ok"

    def move(self, n: int, yard: Yard) -> str:
        """hive n goes to another yard"""
        self._h(n)["yard"] = yard
        return "ok"

    def revisit(self, n: int, day: str) -> str:
        """set next inspection, yyyy-mm-dd"""
        self._h(n)["visit"] = day
        return "ok"

    def colony(self, yard: Yard, box: str) -> dict[str, int]:
        """register a new hive; box is its type, as free text"""
        n = max(self.colonies) + 1
        row = (n, yard, box.lower(), "unknown", 0, "calm", None, None, 0.0, None)
        self.colonies[n] = dict(zip(COLS, row, strict=True))
        return {"n": n}
