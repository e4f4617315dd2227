"""A company wiki with spaces, labels and comments (model-written)."""

from typing import Any, Literal

Space = Literal["ENG", "HR", "OPS", "SALES"]
KEYS = ("title", "space", "author", "edited", "views", "locked", "pageId")
PAGES = [
    ("Onboarding checklist", "ENG", "Yusuf", "2027-01-12", 840, False, "a3f1"),
    ("Parental leave policy", "HR", "Colette", "2026-06-03", 415, True, "7bc2"),
    ("Database failover runbook", "ENG", "Wen", "2026-11-20", 232, False, "e90d"),
    ("Guest wifi setup", "OPS", "Barney", "2025-04-08", 1290, False, "41ac"),
    ("Onboarding checklist", "SALES", "Marisol", "2026-09-15", 168, False, "c57e"),
    ("Travel policy", "HR", "Colette", "2027-01-28", 960, False, "0d8b"),
    ("Pricing FAQ", "SALES", "Marisol", "2026-12-02", 577, True, "f264"),
    ("Cache flush runbook", "ENG", "Yusuf", "2025-08-19", 31, False, "9e35"),
    ("Fire evacuation plan", "OPS", "Barney", "2026-03-30", 88, False, "b718"),
    ("Python style guide", "ENG", "Wen", "2026-10-07", 703, False, "52fa"),
    ("Offsite agenda 2025", "OPS", "Tilda", "2025-05-22", 12, False, "d0c9"),
    ("Offsite agenda 2026", "OPS", "Tilda", "2026-05-18", 145, False, "6a47"),
    ("Competitor battlecards", "SALES", "Anders", "2026-07-11", 324, False, "8f13"),
    ("Interview scorecard", "HR", "Anders", "2026-02-24", 59, False, "2be6"),
]


class Wiki:
    def __init__(self) -> None:
        self.pages: list[dict[str, Any]] = [dict(zip(KEYS, row, strict=True)) for row in PAGES]
        self.archive: list[dict[str, Any]] = []
        self.labels: dict[str, list[str]] = {"e90d": ["oncall"], "0d8b": ["finance", "expenses"]}
        self.comments: dict[str, list[str]] = {"52fa": ["Should we require type hints?"]}
        self.reviews: dict[str, str] = {}

    def _page(self, pageId: str, editing: bool = False) -> dict[str, Any]:
        for page in self.pages:
            if page["pageId"] == pageId:
                if editing and page["locked"]:
                    raise PermissionError(f"423 Locked: page {pageId} must be unlocked first")
                return page
        raise LookupError(f"404 Not Found: page {pageId}")

    def getPage(self, pageId: str) -> dict[str, Any]:
        """Returns a page's details, labels and comments."""
        extra = {"labels": list(self.labels.get(pageId, [])), "comments": list(self.comments.get(pageId, []))}
        return self._page(pageId) | extra

    def createPage(self, spaceKey: Space, title: str, body: str = "") -> dict[str, str]:
        """Publishes a new page."""
        pageId = f"{0xAB00 + len(self.pages) + len(self.archive):x}"
        page = dict(zip(KEYS, (title, spaceKey, "me", None, 0, False, pageId), strict=True))
        self.pages.append(page | {"body": body})
        return {"pageId": pageId}

    def renamePage(self, pageId: str, title: str) -> str:
        """Sets a page's title."""
        self._page(pageId, editing=True)["title"] = title
        return "ok"

    def movePage(self, pageId: str, spaceKey: Space) -> str:
        """Moves a page to another space."""
        self._page(pageId, editing=True)["space"] = spaceKey
        return "ok"

    def archivePage(self, pageId: str) -> str:
        """Archives a page."""
        page = self._page(pageId, editing=True)
        self.pages.remove(page)
        self.archive.append(page)
        return "ok"

    def setPageLock(self, pageId: str, locked: bool) -> str:
        """Locks or unlocks a page for editing."""
        self._page(pageId)["locked"] = locked
        return "ok"

    def addLabels(self, pageId: str, labels: list[str]) -> str:
        """Tags a page."""
        self._page(pageId)
        self.labels[pageId] = sorted({*self.labels.get(pageId, []), *labels})
        return "ok"

    def addComment(self, pageId: str, text: str) -> str:
        """Posts a comment under a page."""
        self._page(pageId)
        self.comments.setdefault(pageId, []).append(text)
        return "ok"

    def scheduleReview(self, pageId: str, dueDate: str) -> str:
        """Sets the ISO date by which a page must be reviewed."""
        self._page(pageId)
        self.reviews[pageId] = dueDate
        return "ok"

    def searchPages(self, keywords: str) -> list[dict[str, Any]]:
        """Returns pages whose title, space or author contain all the keywords."""
        words = keywords.lower().split()
        return [
            dict(p)
            for p in self.pages
            if all(word in f"{p['title']} {p['space']} {p['author']}".lower() for word in words)
        ]
