"""A command-line podcast player's library and play queue (model-written)."""

from dataclasses import dataclass
from datetime import date

# fmt: off
EPS = [
    (41, "Deep Field", "Why Pluto Has a Heart", 48, "2026-05-04", True, True),
    (42, "Deep Field", "Listening to Black Holes", 55, "2026-05-11", False, True),
    (43, "Deep Field", "The Moons of Saturn", 62, "2026-05-18", False, False),
    (47, "Crumbs", "Sourdough Myths", 27, "2026-05-02", True, True),
    (48, "Crumbs", "A Short History of Salt", 33, "2026-05-09", False, False),
    (49, "Crumbs", "Who Invented Ketchup", 24, "2026-05-16", False, True),
    (53, "Old Roads", "Rome, Part 1", 71, "2026-04-28", False, True),
    (54, "Old Roads", "Rome, Part 2", 84, "2026-05-05", False, False),
    (55, "Old Roads", "Vikings in Kyiv", 66, "2026-05-12", False, False),
    (60, "Small Change", "Renting vs Buying", 38, "2026-05-06", True, False),
    (61, "Small Change", "Pensions Without Tears", 44, "2026-05-13", False, False),
    (62, "Small Change", "The Tulip Bubble", 29, "2026-05-20", False, True),
    (70, "Hedgerow", "Owls After Dark", 19, "2026-05-01", False, False),
    (71, "Hedgerow", "Beavers Come Back", 36, "2026-05-08", True, True),
    (72, "Hedgerow", "What Bees Know", 22, "2026-05-15", False, False),
    (80, "Offside", "Cup Final Preview", 51, "2026-05-14", False, True),
    (81, "Offside", "A Referee Confesses", 58, "2026-05-19", False, False),
]
# fmt: on


@dataclass
class Ep:
    n: int
    show: str
    title: str
    mins: int
    aired: str
    heard: bool
    saved: bool
    starred: bool = False


class Pod:
    def __init__(self) -> None:
        self.lib = {row[0]: Ep(*row) for row in EPS}
        self.order = [49, 53, 80, 42]
        self.feeds: dict[str, str | None] = {e.show: None for e in self.lib.values()}
        self.rate = 1.0

    def _line(self, n: int) -> str:
        e = self.lib[n]
        marks = ["heard" if e.heard else "unheard"] + ["downloaded"] * e.saved + ["starred"] * e.starred
        return f"{n}. {e.show} - {e.title} ({e.mins} min, {e.aired}, {', '.join(marks)})"

    def _mark(self, n: int, field: str, value: bool) -> str:
        if n not in self.lib:
            return "error: bad episode number"
        setattr(self.lib[n], field, value)
        return "ok"

    def ls(self) -> str:
        """all episodes, with their numbers"""
        return "\n".join(map(self._line, self.lib))

    def upnext(self) -> str:
        """the queue, in play order"""
        return "\n".join(map(self._line, self.order)) or "empty"

    def shows(self) -> str:
        """subscriptions"""
        return "\n".join(f"{s} (paused until {d})" if d else s for s, d in self.feeds.items())

    def enq(self, n: int, top: bool = False) -> str:
        """put episode n last in the queue, or first if top; moves it if already there"""
        if n not in self.lib:
            return "error: bad episode number"
        rest = [other for other in self.order if other != n]
        self.order = [n, *rest] if top else [*rest, n]
        return "ok"

    def deq(self, n: int) -> str:
        """take episode n out of the queue"""
        if n not in self.order:
            return "error: not queued"
        self.order.remove(n)
        return "ok"

    def heard(self, n: int, yes: bool = True) -> str:
        """mark episode n heard or unheard"""
        return self._mark(n, "heard", yes)

    def star(self, n: int, yes: bool = True) -> str:
        """star or unstar episode n"""
        return self._mark(n, "starred", yes)

    def fetch(self, n: int) -> str:
        """download episode n"""
        return self._mark(n, "saved", True)

    def purge(self, n: int) -> str:
        """delete the download of episode n"""
        return self._mark(n, "saved", False)

    def sub(self, show: str) -> str:
        """subscribe to a show by name"""
        if show.lower() in map(str.lower, self.feeds):
            return "error: already subscribed"
        self.feeds[show.title()] = None
        return "ok"

    def pause(self, show: str, until: str) -> str:
        """no new episodes of a show until YYYY-MM-DD"""
        if show.title() not in self.feeds:
            return "error: not subscribed"
        try:
            self.feeds[show.title()] = date.fromisoformat(until).isoformat()
        except ValueError:
            return "error: bad date"
        return "ok"

    def speed(self, x: float) -> str:
        """set playback speed, 0.5 to 3"""
        if not 0.5 <= x <= 3:
            return "error: out of range"
        self.rate = float(x)
        return "ok"
