"""Remote operation of rooftop solar sites with batteries (model-written)."""

from typing import Any, Literal

COLUMNS = ("name", "town", "output_kw", "battery_pct", "inverter_c", "export_kw", "mode", "fault")
# fmt: off
SITES = {
    "a3f": ("Oakfield Primary School", "Wagga", 31.5, 82, 48, 30, "self_use", None),
    "7c1": ("Murray Dairy", "Albury", 64.0, 17, 71, 50, "export", None),
    "e90": ("Town Library", "Junee", 12.2, 55, 39, 10, "self_use", None),
    "b44": ("Aquatic Centre", "Wagga", 0.0, 40, 25, 60, "self_use", "grid trip"),
    "19d": ("Hilltop Winery", "Tumut", 22.8, 96, 52, 15, "backup", None),
    "c6e": ("Riverside High School", "Albury", 47.3, 64, 58, 40, "export", None),
    "52a": ("Grain Depot", "Temora", 88.6, 73, 66, 80, "export", None),
    "f08": ("Medical Clinic", "Junee", 9.4, 28, 41, 5, "self_use", None),
    "8b7": ("Timber Mill", "Tumut", 0.0, 9, 22, 70, "self_use", "arc fault"),
    "d25": ("Bus Depot", "Wagga", 53.1, 47, 61, 45, "self_use", None),
    "60c": ("Caravan Park", "Gundagai", 0.0, 35, 24, 12, "backup", "grid trip"),
}
# fmt: on


class SolarFleet:
    def __init__(self) -> None:
        self.sites: dict[str, dict[str, Any]] = {
            k: dict(zip(COLUMNS, v, strict=True)) for k, v in SITES.items()
        }
        self.visits: list[dict[str, Any]] = []
        self.grid = {"price_cents_kwh": 34, "tomorrow_sun_hours": 3.5}

    def _site(self, site_id: str, healthy: bool = False) -> dict[str, Any]:
        if site_id not in self.sites:
            raise LookupError("Unknown site id; findSites gives ids")
        site = self.sites[site_id]
        if healthy and site["fault"]:
            raise RuntimeError(f"Settings blocked by {site['fault']}; try resetInverter")
        return site

    def setBatteryMode(self, siteId: str, mode: Literal["self_use", "export", "backup"]) -> str:
        """Choose how a site uses its battery."""
        self._site(siteId, healthy=True)["mode"] = mode
        return "ok"

    def setExportLimit(self, siteId: str, kw: float) -> str:
        """Cap the power fed to the grid.

        Args:
            kw: 0 to 100.
        """
        if not 0 <= kw <= 100:
            raise ValueError("kw must be 0 to 100")
        self._site(siteId, healthy=True)["export_kw"] = kw
        return "ok"

    def resetInverter(self, siteId: str) -> str:
        """Clear an inverter fault."""
        site = self._site(siteId)
        if site["fault"] is None:
            raise RuntimeError("No fault to clear")
        if site["fault"] == "arc fault":
            raise RuntimeError("An arc fault can only be cleared on site by an electrician")
        site["fault"] = None
        return "ok"

    def getTelemetry(self, siteId: str) -> dict[str, Any]:
        """Live readings and settings for one site."""
        return dict(self._site(siteId))

    def getGridOutlook(self) -> dict[str, float]:
        """Spot price now and sunshine tomorrow."""
        return dict(self.grid)

    def findSites(self, words: str = "") -> dict[str, str]:
        """Sites by id whose name and town have all the words; all sites if empty."""
        labels = {k: f"{s['name']}, {s['town']}" for k, s in self.sites.items()}
        return {k: v for k, v in labels.items() if all(w in v.lower() for w in words.lower().split())}

    def listFaults(self) -> dict[str, str]:
        """Sites with an active fault."""
        return {k: f"{s['name']}: {s['fault']}" for k, s in self.sites.items() if s["fault"]}

    def requestVisit(
        self, siteId: str, work: Literal["cleaning", "repair", "inspection"], date: str | None = None
    ) -> dict[str, str]:
        """Send a crew.

        Args:
            date: YYYY-MM-DD; the next free day if omitted.
        """
        name = self._site(siteId)["name"]
        self.visits.append({"site": siteId, "work": work, "date": date})
        return {"order": f"WO{5520 + len(self.visits)}", "site": name}
