"""The pull requests of one repository, in the manner of a code host's MCP server (model-written)."""

from typing import Any, Literal

COLUMNS = ("number", "title", "author", "state", "checks", "head", "approvals", "changed_lines")
PULLS = [
    (812, "Fix timezone drift in invoices", "mkowalski", "merged", "passing", "fix/tz", 2, 46),
    (815, "Rewrite the router in Rust", "dev-arjun", "closed", "failing", "rust-router", 0, 5120),
    (821, "Add dark mode toggle", "lenaf", "open", "passing", "feat/dark", 2, 310),
    (823, "Bump lodash to 4.17.21", "dependabot", "open", "passing", "deps/lodash", 1, 4),
    (826, "Retry failed webhooks", "mkowalski", "open", "failing", "webhook-retry", 1, 188),
    (828, "Correct typos in README", "sunny-o", "open", "passing", "docs/typos", 0, 12),
    (830, "Paginate the audit log", "dev-arjun", "draft", "pending", "audit-pages", 0, 264),
    (833, "Bump eslint to 9.4", "dependabot", "open", "failing", "deps/eslint", 0, 9),
    (834, "Rate limit the login endpoint", "tbrandt", "open", "passing", "login-limit", 3, 97),
    (837, "Remove legacy CSV export", "lenaf", "closed", "passing", "drop-csv", 1, 640),
    (839, "Sign webhooks with HMAC", "tbrandt", "open", "pending", "webhook-hmac", 0, 142),
    (842, "Translate checkout to German", "sunny-o", "draft", "passing", "i18n/de", 0, 875),
    (845, "Fix memory leak in image resizer", "dev-arjun", "open", "passing", "fix/resizer", 1, 33),
    (847, "Speed up Docker builds", "mkowalski", "merged", "passing", "ci/docker", 2, 58),
]


class PullRequests:
    def __init__(self) -> None:
        self.pulls: dict[int, dict[str, Any]] = {p[0]: dict(zip(COLUMNS, p, strict=True)) for p in PULLS}
        self.timeline: list[tuple[int, str, Any]] = []

    def _pull(self, number: int, *states: str) -> dict[str, Any]:
        if number not in self.pulls:
            raise LookupError(f"Could not resolve to a pull request with the number {number}")
        pull = self.pulls[number]
        if states and pull["state"] not in states:
            raise ValueError(f"#{number} is in the {pull['state']} state")
        return pull

    def create_pull_request(self, title: str, head: str, draft: bool = False) -> dict[str, Any]:
        """Open a pull request from the head branch into main."""
        number = max(self.pulls) + 1
        row = (number, title, "me", "draft" if draft else "open", "pending", head, 0, 0)
        self.pulls[number] = dict(zip(COLUMNS, row, strict=True))
        return {"number": number}

    def list_pull_requests(
        self, state: Literal["open", "draft", "closed", "merged"] | None = None, author: str | None = None
    ) -> list[dict[str, Any]]:
        """List pull requests, oldest first. author is a login."""
        return [
            {key: pull[key] for key in COLUMNS[:5]}
            for pull in self.pulls.values()
            if state in (None, pull["state"]) and author in (None, pull["author"])
        ]

    def get_pull_request(self, pull_number: int) -> dict[str, Any]:
        """Get details, with the branch, approvals and size."""
        return dict(self._pull(pull_number))

    def merge_pull_request(
        self, pull_number: int, merge_method: Literal["merge", "squash", "rebase"] = "merge"
    ) -> dict[str, Any]:
        """Merge a pull request."""
        pull = self._pull(pull_number, "open")
        if pull["checks"] != "passing":
            raise ValueError(f"Not mergeable: required checks are {pull['checks']}")
        pull["state"] = "merged"
        self.timeline.append((pull_number, "merged", merge_method))
        return {"merged": True}

    def set_pull_request_state(
        self, pull_number: int, state: Literal["open", "draft", "closed"]
    ) -> dict[str, Any]:
        """Close, reopen, convert to draft, or mark ready for review (open)."""
        self._pull(pull_number, "open", "draft", "closed")["state"] = state
        return {"number": pull_number, "state": state}

    def approve_pull_request(self, pull_number: int) -> dict[str, Any]:
        """Submit an approving review."""
        pull = self._pull(pull_number, "open")
        pull["approvals"] += 1
        return {"approvals": pull["approvals"]}

    def request_reviewers(self, pull_number: int, reviewers: list[str]) -> dict[str, Any]:
        """Ask users for a review."""
        self._pull(pull_number, "open", "draft")
        self.timeline.append((pull_number, "review_requested", sorted(reviewers)))
        return {"requested": reviewers}

    def add_comment(self, pull_number: int, body: str) -> dict[str, Any]:
        """Comment on a pull request."""
        self._pull(pull_number)
        self.timeline.append((pull_number, "commented", body))
        return {"commented": True}

    def rerun_checks(self, pull_number: int) -> dict[str, Any]:
        """Run CI again."""
        self._pull(pull_number, "open", "draft")["checks"] = "pending"
        self.timeline.append((pull_number, "rerun", None))
        return {"checks": "pending"}

    def schedule_merge(self, pull_number: int, date: str) -> dict[str, Any]:
        """Merge automatically on a later date (YYYY-MM-DD)."""
        self._pull(pull_number, "open")["merge_on"] = date
        return {"merge_on": date}
