"""The ticket book of a bicycle workshop (model-written)."""

from datetime import date
from typing import Any, Literal

FIELDS = ("customer", "bike", "problem", "mechanic", "status", "labour", "promised")
# fmt: off
TICKETS = [
    ("Oona Farrell", "green Brompton", "hinge is loose", "Dev", "on_stand", 35, "2026-04-15"),
    ("Tariq Bell", "black Trek FX", "chain skips uphill", "Ros", "waiting", 25, "2026-04-16"),
    ("Mei Sandoval", "red Bianchi", "buckled rear wheel", "Dev", "ready", 40, "2026-04-13"),
    ("Colm Vickers", "yellow tandem", "frayed gear cable", None, "waiting", 30, "2026-04-20"),
    ("Priya Naidu", "Tern cargo bike", "motor cuts out", "Kit", "on_stand", 95, "2026-04-17"),
    ("Tariq Bell", "blue Frog 52", "front puncture", "Ros", "waiting", 12, "2026-04-16"),
    ("Hester Quill", "cream Pashley", "mudguard rattles", "Kit", "ready", 15, "2026-04-14"),
    ("Jonas Weck", "orange Kona", "fork leaks oil", "Dev", "needs_parts", 80, "2026-04-22"),
    ("Abi Stroud", "silver Peugeot", "seatpost is seized", None, "waiting", 45, "2026-04-21"),
    ("Luca Ferri", "white Cannondale", "bottom bracket creaks", "Ros", "on_stand", 55, "2026-04-15"),
    ("Wren Adeyemi", "purple BMX", "stripped pedal thread", "Kit", "needs_parts", 28, "2026-04-23"),
    ("Gus Pollard", "grey Ribble", "annual service", "Dev", "collected", 70, "2026-04-09"),
    ("Ines Duarte", "pink Liv", "bent derailleur hanger", "Ros", "ready", 22, "2026-04-14"),
    ("Noel Haig", "brown Dawes", "dynamo light is dead", "Kit", "waiting", 32, "2026-04-18"),
    ("Sunil Rao", "teal Genesis", "headset is notchy", "Dev", "waiting", 38, "2026-04-18"),
    ("Fay Lindqvist", "gold Raleigh", "bar tape is worn", "Ros", "collected", 18, "2026-04-08"),
]
# fmt: on


