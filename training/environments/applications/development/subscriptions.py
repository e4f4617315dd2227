"""A household's recurring payments, kept by name (model-written)."""

from datetime import date
from typing import Any, Literal

# fmt: off
_KEYS = ("what", "price", "cycle", "due", "card", "user", "state")
_SUBS = {
    "Flickerbox": ("film streaming", 12.99, "monthly", "2026-07-18", "joint", "everyone", "active"),
    "Tunewell": ("music streaming", 16.99, "monthly", "2026-07-21", "joint", "everyone", "active"),
    "GoalPass": ("live football", 29.0, "monthly", "2026-08-01", "visa", "Marco", "paused"),
    "IronWorks": ("gym", 44.0, "monthly", "2026-08-03", "amex", "Marco", "active"),
    "Lotus Loft": ("yoga classes", 38.0, "monthly", "2026-07-27", "visa", "Elena", "active"),
    "Green Crate": ("vegetable box", 21.5, "weekly", "2026-07-10", "joint", "everyone", "active"),
    "Bean Post": ("coffee delivery", 18.0, "monthly", "2026-07-15", "amex", "Elena", "active"),
    "Whisker Cover": ("cat insurance", 23.4, "monthly", "2026-07-29", "joint", "everyone", "active"),
    "Hearth Cover": ("home insurance", 312.0, "yearly", "2027-02-11", "joint", "everyone", "active"),
    "SkyVault": ("photo backup", 99.0, "yearly", "2026-11-04", "visa", "Elena", "active"),
    "The Courier": ("newspaper", 14.0, "monthly", "2026-07-24", "visa", "Marco", "active"),
    "Parlo": ("Spanish lessons app", 79.0, "yearly", "2026-09-16", "joint", "Sofia", "active"),
    "BlockRealm": ("game server", 7.99, "monthly", "2026-07-13", "joint", "Nico", "active"),
    "Tinker Kit": ("science box", 24.0, "monthly", "2026-08-06", "joint", "Nico", "paused"),
    "FibreOne": ("broadband", 35.0, "monthly", "2026-07-20", "joint", "everyone", "active"),
    "Keyring": ("password manager", 48.0, "yearly", "2027-01-08", "visa", "everyone", "active"),
    "Earful": ("audiobooks", 8.99, "monthly", "2026-07-30", "visa", "Elena", "active"),
    "Sharp Club": ("razor blades", 9.0, "monthly", "", "visa", "Marco", "cancelled"),
    "Chirp Mobile": ("phone plan", 11.0, "monthly", "2026-07-22", "joint", "Sofia", "active"),
}
# fmt: on


class Subscriptions:
    def __init__(self) -> None:
        self.subs: dict[str, dict[str, Any]] = {
            name: dict(zip(_KEYS, row, strict=True)) for name, row in _SUBS.items()
        }
        self.wallet = {"joint": "2028-04", "visa": "2027-10", "amex": "2026-08"}

    def _name(self, name: str) -> str | None:
        return next((known for known in self.subs if known.lower() == name.strip().lower()), None)

    def _edit(self, name: str, field: str, value: Any) -> str:
        known = self._name(name)
        if known is None:
            return f"ERROR: nothing is called {name!r}; overview shows the names"
        if self.subs[known]["state"] == "cancelled":
            return f"ERROR: {known} is cancelled"
        before, self.subs[known][field] = self.subs[known][field], value
        return f"{known}: {field} {before} -> {value}"

    def overview(self) -> str:
        """every subscription, one a line"""
        return "\n".join(
            f"{name} ({s['what']}): {s['price']:.2f} {s['cycle']} on {s['card']}, {s['user']}, {s['state']}"
            for name, s in self.subs.items()
        )

    def info(self, name: str) -> str:
        """details of one subscription, with its next payment date"""
        known = self._name(name)
        if known is None:
            return f"ERROR: nothing is called {name!r}; overview shows the names"
        return "\n".join([known, *(f"{key}: {value}" for key, value in self.subs[known].items())])

    def cards(self) -> str:
        """our payment cards and when they expire"""
        return "\n".join(f"{card}: expires {month}" for card, month in self.wallet.items())

    def burn(self) -> str:
        """average monthly cost of all that is active"""
        times = {"weekly": 52, "monthly": 12, "yearly": 1}
        year = sum(s["price"] * times[s["cycle"]] for s in self.subs.values() if s["state"] == "active")
        return f"{year / 12:.2f} a month"

    def add(
        self,
        name: str,
        price: float,
        cycle: Literal["weekly", "monthly", "yearly"],
        card: Literal["joint", "visa", "amex"],
    ) -> str:
        """start tracking a new subscription"""
        if self._name(name):
            return f"ERROR: {name} is already there"
        if price <= 0 or card not in self.wallet or cycle not in ("weekly", "monthly", "yearly"):
            return "ERROR: bad price, cycle or card"
        self.subs[name] = dict(zip(_KEYS, ("", float(price), cycle, "", card, "", "active"), strict=True))
        return f"added {name}"

    def pause(self, name: str) -> str:
        """stop paying for a while"""
        return self._edit(name, "state", "paused")

    def resume(self, name: str) -> str:
        """undo a pause"""
        return self._edit(name, "state", "active")

    def cancel(self, name: str) -> str:
        """end it for good"""
        return self._edit(name, "state", "cancelled")

    def reprice(self, name: str, price: float) -> str:
        """record a new price per cycle"""
        if price <= 0:
            return "ERROR: the price must be positive"
        return self._edit(name, "price", float(price))

    def bill_to(self, name: str, card: Literal["joint", "visa", "amex"]) -> str:
        """switch the card that pays for it"""
        if card not in self.wallet:
            return "ERROR: no such card"
        return self._edit(name, "card", card)

    def next_due(self, name: str, day: str) -> str:
        """set the next payment date (YYYY-MM-DD)"""
        try:
            due = date.fromisoformat(day)
        except ValueError:
            return "ERROR: write the day as YYYY-MM-DD"
        return self._edit(name, "due", due.isoformat())
