"""A freelance designer's invoices and clients (model-written)."""

from datetime import date
from typing import Any, Literal

# fmt: off
_CLIENTS = [
    ("Fernhill Bakery", "accounts@fernhill.example"),
    ("Orbit Cycles", "pay@orbitcycles.example"),
    ("Tidewater Press", "finance@tidewater.example"),
    ("Kestrel Legal", "billing@kestrel.example"),
    ("Mango Yoga", "rosa@mangoyoga.example"),
    ("Northgate Museum", "ledger@northgate.example"),
]
_INVOICES = [
    ("INV-0061", "Fernhill Bakery", "Logo redesign", 1200, "2026-03-20", "paid", 0),
    ("INV-0062", "Orbit Cycles", "Spring catalogue", 2150, "2026-04-02", "paid", 1),
    ("INV-0063", "Tidewater Press", "Cookbook cover", 780, "2026-04-17", "paid", 0),
    ("INV-0064", "Kestrel Legal", "Business cards", 260, "2026-04-30", "void", 0),
    ("INV-0065", "Mango Yoga", "Class timetable", 190, "2026-05-08", "sent", 2),
    ("INV-0066", "Northgate Museum", "Dinosaur banners", 3400, "2026-05-22", "sent", 1),
    ("INV-0067", "Orbit Cycles", "Van livery", 960, "2026-05-29", "sent", 0),
    ("INV-0068", "Fernhill Bakery", "Menu boards", 425, "2026-06-01", "paid", 0),
    ("INV-0069", "Tidewater Press", "Poetry typesetting", 640, "2026-06-12", "sent", 0),
    ("INV-0070", "Kestrel Legal", "Annual report", 2875, "2026-06-19", "sent", 0),
    ("INV-0071", "Orbit Cycles", "Race jerseys", 510, "2026-06-22", "sent", 0),
    ("INV-0072", "Fernhill Bakery", "Coffee cup sleeves", 330, "2026-06-26", "sent", 0),
    ("INV-0073", "Northgate Museum", "Visitor map", 1150, "2026-07-01", "draft", 0),
    ("INV-0074", "Mango Yoga", "Retreat flyer", 240, "2026-07-03", "draft", 0),
    ("INV-0075", "Tidewater Press", "Atlas illustrations", 1820, "2026-07-06", "draft", 0),
    ("INV-0076", "Northgate Museum", "Gift shop labels", 385, "2026-07-10", "draft", 0),
    ("INV-0077", "Kestrel Legal", "Website icons", 720, "2026-07-15", "draft", 0),
]
# fmt: on
_COLUMNS = ("number", "client", "work", "amount", "due", "status", "times_chased")


class BillingError(Exception):
    pass


class Invoices:
    """Amounts are in euros. An invoice goes from draft to sent to paid, unless it is voided."""

    def __init__(self) -> None:
        self.clients = dict(_CLIENTS)
        self.invoices: dict[str, dict[str, Any]] = {
            row[0]: dict(zip(_COLUMNS, row, strict=True)) for row in _INVOICES
        }
        self.outbox: dict[str, list[str]] = {}

    def _invoice(self, number: str, *allowed: str) -> dict[str, Any]:
        invoice = self.invoices.get(number.upper())
        if invoice is None:
            raise BillingError(f"Invoice {number} does not exist; numbers have the form INV-0000")
        if allowed and invoice["status"] not in allowed:
            raise BillingError(f"Invoice {number} is {invoice['status']}, not {' or '.join(allowed)}")
        return invoice

    def _client(self, name: str) -> str:
        matches = [client for client in self.clients if name.lower() in client.lower()]
        if len(matches) != 1:
            raise BillingError(f"{len(matches)} clients match {name!r}")
        return matches[0]

    def _mail(self, invoice: dict[str, Any], kind: str) -> dict[str, str]:
        address = self.clients[invoice["client"]]
        self.outbox.setdefault(invoice["number"], []).append(f"{kind} to {address}")
        return {"number": invoice["number"], "emailed": kind, "to": address}

    def listInvoices(
        self, client: str | None = None, status: Literal["draft", "sent", "paid", "void"] | None = None
    ) -> dict[str, dict[str, Any]]:
        """Return invoices, keyed by number.

        :param client: all or part of a client's name
        :param status: "sent" means sent and not yet paid
        """
        return {
            number: {key: i[key] for key in ("client", "work", "amount", "due", "status")}
            for number, i in self.invoices.items()
            if (client or "").lower() in i["client"].lower() and status in (None, i["status"])
        }

    def getInvoice(self, number: str) -> dict[str, Any]:
        """Return one invoice, including how often it has been chased.

        :param number: the invoice number
        """
        return dict(self._invoice(number))

    def listClients(self) -> dict[str, str]:
        """Return each client's billing e-mail address."""
        return dict(self.clients)

    def balance(self, client: str) -> dict[str, Any]:
        """Total what a client owes on sent, unpaid invoices.

        :param client: the client's name
        """
        name = self._client(client)
        return {"client": name, "owed": sum(i["amount"] for i in self.listInvoices(name, "sent").values())}

    def addClient(self, name: str, email: str) -> dict[str, str]:
        """Add a new client.

        :param name: the business's name
        :param email: where its invoices go
        """
        if name.lower() in map(str.lower, self.clients):
            raise BillingError(f"{name} is already a client")
        self.clients[name] = email
        return {name: email}

    def draftInvoice(self, client: str, work: str, amount: float, due: str) -> dict[str, Any]:
        """Create a new invoice, without sending it.

        :param client: an existing client's name
        :param work: what is being billed
        :param amount: the total in euros
        :param due: YYYY-MM-DD
        """
        if amount <= 0:
            raise BillingError("The amount must be positive")
        number = f"INV-{61 + len(self.invoices):04}"
        row = (number, self._client(client), work, amount, date.fromisoformat(due).isoformat(), "draft", 0)
        self.invoices[number] = dict(zip(_COLUMNS, row, strict=True))
        return self.getInvoice(number)

    def sendInvoice(self, number: str) -> dict[str, str]:
        """E-mail a draft to its client.

        :param number: the invoice number
        """
        invoice = self._invoice(number, "draft")
        invoice["status"] = "sent"
        return self._mail(invoice, "invoice")

    def chase(self, number: str) -> dict[str, str]:
        """E-mail a payment reminder for an invoice that was sent.

        :param number: the invoice number
        """
        invoice = self._invoice(number, "sent")
        invoice["times_chased"] += 1
        return self._mail(invoice, "reminder")

    def markPaid(self, number: str) -> dict[str, Any]:
        """Record that a sent invoice was paid in full.

        :param number: the invoice number
        """
        self._invoice(number, "sent")["status"] = "paid"
        return self.getInvoice(number)

    def voidInvoice(self, number: str) -> dict[str, Any]:
        """Cancel an invoice that has not been paid.

        :param number: the invoice number
        """
        self._invoice(number, "draft", "sent")["status"] = "void"
        return self.getInvoice(number)

    def setAmount(self, number: str, amount: float) -> dict[str, Any]:
        """Change the total of a draft.

        :param number: the invoice number
        :param amount: the new total in euros
        """
        if amount <= 0:
            raise BillingError("The amount must be positive")
        self._invoice(number, "draft")["amount"] = amount
        return self.getInvoice(number)

    def setDueDate(self, number: str, due: str) -> dict[str, Any]:
        """Change when an unpaid invoice falls due.

        :param number: the invoice number
        :param due: YYYY-MM-DD
        """
        self._invoice(number, "draft", "sent")["due"] = date.fromisoformat(due).isoformat()
        return self.getInvoice(number)
