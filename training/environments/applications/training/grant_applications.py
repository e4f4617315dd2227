"""A community foundation's desk for grant applications (model-written)."""

from typing import Any, Literal

NAMES = ("slug", "title", "applicant", "requested", "status", "score", "reviewer")
# fmt: off
ROWS = [
    ("oak-beds", "Raised garden beds", "Oakfield Primary", 2400, "open", 8, "hq@fund.example"),
    ("oak-read", "Reading volunteers", "Oakfield Primary", 1500, "open", None, None),
    ("van-26", "Refrigerated van", "Eastside Food Bank", 18000, "open", 9, "bo@fund.example"),
    ("ring-kit", "Youth boxing equipment", "Docklands Gym", 3200, "open", 5, "bo@fund.example"),
    ("hall-roof", "Roof repairs", "Weston Village Hall", 12500, "awarded", 8, "lf@fund.example"),
    ("hall-ramp", "Wheelchair ramp", "Weston Village Hall", 4100, "open", 7, None),
    ("wall-art", "Underpass mural", "Spray Collective", 2800, "declined", 3, "hq@fund.example"),
    ("memo-cafe", "Dementia cafe", "Age Together", 5600, "awarded", 9, "lf@fund.example"),
    ("river-26", "River cleanup", "Friends of the Lea", 900, "open", 6, None),
    ("stage-up", "Youth theatre tour", "Lantern Players", 7400, "open", 4, "hq@fund.example"),
    ("esol-eve", "Evening English classes", "Refugee Welcome", 6300, "open", None, "lf@fund.example"),
    ("fix-it", "Bicycle repair workshop", "Spoke Co-op", 1900, "declined", 5, "bo@fund.example"),
    ("hives", "Rooftop beehives", "Urban Buzz", 1200, "open", None, None),
]
# fmt: on


class GrantDesk:
    def __init__(self) -> None:
        self.applications: list[dict[str, Any]] = [dict(zip(NAMES, r, strict=True)) for r in ROWS]
        self.panel = {
            "hq@fund.example": "Helen Quist",
            "bo@fund.example": "Bayo Ojo",
            "lf@fund.example": "Lucia Ferro",
            "as@fund.example": "Arjun Shah",
        }
        self.budget = 15000
        self.requests: list[tuple[str, str]] = []

    def _get(self, slug: str, status: str | None = None) -> dict[str, Any]:
        for application in self.applications:
            if application["slug"] == slug:
                if status and application["status"] != status:
                    raise ValueError(f"'{slug}' is {application['status']}")
                return application
        raise LookupError(f"No application '{slug}'. Try lookup.")

    def remaining_budget(self) -> dict[str, int]:
        """Euros left to award."""
        return {"euros": self.budget}

    def award(self, slug: str, amount: int | None = None) -> dict[str, int]:
        """Fund an application.

        :param amount: euros; the full request if omitted
        """
        application = self._get(slug, "open")
        amount = application["requested"] if amount is None else amount
        if not 0 < amount <= self.budget:
            raise ValueError(f"Cannot award {amount} with {self.budget} left")
        self.budget -= amount
        application.update(status="awarded", granted=amount)
        return {"granted": amount, "budget_left": self.budget}

    def decline(self, slug: str, reason: str | None = None) -> str:
        """Turn an application down."""
        self._get(slug, "open").update(status="declined", reason=reason)
        return "declined"

    def record_score(self, slug: str, score: int) -> str:
        """Score an application.

        :param score: 1 to 10
        """
        if not 1 <= score <= 10:
            raise ValueError("Scores run from 1 to 10")
        self._get(slug, "open")["score"] = score
        return "scored"

    def lookup(self, keyword: str) -> dict[str, Any]:
        """Search titles, applicants and statuses."""
        fields = ("title", "applicant", "status")
        found = [dict(a) for a in self.applications if any(keyword.lower() in a[f].lower() for f in fields)]
        return {"count": len(found), "matches": found}

    def view(self, slug: str) -> dict[str, Any]:
        """Read one application."""
        return dict(self._get(slug))

    def reviewers(self) -> dict[str, str]:
        """The panel, by e-mail address."""
        return dict(self.panel)

    def assign_reviewer(self, slug: str, email: str) -> str:
        """Give an application to a panel member."""
        if email not in self.panel:
            raise LookupError(f"{email} is not on the panel")
        self._get(slug)["reviewer"] = email
        return "assigned"

    def request_document(
        self, slug: str, document: Literal["accounts", "quotes", "insurance"], by: str | None = None
    ) -> str:
        """Ask the applicant for paperwork.

        :param by: deadline, YYYY-MM-DD
        """
        self._get(slug)
        self.requests.append((slug, f"{document} by {by}" if by else document))
        return "requested"

    def intake(self, title: str, applicant: str, requested: int) -> dict[str, str]:
        """Enter a new application."""
        slug = f"new-{len(self.applications) + 1}"
        row = (slug, title, applicant, requested, "open", None, None)
        self.applications.append(dict(zip(NAMES, row, strict=True)))
        return {"slug": slug}
