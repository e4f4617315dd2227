"""A county court clerk's hearing calendar and bench (model-written)."""

from typing import Any, Literal

Kind = Literal["motion", "trial", "conference", "sentencing"]
PARTS = ("caption", "matter", "kind", "date", "time", "judge", "remote", "status")
# fmt: off
CALENDAR = {
    "H-4410": ("Alvarez v. Brightline", "unpaid wages", "motion", "2028-04-10", "09:00", 3, False, "set"),
    "H-4411": ("State v. Purcell", "burglary", "sentencing", "2028-04-10", "13:30", 8, False, "set"),
    "H-4415": ("Estate of Whitcomb", "contested will", "conference", "2028-04-11", "10:00", 5, True, "set"),
    "H-4418": ("Nguyen v. Harbor Realty", "mold", "trial", "2028-04-11", "14:30", None, False, "set"),
    "H-4420": ("State v. Dorsey", "DUI", "motion", "2028-04-12", "08:30", 8, False, "set"),
    "H-4423": ("Kaplan v. Ortiz", "boundary fence", "trial", "2028-04-13", "09:30", 3, False, "set"),
    "H-4426": ("In re Tolliver", "guardianship", "conference", "2028-04-14", "11:00", None, True, "set"),
    "H-4431": ("State v. Dorsey", "DUI", "trial", "2028-05-02", "09:00", 8, False, "set"),
    "H-4432": ("Harbor Realty v. Simms", "eviction", "motion", "2028-04-14", "15:00", 12, False, "set"),
    "H-4437": ("Boone v. City Transit", "bus accident", "motion", "2028-04-06", "10:30", 12, False, "held"),
    "H-4440": ("Yates v. Lomax", "dog bite", "conference", "2028-04-19", "16:00", 5, False, "set"),
}
BENCH = {
    3: ("Marian Okafor", "civil", "2A"), 5: ("Leon Strauss", "probate", "1C"),
    8: ("Dolores Vega", "criminal", "4B"), 12: ("Henry Pak", "housing", "3D"),
}
# fmt: on


class ClerksOffice:
    def __init__(self) -> None:
        self.hearings: dict[str, dict[str, Any]] = {
            i: dict(zip(PARTS, row, strict=True)) for i, row in CALENDAR.items()
        }
        self.bench = {i: {"name": n, "division": d, "courtroom": r} for i, (n, d, r) in BENCH.items()}

    def _amend(self, hearing_no: str, **changes: Any) -> dict[str, Any]:
        hearing = self.hearings.get(hearing_no)
        if hearing is None:
            near = [f"{i} {h['caption']}" for i, h in self.hearings.items() if i[-2:] == hearing_no[-2:]]
            return {"error": "No such hearing.", "similar": near}
        if hearing["status"] != "set":
            return {"error": f"Hearing was already {hearing['status']}."}
        hearing.update(changes)
        return {hearing_no: {"caption": hearing["caption"], **changes}}

    def pull_hearing(self, hearing_no: str) -> dict[str, Any]:
        """Read one hearing.

        :param hearing_no: like H-1234
        """
        return dict(self.hearings.get(hearing_no, {"error": "No such hearing."}))

    def amend_hearing(
        self, hearing_no: str, date: str | None = None, time: str | None = None, remote: bool | None = None
    ) -> dict[str, Any]:
        """Reschedule, or switch between video and in person.

        :param date: YYYY-MM-DD
        :param time: 24-hour HH:MM
        """
        given = {"date": date, "time": time, "remote": remote}
        return self._amend(hearing_no, **{k: v for k, v in given.items() if v is not None})

    def search_docket(self, term: str) -> dict[str, Any]:
        """Find hearings by party or subject."""
        term = term.lower()
        return {
            i: dict(h) for i, h in self.hearings.items() if term in f"{h['caption']} {h['matter']}".lower()
        }

    def vacate_hearing(self, hearing_no: str) -> dict[str, Any]:
        """Take a hearing off the calendar."""
        return self._amend(hearing_no, status="vacated")

    def judges(self) -> dict[str, Any]:
        """The bench, by judge id."""
        return {str(i): dict(j) for i, j in self.bench.items()}

    def set_hearing(self, caption: str, kind: Kind, date: str, time: str) -> dict[str, str]:
        """Calendar a new hearing."""
        number = f"H-{4430 + len(self.hearings)}"
        row = (caption, "", kind, date, time, None, False, "set")
        self.hearings[number] = dict(zip(PARTS, row, strict=True))
        return {"hearing_no": number}

    def daily_calendar(self, date: str) -> dict[str, str]:
        """Hearings on a date."""
        day = {i: h for i, h in self.hearings.items() if h["date"] == date and h["status"] != "vacated"}
        return {i: f"{h['time']} {h['caption']} ({h['kind']})" for i, h in day.items()}

    def assign_judge(self, hearing_no: str, judge_id: int) -> dict[str, Any]:
        """Choose who presides."""
        if judge_id not in self.bench:
            return {"error": "No such judge."}
        return self._amend(hearing_no, judge=judge_id)

    def mark_held(self, hearing_no: str) -> dict[str, Any]:
        """Record that a hearing took place."""
        return self._amend(hearing_no, status="held")