class Workshop:
    def __init__(self) -> None:
        self.tickets: dict[str, dict[str, Any]] = {
            f"BK-{n}": {"id": f"BK-{n}", **dict(zip(FIELDS, row, strict=True)), "parts": {}}
            for n, row in enumerate(TICKETS, 201)
        }
        self.prices = {"tube": 6, "chain": 24, "gear cable": 5, "hanger": 19, "fork seals": 33, "spoke": 2}
        self.mechanics = ["Dev", "Kit", "Ros"]
        self.texts: dict[str, int] = {}

    def _ticket(self, ticket_id: str) -> dict[str, Any]:
        if ticket_id.upper() not in self.tickets:
            raise ValueError(f"No ticket {ticket_id!r}. Use search_tickets to find its id.")
        return self.tickets[ticket_id.upper()]

    def _update(self, ticket_id: str, **changes: Any) -> dict[str, Any]:
        ticket = self._ticket(ticket_id)
        ticket.update(changes)
        return dict(ticket)

    def list_tickets(self, status: str | None = None, mechanic: str | None = None) -> list[dict[str, Any]]:
        """List tickets in brief.

        Args:
            status: Only waiting, on_stand, needs_parts, ready or collected tickets.
            mechanic: Only this mechanic's tickets.
        """
        return [
            {key: t[key] for key in ("id", "customer", "bike", "mechanic", "status")}
            for t in self.tickets.values()
            if status in (None, t["status"]) and (not mechanic or mechanic.title() == t["mechanic"])
        ]

    def search_tickets(self, text: str) -> list[dict[str, Any]]:
        """Find tickets by customer, bike or problem.

        Args:
            text: Words that must all occur.
        """
        return [
            dict(t)
            for t in self.tickets.values()
            if all(w in f"{t['customer']} {t['bike']} {t['problem']}".lower() for w in text.lower().split())
        ]

    def get_ticket(self, ticket_id: str) -> dict[str, Any]:
        """Show a whole ticket.

        Args:
            ticket_id: An id such as BK-100.
        """
        return dict(self._ticket(ticket_id))

    def quote(self, ticket_id: str) -> dict[str, int]:
        """Work out the bill in pounds, without charging it.

        Args:
            ticket_id: The ticket to price.
        """
        ticket = self._ticket(ticket_id)
        parts = sum(self.prices[part] * n for part, n in ticket["parts"].items())
        return {"labour": ticket["labour"], "parts": parts, "total": ticket["labour"] + parts}

    def list_parts(self) -> dict[str, int]:
        """List the parts we sell, with prices in pounds."""
        return dict(self.prices)

    def check_in(self, customer: str, bike: str, problem: str) -> dict[str, Any]:
        """Open a ticket for a bike that has just arrived.

        Args:
            customer: The owner's full name.
            bike: What the bike is.
            problem: What is wrong with it.
        """
        key = f"BK-{201 + len(self.tickets)}"
        row = (customer, bike, problem, None, "waiting", 0, None)
        self.tickets[key] = {"id": key, **dict(zip(FIELDS, row, strict=True)), "parts": {}}
        return dict(self.tickets[key])

    def set_status(
        self, ticket_id: str, status: Literal["waiting", "on_stand", "needs_parts", "ready", "collected"]
    ) -> dict[str, Any]:
        """Move a ticket to another stage. The customer is not told.

        Args:
            ticket_id: The ticket to move.
            status: Its new stage.
        """
        if status not in ("waiting", "on_stand", "needs_parts", "ready", "collected"):
            raise ValueError(f"Unknown status {status!r}.")
        return self._update(ticket_id, status=status)

    def assign_mechanic(self, ticket_id: str, mechanic: str) -> dict[str, Any]:
        """Choose who works on a bike.

        Args:
            ticket_id: The ticket to assign.
            mechanic: A mechanic's first name.
        """
        if mechanic.title() not in self.mechanics:
            raise ValueError(f"The mechanics are {', '.join(self.mechanics)}.")
        return self._update(ticket_id, mechanic=mechanic.title())

    def set_labour(self, ticket_id: str, pounds: int) -> dict[str, Any]:
        """Replace the labour charge.

        Args:
            ticket_id: The ticket to change.
            pounds: The new charge.
        """
        if pounds < 0:
            raise ValueError("Labour cannot be negative.")
        return self._update(ticket_id, labour=pounds)

    def promise_by(self, ticket_id: str, day: str) -> dict[str, Any]:
        """Change the day a bike is promised for.

        Args:
            ticket_id: The ticket to change.
            day: The day, as YYYY-MM-DD.
        """
        return self._update(ticket_id, promised=date.fromisoformat(day).isoformat())

    def fit_part(self, ticket_id: str, part: str, quantity: int = 1) -> dict[str, Any]:
        """Put a part on the bill.

        Args:
            ticket_id: The ticket to charge.
            part: A name from list_parts.
            quantity: How many were used.
        """
        parts, part = self._ticket(ticket_id)["parts"], part.lower()
        if part not in self.prices or quantity < 1:
            raise ValueError(f"Fit one or more of: {', '.join(self.prices)}.")
        return self._update(ticket_id, parts={**parts, part: parts.get(part, 0) + quantity})

    def text_customer(self, ticket_id: str) -> dict[str, str]:
        """Send the owner our standard text with their bike's status.

        Args:
            ticket_id: The ticket to write about.
        """
        ticket = self._ticket(ticket_id)
        self.texts[ticket["id"]] = self.texts.get(ticket["id"], 0) + 1
        return {"to": ticket["customer"], "sent": f"Your {ticket['bike']}: {ticket['status']}"}
