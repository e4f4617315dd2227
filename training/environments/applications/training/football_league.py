"""The secretary's fixture list and player register for a Sunday football league (model-written)."""

from difflib import get_close_matches
from typing import Any, Literal

Result = dict[str, Any]
HEADINGS = ("id", "home", "away", "date", "status", "score", "pitch", "referee")
# fmt: off
FIXTURES = [
    ("m1", "Ashby Rovers", "Never Say Dai", "2025-03-02", "played", "2-1", 1, "Pat Doyle"),
    ("m2", "Ashby Town", "Kings Arms", "2025-03-02", "played", "0-4", 2, "Sue Kerr"),
    ("m3", "No Subs Left", "Dock United", "2025-03-09", "scheduled", None, 1, "Pat Doyle"),
    ("m4", "Kings Arms", "Ashby Rovers", "2025-03-09", "postponed", None, 3, None),
    ("m5", "Never Say Dai", "Ashby Town", "2025-03-09", "scheduled", None, 2, "Sue Kerr"),
    ("m6", "Dock United", "Kings Arms", "2025-03-16", "scheduled", None, 1, None),
    ("m7", "Ashby Rovers", "No Subs Left", "2025-03-16", "scheduled", None, 4, "Ali Shah"),
    ("m8", "Ashby Town", "Call It Off", "2025-03-23", "scheduled", None, 2, None),
    ("m9", "Dock United", "No Subs Left", "2025-03-30", "scheduled", None, 3, "Ali Shah"),
    ("m10", "Never Say Dai", "Ashby Rovers", "2025-04-06", "scheduled", None, 1, None),
    ("m11", "Kings Arms", "Dock United", "2025-04-13", "scheduled", None, 4, "Sue Kerr"),
    ("m12", "Call It Off", "Ashby Town", "2025-04-20", "scheduled", None, 3, None),
]
PLAYERS = [
    ("Danny Marr", "Ashby Rovers", 4), ("Danny Moss", "Ashby Town", 1), ("Kofi Mensah", "Kings Arms", 2),
    ("Rhys Owen", "Never Say Dai", 5), ("Luca Ferri", "Dock United", 0), ("Stefan Wojcik", "Call It Off", 3),
]
# fmt: on


class League:
    def __init__(self) -> None:
        self.matches: dict[str, Result] = {f[0]: dict(zip(HEADINGS, f, strict=True)) for f in FIXTURES}
        self.register: dict[str, Result] = {
            name: {"team": team, "yellows": yellows, "ban": 0} for name, team, yellows in PLAYERS
        }

    def _edit(self, match: str, **changes: Any) -> Result:
        if match not in self.matches:
            return {"error": "No such match"}
        if self.matches[match]["status"] == "played":
            return {"error": f"Already played, {self.matches[match]['score']}"}
        self.matches[match].update(changes)
        return {"ok": True}

    def fixtures(self, team: str) -> list[Result]:
        """A team's matches, by any part of its name."""
        return [
            {key: m[key] for key in HEADINGS[:6] if m[key]}
            for m in self.matches.values()
            if team.lower() in m["home"].lower() or team.lower() in m["away"].lower()
        ]

    def match_sheet(self, match: str) -> Result:
        """One match (m1, m2, ...) with its pitch and referee."""
        return dict(self.matches.get(match, {"error": "No such match"}))

    def enter_result(self, match: str, home_goals: int, away_goals: int) -> Result:
        """Record the final score."""
        return self._edit(match, status="played", score=f"{home_goals}-{away_goals}")

    def postpone(self, match: str) -> Result:
        """Put a match off, with no new date."""
        return self._edit(match, status="postponed")

    def reschedule(self, match: str, date: str) -> Result:
        """Give a match a new date, YYYY-MM-DD."""
        return self._edit(match, status="scheduled", date=date)

    def change_pitch(self, match: str, pitch: Literal[1, 2, 3, 4]) -> Result:
        """Move a match to another pitch."""
        return self._edit(match, pitch=pitch)

    def appoint_referee(self, match: str, referee: str) -> Result:
        """Name a match's referee."""
        return self._edit(match, referee=referee)

    def add_fixture(self, home: str, away: str, date: str) -> Result:
        """Arrange an extra match."""
        match = f"m{len(self.matches) + 1}"
        row = (match, home, away, date, "scheduled", None, None, None)
        self.matches[match] = dict(zip(HEADINGS, row, strict=True))
        return {"ok": True, "id": match}

    def players(self) -> list[Result]:
        """Players with their teams, yellow cards and bans."""
        return [{"name": name, **player} for name, player in self.register.items()]

    def ban(self, player: str, games: int) -> Result:
        """Suspend a player, by full name, for 1 to 10 games."""
        if player not in self.register:
            return {"error": "Not registered", "close": get_close_matches(player, list(self.register))}
        if not 1 <= games <= 10:
            return {"error": "A ban is 1 to 10 games"}
        self.register[player]["ban"] = games
        return {"ok": True}
