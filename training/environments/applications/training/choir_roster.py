"""A community choir's singers, subscriptions and absences (model-written)."""

from difflib import get_close_matches
from typing import Any, Literal

Part = Literal["soprano", "alto", "tenor", "bass"]

# fmt: off
SINGERS = [
    ("Abigail Frost", "soprano", 2011, 0, "", "folder 4"),
    ("Mei Tanaka", "soprano", 2019, 45, "Pie Jesu", ""),
    ("Roisin Daly", "soprano", 2023, 0, "", "needs a lift"),
    ("Judith Marsh", "alto", 1998, 0, "", "librarian"),
    ("Katherine Bell", "alto", 2016, 30, "", "large print"),
    ("Nomsa Dube", "alto", 2021, 15, "Summertime", ""),
    ("Sara Haddad", "alto", 2024, 0, "", "student"),
    ("Paul Whitby", "tenor", 2007, 60, "", "treasurer"),
    ("Emilio Vargas", "tenor", 2018, 0, "Danny Boy", ""),
    ("Stephen Oakes", "bass", 2003, 20, "", "keyholder"),
    ("Paul Nkemelu", "bass", 2022, 0, "", "plays organ"),
    ("Henrik Dahl", "bass", 2014, 90, "", "drives minibus"),
]
# fmt: on


class Choir:
    def __init__(self) -> None:
        self.singers: dict[str, dict[str, Any]] = {
            name: {"part": part, "joined": joined, "owes": owes, "solo": solo, "note": note, "away": []}
            for name, part, joined, owes, solo, note in SINGERS
        }
        self.sent: list[tuple[str, str]] = []

    def _match(self, name: str) -> str:
        hits = [n for n in self.singers if name.lower() in (n.lower(), *n.lower().split())]
        if len(hits) == 1:
            return hits[0]
        close = hits or get_close_matches(name, self.singers, cutoff=0.7)
        raise LookupError(f"Did you mean {' or '.join(close)}?" if close else f"Nobody is called {name}.")

    def _line(self, name: str) -> str:
        s = self.singers[name]
        solo = f"solo: {s['solo']}" if s["solo"] else ""
        bits = (name, s["part"], f"since {s['joined']}", f"owes ${s['owes']}", solo, s["note"])
        return ", ".join(filter(None, bits))

    def roster(self, part: Part | None = None) -> str:
        """The singers, one a line."""
        return "\n".join(self._line(n) for n, s in self.singers.items() if part in (None, s["part"]))

    def singer(self, name: str) -> str:
        """One singer. Everywhere, a first or last name will do."""
        name = self._match(name)
        return f"{self._line(name)}, absences: {', '.join(self.singers[name]['away']) or 'none'}"

    def enroll(self, name: str, part: Part) -> str:
        """Add a member."""
        if name in self.singers:
            raise ValueError(f"{name} is already a member.")
        self.singers[name] = {"part": part, "joined": 2026, "owes": 0, "solo": "", "note": "", "away": []}
        return f"{name} is member {len(self.singers)}."

    def withdraw(self, name: str) -> str:
        """Take someone off the roster for good."""
        name = self._match(name)
        if self.singers[name]["owes"]:
            raise ValueError(f"{name} cannot leave while owing ${self.singers[name]['owes']}.")
        del self.singers[name]
        return f"{name} has left."

    def excuse(self, name: str, day: str) -> str:
        """Note an absence, day as YYYY-MM-DD."""
        name = self._match(name)
        self.singers[name]["away"].append(day)
        return f"{name} is excused."

    def reseat(self, name: str, part: Part) -> str:
        """Move to another section."""
        name = self._match(name)
        self.singers[name]["part"] = part
        return f"{name} now sings {part}."

    def give_solo(self, name: str, piece: str) -> str:
        name = self._match(name)
        self.singers[name]["solo"] = piece
        return f"{name} has {piece}."

    def pay_dues(self, name: str, dollars: int) -> str:
        name = self._match(name)
        if not 0 < dollars <= self.singers[name]["owes"]:
            raise ValueError(f"{name} owes ${self.singers[name]['owes']}.")
        self.singers[name]["owes"] -= dollars
        return f"{name} now owes ${self.singers[name]['owes']}."

    def message_singer(self, name: str, text: str) -> str:
        name = self._match(name)
        self.sent.append((name, text))
        return f"Sent to {name}."

    def message_section(self, part: Part, text: str) -> str:
        self.sent.append((part, text))
        return "Sent."
