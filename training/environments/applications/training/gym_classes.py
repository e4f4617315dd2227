"""A gym's weekly timetable and its bookings, for the front desk (model-written)."""

from typing import Any, Literal

Day = Literal["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
KEYS = ("title", "day", "start", "coach", "studio", "capacity")
# fmt: off
TIMETABLE = [
    ("Spin", "Mon", "07:00", "Bruno", "Loft", 12, "Ada Rex"),
    ("Yoga", "Mon", "18:30", "Leela", "Garden", 14, "Cleo Hana Milo"),
    ("Boxing", "Mon", "19:30", "Shay", "Main", 10, "Ivo"),
    ("Pilates", "Tue", "09:30", "Leela", "Garden", 3, "Ada Hana Zuri"),
    ("Kettlebells", "Tue", "18:00", "Tomas", "Main", 8, "Rex Otis"),
    ("Aqua Fit", "Wed", "10:00", "Yvette", "Pool", 16, "Bea Hana"),
    ("Spin", "Wed", "18:00", "Bruno", "Loft", 12, "Milo Zuri Ivo Cleo"),
    ("Zumba", "Wed", "19:00", "Yvette", "Main", 20, "Bea"),
    ("Circuits", "Thu", "06:30", "Tomas", "Main", 15, "Otis"),
    ("Yoga", "Thu", "12:15", "Leela", "Garden", 14, "Ada"),
    ("Barre", "Thu", "17:45", "Yvette", "Garden", 10, ""),
    ("Rowing", "Fri", "07:15", "Bruno", "Loft", 6, "Rex Ivo"),
    ("Stretch", "Fri", "17:00", "Leela", "Garden", 12, "Cleo"),
    ("Bootcamp", "Sat", "09:00", "Shay", "Yard", 18, "Milo Zuri Rex Ada Ivo"),
    ("Spin", "Sat", "11:00", "Tomas", "Loft", 12, "Hana"),
    ("Tai Chi", "Sun", "10:00", "Wen", "Yard", 10, "Bea Cleo"),
]
# fmt: on


class FrontDesk:
    def __init__(self) -> None:
        self.classes: dict[str, dict[str, Any]] = {
            f"c{110 + 3 * i}": {
                **dict(zip(KEYS, row[:6], strict=True)),
                "roster": dict.fromkeys(row[6].split(), "booked"),
                "cancelled": False,
            }
            for i, row in enumerate(TIMETABLE)
        }
        names = ["Ada", "Bea", "Cleo", "Hana", "Ivo", "Milo", "Otis", "Rex", "Zuri"]
        self.members: dict[str, dict[str, Any]] = {
            name: {"plan": "off-peak" if name in ("Bea", "Hana") else "full", "frozenUntil": None}
            for name in names
        }

    def _fail(self, reason: str) -> dict[str, Any]:
        return {"success": False, "error": reason}

    def _edit(self, classId: str, **changes: Any) -> dict[str, Any]:
        if classId not in self.classes:
            return self._fail("CLASS_NOT_FOUND")
        self.classes[classId].update(changes)
        return {"success": True}

    def _roster(self, classId: str) -> dict[str, str]:
        return dict(self.classes.get(classId, {}).get("roster", {}))

    def getTimetable(self, day: Day | None = None, coach: str | None = None) -> list[dict[str, Any]]:
        """Returns this week's classes. Both filters are optional."""
        return [
            {"classId": key, **{k: c[k] for k in KEYS}, "booked": len(c["roster"])}
            for key, c in self.classes.items()
            if not c["cancelled"] and day in (None, c["day"]) and (not coach or coach.title() == c["coach"])
        ]

    def getClass(self, classId: str) -> dict[str, Any]:
        """Returns one class with its roster."""
        if classId not in self.classes:
            return self._fail("CLASS_NOT_FOUND")
        return {"classId": classId, **self.classes[classId], "roster": self._roster(classId)}

    def getMembers(self) -> list[dict[str, Any]]:
        """Returns the members, who go by first name, and the classes they are in."""
        return [
            {"member": name, **m, "classIds": [k for k, c in self.classes.items() if name in c["roster"]]}
            for name, m in self.members.items()
        ]

    def bookSpot(self, classId: str, member: str) -> dict[str, Any]:
        """Reserves a place for a member."""
        if classId not in self.classes or self.classes[classId]["cancelled"]:
            return self._fail("CLASS_NOT_FOUND")
        roster, member = self._roster(classId), member.title()
        if member not in self.members:
            return self._fail("MEMBER_NOT_FOUND")
        if member in roster:
            return self._fail("ALREADY_BOOKED")
        if len(roster) >= self.classes[classId]["capacity"]:
            return self._fail("CLASS_FULL")
        return self._edit(classId, roster={**roster, member: "booked"})

    def releaseSpot(self, classId: str, member: str) -> dict[str, Any]:
        """Cancels one member's booking."""
        roster = self._roster(classId)
        if roster.pop(member.title(), None) is None:
            return self._fail("BOOKING_NOT_FOUND")
        return self._edit(classId, roster=roster)

    def checkIn(self, classId: str, member: str) -> dict[str, Any]:
        """Records that a booked member has turned up."""
        roster = self._roster(classId)
        if member.title() not in roster:
            return self._fail("BOOKING_NOT_FOUND")
        return self._edit(classId, roster={**roster, member.title(): "attended"})

    def updateClass(
        self,
        classId: str,
        coach: str | None = None,
        start: str | None = None,
        studio: str | None = None,
        capacity: int | None = None,
    ) -> dict[str, Any]:
        """Changes only the fields given. start is HH:MM, 24-hour."""
        text = {"coach": coach, "start": start, "studio": studio}
        changes: dict[str, Any] = {key: value.title() for key, value in text.items() if value}
        if capacity is not None:
            if capacity < len(self._roster(classId)):
                return self._fail("CAPACITY_BELOW_BOOKINGS")
            changes["capacity"] = capacity
        return self._edit(classId, **changes) if changes else self._fail("NOTHING_TO_CHANGE")

    def cancelClass(self, classId: str) -> dict[str, Any]:
        """Calls off the whole class, for everybody."""
        return self._edit(classId, cancelled=True)

    def createClass(
        self, title: str, day: Day, start: str, coach: str, studio: str, capacity: int = 12
    ) -> dict[str, Any]:
        """Adds a class to the timetable. start is HH:MM, 24-hour."""
        key = f"c{110 + 3 * len(self.classes)}"
        row = (title.title(), day, start, coach.title(), studio.title(), capacity)
        self.classes[key] = {**dict(zip(KEYS, row, strict=True)), "roster": {}, "cancelled": False}
        return {"success": True, "classId": key}

    def freezeMembership(self, member: str, untilDate: str) -> dict[str, Any]:
        """Suspends billing until a YYYY-MM-DD date. Bookings are kept."""
        if member.title() not in self.members:
            return self._fail("MEMBER_NOT_FOUND")
        self.members[member.title()]["frozenUntil"] = untilDate
        return {"success": True}
