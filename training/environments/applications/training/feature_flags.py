"""A product team's feature flag service (model-written)."""

from datetime import date
from typing import Any, Literal

Env = Literal["staging", "production"]
# fmt: off
FLAGS = [
    ("checkout.one_page", "Single-page checkout", "payments", True, True, 25),
    ("checkout.wallets", "Apple Pay and Google Pay", "payments", True, False, 100),
    ("billing.pdf_v2", "Redesigned invoices", "payments", True, True, 100),
    ("ui.midnight", "Dark theme", "design", True, True, 50),
    ("ui.compact_nav", "Collapsible sidebar", "design", False, False, 100),
    ("ui.confetti", "Animation after a first purchase", "design", False, False, 100),
    ("search.fuzzy", "Typo-tolerant search", "discovery", True, True, 80),
    ("search.voice", "Search by speaking", "discovery", True, False, 5),
    ("recs.bandit", "Recommendations on the home page", "discovery", True, True, 10),
    ("auth.passkeys", "Sign in without a password", "identity", True, True, 15),
    ("auth.sms_otp", "Login codes by text message", "identity", True, True, 100),
    ("auth.saml", "Enterprise single sign-on", "identity", False, False, 100),
    ("ops.read_only", "Maintenance mode", "platform", False, False, 100),
    ("ops.edge_cache", "Serve images from the CDN", "platform", True, True, 60),
    ("export.csv", "Export orders as CSV", "reports", True, True, 100),
    ("export.xlsx", "Export orders for Excel", "reports", True, True, 30),
    ("promo.winter", "Holiday sale banner", "growth", False, False, 100),
    ("promo.referral", "Invite a friend for credit", "growth", True, True, 40),
]
# fmt: on


class FlagError(Exception):
    """A request that the service refuses."""


class FlagService:
    def __init__(self) -> None:
        self.flags: dict[str, dict[str, Any]] = {row[0]: self._new(*row[1:]) for row in FLAGS}
        self.segments = {"employees": 140, "beta": 2300, "vip": 85}
        self.flags["auth.passkeys"]["segments"] = ["employees"]

    def _new(self, about: str, team: str, staging: bool, production: bool, percent: int) -> dict[str, Any]:
        return {
            "about": about,
            "team": team,
            "staging": staging,
            "production": production,
            "percent": percent,
            "segments": [],
            "sunset": None,
            "archived": False,
        }

    def _flag(self, key: str) -> dict[str, Any]:
        if key not in self.flags:
            raise FlagError(f"flag_not_found: {key} (try flagGrep)")
        return self.flags[key]

    def _apply(self, key: str, name: str, value: Any) -> dict[str, Any]:
        flag = self._flag(key)
        old, flag[name] = flag[name], value
        return {"key": key, "diff": [f"- {name}: {old}", f"+ {name}: {value}"]}

    def flagGrep(self, pattern: str = "") -> dict[str, Any]:
        """Match a substring of the key, description or team.

        @param pattern - leave empty for all flags
        @returns summaries by key
        """
        return {
            key: {name: flag[name] for name in ("about", "team", "staging", "production", "percent")}
            for key, flag in self.flags.items()
            if not flag["archived"] and pattern.lower() in f"{key} {flag['about']} {flag['team']}".lower()
        }

    def flagInspect(self, key: str) -> dict[str, Any]:
        """@returns the full configuration of a flag"""
        return {"key": key, **self._flag(key)}

    def flagDefine(self, key: str, about: str, team: str) -> dict[str, Any]:
        """Create a flag, off everywhere.

        @param about - a short description
        """
        if key in self.flags:
            raise FlagError(f"flag_exists: {key}")
        self.flags[key] = self._new(about, team.lower(), False, False, 100)
        return self.flagInspect(key)

    def flagSwitch(self, key: str, env: Env, enabled: bool) -> dict[str, Any]:
        """Turn a flag on or off in one environment. Its percentage is kept."""
        if env not in ("staging", "production"):
            raise FlagError(f"unknown_env: {env} (staging or production)")
        return self._apply(key, env, enabled)

    def flagRollout(self, key: str, percent: int) -> dict[str, Any]:
        """Set the share of production users who get a flag while it is on.

        @param percent - 0 to 100
        """
        if not 0 <= percent <= 100:
            raise FlagError("percent_out_of_range")
        return self._apply(key, "percent", percent)

    def flagOwner(self, key: str, team: str) -> dict[str, Any]:
        """Transfer a flag to another team."""
        return self._apply(key, "team", team.lower())

    def flagSunset(self, key: str, on: str) -> dict[str, Any]:
        """Record when a flag should be retired.

        @param on - YYYY-MM-DD
        """
        return self._apply(key, "sunset", date.fromisoformat(on).isoformat())

    def flagArchive(self, key: str) -> dict[str, Any]:
        """Hide a flag that is finished with. It must be off in production."""
        if self._flag(key)["production"]:
            raise FlagError(f"flag_is_live: {key}")
        return self._apply(key, "archived", True)

    def segmentSizes(self) -> dict[str, int]:
        """@returns the number of users in each segment"""
        return dict(self.segments)

    def segmentTarget(self, key: str, segments: list[str]) -> dict[str, Any]:
        """Add segments that get a flag whatever its percentage.

        @param segments - names from segmentSizes
        """
        if unknown := sorted(set(segments) - set(self.segments)):
            raise FlagError(f"unknown_segment: {', '.join(unknown)} (try segmentSizes)")
        return self._apply(key, "segments", sorted({*self._flag(key)["segments"], *segments}))
