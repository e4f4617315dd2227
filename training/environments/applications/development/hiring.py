"""A small company's candidates and interviews (model-written)."""

from datetime import datetime
from typing import Any, Literal

Role = Literal["backend", "designer", "sales", "support"]
Stage = Literal["applied", "screening", "onsite", "offer", "hired", "rejected", "withdrawn"]

# fmt: off
_COLUMNS = ("email", "name", "role", "stage", "years", "salaryAsk", "recruiter", "background")
_PEOPLE = [
    ("aosei@fern.example", "Abena Osei", "backend", "onsite", 7, 92000, "Jill", "payments at a bank"),
    ("mk88@post.example", "Milan Kovac", "backend", "screening", 3, 68000, "Jill", "game servers"),
    ("lucy.t@fern.example", "Lucy Tran", "designer", "offer", 6, 74000, "Omar", "museum exhibits"),
    ("dreyes@wave.example", "Daniel Reyes", "sales", "applied", 4, 55000, "Omar", "sold farm machinery"),
    ("dfox@post.example", "Daniel Fox", "backend", "applied", 2, 60000, "Jill", "bootcamp graduate"),
    ("zq@wave.example", "Zainab Qureshi", "support", "screening", 5, 41000, "Petra", "airline call centre"),
    ("hlund@fern.example", "Henrik Lund", "backend", "onsite", 11, 115000, "Jill", "satellite software"),
    ("ines@duarte.example", "Ines Duarte", "designer", "screening", 4, 63000, "Omar", "children's books"),
    ("kwb@post.example", "Kwame Boateng", "sales", "onsite", 9, 78000, "Petra", "medical devices"),
    ("molly@wave.example", "Molly Keane", "support", "applied", 1, 34000, "Petra", "former chef"),
    ("tsato@fern.example", "Takeshi Sato", "designer", "applied", 8, 81000, "Omar", "car dashboards"),
    ("eva.n@post.example", "Eva Novak", "sales", "rejected", 2, 50000, "Omar", "estate agent"),
    ("rb@wave.example", "Rafael Bianchi", "support", "offer", 3, 39000, "Petra", "hotel night manager"),
    ("sgill@fern.example", "Simran Gill", "backend", "applied", 5, 83000, "Jill", "physics teacher"),
    ("oyle@post.example", "Oscar Lyle", "sales", "screening", 6, 66000, "Petra", "radio advertising"),
    ("fay@adler.example", "Fay Adler", "designer", "hired", 5, 70000, "Omar", "fitness apps"),
]
_INTERVIEWS = [
    (31, "aosei@fern.example", "2026-02-10", "10:00", "Bruno", 4),
    (32, "hlund@fern.example", "2026-02-12", "14:00", "Carmen", None),
    (33, "kwb@post.example", "2026-02-13", "09:30", "Stefan", 2),
    (34, "mk88@post.example", "2026-02-18", "11:00", "Bruno", None),
    (35, "ines@duarte.example", "2026-02-19", "15:00", "Yara", None),
    (36, "zq@wave.example", "2026-02-23", "13:30", "Stefan", None),
]
# fmt: on


