"""A bug tracker for a podcast player (model-written)."""

from typing import Any, Literal

Status = Literal["new", "confirmed", "fixed", "wontfix", "duplicate"]
Severity = Literal["minor", "major", "critical"]
Platform = Literal["android", "ios", "web"]

FIELDS = ("id", "summary", "status", "severity", "platform", "assignee", "reporter", "votes", "release")
BUGS = [
    (401, "Playback stops when screen locks", "confirmed", "critical", "android", "ines", "kofi", 48, "5.2"),
    (402, "Sleep timer ignores fade-out", "new", "minor", "ios", None, "wren", 3, None),
    (403, "OPML import drops folders", "confirmed", "major", "web", "tariq", "salma", 17, "5.3"),
    (404, "Cover art blurry on tablets", "fixed", "minor", "android", "yuki", "kofi", 6, "5.1"),
    (405, "Crash on empty queue", "confirmed", "critical", "ios", "dmitri", "wren", 31, "5.2"),
    (406, "Downloads restart on wifi change", "new", "major", "android", None, "otto", 22, None),
    (407, "Login loops after password reset", "fixed", "critical", "web", "tariq", "otto", 40, "5.1"),
    (408, "Chapter marks off by a second", "wontfix", "minor", "ios", None, "salma", 1, None),
    (409, "Dark theme hides seek bar", "new", "major", "web", "yuki", "kofi", 9, None),
    (410, "Dark theme flashes at launch", "new", "minor", "android", None, "wren", 4, None),
    (411, "CarPlay shows wrong episode", "confirmed", "major", "ios", "dmitri", "otto", 14, "5.3"),
    (412, "Bluetooth skip jumps twice", "confirmed", "major", "android", "ines", "salma", 11, "5.3"),
    (413, "Hebrew titles render backwards", "new", "major", "web", None, "avi", 7, None),
    (414, "Widget stays blank after reboot", "fixed", "minor", "android", "ines", "kofi", 5, "5.1"),
    (415, "Audio dies with display off", "new", "major", "android", None, "pia", 2, None),
    (416, "Share link has no timestamp", "confirmed", "minor", "web", "yuki", "wren", 8, None),
    (417, "Battery drain while idle", "confirmed", "critical", "ios", "ines", "otto", 56, "5.2"),
    (418, "Speed resets between episodes", "new", "minor", "ios", None, "pia", 13, None),
    (419, "Receipt email is sent twice", "fixed", "minor", "web", "tariq", "salma", 2, "5.1"),
    (420, "VoiceOver skips play button", "new", "major", "ios", None, "avi", 19, None),
]


