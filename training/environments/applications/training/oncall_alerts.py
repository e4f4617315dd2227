"""An on-call pager with alerts and team schedules (model-written)."""

from typing import Any, Literal

Priority = Literal["P1", "P2", "P3", "P4"]
Team = Literal["platform", "payments", "data"]
KEYS = ("summary", "priority", "status", "team", "assignee", "count")
ALERTS = [
    ("AL-301", "Disk 92% full on db-east", "P2", "acked", "platform", "Ravi", 6),
    ("AL-304", "Card declines spiking", "P1", "firing", "payments", None, 41),
    ("AL-305", "Nightly ETL overran", "P3", "resolved", "data", "Moira", 1),
    ("AL-309", "TLS certificate expires soon", "P4", "firing", "platform", None, 2),
    ("AL-312", "Refund queue backing up", "P2", "acked", "payments", "Jonas", 17),
    ("AL-316", "Kafka consumer lag", "P2", "firing", "data", None, 23),
    ("AL-318", "Disk 85% full on db-west", "P3", "firing", "platform", None, 3),
    ("AL-321", "Checkout latency above 2s", "P1", "acked", "payments", "Keiko", 12),
    ("AL-322", "Dashboard refresh failed", "P4", "acked", "data", "Moira", 4),
    ("AL-327", "DNS lookups timing out", "P1", "resolved", "platform", "Ravi", 58),
    ("AL-330", "Payout file rejected by bank", "P3", "firing", "payments", None, 1),
    ("AL-333", "Search pods out of memory", "P2", "acked", "platform", "Femi", 9),
]


class Pager:
    def __init__(self) -> None:
        self.board: dict[str, dict[str, Any]] = {a[0]: dict(zip(KEYS, a[1:], strict=True)) for a in ALERTS}
        self.rota = {"platform": "Femi", "payments": "Keiko", "data": "Moira"}
        self.overrides: dict[str, str] = {}

    def _change(self, alert: str, **changes: Any) -> str:
        if alert not in self.board:
            raise LookupError(f"unknown alert {alert}")
        if self.board[alert]["status"] == "resolved":
            raise RuntimeError(f"{alert} is already resolved")
        self.board[alert].update(changes)
        return f"{alert}: " + ", ".join(f"{key}={value}" for key, value in changes.items())

    def ack(self, alert: str) -> str:
        """Acknowledge.

        :param alert: such as AL-100
        """
        return self._change(alert, status="acked")

    def resolve(self, alert: str) -> str:
        """Close as fixed."""
        return self._change(alert, status="resolved")

    def snooze(self, alert: str, minutes: int) -> str:
        """Silence for a while.

        :param minutes: 5 to 480
        """
        if not 5 <= minutes <= 480:
            raise ValueError("minutes must be from 5 to 480")
        if self.board.get(alert, {}).get("priority") == "P1":
            raise PermissionError("P1 alerts cannot be snoozed")
        return self._change(alert, snoozed_minutes=minutes)

    def assign(self, alert: str, user: str) -> str:
        """Hand to a responder."""
        return self._change(alert, assignee=user)

    def prioritize(self, alert: str, priority: Priority) -> str:
        """Set priority. P1 is the most urgent."""
        return self._change(alert, priority=priority)

    def alerts(
        self, status: Literal["firing", "acked", "resolved"] | None = None, team: Team | None = None
    ) -> str:
        """One line per alert."""
        lines = [
            f"{key} [{a['priority']} {a['status']}] {a['summary']} ({a['assignee'] or 'unassigned'})"
            for key, a in self.board.items()
            if status in (None, a["status"]) and team in (None, a["team"])
        ]
        return "\n".join(lines) or "no alerts"

    def show(self, alert: str) -> str:
        """One alert, with its team and how often it fired."""
        if alert not in self.board:
            raise LookupError(f"unknown alert {alert}")
        return "\n".join(f"{key}: {value}" for key, value in self.board[alert].items())

    def trigger(self, summary: str, team: Team, priority: Priority = "P3") -> str:
        """Raise a new alert."""
        key = f"AL-{int(max(self.board)[3:]) + 1}"
        self.board[key] = dict(zip(KEYS, (summary, priority, "firing", team, None, 1), strict=True))
        return f"triggered {key}"

    def oncall(self, team: Team) -> str:
        """Who holds the pager now."""
        return self.rota[team]

    def override(self, team: Team, user: str, day: str) -> str:
        """Put someone on call for one day.

        :param day: YYYY-MM-DD
        """
        self.overrides[f"{team} {day}"] = user
        return f"{user} covers {team} on {day}"
