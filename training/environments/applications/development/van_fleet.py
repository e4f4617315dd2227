"""A courier firm's delivery vans and drivers (model-written)."""

from datetime import date
from typing import Any, Literal

Depot = Literal["north", "docks", "airport"]

# fmt: off
_VAN_KEYS = ("van_id", "model", "feature", "depot", "status", "driver_id", "odometer_km", "service_on")
_VANS = [
    ("V01", "Transit", "long wheelbase", "north", "in_service", "gary-holt", 84210, "2026-11-12"),
    ("V02", "Sprinter", "refrigerated", "docks", "in_service", "aisha-bello", 121400, "2026-10-29"),
    ("V03", "Kangoo", "electric", "north", "in_service", None, 18950, "2027-01-14"),
    ("V04", "Transit", "tail lift", "airport", "in_service", "piotr-zajac", 97730, "2026-12-03"),
    ("V05", "Vivaro", "roof rack", "docks", "workshop", None, 143080, "2026-10-08"),
    ("V06", "Berlingo", "yellow livery", "north", "in_service", "mei-chan", 56300, "2026-11-25"),
    ("V07", "Crafter", "garment rails", "airport", "in_service", None, 66120, "2027-02-02"),
    ("V08", "Sprinter", "high roof", "docks", "in_service", "sam-ortiz", 162540, "2026-10-21"),
    ("V09", "Kangoo", "electric", "airport", "in_service", None, 22470, "2027-01-20"),
    ("V10", "Ducato", "tow bar", "north", "in_service", None, 208900, "2026-10-30"),
    ("V11", "Transit", "secure cage", "airport", "workshop", None, 75660, "2026-12-15"),
    ("V12", "Trafic", "crew seats", "docks", "in_service", "sam-whelan", 49880, "2027-03-09"),
    ("V13", "Caddy", "dented side door", "north", "in_service", None, 133250, "2026-11-06"),
    ("V14", "Boxer", "glass frame", "docks", "in_service", None, 88040, "2026-12-18"),
    ("V15", "Vito", "wheelchair ramp", "north", "workshop", None, 101770, "2027-01-27"),
    ("V16", "Master", "luton box", "docks", "retired", None, 287300, None),
]
_DRIVERS = [
    ("gary-holt", "Gary Holt", 3), ("aisha-bello", "Aisha Bello", 0), ("piotr-zajac", "Piotr Zajac", 6),
    ("mei-chan", "Mei Chan", 0), ("sam-ortiz", "Sam Ortiz", 2), ("sam-whelan", "Sam Whelan", 0),
    ("lena-vogt", "Lena Vogt", 0), ("idris-kamara", "Idris Kamara", 7), ("fiona-burke", "Fiona Burke", 1),
]
# fmt: on


class VanFleet:
    """The dispatcher's view of the fleet."""

    def __init__(self) -> None:
        self.vans: dict[str, dict[str, Any]] = {v[0]: dict(zip(_VAN_KEYS, v, strict=True)) for v in _VANS}
        self.drivers: dict[str, dict[str, Any]] = {
            slug: {"driver_id": slug, "name": name, "licence_points": points}
            for slug, name, points in _DRIVERS
        }

    def _van(self, van_id: str) -> dict[str, Any]:
        if van_id.upper() not in self.vans:
            raise LookupError(f"unknown van_id: {van_id}")
        return self.vans[van_id.upper()]

    def _update(self, van_id: str, **changes: Any) -> dict[str, Any]:
        van = self._van(van_id)
        if van["status"] == "retired":
            raise ValueError(f"{van_id} is retired")
        if changes.get("depot", "north") not in ("north", "docks", "airport"):
            raise ValueError("unknown depot")
        van.update(changes)
        return {"van_id": van["van_id"], "updated": changes}

    def fetch_vans(
        self, depot: Depot | None = None, status: Literal["in_service", "workshop", "retired"] | None = None
    ) -> dict[str, Any]:
        """Fetch the fleet list.

        Both filters may be left out. For odometer readings and service dates, see fetch_van.
        """
        vans = [
            {key: van[key] for key in _VAN_KEYS[:6]}
            for van in self.vans.values()
            if depot in (None, van["depot"]) and status in (None, van["status"])
        ]
        return {"count": len(vans), "vans": vans}

    def fetch_van(self, van_id: str) -> dict[str, Any]:
        """Fetch one van's whole record, by an id such as V99."""
        return dict(self._van(van_id))

    def roster(self) -> list[dict[str, Any]]:
        """Fetch all drivers, with their ids, penalty points and current vans."""
        driving = {van["driver_id"]: key for key, van in self.vans.items()}
        return [driver | {"van_id": driving.get(slug)} for slug, driver in self.drivers.items()]

    def register_van(self, model: str, depot: Depot, odometer_km: int) -> dict[str, Any]:
        """Add a van to the fleet, and return its record with its new id."""
        if depot not in ("north", "docks", "airport") or odometer_km < 0:
            raise ValueError("unknown depot, or negative odometer")
        key = f"V{len(self.vans) + 1:02}"
        row = (key, model.title(), "", depot, "in_service", None, odometer_km, None)
        self.vans[key] = dict(zip(_VAN_KEYS, row, strict=True))
        return dict(self.vans[key])

    def register_driver(self, full_name: str, licence_points: int = 0) -> dict[str, Any]:
        """Add a driver to the roster."""
        slug = "-".join(full_name.lower().split())
        if not slug or slug in self.drivers:
            raise ValueError("the name is empty or already on the roster")
        self.drivers[slug] = {"driver_id": slug, "name": full_name.title(), "licence_points": licence_points}
        return dict(self.drivers[slug])

    def assign_driver(self, van_id: str, driver_id: str) -> dict[str, Any]:
        """Give a van to a driver from the roster.

        The driver leaves any van that they had before.
        """
        if driver_id not in self.drivers:
            raise LookupError(f"unknown driver_id: {driver_id}")
        result = self._update(van_id, driver_id=driver_id)
        for key, van in self.vans.items():
            if key != result["van_id"] and van["driver_id"] == driver_id:
                van["driver_id"] = None
        return result

    def unassign_driver(self, van_id: str) -> dict[str, Any]:
        """Leave a van without a driver."""
        return self._update(van_id, driver_id=None)

    def odometer(self, van_id: str, km: int) -> dict[str, Any]:
        """Enter a new odometer reading, which cannot be below the last."""
        if km < self._van(van_id)["odometer_km"]:
            raise ValueError("the reading is below the last one")
        return self._update(van_id, odometer_km=km)

    def rebase(self, van_ids: list[str], depot: Depot) -> list[dict[str, Any]]:
        """Move one or more vans to a depot."""
        if any(self._van(key)["status"] == "retired" for key in van_ids):
            raise ValueError("a retired van cannot be moved")
        return [self._update(key, depot=depot) for key in van_ids]

    def send_to_workshop(self, van_id: str) -> dict[str, Any]:
        """Take a van off the road now, for repair."""
        return self._update(van_id, status="workshop")

    def return_to_service(self, van_id: str) -> dict[str, Any]:
        """Put a repaired van back on the road."""
        return self._update(van_id, status="in_service")

    def plan_service(self, van_id: str, on: str) -> dict[str, Any]:
        """Set the day of a van's next routine service, as YYYY-MM-DD."""
        return self._update(van_id, service_on=date.fromisoformat(on).isoformat())

    def retire_van(self, van_id: str) -> dict[str, Any]:
        """Take a van out of the fleet permanently."""
        return self._update(van_id, status="retired", driver_id=None, service_on=None)