class BugTracker:
    def __init__(self) -> None:
        self.bugs: dict[int, dict[str, Any]] = {
            row[0]: {**dict(zip(FIELDS, row, strict=True)), "comments": []} for row in BUGS
        }
        self.developers = ["dmitri", "ines", "tariq", "yuki"]
        self.releases = {"5.1": "2026-01-20", "5.2": "2026-03-24", "5.3": "2026-05-12"}

    def _bug(self, bug_id: int) -> dict[str, Any]:
        if bug_id not in self.bugs:
            raise LookupError(f"Bug {bug_id!r} does not exist.")
        return self.bugs[bug_id]

    def _page(self, bugs: list[dict[str, Any]]) -> dict[str, Any]:
        return {"items": [{key: bug[key] for key in FIELDS[:6]} for bug in bugs], "total": len(bugs)}

    def list_bugs(
        self,
        status: Status | None = None,
        severity: Severity | None = None,
        platform: Platform | None = None,
        assignee: str | None = None,
    ) -> dict[str, Any]:
        """List bugs that pass every filter given.

        Args:
            status: Only bugs in this state.
            severity: Only bugs of this severity.
            platform: Only bugs on this platform.
            assignee: Only bugs of this developer.
        """
        wanted = {"status": status, "severity": severity, "platform": platform, "assignee": assignee}
        wanted = {key: value.lower() for key, value in wanted.items() if value}
        return self._page([b for b in self.bugs.values() if all(b[k] == v for k, v in wanted.items())])

    def search_bugs(self, query: str) -> dict[str, Any]:
        """Search the summaries.

        Args:
            query: Words that must all occur in the summary.
        """
        words = query.lower().split()
        return self._page([b for b in self.bugs.values() if all(w in b["summary"].lower() for w in words)])

    def get_bug(self, bug_id: int) -> dict[str, Any]:
        """Fetch a bug with its reporter, votes, target release and comments."""
        return dict(self._bug(bug_id))

    def file_bug(self, summary: str, platform: Platform, severity: Severity = "minor") -> dict[str, Any]:
        """Report a new bug.

        Args:
            summary: One line that says what goes wrong.
            platform: Where it happens.
            severity: How bad it is.
        """
        row = (max(self.bugs) + 1, summary, "new", severity, platform, None, "me", 0, None)
        self.bugs[row[0]] = {**dict(zip(FIELDS, row, strict=True)), "comments": []}
        return self.get_bug(row[0])

    def assign_bug(self, bug_id: int, developer: str) -> dict[str, Any]:
        """Make a developer responsible for a bug.

        Args:
            bug_id: The bug's number.
            developer: Their first name.
        """
        if developer.lower() not in self.developers:
            raise ValueError(f"Unknown developer. The team is {', '.join(self.developers)}.")
        self._bug(bug_id)["assignee"] = developer.lower()
        return self.get_bug(bug_id)

    def set_severity(self, bug_id: int, severity: Severity) -> dict[str, Any]:
        """Change how severe a bug is considered."""
        self._bug(bug_id)["severity"] = severity
        return self.get_bug(bug_id)

    def confirm_bug(self, bug_id: int) -> dict[str, Any]:
        """Record that a new bug has been reproduced."""
        bug = self._bug(bug_id)
        if bug["status"] != "new":
            raise ValueError(f"Bug {bug_id} is {bug['status']}, not new.")
        bug["status"] = "confirmed"
        return self.get_bug(bug_id)

    def resolve_bug(
        self, bug_id: int, resolution: Literal["fixed", "wontfix", "duplicate"]
    ) -> dict[str, Any]:
        """Close a bug with a resolution."""
        self._bug(bug_id)["status"] = resolution
        return self.get_bug(bug_id)

    def reopen_bug(self, bug_id: int) -> dict[str, Any]:
        """Send a closed bug back to the state new."""
        bug = self._bug(bug_id)
        if bug["status"] in ("new", "confirmed"):
            raise ValueError(f"Bug {bug_id} is not closed.")
        bug["status"] = "new"
        return self.get_bug(bug_id)

    def add_comment(self, bug_id: int, text: str) -> dict[str, Any]:
        """Append a comment to a bug's discussion."""
        self._bug(bug_id)["comments"].append(text)
        return self.get_bug(bug_id)

    def target_release(self, bug_id: int, version: str) -> dict[str, Any]:
        """Schedule a bug's fix for a release.

        Args:
            bug_id: The bug's number.
            version: A version such as "5.1".
        """
        if version not in self.releases:
            raise LookupError(f"Release {version} does not exist.")
        self._bug(bug_id)["release"] = version
        return self.get_bug(bug_id)

    def release_schedule(self) -> dict[str, str]:
        """Get the ship date of each version."""
        return dict(self.releases)

    def move_release(self, version: str, ship_date: str) -> dict[str, str]:
        """Change the day on which a version ships.

        Args:
            version: A version such as "5.1".
            ship_date: YYYY-MM-DD.
        """
        if version not in self.releases:
            raise LookupError(f"Release {version} does not exist.")
        self.releases[version] = ship_date
        return {"version": version, "ship_date": ship_date}