class Hiring:
    """Applicant tracking. A candidate's e-mail address is their key."""

    def __init__(self) -> None:
        self.candidates: dict[str, dict[str, Any]] = {
            row[0]: dict(zip(_COLUMNS, row, strict=True)) for row in _PEOPLE
        }
        keys = ("interviewId", "email", "date", "time", "interviewer", "score")
        self.interviews: dict[int, dict[str, Any]] = {
            row[0]: dict(zip(keys, row, strict=True), cancelled=False) for row in _INTERVIEWS
        }

    def _fail(self, reason: str) -> dict[str, Any]:
        return {"ok": False, "reason": reason}

    def _candidate(self, email: str, **changes: Any) -> dict[str, Any]:
        if email not in self.candidates:
            return self._fail("No candidate has that e-mail address. Use searchCandidates to find it.")
        self.candidates[email].update(changes)
        return {"ok": True, "candidate": dict(self.candidates[email])}

    def _interview(self, key: int, **changes: Any) -> dict[str, Any]:
        if key not in self.interviews:
            return self._fail("No such interview. Use listInterviews to find its id.")
        self.interviews[key].update(changes)
        return {"ok": True, "interview": dict(self.interviews[key])}

    def _valid(self, date: str, time: str) -> bool:
        try:
            return f"{datetime.fromisoformat(f'{date} {time}'):%Y-%m-%d %H:%M}" == f"{date} {time}"
        except ValueError:
            return False

    def listCandidates(self, role: Role | None = None, stage: Stage | None = None) -> dict[str, Any]:
        """Lists the pipeline, optionally narrowed to a role or a stage."""
        rows = [
            {key: c[key] for key in ("email", "name", "role", "stage", "recruiter")}
            for c in self.candidates.values()
            if role in (None, c["role"]) and stage in (None, c["stage"])
        ]
        return {"ok": True, "candidates": rows}

    def searchCandidates(self, keyword: str) -> dict[str, Any]:
        """Finds candidates whose name or background contains the keyword."""
        rows = [
            dict(c)
            for c in self.candidates.values()
            if keyword.lower() in f"{c['name']} {c['background']}".lower()
        ]
        return {"ok": True, "candidates": rows}

    def getCandidate(self, email: str) -> dict[str, Any]:
        """Gets a full profile, with years of experience and the salary asked for."""
        return self._candidate(email)

    def addCandidate(self, name: str, email: str, role: Role) -> dict[str, Any]:
        """Adds a new applicant at the "applied" stage."""
        if email in self.candidates or "@" not in email:
            return self._fail("That address is invalid or already in the pipeline.")
        row = (email, name, role, "applied", None, None, None, "")
        self.candidates[email] = dict(zip(_COLUMNS, row, strict=True))
        return self._candidate(email)

    def setStage(self, email: str, stage: Stage) -> dict[str, Any]:
        """Moves a candidate to a stage. "rejected" is our decision, and "withdrawn" is theirs."""
        if stage not in ("applied", "screening", "onsite", "offer", "hired", "rejected", "withdrawn"):
            return self._fail("Unknown stage.")
        return self._candidate(email, stage=stage)

    def setSalaryAsk(self, email: str, amount: int) -> dict[str, Any]:
        """Records the yearly salary that a candidate wants."""
        return self._candidate(email, salaryAsk=amount)

    def assignRecruiter(self, email: str, recruiter: Literal["Jill", "Omar", "Petra"]) -> dict[str, Any]:
        """Changes who looks after a candidate."""
        if recruiter not in ("Jill", "Omar", "Petra"):
            return self._fail("The recruiters are Jill, Omar and Petra.")
        return self._candidate(email, recruiter=recruiter)

    def listInterviews(self) -> dict[str, Any]:
        """Lists all interviews, past and planned, with their scores."""
        rows = [i | {"name": self.candidates[i["email"]]["name"]} for i in self.interviews.values()]
        return {"ok": True, "interviews": rows}

    def scheduleInterview(self, email: str, date: str, time: str, interviewer: str) -> dict[str, Any]:
        """Books a new interview. The date is YYYY-MM-DD, and the time is 24-hour HH:MM."""
        if email not in self.candidates:
            return self._candidate(email)
        if not self._valid(date, time):
            return self._fail("Use YYYY-MM-DD and HH:MM.")
        key = max(self.interviews) + 1
        self.interviews[key] = {"interviewId": key, "email": email, "date": date, "time": time}
        return self._interview(key, interviewer=interviewer.title(), score=None, cancelled=False)

    def rescheduleInterview(self, interviewId: int, date: str, time: str) -> dict[str, Any]:
        """Moves an existing interview. The date is YYYY-MM-DD, and the time is 24-hour HH:MM."""
        if not self._valid(date, time):
            return self._fail("Use YYYY-MM-DD and HH:MM.")
        return self._interview(interviewId, date=date, time=time)

    def cancelInterview(self, interviewId: int) -> dict[str, Any]:
        """Calls off an interview. The candidate's stage is unchanged."""
        return self._interview(interviewId, cancelled=True)

    def scorecard(self, interviewId: int, score: int) -> dict[str, Any]:
        """Files the interviewer's score, from 1 (poor) to 5 (excellent)."""
        if not 1 <= score <= 5:
            return self._fail("Scores run from 1 to 5.")
        return self._interview(interviewId, score=score)
