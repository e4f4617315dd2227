"""A home, auto and travel insurer's claims desk (model-written)."""

from typing import Any, Literal

Line = Literal["home", "auto", "travel"]
Status = Literal["open", "approved", "denied", "paid"]
Record = dict[str, Any]
NAMES = ("claimant", "summary", "line", "status", "amount", "claim_no", "adjuster_id", "urgent")
# fmt: off
CLAIMS = [
    ("Rosa Diaz", "Burst pipe, kitchen", "home", "open", 3200, "CL-5102", 4, False),
    ("Rosa Diaz", "Burst pipe, basement", "home", "approved", 7400, "CL-5109", 4, False),
    ("Ken Abbott", "Cracked windshield", "auto", "paid", 420, "CL-5113", 7, False),
    ("Ken Abbott", "Cracked windshield", "auto", "open", 460, "CL-5127", None, False),
    ("Lena Fisk", "Bag never arrived", "travel", "open", 900, "CL-5131", 9, False),
    ("Omar Said", "Bag never arrived", "travel", "approved", 650, "CL-5136", 9, False),
    ("Omar Said", "Hit Do Not Enter sign", "auto", "open", 2100, "CL-5140", 7, True),
    ("Joy Tran", "Denied boarding", "travel", "open", 540, "CL-5144", None, False),
    ("Joy Tran", "Hail on roof", "home", "open", 11800, "CL-5152", 4, True),
    ("Bill Tran", "Hail on roof", "auto", "open", 1900, "CL-5158", None, False),
    ("Lena Fisk", "Garage will not close", "home", "denied", 780, "CL-5163", 7, False),
    ("Nate Cole", "Cancel cruise, illness", "travel", "approved", 2750, "CL-5170", 9, False),
]
# fmt: on


class ClaimsDesk:
    def __init__(self) -> None:
        self.claims: dict[str, Record] = {row[5]: dict(zip(NAMES, row, strict=True)) for row in CLAIMS}
        self.adjusters = {4: "Carla Webb", 7: "Dev Malik", 9: "Frank Ito"}

    def _claim(self, claim_no: str, *allowed: str) -> Record:
        claim = self.claims.get(claim_no)
        if claim is None:
            raise LookupError(f"Claim {claim_no} does not exist.")
        if allowed and claim["status"] not in allowed:
            raise ValueError(f"Claim {claim_no} is {claim['status']}; it must be {' or '.join(allowed)}.")
        return claim

    def _apply(self, claim: Record, **changes: Any) -> Record:
        claim.update(changes)
        return {**changes, "claim_no": claim["claim_no"]}

    def adjusters_on_staff(self) -> list[Record]:
        """List the adjusters."""
        return [{"name": name, "adjuster_id": number} for number, name in self.adjusters.items()]

    def list_claims(
        self, claimant: str | None = None, line: Line | None = None, status: Status | None = None
    ) -> Record:
        """List claims.

        Args:
            claimant: Any part of a name.
        """
        items = [
            {name: claim[name] for name in NAMES[:6]}
            for claim in self.claims.values()
            if (claimant or "").lower() in claim["claimant"].lower()
            and line in (None, claim["line"])
            and status in (None, claim["status"])
        ]
        return {"items": items, "total": len(items)}

    def view_claim(self, claim_no: str) -> Record:
        """Read a claim in full.

        Args:
            claim_no: Such as CL-5000.
        """
        claim = self._claim(claim_no)
        return {**claim, "adjuster": self.adjusters.get(claim["adjuster_id"])}

    def update_claim(
        self,
        claim_no: str,
        amount: int | None = None,
        adjuster_id: int | None = None,
        urgent: bool | None = None,
        inspection: str | None = None,
    ) -> Record:
        """Change only the given fields.

        Args:
            inspection: A date, YYYY-MM-DD.
        """
        if adjuster_id is not None and adjuster_id not in self.adjusters:
            raise LookupError(f"Adjuster {adjuster_id} does not exist.")
        given = {"amount": amount, "adjuster_id": adjuster_id, "urgent": urgent, "inspection": inspection}
        claim = self._claim(claim_no, "open", "approved")
        return self._apply(claim, **{name: value for name, value in given.items() if value is not None})

    def file_claim(self, claimant: str, summary: str, line: Line, amount: int) -> Record:
        """Start a new claim, in dollars."""
        number = f"CL-{5160 + len(self.claims)}"
        row = (claimant, summary, line, "open", amount, number, None, False)
        self.claims[number] = dict(zip(NAMES, row, strict=True))
        return {"claim_no": number}

    def approve_claim(self, claim_no: str) -> Record:
        """Accept an open claim. Sends no money."""
        return self._apply(self._claim(claim_no, "open"), status="approved")

    def pay_claim(self, claim_no: str) -> Record:
        """Pay out an approved claim."""
        claim = self._claim(claim_no, "approved")
        return self._apply(claim, status="paid", amount=claim["amount"])

    def deny_claim(self, claim_no: str, reason: str) -> Record:
        """Refuse an open claim."""
        return self._apply(self._claim(claim_no, "open"), status="denied", reason=reason)

    def reopen_claim(self, claim_no: str) -> Record:
        """Reopen a denied claim."""
        return self._apply(self._claim(claim_no, "denied"), status="open")
