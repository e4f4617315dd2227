"""A museum registrar's record of works lent to other institutions (model-written)."""

from typing import Any, Literal

FIELDS = ("id", "title", "artist", "venue", "status", "due", "value", "courier")
# fmt: off
LOANS = [
    ("L-201", "Harbour at Dusk", "Edith Crane", "Leeds", "out", "2027-06-30", 42000, "c2"),
    ("L-202", "Harbour at Dusk", "Pavel Rusk", "Ghent", "out", "2027-08-15", 18000, "c1"),
    ("L-203", "Do Not Touch", "Mina Okoro", "Oslo", "requested", "2027-11-01", 9500, None),
    ("L-204", "Self-Portrait", "Edith Crane", "Ghent", "approved", "2027-10-10", 120000, None),
    ("L-205", "Self-Portrait", "Tomas Weil", "Porto", "requested", "2027-12-05", 64000, None),
    ("L-206", "Never Returned", "Pavel Rusk", "Dundee", "out", "2027-05-20", 27000, "c3"),
    ("L-207", "Bronze Hare", "Ada Finch", "Leeds", "returned", "2027-02-14", 15000, "c2"),
    ("L-208", "Bronze Hare", "Ada Finch", "Basel", "approved", "2027-09-12", 15000, "c1"),
    ("L-209", "Send Nothing Back", "Mina Okoro", "Porto", "out", "2027-07-04", 31000, "c3"),
    ("L-210", "Willow Teapot", "Jun Sato", "Oslo", "requested", "2028-01-20", 4800, None),
    ("L-211", "Willow Teapot", "Jun Sato", "Dundee", "requested", "2027-09-30", 4800, None),
    ("L-212", "Cancel Everything", "Tomas Weil", "Basel", "approved", "2027-10-31", 56000, "c2"),
    ("L-213", "Storm Study", "Edith Crane", "Turin", "out", "2027-05-28", 8000, None),
]
# fmt: on


class MuseumLoans:
    def __init__(self) -> None:
        self.loans: list[dict[str, Any]] = [dict(zip(FIELDS, row, strict=True)) for row in LOANS]
        self.couriers = {"c1": "Helen Marsh", "c2": "Idris Bello", "c3": "Helen Voss"}

    def _loan(self, loan_id: str, status: str | None = None) -> dict[str, Any]:
        for loan in self.loans:
            if loan["id"] == loan_id:
                if status and loan["status"] != status:
                    raise ValueError(f"{loan_id} is {loan['status']}, but must be {status}")
                return loan
        raise LookupError(f"No loan {loan_id}")

    def search_loans(self, words: str) -> list[dict[str, Any]]:
        """Find loans with all these words in the title, artist or venue."""
        return [
            {key: loan[key] for key in FIELDS[:7]}
            for loan in self.loans
            if all(
                word in "{title} {artist} {venue}".format(**loan).lower() for word in words.lower().split()
            )
        ]

    def get_loan(self, loan_id: str) -> dict[str, Any]:
        """Show one loan, e.g. L-150."""
        return dict(self._loan(loan_id))

    def request_loan(self, title: str, artist: str, venue: str) -> dict[str, str]:
        """Record a venue's new request to borrow a work."""
        row = (f"L-{201 + len(self.loans)}", title, artist, venue, "requested", None, None, None)
        self.loans.append(dict(zip(FIELDS, row, strict=True)))
        return {"id": row[0]}

    def decide_request(self, loan_id: str, decision: Literal["approved", "declined"]) -> str:
        """Approve or decline a requested loan."""
        self._loan(loan_id, "requested")["status"] = decision
        return f"{loan_id} {decision}"

    def dispatch_loan(self, loan_id: str) -> str:
        """Send an approved loan out."""
        self._loan(loan_id, "approved")["status"] = "out"
        return f"{loan_id} dispatched"

    def return_loan(self, loan_id: str) -> str:
        """Record that a work has come back."""
        self._loan(loan_id, "out")["status"] = "returned"
        return f"{loan_id} returned"

    def set_due_date(self, loan_id: str, due: str) -> str:
        """Change when a work is due back (YYYY-MM-DD)."""
        self._loan(loan_id)["due"] = due
        return f"{loan_id} due {due}"

    def set_insured_value(self, loan_id: str, pounds: int) -> str:
        """Change the insured value, at most 500000."""
        if not 0 < pounds <= 500000:
            raise ValueError("The value must be from 1 to 500000")
        self._loan(loan_id)["value"] = pounds
        return f"{loan_id} insured for {pounds}"

    def list_couriers(self) -> dict[str, str]:
        """Couriers' names by id."""
        return dict(self.couriers)

    def assign_courier(self, loan_id: str, courier_id: str) -> str:
        """Choose who travels with a loan."""
        if courier_id not in self.couriers:
            raise LookupError(f"No courier {courier_id}")
        self._loan(loan_id)["courier"] = courier_id
        return f"{self.couriers[courier_id]} travels with {loan_id}"
