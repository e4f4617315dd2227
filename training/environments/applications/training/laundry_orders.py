"""The counter of a laundry and dry cleaner (model-written)."""

from typing import Any, Literal

COLUMNS = ("customer", "items", "service", "state", "price", "paid", "pickup")
# fmt: off
ORDERS = [
    ("a41f", "Lena Brandt", "silk blouse", "dryclean", "ready", 12, True, "2024-08-08"),
    ("07c2", "Marcus Hill", "navy suit", "dryclean", "cleaning", 24, False, "2024-08-10"),
    ("d9b3", "Marcus Hill", "six shirts", "press", "ready", 18, False, "2024-08-09"),
    ("5e80", "Hotel Alba", "tablecloths", "wash", "cleaning", 96, False, "2024-08-12"),
    ("c6d4", "Priya Nair", "wedding dress", "dryclean", "received", 180, True, "2024-08-23"),
    ("3b7a", "Tom Gallo", "king duvet", "wash", "ready", 28, True, "2024-08-02"),
    ("f215", "Aiko Mori", "wool coat", "dryclean", "received", 22, False, "2024-08-14"),
    ("88ce", "Devon Price", "gray suit", "dryclean", "ready", 26, True, "2024-08-07"),
    ("b05d", "Hotel Alba", "bath towels", "wash", "received", 74, False, "2024-08-13"),
    ("2fa9", "Ruth Adler", "linen curtains", "press", "cleaning", 45, True, "2024-08-15"),
    ("e7e6", "Riverside FC", "team jerseys", "wash", "cleaning", 52, False, "2024-08-09"),
    ("61ab", "Omar Zaki", "leather jacket", "dryclean", "collected", 55, True, "2024-08-05"),
    ("9d38", "Lena Brandt", "summer dress", "wash", "received", 9, False, "2024-08-16"),
    ("4c0b", "Gus Romano", "chef aprons", "wash", "ready", 16, False, "2024-08-08"),
]
# fmt: on


class LaundryCounter:
    def __init__(self) -> None:
        self.orders: dict[str, dict[str, Any]] = {
            row[0]: dict(zip(COLUMNS, row[1:], strict=True)) for row in ORDERS
        }
        self.texts: list[str] = []
        self.issued = 0

    def _order(self, ticket: str) -> dict[str, Any]:
        if ticket not in self.orders:
            raise LookupError(f"unknown ticket {ticket}")
        return self.orders[ticket]

    def getOrder(self, ticket: str) -> dict[str, Any]:
        """Read a ticket."""
        return dict(self._order(ticket))

    def updateOrder(
        self,
        ticket: str,
        state: Literal["received", "cleaning", "ready"] | None = None,
        service: Literal["wash", "dryclean", "press"] | None = None,
        price: int | None = None,
        pickup: str | None = None,
        rush: bool | None = None,
    ) -> dict[str, Any]:
        """Change only the given fields. pickup is YYYY-MM-DD."""
        given = {"state": state, "service": service, "price": price, "pickup": pickup, "rush": rush}
        changes = {key: value for key, value in given.items() if value is not None}
        self._order(ticket).update(changes)
        return {"updated": changes}

    def takePayment(self, ticket: str, method: Literal["cash", "card"]) -> dict[str, Any]:
        """Charge the full price."""
        order = self._order(ticket)
        if order["paid"]:
            raise ValueError("already paid")
        order.update(paid=True, method=method)
        return {"charged": order["price"]}

    def handOver(self, ticket: str) -> dict[str, Any]:
        """The customer collects the order."""
        order = self._order(ticket)
        if order["state"] != "ready" or not order["paid"]:
            raise ValueError("not paid yet" if order["state"] == "ready" else f"order is {order['state']}")
        order["state"] = "collected"
        return {"state": "collected"}

    def textCustomer(self, ticket: str) -> dict[str, Any]:
        """Send a status text."""
        customer = self._order(ticket)["customer"]
        self.texts.append(ticket)
        return {"sentTo": customer}

    def voidOrder(self, ticket: str) -> dict[str, Any]:
        """Cancel an order."""
        state = self._order(ticket)["state"]
        if state != "received":
            raise ValueError(f"too late to void: order is {state}")
        del self.orders[ticket]
        return {"voided": ticket}

    def dropOff(self, customer: str, items: str, service: Literal["wash", "dryclean", "press"]) -> str:
        """Open an order; returns its ticket."""
        ticket = f"{0x7A1C + 311 * self.issued:04x}"
        self.issued += 1
        row = (customer, items, service, "received", 15, False, None)
        self.orders[ticket] = dict(zip(COLUMNS, row, strict=True))
        return ticket

    def findOrders(self, query: str) -> dict[str, Any]:
        """Orders whose customer, items, service or state hold all the words."""
        return {
            ticket: dict(order)
            for ticket, order in self.orders.items()
            if all(w in " ".join(order[c] for c in COLUMNS[:4]).lower() for w in query.lower().split())
        }
