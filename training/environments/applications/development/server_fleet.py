"""An operator's console for a simulated fleet of servers (model-written)."""

from datetime import date
from typing import Any, Literal

# fmt: off
_HOSTS = [
    # host, env, site, team, state, disk %, days up, maintenance, purpose
    ("web-01", "prod", "ams", "storefront", "up", 41, 63, False, "shop frontend"),
    ("web-02", "prod", "fra", "storefront", "up", 44, 12, False, "shop frontend"),
    ("web-03", "staging", "ams", "storefront", "up", 29, 5, False, "shop frontend"),
    ("pg-01", "prod", "ams", "data", "up", 78, 211, False, "postgres primary"),
    ("pg-02", "prod", "fra", "data", "up", 76, 148, False, "postgres replica"),
    ("pg-03", "staging", "ams", "data", "up", 35, 19, True, "postgres sandbox"),
    ("kv-01", "prod", "ams", "platform", "up", 18, 97, False, "redis sessions"),
    ("mq-01", "prod", "fra", "platform", "degraded", 67, 134, False, "rabbitmq broker"),
    ("lb-01", "prod", "ams", "network", "up", 12, 302, False, "load balancer"),
    ("ci-01", "dev", "dub", "tooling", "up", 93, 27, False, "build runner"),
    ("ci-02", "dev", "dub", "tooling", "up", 58, 27, False, "build runner"),
    ("atlas", "prod", "fra", "data", "up", 71, 88, False, "search index"),
    ("heron", "prod", "ams", "platform", "up", 33, 56, False, "mail relay"),
    ("mimir", "prod", "fra", "platform", "up", 62, 45, False, "grafana dashboards"),
    ("cellar", "prod", "dub", "data", "up", 86, 174, True, "nightly backups"),
    ("gate", "prod", "ams", "network", "up", 9, 240, False, "office vpn"),
    ("quill", "dev", "ams", "tooling", "down", 22, 0, False, "internal wiki"),
    ("thumb", "prod", "fra", "storefront", "up", 54, 31, True, "image resizer"),
]
# fmt: on
_FIELDS = ("host", "env", "site", "team", "state", "disk_pct", "days_up", "maintenance", "purpose")
_NO_HOST = "ERR unknown host (try grep)"


def _line(h: dict[str, Any]) -> str:
    flag = " MAINTENANCE" if h["maintenance"] else ""
    return f"{h['host']} {h['env']} {h['site']} team={h['team']} {h['state']}{flag} # {h['purpose']}"


class ServerFleet:
    def __init__(self) -> None:
        self.hosts: dict[str, dict[str, Any]] = {
            row[0]: dict(zip(_FIELDS, row, strict=True), reboots=0) for row in _HOSTS
        }
        self.alarms: dict[int, dict[str, Any]] = {
            7101: {"host": "ci-01", "text": "disk almost full", "acked": False},
            7102: {"host": "mq-01", "text": "queue backlog growing", "acked": False},
            7103: {"host": "lb-01", "text": "TLS certificate expires soon", "acked": False},
            7104: {"host": "mq-01", "text": "memory high", "acked": False},
            7105: {"host": "quill", "text": "no heartbeat", "acked": True},
        }
        self.patch_days: dict[str, str] = {}

    def ls(self, env: Literal["prod", "staging", "dev"] | None = None) -> str:
        """list hosts, one per line"""
        return "\n".join(_line(h) for h in self.hosts.values() if env in (None, h["env"]))

    def grep(self, words: str) -> str:
        """hosts whose name, env, site, team, state or purpose contain the words"""
        lines = [_line(h) for h in self.hosts.values()]
        return "\n".join(x for x in lines if all(w in x.lower() for w in words.lower().split())) or "no match"

    def stat(self, host: str) -> str:
        """one host in full: disk, uptime, patch day"""
        if host not in self.hosts:
            return _NO_HOST
        fields = {**self.hosts[host], "patch_day": self.patch_days.get(host, "none")}
        return "\n".join(f"{key}: {value}" for key, value in fields.items())

    def reboot(self, host: str) -> str:
        """restart a running host"""
        if host not in self.hosts:
            return _NO_HOST
        h = self.hosts[host]
        if h["state"] == "down":
            return "ERR host is powered off"
        h.update(state="up", days_up=0, reboots=h["reboots"] + 1)
        return "ok"

    def power(self, host: str, on: bool) -> str:
        """switch a host on or off"""
        if host not in self.hosts:
            return _NO_HOST
        if on == (self.hosts[host]["state"] != "down"):
            return f"ERR already {'on' if on else 'off'}"
        self.hosts[host].update(state="up" if on else "down", days_up=0)
        return "ok"

    def maint(self, host: str, on: bool) -> str:
        """set or clear the maintenance flag"""
        if host not in self.hosts:
            return _NO_HOST
        self.hosts[host]["maintenance"] = on
        return "ok"

    def chown(self, host: str, team: str) -> str:
        """change the team that owns a host"""
        if host not in self.hosts:
            return _NO_HOST
        self.hosts[host]["team"] = team.lower()
        return "ok"

    def patch_day(self, host: str, day: str) -> str:
        """schedule OS patching, day is YYYY-MM-DD"""
        if host not in self.hosts:
            return _NO_HOST
        try:
            self.patch_days[host] = date.fromisoformat(day).isoformat()
        except ValueError:
            return "ERR bad date"
        return "ok"

    def enroll(
        self,
        host: str,
        env: Literal["prod", "staging", "dev"],
        site: Literal["ams", "fra", "dub"],
        team: str,
        purpose: str,
    ) -> str:
        """add a new host to the inventory"""
        if host in self.hosts:
            return "ERR name taken"
        row = (host, env, site, team.lower(), "up", 0, 0, False, purpose)
        self.hosts[host] = dict(zip(_FIELDS, row, strict=True), reboots=0)
        return "ok"

    def alerts(self) -> str:
        """current alerts, with their numbers"""
        return "\n".join(
            f"{n} {a['host']} [{'acked' if a['acked'] else 'firing'}] {a['text']}"
            for n, a in self.alarms.items()
        )

    def ack(self, alert: int) -> str:
        """acknowledge an alert by number"""
        if alert not in self.alarms:
            return "ERR unknown alert"
        self.alarms[alert]["acked"] = True
        return "ok"
