"""The box office of a small theatre (model-written)."""

from typing import Any, Literal

Area = Literal["stalls", "circle", "gallery"]

PRICES = {"stalls": 32, "circle": 26, "gallery": 14}
PERFORMANCES = [
    ("P1", "The Tempest", "Thu 2026-11-05 19:30", 24),
    ("P2", "The Tempest", "Sat 2026-11-07 14:30", 11),
    ("P3", "The Tempest", "Sat 2026-11-07 19:30", 2),
    ("P4", "Uncle Vanya", "Wed 2026-11-11 19:30", 37),
    ("P5", "Uncle Vanya", "Fri 2026-11-13 19:30", 18),
    ("P6", "Puss in Boots", "Sun 2026-11-15 11:00", 45),
]
STUB = ("ref", "patron", "performance", "seats", "area", "paid", "collected", "access")
BOOKINGS = [
    ("KQZT", "Miriam Adler", "P1", 2, "stalls", True, False, "none"),
    ("BXWM", "Owen Tregarth", "P3", 4, "circle", True, False, "none"),
    ("HJRD", "Celia Fontaine", "P2", 1, "gallery", False, False, "none"),
    ("VNPL", "Denzel Moss", "P4", 2, "stalls", True, True, "wheelchair"),
    ("TGFC", "St Bede's School", "P6", 28, "circle", False, False, "none"),
    ("RWYK", "Miriam Adler", "P5", 3, "circle", False, False, "none"),
    ("MZDH", "Anil Kapadia", "P1", 2, "gallery", True, False, "none"),
    ("CPLX", "Fiona Strachan", "P3", 2, "stalls", True, False, "hearing loop"),
    ("YDBN", "Gus Halloran", "P4", 5, "gallery", False, False, "none"),
    ("LFQS", "Beatrix Young", "P2", 3, "stalls", True, True, "none"),
    ("WKTJ", "Peter Young", "P5", 2, "stalls", True, False, "none"),
    ("NSGV", "Ludmila Orlova", "P4", 1, "circle", True, False, "none"),
    ("DRXB", "Hamid Zand", "P6", 4, "stalls", True, False, "none"),
    ("GMHW", "Rotary Club", "P5", 12, "stalls", False, False, "hearing loop"),
    ("ZTCQ", "Esme Quill", "P1", 1, "circle", False, False, "none"),
    ("FVKR", "Jonah Beck", "P2", 2, "circle", True, False, "none"),
    ("SBJY", "Anil Kapadia", "P6", 3, "gallery", True, False, "none"),
    ("XHNF", "Winifred Cole", "P3", 2, "gallery", False, False, "none"),
    ("QLMD", "Tariq Mansour", "P1", 6, "stalls", True, False, "none"),
]


class BoxOffice:
    def __init__(self) -> None:
        self.shows: dict[str, dict[str, Any]] = {
            code: {"play": play, "curtain": curtain, "free": free}
            for code, play, curtain, free in PERFORMANCES
        }
        self.book: dict[str, dict[str, Any]] = {b[0]: dict(zip(STUB, b, strict=True)) for b in BOOKINGS}
        self.issued = 0

    def _booking(self, ref: str) -> dict[str, Any]:
        if ref.upper() not in self.book:
            raise ValueError(f"no booking {ref}: a ref is four letters")
        return self.book[ref.upper()]

    def _show(self, performance: str, seats: int = 0) -> dict[str, Any]:
        show = self.shows.get(performance.upper())
        if show is None:
            raise ValueError(f"no performance {performance}: see whats_on")
        if seats > show["free"]:
            raise ValueError(f"only {show['free']} seats left")
        return show

    def _stub(self, b: dict[str, Any]) -> str:
        show = self.shows[b["performance"]]
        return (
            f"{b['ref']}: {b['patron']}, {b['seats']} x {b['area']}, {b['performance']} {show['play']} "
            f"{show['curtain']}, £{b['seats'] * PRICES[b['area']]} {'paid' if b['paid'] else 'owing'}, "
            f"{'collected' if b['collected'] else 'uncollected'}, access: {b['access']}"
        )

    def whats_on(self) -> list[str]:
        """Gives each performance's code, play, curtain time and free seats."""
        return [f"{code}: {s['play']}, {s['curtain']}, {s['free']} free" for code, s in self.shows.items()]

    def bookings(self, patron: str = "", performance: str = "") -> list[str]:
        """Gives the bookings, optionally for part of a patron's name or for a performance code."""
        if performance:
            self._show(performance)
        return [
            self._stub(b)
            for b in self.book.values()
            if patron.lower() in b["patron"].lower() and performance.upper() in ("", b["performance"])
        ]

    def ticket_stub(self, ref: str) -> str:
        """Gives the booking with this four-letter reference."""
        return self._stub(self._booking(ref))

    def quote(self, area: Area, seats: int) -> str:
        """Works out a price without reserving anything."""
        return f"£{PRICES[area] * seats}"

    def reserve(self, patron: str, performance: str, seats: int, area: Area) -> str:
        """Makes a new, unpaid booking for a performance code such as P9."""
        self._show(performance, seats)["free"] -= seats
        ref = "JW" + chr(75 + self.issued // 26) + chr(65 + self.issued % 26)
        self.issued += 1
        row = (ref, patron, performance.upper(), seats, area, False, False, "none")
        self.book[ref] = dict(zip(STUB, row, strict=True))
        return self.ticket_stub(ref)

    def release(self, ref: str) -> str:
        """Cancels a booking and puts its seats back on sale."""
        b = self._booking(ref)
        self.shows[b["performance"]]["free"] += b["seats"]
        del self.book[b["ref"]]
        return f"{b['ref']} for {b['patron']} cancelled"

    def exchange(self, ref: str, performance: str) -> str:
        """Moves a booking to another performance code."""
        b = self._booking(ref)
        self._show(performance, b["seats"])["free"] -= b["seats"]
        self.shows[b["performance"]]["free"] += b["seats"]
        b["performance"] = performance.upper()
        return self._stub(b)

    def reseat(self, ref: str, area: Area) -> str:
        """Moves a booking to another part of the house."""
        self._booking(ref)["area"] = area
        return self.ticket_stub(ref)

    def party_size(self, ref: str, seats: int) -> str:
        """Changes a booking's total number of seats."""
        b = self._booking(ref)
        extra = seats - b["seats"]
        self._show(b["performance"], extra)["free"] -= extra
        b["seats"] = seats
        return self._stub(b)

    def take_payment(self, ref: str) -> str:
        """Marks a booking as paid."""
        self._booking(ref)["paid"] = True
        return self.ticket_stub(ref)

    def hand_over(self, ref: str) -> str:
        """Marks a paid booking's tickets as collected."""
        b = self._booking(ref)
        if not b["paid"]:
            raise ValueError("not paid yet")
        b["collected"] = True
        return self._stub(b)

    def access_need(self, ref: str, need: Literal["none", "wheelchair", "hearing loop", "guide dog"]) -> str:
        """Notes on a booking what front of house must provide for."""
        self._booking(ref)["access"] = need
        return self.ticket_stub(ref)
