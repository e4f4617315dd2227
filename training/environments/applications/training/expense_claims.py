"""Expense claims as a finance approver sees them (model-written)."""

from typing import Any, Literal

Category = Literal["travel", "meals", "lodging", "equipment", "training"]
Stage = Literal["submitted", "approved", "rejected", "reimbursed"]

_NAMES = ("claim", "employee", "purpose", "amount", "category", "stage", "receipt", "spent_on", "cost_centre")
_ROWS = [
    (2201, "Imogen Hart", "Train to Glasgow", 142.60, "travel", "reimbursed", True, "2026-09-21", 10),
    (2202, "Kwame Boateng", "Client dinner", 218.00, "meals", "approved", True, "2026-09-23", 10),
    (2203, "Lena Fischer", "Standing desk", 389.00, "equipment", "rejected", True, "2026-09-24", 20),
    (2204, "Raj Pillai", "Airport taxi", 46.50, "travel", "submitted", False, "2026-09-28", 30),
    (2205, "Imogen Hart", "Hotel in Glasgow", 264.00, "lodging", "submitted", True, "2026-09-22", 10),
    (2206, "Tomas Vesely", "Kubernetes course", 650.00, "training", "submitted", True, "2026-09-29", 20),
    (2207, "Zoe Laurent", "Team pizza", 87.20, "meals", "submitted", True, "2026-09-30", 40),
    (2208, "Raj Pillai", "Flight to Lisbon", 311.40, "travel", "approved", True, "2026-09-28", 30),
    (2209, "Lena Fischer", "Headset", 79.99, "equipment", "submitted", True, "2026-10-01", 20),
    (2210, "Kwame Boateng", "Parking", 18.00, "travel", "submitted", True, "2026-10-01", 10),
    (2211, "Noemi Sala", "First aid certificate", 120.00, "training", "approved", True, "2026-10-02", 40),
    (2212, "Raj Pillai", "Minibar", 34.00, "meals", "submitted", True, "2026-09-29", 30),
    (2213, "Zoe Laurent", "Label printer", 58.75, "equipment", "submitted", False, "2026-10-05", 40),
    (2214, "Kwame Boateng", "Parking", 22.00, "travel", "submitted", True, "2026-10-06", 10),
    (2215, "Tomas Vesely", "Hostel in Brno", 72.00, "lodging", "reimbursed", True, "2026-09-15", 20),
    (2216, "Noemi Sala", "Mileage to depot", 63.45, "travel", "submitted", True, "2026-10-07", 40),
    (2217, "Imogen Hart", "Breakfast with auditor", 29.80, "meals", "submitted", False, "2026-10-08", 10),
    (2218, "Lena Fischer", "Ferry to Kiel", 96.00, "travel", "submitted", True, "2026-10-09", 20),
]


class ExpenseClaims:
    def __init__(self) -> None:
        self.claims: list[dict[str, Any]] = [dict(zip(_NAMES, row, strict=True)) for row in _ROWS]
        self.centres = {10: "Sales", 20: "Engineering", 30: "Marketing", 40: "Operations"}
        self.limits = {"travel": 400, "meals": 100, "lodging": 300, "equipment": 250, "training": 500}

    def _edit(self, claim: int, needs: str | None, **values: Any) -> dict[str, Any]:
        for record in self.claims:
            if record["claim"] == claim:
                if needs and record["stage"] != needs:
                    return {"ok": False, "error": f"claim is {record['stage']}"}
                record.update(values)
                return {"ok": True, "data": dict(record)}
        return {"ok": False, "error": "claim not found"}

    def query_claims(
        self,
        employee: str | None = None,
        stage: Stage | None = None,
        category: Category | None = None,
        min_amount: float | None = None,
    ) -> dict[str, Any]:
        """Query the claims ledger.

        Parameters
        ----------
        employee : str, optional
            First name, surname or both.
        stage : str, optional
            Where the claim is in the workflow.
        category : str, optional
            Kind of expense.
        min_amount : float, optional
            Leave out claims below this amount.
        """
        rows = [
            {name: c[name] for name in _NAMES[:6]}
            for c in self.claims
            if (employee or "").lower() in c["employee"].lower()
            and stage in (None, c["stage"])
            and category in (None, c["category"])
            and c["amount"] >= (min_amount or 0)
        ]
        return {"ok": True, "count": len(rows), "data": rows}

    def review_claim(self, claim: int) -> dict[str, Any]:
        """Display a claim with its receipt status, date and cost centre."""
        return self._edit(claim, None)

    def policy(self) -> dict[str, Any]:
        """Display the per-claim limit of each category, and the cost centre codes."""
        centres = {name: code for code, name in self.centres.items()}
        return {"ok": True, "data": {"limits": dict(self.limits), "cost_centres": centres}}

    def submit_claim(self, employee: str, purpose: str, amount: float, category: Category) -> dict[str, Any]:
        """Enter a new claim on behalf of an employee (full name)."""
        row = (
            self.claims[-1]["claim"] + 1,
            employee,
            purpose,
            amount,
            category,
            "submitted",
            False,
            None,
            None,
        )
        self.claims.append(dict(zip(_NAMES, row, strict=True)))
        return self.review_claim(row[0])

    def approve(self, claim: int) -> dict[str, Any]:
        """Sign off a submitted claim. No money moves yet."""
        return self._edit(claim, "submitted", stage="approved")

    def reject(self, claim: int) -> dict[str, Any]:
        """Turn down a submitted claim."""
        return self._edit(claim, "submitted", stage="rejected")

    def reimburse(self, claim: int) -> dict[str, Any]:
        """Pay out an approved claim."""
        return self._edit(claim, "approved", stage="reimbursed")

    def receipt_seen(self, claim: int) -> dict[str, Any]:
        """Record that the receipt for a claim has been handed in."""
        return self._edit(claim, None, receipt=True)

    def amend_amount(self, claim: int, amount: float) -> dict[str, Any]:
        """Correct the amount of a submitted claim."""
        return self._edit(claim, "submitted", amount=amount)

    def amend_date(self, claim: int, spent_on: str) -> dict[str, Any]:
        """Correct the day on which the money was spent (ISO date)."""
        return self._edit(claim, None, spent_on=spent_on)

    def charge_to(self, claim: int, cost_centre: int) -> dict[str, Any]:
        """Book a claim against another cost centre, given by its numeric code."""
        if cost_centre not in self.centres:
            return {"ok": False, "error": "cost centre not found"}
        return self._edit(claim, None, cost_centre=cost_centre)
