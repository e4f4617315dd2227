"""A harbour office's berth plan and waiting list (model-written)."""

from typing import Any, Literal

LABELS = ("berth", "max_m", "boat", "kind", "skipper", "leaves", "power", "balance")
PLAN = [
    ("A1", 8, "Puffin", "dayboat", "Ness", "2026-08-30", False, 0),
    ("A2", 8, None, None, None, None, False, 0),
    ("A3", 8, "Wee Dram", "fishing boat", "MacAskill", "2026-10-31", False, 85),
    ("A4", 8, "Tern", "RIB", "Oduya", "2026-08-16", True, 0),
    ("A5", 9, "Kittiwake", "sloop", "Pascoe", "2026-08-21", True, 40),
    ("A6", 9, None, None, None, None, False, 0),
    ("B1", 12, "Morning Star", "ketch", "Lindqvist", "2026-08-14", True, 0),
    ("B2", 12, "Evening Star", "sloop", "Duarte", "2026-08-19", True, 132),
    ("B3", 12, "Halcyon", "motor cruiser", "Whitaker", "2026-09-30", True, 410),
    ("B4", 12, None, None, None, None, False, 0),
    ("B5", 13, "Second Wind", "sloop", "Pascoe", "2026-09-05", True, 0),
    ("B6", 13, "Marguerite", "gaff cutter", "Le Goff", "2026-08-15", False, 64),
    ("C1", 16, "Two Step", "catamaran", "Brandvold", "2026-08-18", False, 0),
    ("C2", 16, "Orca", "trawler", "Heaney", "2026-12-31", True, 275),
    ("C3", 18, None, None, None, None, False, 0),
    ("C4", 18, "Zephyrine", "schooner", "Castellan", "2026-08-25", True, 0),
    ("C5", 20, "Vrouwe Anna", "barge", "Terpstra", "2026-11-01", False, 190),
    ("C6", 20, "Blue Hour", "motor yacht", "Sandoval", "2026-08-13", True, 0),
]
EMPTY = dict(zip(LABELS[2:], (None, None, None, None, False, 0), strict=True))


class Marina:
    def __init__(self) -> None:
        self.berths: dict[str, dict[str, Any]] = {p[0]: dict(zip(LABELS, p, strict=True)) for p in PLAN}
        self.waiting: dict[str, float] = {"Sea Holly": 10.5, "Skua": 7.2, "Tamarind": 14.0}

    def _problem(self, berth: str, occupied: bool = True) -> dict[str, Any] | None:
        if berth not in self.berths:
            return {"error": f"There is no berth {berth}. Berths run from A1 to C6."}
        if (self.berths[berth]["boat"] is not None) != occupied:
            return {"error": f"Berth {berth} is {'empty' if occupied else 'taken'}."}
        return None

    def _amend(self, berth: str, **changes: Any) -> dict[str, Any]:
        self.berths[berth].update(changes)
        return dict(self.berths[berth])

    def berth_plan(
        self, pontoon: Literal["A", "B", "C"] | None = None, vacant: bool | None = None
    ) -> list[dict[str, Any]]:
        """Who lies where.

        pontoon -- just this pontoon
        vacant -- true for empty berths only, false for occupied ones only
        """
        return [
            {label: b[label] for label in LABELS[:5]}
            for b in self.berths.values()
            if pontoon in (None, b["berth"][0]) and vacant in (None, b["boat"] is None)
        ]

    def locate(self, text: str) -> list[dict[str, Any]]:
        """Full berth records matching a boat's name, kind or skipper.

        text -- part of any of those
        """
        return [
            dict(b)
            for b in self.berths.values()
            if b["boat"] and text.lower() in f"{b['boat']} {b['kind'] or ''} {b['skipper']}".lower()
        ]

    def berth_account(self, berth: str) -> dict[str, Any]:
        """One berth's record, with leaving date, shore power and the balance owed in euros."""
        return dict(self.berths[berth]) if berth in self.berths else {"error": f"There is no berth {berth}."}

    def arrival(self, berth: str, boat: str, skipper: str) -> dict[str, Any]:
        """Put a newly arrived boat on an empty berth.

        skipper -- surname
        """
        return self._problem(berth, occupied=False) or self._amend(berth, boat=boat, skipper=skipper)

    def departure(self, berth: str) -> dict[str, Any]:
        """Record that a boat has left for good, and empty its berth. Refused while money is owed."""
        if problem := self._problem(berth):
            return problem
        if self.berths[berth]["balance"] > 0:
            return {"error": f"{self.berths[berth]['balance']} euros are still owed."}
        boat = self.berths[berth]["boat"]
        return {"departed": boat, "now_empty": self._amend(berth, **EMPTY)["berth"]}

    def shift_boat(self, from_berth: str, to_berth: str) -> dict[str, Any]:
        """Move a boat, with its account and power setting, to an empty berth."""
        if problem := self._problem(from_berth) or self._problem(to_berth, occupied=False):
            return problem
        stay = {label: self.berths[from_berth][label] for label in EMPTY}
        self._amend(from_berth, **EMPTY)
        return self._amend(to_berth, **stay)

    def shore_power(self, berth: str, on: bool) -> dict[str, Any]:
        """Switch an occupied berth's electricity."""
        return self._problem(berth) or self._amend(berth, power=on)

    def stay_until(self, berth: str, leaves: str) -> dict[str, Any]:
        """Change the day a boat is expected to leave.

        leaves -- YYYY-MM-DD
        """
        return self._problem(berth) or self._amend(berth, leaves=leaves)

    def post_charge(self, berth: str, euros: float) -> dict[str, Any]:
        """Add to what a berth's boat owes."""
        return self._problem(berth) or self._amend(berth, balance=self.berths[berth]["balance"] + euros)

    def post_payment(self, berth: str, euros: float) -> dict[str, Any]:
        """Take money received off what a berth's boat owes."""
        return self._problem(berth) or self._amend(berth, balance=self.berths[berth]["balance"] - euros)

    def waiting_list(self) -> list[dict[str, Any]]:
        """Boats waiting for a season berth, longest wait first."""
        return [{"boat": boat, "length_m": metres} for boat, metres in self.waiting.items()]

    def waiting_add(self, boat: str, length_m: float) -> dict[str, Any]:
        """Put a boat at the end of the waiting list."""
        if boat in self.waiting:
            return {"error": f"{boat} is already waiting."}
        self.waiting[boat] = length_m
        return {"boat": boat, "position": len(self.waiting)}
