"""The reservation book and floor plan of a small bistro (model-written)."""

from typing import Any

FIELDS = ("id", "guest", "date", "time", "party", "note", "table", "status")
# fmt: off
BOOK = [
    (201, "Imogen Pratt", "2025-05-15", "18:00", 2, "anniversary", "T1", "seated"),
    (202, "Raj Malhotra", "2025-05-15", "18:30", 4, "nut allergy", None, "booked"),
    (203, "Colm Doyle", "2025-05-15", "19:00", 6, "retirement do", "T5", "booked"),
    (204, "Yuki Mori", "2025-05-15", "20:15", 2, "vegan", None, "booked"),
    (205, "Hattie Cole", "2025-05-16", "12:30", 3, "high chair", "T3", "booked"),
    (206, "Owen Baptiste", "2025-05-16", "19:30", 8, "birthday, own cake", None, "booked"),
    (207, "Greta Lindahl", "2025-05-16", "20:00", 2, "wheelchair", None, "booked"),
    (208, "Sunita Malhotra", "2025-05-17", "13:00", 5, "graduation", None, "booked"),
    (209, "Felix Adeyemi", "2025-05-17", "19:00", 2, "proposal, champagne", "T2", "booked"),
    (210, "Bea Novak", "2025-05-17", "20:30", 4, "birthday", None, "booked"),
    (211, "Tom Ashworth", "2025-05-18", "13:30", 3, "dog", None, "booked"),
    (212, "Lucia Ferro", "2025-05-18", "14:00", 7, "book club", "T6", "cancelled"),
]
TABLES = [
    ("T1", 2, "window"), ("T2", 2, "fireplace"), ("T3", 4, "booth"),
    ("T4", 4, "terrace"), ("T5", 6, "mezzanine"), ("T6", 10, "cellar"),
]
# fmt: on


class Bistro:
    def __init__(self) -> None:
        self.book: list[dict[str, Any]] = [dict(zip(FIELDS, row, strict=True)) for row in BOOK]
        self.tables: list[dict[str, Any]] = [{"id": i, "seats": n, "spot": s} for i, n, s in TABLES]

    def _find(self, booking_id: int) -> dict[str, Any]:
        for booking in self.book:
            if booking["id"] == booking_id:
                return booking
        raise LookupError(f"no booking {booking_id}")

    def _open(self, booking_id: int) -> dict[str, Any]:
        booking = self._find(booking_id)
        if booking["status"] != "booked":
            raise ValueError(f"booking {booking_id} is already {booking['status']}")
        return booking

    def search_bookings(self, text: str) -> list[dict[str, Any]]:
        """Find bookings by guest name or note."""
        return [dict(b) for b in self.book if text.lower() in f"{b['guest']} {b['note']}".lower()]

    def list_bookings(self, date: str) -> list[dict[str, Any]]:
        """One day's bookings (YYYY-MM-DD)."""
        return [{k: b[k] for k in ("id", "guest", "time", "party")} for b in self.book if b["date"] == date]

    def get_booking(self, booking_id: int) -> dict[str, Any]:
        """One booking in full."""
        return dict(self._find(booking_id))

    def list_tables(self) -> list[dict[str, Any]]:
        """The tables, with their seats and spot."""
        return [dict(t) for t in self.tables]

    def add_booking(self, guest: str, date: str, time: str, party: int) -> dict[str, int]:
        """Reserve for 1 to 10 people. Time is 24-hour HH:MM."""
        if not 1 <= party <= 10:
            raise ValueError("party must be 1 to 10")
        row = (201 + len(self.book), guest, date, time, party, "", None, "booked")
        self.book.append(dict(zip(FIELDS, row, strict=True)))
        return {"id": row[0]}

    def move_booking(self, booking_id: int, date: str | None = None, time: str | None = None) -> str:
        """Change the date, the time or both."""
        booking = self._open(booking_id)
        booking.update(date=date or booking["date"], time=time or booking["time"])
        return f"now {booking['date']} {booking['time']}"

    def resize_party(self, booking_id: int, party: int) -> str:
        """Change the head count (1 to 10)."""
        booking = self._open(booking_id)
        if not 1 <= party <= 10:
            raise ValueError("party must be 1 to 10")
        for table in self.tables:
            if table["id"] == booking["table"] and party > table["seats"]:
                raise ValueError(f"{table['id']} seats only {table['seats']}")
        booking["party"] = party
        return f"party of {party}"

    def assign_table(self, booking_id: int, table_id: str) -> str:
        """Give a booking a table, such as T3."""
        booking = self._open(booking_id)
        table = next((t for t in self.tables if t["id"] == table_id), None)
        if table is None:
            raise LookupError(f"no table {table_id}")
        if booking["party"] > table["seats"]:
            raise ValueError(f"{table_id} seats only {table['seats']}, party is {booking['party']}")
        booking["table"] = table_id
        return "assigned"

    def seat_party(self, booking_id: int) -> str:
        """Record that the guests have arrived."""
        self._open(booking_id)["status"] = "seated"
        return "seated"

    def cancel_booking(self, booking_id: int) -> str:
        """Cancel a reservation."""
        self._open(booking_id)["status"] = "cancelled"
        return "cancelled"
