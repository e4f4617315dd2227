"""Reservations and rooms of a small seaside guesthouse (model-written)."""

from datetime import date, timedelta
from typing import Any, Literal

# fmt: off
_FIELDS = ("ref", "guest", "room", "arrival", "nights", "people", "status", "owed", "note")
_BOOKINGS = [
    ("BK-201", "Ingrid Solberg", "Heron", "2026-05-08", 3, 2, "departed", 0, "left a scarf behind"),
    ("BK-202", "Tom Whitlock", "Wren", "2026-05-11", 3, 1, "in_house", 0, "birdwatcher, out at dawn"),
    ("BK-203", "Amara Okafor", "Puffin", "2026-05-12", 4, 4, "in_house", 280, "needs a cot"),
    ("BK-204", "Luc Ferrand", "Heron", "2026-05-12", 2, 2, "in_house", 0, "cycling the coast"),
    ("BK-205", "Priya Nair", "Tern", "2026-05-13", 5, 2, "in_house", 190, "coeliac"),
    ("BK-206", "Declan Moss", "Curlew", "2026-05-14", 2, 2, "booked", 220, "bringing a greyhound"),
    ("BK-207", "Hana Sato", "Plover", "2026-05-14", 3, 1, "booked", 85, "on the late ferry"),
    ("BK-208", "Owen Pritchard", "Heron", "2026-05-16", 2, 2, "booked", 240, "honeymoon"),
    ("BK-209", "Greta Lindqvist", "Wren", "2026-05-17", 4, 1, "booked", 130, "writing retreat"),
    ("BK-210", "Carlos Mendes", "Puffin", "2026-05-19", 3, 3, "booked", 420, "wheelchair user"),
    ("BK-211", "Sian Pritchard", "Tern", "2026-05-21", 2, 2, "booked", 0, ""),
    ("BK-212", "Felix Braun", "Curlew", "2026-05-22", 3, 2, "cancelled", 0, "flight cancelled"),
    ("BK-213", "Maeve Doyle", "Plover", "2026-05-23", 2, 2, "booked", 170, "Harbour Choir"),
    ("BK-214", "Yusuf Demir", "Tern", "2026-05-23", 2, 2, "booked", 190, "Harbour Choir"),
    ("BK-215", "Bea Kowalski", "Heron", "2026-05-26", 5, 2, "booked", 300, "feather allergy"),
    ("BK-216", "Tom Whitlock", "Wren", "2026-06-08", 3, 1, "booked", 195, "back for the seal count"),
    ("BK-217", "Nadia Haddad", "Curlew", "2026-06-10", 2, 2, "booked", 110, "storing two kayaks"),
    ("BK-218", "Ewan Reid", "Plover", "2026-06-12", 1, 1, "booked", 85, "running the marathon"),
]
_ROOMS = [
    ("Heron", 2, 120, True), ("Wren", 1, 65, True), ("Puffin", 4, 140, True), ("Tern", 2, 95, False),
    ("Curlew", 2, 110, True), ("Plover", 2, 85, False), ("Gannet", 3, 125, False),
]
# fmt: on


