"""A driving school's diary of lessons and its instructors (model-written)."""

from typing import Any, Literal

KEYS = ("pupil", "day", "start", "topic", "instructor", "fee", "paid", "state", "ref")
# fmt: off
LESSONS = [
    ("Maisie Webb", "2026-11-02", "10:00", "roundabouts", "ins-4", 36, False, "taken", "DL-50"),
    ("Arjun Sethi", "2026-11-02", "15:00", "hill starts", "ins-7", 36, True, "taken", "DL-51"),
    ("Chloe Dunn", "2026-11-03", "09:00", "bay parking", "ins-9", 38, True, "booked", "DL-52"),
    ("Tariq Aziz", "2026-11-03", "14:30", "mock test", "ins-4", 60, False, "booked", "DL-53"),
    ("Maisie Webb", "2026-11-04", "11:00", "reversing", "ins-4", 36, False, "booked", "DL-54"),
    ("Ben Okoro", "2026-11-04", "18:00", "night driving", "ins-2", 42, True, "booked", "DL-55"),
    ("Freya Holt", "2026-11-05", "13:00", "motorway", "ins-7", 72, False, "booked", "DL-56"),
    ("Ben Sadler", "2026-11-06", "08:30", "clutch control", "ins-2", 30, False, "booked", "DL-57"),
    ("Arjun Sethi", "2026-11-06", "16:00", "junctions", "ins-7", 36, False, "booked", "DL-58"),
    ("Wanda Kruk", "2026-11-07", "10:30", "refresher", "ins-9", 45, True, "booked", "DL-59"),
]
STAFF = [
    ("Gordon", "manual", "Otley", "ins-2"), ("Shaz", "manual", "Headingley", "ins-4"),
    ("Pete", "manual", "Pudsey", "ins-7"), ("Nadia", "automatic", "Morley", "ins-9"),
]
# fmt: on


class DrivingSchool:
    def __init__(self) -> None:
        self.lessons: dict[str, dict[str, Any]] = {r[-1]: dict(zip(KEYS, r, strict=True)) for r in LESSONS}
        self.staff = [{"name": n, "car": c, "area": a, "id": i} for n, c, a, i in STAFF]

    def _change(self, ref: str, **changes: Any) -> dict[str, Any]:
        if ref not in self.lessons:
            return {"error": f"unknown lesson {ref}", "hint": "use lesson_list"}
        if self.lessons[ref]["state"] != "booked":
            return {"error": f"{ref} is already {self.lessons[ref]['state']}"}
        new = self.lessons[ref] | changes
        return self._save(new) or {"ref": ref, **changes}

    def _save(self, new: dict[str, Any]) -> dict[str, Any] | None:
        if all(s["id"] != new["instructor"] for s in self.staff):
            return {"error": "unknown instructor", "hint": "use instructor_list"}
        for ref, old in self.lessons.items():
            same = all(old[k] == new[k] for k in ("day", "start", "instructor"))
            if same and ref != new["ref"] and old["state"] == "booked":
                return {"error": f"instructor is busy then with {ref}"}
        self.lessons[new["ref"]] = new
        return None

    def lesson_book(self, pupil: str, day: str, start: str, instructor_id: str) -> dict[str, Any]:
        """Book a lesson; day is YYYY-MM-DD, start is HH:MM."""
        ref = f"DL-{50 + len(self.lessons)}"
        row = (pupil, day, start, "general", instructor_id, 36, False, "booked", ref)
        return self._save(dict(zip(KEYS, row, strict=True))) or {"ref": ref}

    def lesson_reschedule(self, ref: str, day: str | None = None, start: str | None = None) -> dict[str, Any]:
        """Give a lesson a new day or start."""
        return self._change(ref, **{k: v for k, v in {"day": day, "start": start}.items() if v})

    def lesson_reassign(self, ref: str, instructor_id: str) -> dict[str, Any]:
        """Hand a lesson to another instructor."""
        return self._change(ref, instructor=instructor_id)

    def lesson_close(self, ref: str, outcome: Literal["taken", "missed", "cancelled"]) -> dict[str, Any]:
        """Record how a booked lesson ended."""
        return self._change(ref, state=outcome)

    def lesson_pay(self, ref: str) -> dict[str, Any]:
        """Record that the fee was paid."""
        if ref not in self.lessons or self.lessons[ref]["paid"]:
            return {"error": f"nothing is owed on {ref}"}
        self.lessons[ref]["paid"] = True
        return {"ref": ref, "received_gbp": self.lessons[ref]["fee"]}

    def lesson_list(
        self, pupil: str | None = None, day: str | None = None, paid: bool | None = None
    ) -> list[dict[str, Any]]:
        """List lessons; part of a pupil's name will do. Filters add detail."""
        keys = KEYS if pupil or day or paid is not None else ("pupil", "topic", "fee", "ref")
        return [
            {k: x[k] for k in keys}
            for x in self.lessons.values()
            if (pupil or "").lower() in x["pupil"].lower()
            and day in (None, x["day"])
            and paid in (None, x["paid"])
        ]

    def lesson_show(self, ref: str) -> dict[str, Any]:
        """Show one lesson, e.g. DL-12."""
        return dict(self.lessons.get(ref, {"error": f"unknown lesson {ref}"}))

    def instructor_list(self) -> list[dict[str, str]]:
        """Instructors and their ids."""
        return [dict(s) for s in self.staff]
