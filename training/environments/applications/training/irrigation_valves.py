"""The valves, soil probes and pump of a market garden, by zone name (model-written)."""

from difflib import get_close_matches
from typing import Any

HEADINGS = ("zone", "crop", "method", "moisture_pct", "open_minutes", "daily_start", "locked")
# fmt: off
ZONES = [
    ("North Field", "potatoes", "sprinkler", 21, 0, "05:00", False),
    ("South Field", "sweetcorn", "sprinkler", 38, 0, "05:45", False),
    ("Orchard", "apples", "drip", 29, 0, "21:00", False),
    ("Tunnel One", "cherry tomatoes", "drip", 44, 25, "06:30", False),
    ("Tunnel Two", "plum tomatoes", "drip", 18, 0, "07:00", False),
    ("Nursery", "seedlings", "mist", 52, 10, "08:15", False),
    ("Terrace", "grapes", "drip", 14, 0, "22:00", True),
    ("Brookside", "lettuce", "sprinkler", 61, 40, "04:30", False),
    ("Cage", "raspberries", "drip", 33, 0, "19:30", False),
    ("Walled Garden", "basil", "mist", 26, 0, "09:00", True),
    ("Roadside", "pumpkins", "drip", 24, 0, "20:15", False),
    ("Top Bank", "zucchini", "drip", 35, 0, "18:45", False),
]
# fmt: on


class Irrigation:
    def __init__(self) -> None:
        self.zones: list[dict[str, Any]] = [dict(zip(HEADINGS, z, strict=True)) for z in ZONES]
        self.station = {"tank_litres": 7400, "pump_bar": 2.6, "rain_forecast_mm": 4, "air_c": 27}
        self.skips: list[tuple[str, str]] = []
        self.orders: list[int] = []

    def _zone(self, name: str) -> dict[str, Any]:
        for zone in self.zones:
            if zone["zone"].lower() == name.lower():
                return zone
        close = get_close_matches(name.title(), [z["zone"] for z in self.zones], cutoff=0.7)
        return {"error": "There is no such zone.", "close_matches": close}

    def _change(self, name: str, **values: Any) -> dict[str, Any]:
        zone = self._zone(name)
        if "error" in zone:
            return zone
        zone.update(values)
        return {"zone": zone["zone"], **values}

    def open_valve(self, zone: str, minutes: int) -> dict[str, Any]:
        """Water a zone, by name, for 1 to 180 minutes."""
        if not 1 <= minutes <= 180:
            return {"error": "Minutes must be 1 to 180."}
        if self._zone(zone).get("locked"):
            return {"error": "The valve is locked for maintenance."}
        return self._change(zone, open_minutes=minutes)

    def close_valve(self, zone: str) -> dict[str, Any]:
        """Stop watering a zone now."""
        if self._zone(zone).get("open_minutes") == 0:
            return {"error": "The valve is already closed."}
        return self._change(zone, open_minutes=0)

    def lock_valve(self, zone: str, locked: bool) -> dict[str, Any]:
        """Lock a valve for maintenance, or unlock it."""
        return self._change(zone, locked=locked)

    def set_daily_start(self, zone: str, time: str) -> dict[str, Any]:
        """Set when daily watering begins (24-hour HH:MM)."""
        return self._change(zone, daily_start=time)

    def skip_day(self, zone: str, date: str) -> dict[str, Any]:
        """Skip daily watering on one date (YYYY-MM-DD)."""
        found = self._zone(zone)
        if "error" in found:
            return found
        self.skips.append((found["zone"], date))
        return {"zone": found["zone"], "skipped": date}

    def order_water(self, litres: int) -> dict[str, Any]:
        """Order a tanker delivery."""
        self.orders.append(litres)
        return {"reference": f"TK{86 + len(self.orders)}", "litres": litres}

    def all_zones(self) -> list[dict[str, Any]]:
        """Every zone with its crop, soil moisture and valve."""
        return [
            {k: z[k] for k in HEADINGS[:4]} | {"valve": "open" if z["open_minutes"] else "closed"}
            for z in self.zones
        ]

    def zone_details(self, zone: str) -> dict[str, Any]:
        """One zone's moisture, minutes left open, start time and lock."""
        return dict(self._zone(zone))

    def station_readings(self) -> dict[str, float]:
        """Tank level, pump pressure, rain forecast and air temperature."""
        return dict(self.station)