class Guesthouse:
    """The front desk's book."""

    def __init__(self) -> None:
        self.bookings: dict[str, dict[str, Any]] = {
            row[0]: dict(zip(_FIELDS, row, strict=True)) for row in _BOOKINGS
        }
        self.rooms: dict[str, dict[str, Any]] = {
            name: {"name": name, "sleeps": sleeps, "rate": rate, "clean": clean}
            for name, sleeps, rate, clean in _ROOMS
        }

    def _booking(self, ref: str, *statuses: str) -> dict[str, Any]:
        booking = self.bookings.get(ref.upper())
        if booking is None:
            raise ValueError(f"No reservation {ref!r}. References look like BK-123; try find_reservations.")
        if statuses and booking["status"] not in statuses:
            raise ValueError(f"{ref} is {booking['status']}, so that cannot be done.")
        return booking

    def _room(self, name: str) -> dict[str, Any]:
        if name.title() not in self.rooms:
            raise ValueError(f"No room {name!r}. The rooms are {', '.join(self.rooms)}.")
        return self.rooms[name.title()]

    def _check_fits(self, stay: dict[str, Any]) -> None:
        if stay["nights"] < 1 or not 1 <= stay["people"] <= self.rooms[stay["room"]]["sleeps"]:
            raise ValueError("A stay needs at least one night, and a room that sleeps the party.")
        start = date.fromisoformat(stay["arrival"])
        for other in self.bookings.values():
            if other["ref"] == stay["ref"] or other["status"] in ("departed", "cancelled"):
                continue
            gap = date.fromisoformat(other["arrival"]) - start
            if other["room"] == stay["room"] and -timedelta(other["nights"]) < gap < timedelta(
                stay["nights"]
            ):
                raise ValueError(f"{stay['room']} is taken by {other['ref']} on those dates.")

    def list_reservations(
        self, status: Literal["booked", "in_house", "departed", "cancelled"] | None = None
    ) -> list[dict[str, Any]]:
        """List reservations in brief.

        Args:
            status: Only those with this status.
        """
        return [
            {key: b[key] for key in ("ref", "guest", "room", "arrival", "status")}
            for b in self.bookings.values()
            if status in (None, b["status"])
        ]

    def find_reservations(self, text: str) -> list[dict[str, Any]]:
        """Search reservations by guest, room or note.

        Args:
            text: Words that must all occur.
        """
        return [
            dict(b)
            for b in self.bookings.values()
            if all(w in f"{b['guest']} {b['room']} {b['note']}".lower() for w in text.lower().split())
        ]

    def get_reservation(self, ref: str) -> dict[str, Any]:
        """Show one reservation in full, with the amount owed in pounds.

        Args:
            ref: The booking reference.
        """
        return dict(self._booking(ref))

    def room_board(self) -> list[dict[str, Any]]:
        """Show each room, how many it sleeps, its nightly rate and whether it is clean."""
        return [dict(room) for room in self.rooms.values()]

    def book_room(self, guest: str, room: str, arrival: str, nights: int, people: int) -> dict[str, Any]:
        """Make a new reservation.

        Args:
            guest: The lead guest's full name.
            room: The room's name.
            arrival: The first night, as YYYY-MM-DD.
            nights: The length of the stay.
            people: The size of the party.
        """
        chosen = self._room(room)
        ref = f"BK-{201 + len(self.bookings)}"
        row = (ref, guest, chosen["name"], arrival, nights, people, "booked", nights * chosen["rate"], "")
        stay = dict(zip(_FIELDS, row, strict=True))
        self._check_fits(stay)
        self.bookings[ref] = stay
        return dict(stay)

    def check_in(self, ref: str) -> dict[str, Any]:
        """Record that a guest has arrived.

        Args:
            ref: The booking reference.
        """
        self._booking(ref, "booked")["status"] = "in_house"
        return self.get_reservation(ref)

    def check_out(self, ref: str) -> dict[str, Any]:
        """Record that a guest has left. Their room then needs cleaning.

        Args:
            ref: The booking reference.
        """
        booking = self._booking(ref, "in_house")
        booking["status"] = "departed"
        self.rooms[booking["room"]]["clean"] = False
        return dict(booking)

    def cancel_reservation(self, ref: str) -> dict[str, Any]:
        """Cancel a stay that has not begun.

        Args:
            ref: The booking reference.
        """
        self._booking(ref, "booked").update(status="cancelled", owed=0)
        return self.get_reservation(ref)

    def change_room(self, ref: str, room: str) -> dict[str, Any]:
        """Put a reservation in another room, at the price already agreed.

        Args:
            ref: The booking reference.
            room: The new room's name.
        """
        booking = self._booking(ref, "booked", "in_house")
        moved = booking | {"room": self._room(room)["name"]}
        self._check_fits(moved)
        booking.update(moved)
        return moved

    def change_arrival(self, ref: str, arrival: str) -> dict[str, Any]:
        """Move a stay to another date, keeping its length.

        Args:
            ref: The booking reference.
            arrival: The new first night, as YYYY-MM-DD.
        """
        booking = self._booking(ref, "booked")
        moved = booking | {"arrival": arrival}
        self._check_fits(moved)
        booking.update(moved)
        return moved

    def take_payment(self, ref: str, amount: float) -> dict[str, Any]:
        """Record money received from a guest.

        Args:
            ref: The booking reference.
            amount: Pounds received, at most what is owed.
        """
        booking = self._booking(ref)
        if not 0 < amount <= booking["owed"]:
            raise ValueError(f"The amount must be above 0 and at most the {booking['owed']} owed.")
        booking["owed"] -= amount
        return dict(booking)

    def mark_room_clean(self, room: str) -> dict[str, Any]:
        """Record that housekeeping has finished a room.

        Args:
            room: The room's name.
        """
        self._room(room)["clean"] = True
        return dict(self._room(room))
