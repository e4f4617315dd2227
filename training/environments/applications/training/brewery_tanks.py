"""The cellar controller of a small brewery's fermenters and bright tanks (model-written)."""

from typing import Any

FIELDS = ("id", "beer", "style", "brewer", "temp_c", "setpoint_c", "gravity", "psi", "held")
# fmt: off
TANKS = [
    ("FV1", "Harbour Light", "pilsner", "Ines", 11.4, 11, 1.022, 6, False),
    ("FV2", "Night Ferry", "oatmeal stout", "Callum", 21.8, 19, 1.031, 3, False),
    ("FV3", "Fog Signal", "hazy IPA", "Ines", 19.2, 19, 1.011, 14, False),
    ("FV4", "Copper Kettle", "bitter", "Dov", 16.5, 18, 1.018, 2, True),
    ("FV5", "Barn Owl", "saison", "Callum", 26.1, 26, 1.004, 9, False),
    ("FV6", "Long Haul", "double IPA", "Dov", 20.3, 20, 1.046, 17, False),
    ("FV7", "Cherry Bomb", "kettle sour", "Thea", 22.0, 22, 1.009, 4, True),
    ("FV8", "Hay Bale", "hefeweizen", "Thea", 17.6, 18, 1.027, 5, False),
    ("BT1", "Coal Hole", "porter", "Callum", 2.4, 2, 1.014, 12, False),
    ("BT2", "Harbour Dark", "dunkel", "Ines", 4.9, 1, 1.012, 8, False),
]
# fmt: on


class Cellar:
    def __init__(self) -> None:
        self.tanks: dict[str, dict[str, Any]] = {t[0]: dict(zip(FIELDS, t, strict=True)) for t in TANKS}
        self.glycol = {"supply_c": -2.5, "reservoir_pct": 38}
        self.hop_additions: list[tuple[str, str, float]] = []
        self.packaging: dict[str, str] = {}
        self.pages: list[tuple[str, str]] = []

    def _tank(self, tank: str, change: bool = False) -> dict[str, Any]:
        if tank.upper() not in self.tanks:
            raise ValueError(f"No tank {tank}. Use search_tanks.")
        found = self.tanks[tank.upper()]
        if change and found["held"]:
            raise ValueError(f"{tank} is on quality hold.")
        return found

    def search_tanks(self, text: str = "") -> list[dict[str, Any]]:
        """Find tanks by beer, style or brewer. No text lists all."""
        keys = FIELDS[:4]
        rows = [t for t in self.tanks.values() if any(text.lower() in t[k].lower() for k in keys[1:])]
        return [{k: t[k] for k in keys} for t in rows]

    def read_tank(self, tank: str) -> dict[str, Any]:
        """Readings and settings of a tank, such as FV3."""
        return {**self._tank(tank), "packaging": self.packaging.get(tank.upper())}

    def read_glycol(self) -> dict[str, float]:
        """The chiller's supply temperature and reservoir level."""
        return dict(self.glycol)

    def set_temperature(self, tank: str, celsius: float) -> str:
        """Change the setpoint, -1 to 30 C."""
        if not -1 <= celsius <= 30:
            raise ValueError("The setpoint must be -1 to 30 C.")
        self._tank(tank, change=True)["setpoint_c"] = celsius
        return f"{tank} setpoint {celsius:g} C"

    def vent_tank(self, tank: str, psi: float) -> str:
        """Let pressure down to psi."""
        found = self._tank(tank)
        if not 0 <= psi < found["psi"]:
            raise ValueError(f"Cannot vent to {psi:g}: {tank} is at {found['psi']} psi.")
        found["psi"] = psi
        return f"{tank} at {psi:g} psi"

    def dry_hop(self, tank: str, hop: str, kg: float) -> str:
        """Dose hops into a tank."""
        found = self._tank(tank, change=True)
        if found["psi"] > 10:
            raise ValueError(f"Hop port is interlocked at {found['psi']} psi. Vent to 10 psi first.")
        self.hop_additions.append((found["id"], hop.title(), kg))
        return f"addition H-{60 + len(self.hop_additions)}"

    def set_hold(self, tank: str, held: bool) -> str:
        """Place or lift a quality hold."""
        self._tank(tank)["held"] = held
        return f"{tank} {'held' if held else 'released'}"

    def book_packaging(self, tank: str, date: str) -> str:
        """Book the packaging line (YYYY-MM-DD)."""
        self.packaging[self._tank(tank, change=True)["id"]] = date
        return f"run PK-{310 + len(self.packaging)} on {date}"

    def page_brewer(self, name: str, message: str) -> str:
        """Send a message to a brewer's pager."""
        names = sorted({t["brewer"] for t in self.tanks.values()})
        if name.title() not in names:
            raise ValueError(f"Unknown brewer. Pagers: {', '.join(names)}.")
        self.pages.append((name.title(), message))
        return "sent"
