"""A wedding guest list, with replies, meals and a seating plan (model-written)."""

from typing import Any, Literal

Side = Literal["bride", "groom"]
Rsvp = Literal["yes", "no", "pending"]
Meal = Literal["beef", "fish", "veggie"]

GUESTS = [
    (21, "Margaret Doyle", "grandmother", "bride", "yes", "fish", 1),
    (22, "Colin Doyle", "uncle", "bride", "yes", "beef", 1),
    (23, "Anil Rao", "best man", "groom", "yes", "veggie", 1),
    (24, "Sophie Lang", "bridesmaid", "bride", "yes", "fish", 2),
    (25, "Tom Becker", "cousin", "groom", "pending", None, None),
    (26, "Yuki Mori", "flatmate", "bride", "pending", None, None),
    (27, "Tom Ashby", "colleague", "bride", "yes", "beef", 3),
    (28, "Grace Okafor", "godmother", "groom", "yes", None, 2),
    (29, "Pavel Novak", "neighbour", "groom", "no", None, None),
    (30, "Lucia Ferro", "cousin", "bride", "yes", "veggie", None),
    (31, "Hugh Becker", "uncle", "groom", "pending", None, None),
    (32, "Nadia Karim", "boss", "bride", "no", None, None),
    (33, "Ewan Reid", "usher", "groom", "yes", "beef", 2),
]
SEATS = {1: 3, 2: 6, 3: 6, 4: 8}


class GuestList:
    def __init__(self) -> None:
        keys = ("id", "name", "relation", "side", "rsvp", "meal", "table")
        self.guests: list[dict[str, Any]] = [dict(zip(keys, g, strict=True)) for g in GUESTS]
        self.reminders: list[dict[str, Any]] = []

    def _guest(self, guest_id: int) -> dict[str, Any]:
        for guest in self.guests:
            if guest["id"] == guest_id:
                return guest
        raise ValueError("No such guest.")

    def _free(self, table: int) -> int:
        return SEATS.get(table, 0) - sum(g["table"] == table for g in self.guests)

    def getGuest(self, guest_id: int) -> dict[str, Any]:
        """Look at one guest."""
        return dict(self._guest(guest_id))

    def listGuests(
        self,
        name: str = "",
        side: Side | None = None,
        rsvp: Rsvp | None = None,
        meal: Meal | None = None,
        table: int | None = None,
    ) -> list[dict[str, Any]]:
        """List guests; all filters are optional and part of a name will do."""
        filters = {"side": side, "rsvp": rsvp, "meal": meal, "table": table}
        return [
            {k: g[k] for k in ("name", "relation", "rsvp", "id")}
            for g in self.guests
            if name.lower() in g["name"].lower() and all(v in (None, g[k]) for k, v in filters.items())
        ]

    def listTables(self) -> list[dict[str, int]]:
        """Free seats at each table."""
        return [{"table": t, "free": self._free(t)} for t in SEATS]

    def setRsvp(self, guest_id: int, rsvp: Rsvp) -> dict[str, Any]:
        """Record a guest's reply."""
        guest = self._guest(guest_id)
        guest["rsvp"] = rsvp
        return {"name": guest["name"], "rsvp": rsvp}

    def setMeal(self, guest_id: int, meal: Meal) -> dict[str, Any]:
        """Record a guest's main course."""
        guest = self._guest(guest_id)
        guest["meal"] = meal
        return {"name": guest["name"], "meal": meal}

    def setTable(self, guest_id: int, table: int) -> dict[str, Any]:
        """Seat a guest."""
        guest = self._guest(guest_id)
        if self._free(table) < 1:
            raise ValueError(f"No free seat at table {table}.")
        guest["table"] = table
        return {"name": guest["name"], "table": table}

    def addGuest(self, name: str, side: Side, relation: str = "") -> dict[str, Any]:
        """Add someone to the list."""
        new = max((g["id"] for g in self.guests), default=0) + 1
        blank = {"rsvp": "pending", "meal": None, "table": None}
        self.guests.append({"id": new, "name": name, "relation": relation, "side": side, **blank})
        return {"name": name, "id": new}

    def removeGuest(self, guest_id: int) -> dict[str, Any]:
        """Strike someone off the list."""
        guest = self._guest(guest_id)
        self.guests.remove(guest)
        return {"removed": guest["name"]}

    def sendReminder(self, guest_id: int, reply_by: str | None = None) -> dict[str, Any]:
        """Email an RSVP reminder, with an optional YYYY-MM-DD deadline."""
        guest = self._guest(guest_id)
        self.reminders.append({"guest_id": guest_id, "reply_by": reply_by})
        return {"reminded": guest["name"]}
