"""A CRM's deal pipeline, with notes and logged calls (model-written)."""

from typing import Any, Literal

Stage = Literal["lead", "demo", "proposal", "contract"]
FIELDS = ("id", "name", "company", "amount", "stage", "owner", "contact", "close_date")
# fmt: off
DEALS = [
    (5101, "Fleet tracking pilot", "Brightwater Freight", 18000, "demo", "Imani", "Tom Reyes", "2025-10-31"),
    (5104, "Annual renewal", "Kestrel Dental", 6400, "contract", "Lars", "Ada Whitlock", "2025-09-26"),
    (5108, "Warehouse scanners", "Brightwater Freight", 42000, "proposal", "Lars", "Mei Tan", "2025-11-14"),
    (5112, "Annual renewal", "Orchard Hotels", 27500, "proposal", "Priya", "Luc Besson", "2025-10-10"),
    (5115, "Campus licence", "Tamworth College", 56000, "lead", "Imani", "Olu Bankole", "2026-01-30"),
    (5119, "Kiosk rollout", "Nimbus Cinemas", 31000, "won", "Priya", "Greta Holm", "2025-08-29"),
    (5123, "Premium support", "Orchard Hotels", 9000, "demo", "Diego", "Sana Malik", "2025-10-24"),
    (5126, "Analytics add-on", "Ferro Steel", 12500, "lost", "Diego", "Ivan Petrov", "2025-08-15"),
    (5130, "Data migration", "Quill Insurance", 22000, "contract", "Imani", "Beth Okafor", "2025-09-30"),
    (5133, "Starter plan", "Juniper Bakery", 1800, "lead", "Diego", "Noel Farris", "2025-12-05"),
    (5137, "Onboarding workshop", "Quill Insurance", 4500, "won", "Lars", "Raj Menon", "2025-09-05"),
    (5141, "Extra seats", "Halcyon Air", 15000, "proposal", "Priya", "Cora Lind", "2025-10-17"),
    (5144, "Security audit", "Marlow Credit Union", 8200, "lead", "Lars", "Hugh Dunne", "2025-11-28"),
]
# fmt: on


class SalesPipeline:
    def __init__(self) -> None:
        self.deals: dict[int, dict[str, Any]] = {r[0]: dict(zip(FIELDS, r, strict=True)) for r in DEALS}
        self.notes: dict[int, list[str]] = {5108: ["Wants rugged cases"], 5130: ["Legal has the redlines"]}
        self.calls: list[dict[str, int]] = []

    def _refusal(self, deal_id: int, must_be_open: bool = False) -> dict[str, Any] | None:
        if deal_id not in self.deals:
            return {"error": "OBJECT_NOT_FOUND", "message": f"No deal {deal_id}."}
        if must_be_open and (stage := self.deals[deal_id]["stage"]) in ("won", "lost"):
            return {"error": "DEAL_CLOSED", "message": f"Deal {deal_id} is already closed as {stage}."}
        return None

    def deals_search(self, query: str) -> dict[str, Any]:
        """Find deals by text in the name, company, contact, owner or stage."""
        keys = ("name", "company", "contact", "owner", "stage")
        found = [dict(d) for d in self.deals.values() if any(query.lower() in d[k].lower() for k in keys)]
        return {"total": len(found), "results": found}

    def deals_get(self, deal_id: int) -> dict[str, Any]:
        """Retrieve one deal."""
        return self._refusal(deal_id) or dict(self.deals[deal_id])

    def deals_create(self, name: str, company: str, amount: int, owner: str | None = None) -> dict[str, Any]:
        """Open a deal as a lead. Amounts are in dollars."""
        deal_id = max(self.deals) + 1
        row = (deal_id, name, company, amount, "lead", owner or "", "", None)
        self.deals[deal_id] = dict(zip(FIELDS, row, strict=True))
        return {"id": deal_id, "stage": "lead"}

    def deals_update(
        self,
        deal_id: int,
        stage: Stage | None = None,
        amount: int | None = None,
        owner: str | None = None,
        close_date: str | None = None,
    ) -> dict[str, Any]:
        """Change the given properties of an open deal.

        Args:
            close_date: YYYY-MM-DD.
        """
        if refusal := self._refusal(deal_id, must_be_open=True):
            return refusal
        given = {"stage": stage, "amount": amount, "owner": owner, "close_date": close_date}
        changes = {k: v for k, v in given.items() if v is not None}
        self.deals[deal_id].update(changes)
        return {"id": deal_id, "updated": changes}

    def deals_close(self, deal_id: int, outcome: Literal["won", "lost"]) -> dict[str, Any]:
        """Close a deal for good."""
        if refusal := self._refusal(deal_id, must_be_open=True):
            return refusal
        self.deals[deal_id]["stage"] = outcome
        return {"id": deal_id, "stage": outcome}

    def notes_list(self, deal_id: int) -> dict[str, Any]:
        """Read a deal's notes."""
        return self._refusal(deal_id) or {"results": list(self.notes.get(deal_id, []))}

    def notes_create(self, deal_id: int, body: str) -> dict[str, Any]:
        """Attach a note to a deal."""
        if refusal := self._refusal(deal_id):
            return refusal
        self.notes.setdefault(deal_id, []).append(body)
        return {"created": True}

    def calls_log(self, deal_id: int, minutes: int) -> dict[str, Any]:
        """Record a phone call that took place."""
        if refusal := self._refusal(deal_id):
            return refusal
        self.calls.append({"deal_id": deal_id, "minutes": minutes})
        return {"logged": True}
