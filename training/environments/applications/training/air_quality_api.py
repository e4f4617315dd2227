"""A client of an air quality monitoring network's API (model-written)."""

from typing import Any, Literal, TypedDict

Pollutant = Literal["pm25", "pm10", "no2", "o3", "so2"]


class QuietHours(TypedDict):
    start: str
    end: str


class AirQuality:
    def __init__(self) -> None:
        self.alerts: list[dict[str, Any]] = []

    def _level(self, *keys: object) -> int:
        return 9 + sum(at * ord(c) for at, c in enumerate(str(keys).lower(), 1)) % 61

    def getForecast(
        self,
        city: str,
        date: str,
        country: str | None = None,
        scale: Literal["us_aqi", "european", "indian"] = "us_aqi",
        hour: int | None = None,
    ) -> dict[str, int]:
        """Forecast air quality index of a city.

        Args:
            date: ISO date.
            country: ISO 3166 alpha-2 code, if the user names the country.
            hour: Local hour, 0-23. Default: the whole day.
        """
        if hour is not None and not 0 <= hour <= 23:
            raise ValueError("hour must be 0-23")
        return {"index": 14 + self._level(city, date, scale, hour)}

    def findStation(
        self,
        latitude: float,
        longitude: float,
        radiusKm: float = 10.0,
        siteType: Literal["traffic", "background", "industrial", "rural"] | None = None,
    ) -> dict[str, Any]:
        """Nearest monitoring station to a point.

        Args:
            latitude: Decimal degrees, south negative.
            longitude: Decimal degrees, west negative.
            radiusKm: Search radius in kilometres, up to 100.
        """
        if not 0 < radiusKm <= 100:
            raise ValueError("radiusKm must be over 0 and at most 100")
        level = self._level(float(latitude), float(longitude), siteType)
        return {"station": f"ST{200 + 7 * level}", "distanceKm": round(radiusKm * level / 80, 1)}

    def getLatest(
        self, station: str, pollutant: Pollutant, averageHours: int = 1, calibrated: bool = True
    ) -> dict[str, Any]:
        """Current concentration at a station.

        Args:
            station: Like ST104.
            averageHours: Length of the rolling average.
            calibrated: False gives the raw sensor value.
        """
        return {
            "value": self._level(station, pollutant, averageHours) + 3 * (not calibrated),
            "unit": "µg/m³",
        }

    def getHistory(
        self,
        station: str,
        pollutant: Pollutant,
        start: str,
        end: str,
        statistic: Literal["mean", "median", "max"] = "mean",
        minCoverage: float = 0.75,
    ) -> dict[str, Any]:
        """One statistic over a past period.

        Args:
            start: First day, ISO date.
            end: Last day, ISO date.
            minCoverage: Skip days with less than this fraction of readings, 0-1.
        """
        if end < start or not 0 <= minCoverage <= 1:
            raise ValueError("end must not precede start, and minCoverage must be 0-1")
        offset = {"mean": 2, "median": 0, "max": 58}[statistic]
        return {"value": self._level(station, pollutant, start, end) + offset, "unit": "µg/m³"}

    def createAlert(
        self,
        station: str,
        pollutant: Pollutant,
        threshold: float,
        emails: list[str],
        language: str = "en",
        quietHours: QuietHours | None = None,
    ) -> dict[str, int]:
        """Send e-mail whenever a level is exceeded.

        Args:
            threshold: In µg/m³.
            language: ISO 639-1 code.
            quietHours: When nothing is sent, as 24-hour HH:MM.
        """
        rule = {"station": station, "pollutant": pollutant, "threshold": threshold}
        self.alerts.append(rule | {"emails": sorted(emails), "language": language, "quiet": quietHours})
        return {"alertId": 910 + len(self.alerts)}
