"""A small hotel's shift rota (model-written)."""

from typing import Any, Literal

Post = Literal["reception", "kitchen", "bar", "laundry"]
COLS = ("n", "day", "start", "end", "post", "who", "locked")
# fmt: off
ROTA = [
    (31, "2025-10-04", "07:00", "15:00", "reception", "jm@elm.example", True),
    (32, "2025-10-04", "17:00", "23:00", "bar", "tk@elm.example", False),
    (33, "2025-10-05", "06:00", "12:00", "kitchen", "ab@elm.example", False),
    (34, "2025-10-05", "14:30", "22:00", "reception", None, False),
    (35, "2025-10-06", "09:00", "13:00", "laundry", "rd@elm.example", False),
    (36, "2025-10-06", "15:00", "22:00", "kitchen", None, False),
    (37, "2025-10-07", "08:00", "16:00", "reception", "jm@elm.example", False),
    (38, "2025-10-08", "18:00", "23:30", "bar", None, False),
    (39, "2025-10-09", "11:00", "21:00", "kitchen", "ab@elm.example", True),
    (40, "2025-10-10", "16:00", "23:00", "bar", "sp@elm.example", False),
    (41, "2025-10-10", "10:00", "15:00", "laundry", None, False),
]
TEAM = [
    ("jm@elm.example", "Jo Mercer", 38, True), ("tk@elm.example", "Theo King", 20, False),
    ("ab@elm.example", "Ana Barros", 40, False), ("rd@elm.example", "Rhys Dale", 12, False),
    ("sp@elm.example", "Suki Patel", 24, True),
]
# fmt: on


class Rota:
    def __init__(self) -> None:
        self.rows: dict[int, dict[str, Any]] = {r[0]: dict(zip(COLS, r, strict=True)) for r in ROTA}
        self.team = [{"email": e, "name": n, "weekly_hours": h, "first_aider": f} for e, n, h, f in TEAM]
        self.last = 41

    def _refusal(self, *numbers: int) -> dict[str, Any] | None:
        for n in numbers:
            if n not in self.rows:
                return {"error": f"no shift {n}"}
            if self.rows[n]["locked"]:
                return {"error": f"shift {n} locked"}
        return None

    def _put(self, n: int, **changes: Any) -> dict[str, Any]:
        self.rows[n].update(changes)
        return dict(self.rows[n])

    def shifts(self) -> list[dict[str, Any]]:
        """Whole rota. who=null is unfilled."""
        return [dict(r) for r in self.rows.values()]

    def staff(self) -> list[dict[str, Any]]:
        """Names and emails."""
        return [dict(p) for p in self.team]

    def fill(self, n: int, email: str) -> dict[str, Any]:
        """Put someone on shift n, replacing anyone on it."""
        if all(p["email"] != email for p in self.team):
            return {"error": "unknown email, see staff"}
        return self._refusal(n) or self._put(n, who=email)

    def unfill(self, n: int) -> dict[str, Any]:
        """Take the person off; the shift stays."""
        return self._refusal(n) or self._put(n, who=None)

    def swap(self, a: int, b: int) -> dict[str, Any]:
        """Exchange the people on two shifts."""
        if refusal := self._refusal(a, b):
            return refusal
        self.rows[a]["who"], self.rows[b]["who"] = self.rows[b]["who"], self.rows[a]["who"]
        return {str(n): self.rows[n]["who"] for n in (a, b)}

    def retime(self, n: int, start: str | None = None, end: str | None = None) -> dict[str, Any]:
        """Change hours (HH:MM)."""
        return self._refusal(n) or self._put(n, **{k: v for k, v in (("start", start), ("end", end)) if v})

    def new(self, day: str, start: str, end: str, post: Post) -> dict[str, int]:
        """Add an unfilled shift. ISO day."""
        self.last += 1
        self.rows[self.last] = dict(zip(COLS, (self.last, day, start, end, post, None, False), strict=True))
        return {"n": self.last}

    def scrap(self, n: int) -> dict[str, Any]:
        """Delete a shift."""
        return self._refusal(n) or {"deleted": self.rows.pop(n)["n"]}

    def lock(self, n: int, on: bool) -> dict[str, Any]:
        """Lock or unlock against edits."""
        return self._put(n, locked=on) if n in self.rows else {"error": f"no shift {n}"}
