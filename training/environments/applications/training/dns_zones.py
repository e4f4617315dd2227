"""An in-memory DNS control panel for a few domains (model-written)."""

from typing import Any, Literal

RecordType = Literal["A", "AAAA", "CNAME", "MX", "TXT"]
ATTRS = ("id", "zone", "type", "name", "content", "ttl", "proxied", "comment")
# fmt: off
RECORDS = [
    ("a41f", "larch.example", "A", "@", "192.0.2.10", 3600, True, ""),
    ("07be", "larch.example", "CNAME", "www", "larch.example", 3600, True, ""),
    ("c9d2", "larch.example", "A", "api", "192.0.2.20", 300, False, ""),
    ("5e6a", "larch.example", "A", "staging", "198.51.100.7", 300, False, "old rack"),
    ("f310", "larch.example", "MX", "@", "mx1.post.example", 7200, False, "primary"),
    ("8b4c", "larch.example", "MX", "@", "mx2.post.example", 7200, False, "backup"),
    ("2d9f", "larch.example", "TXT", "@", "v=spf1 mx -all", 3600, False, ""),
    ("e87a", "larch.example", "A", "vpn", "203.0.113.5", 900, False, "office"),
    ("6c01", "kiln.example", "A", "@", "192.0.2.44", 1800, True, ""),
    ("b5f8", "kiln.example", "AAAA", "@", "2001:db8::44", 1800, True, ""),
    ("91ad", "kiln.example", "CNAME", "www", "kiln.example", 1800, False, ""),
    ("d0c3", "kiln.example", "CNAME", "shop", "stores.cart.example", 600, False, ""),
    ("3fa7", "kiln.example", "TXT", "_acme-challenge", "k2Jq9x", 120, False, "temporary"),
    ("7a2e", "kiln.example", "A", "ftp", "198.51.100.7", 86400, False, "old rack"),
    ("4b9b", "moth.example", "A", "@", "203.0.113.80", 3600, False, ""),
    ("ce55", "moth.example", "CNAME", "blog", "pages.ink.example", 3600, False, ""),
    ("1f6d", "moth.example", "A", "grafana", "203.0.113.81", 300, True, ""),
]
# fmt: on


def _ok(result: Any) -> dict[str, Any]:
    return {"result": result}


def _error(code: int, message: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message}}


class DnsPanel:
    def __init__(self) -> None:
        self.records: dict[str, dict[str, Any]] = {r[0]: dict(zip(ATTRS, r, strict=True)) for r in RECORDS}
        self.zones: dict[str, dict[str, Any]] = {
            "larch.example": {"dnssec": True, "expires": "2027-06-02", "freeze_until": None},
            "kiln.example": {"dnssec": False, "expires": "2026-11-19", "freeze_until": None},
            "moth.example": {"dnssec": False, "expires": "2028-01-07", "freeze_until": None},
        }

    def _patch(self, table: dict[str, dict[str, Any]], key: str, **fields: Any) -> dict[str, Any]:
        if key not in table:
            return _error(404, f"{key} does not exist")
        table[key].update(fields)
        return _ok(dict(table[key]))

    def zones_index(self) -> dict[str, Any]:
        """GET /zones. Every zone with its settings."""
        return _ok([{"zone": zone, **settings} for zone, settings in self.zones.items()])

    def zones_dnssec(self, zone: str, enabled: bool) -> dict[str, Any]:
        """PUT /zones/{zone}/dnssec. Turns signing on or off."""
        return self._patch(self.zones, zone, dnssec=enabled)

    def zones_freeze(self, zone: str, until: str) -> dict[str, Any]:
        """PUT /zones/{zone}/freeze. Posts an advisory change freeze, ending on a YYYY-MM-DD date."""
        return self._patch(self.zones, zone, freeze_until=until)

    def records_index(self, zone: str | None = None, type: RecordType | None = None) -> dict[str, Any]:
        """GET /records. Optionally filtered by full zone name and by type. The name @ is the apex."""
        if zone and zone not in self.zones:
            return _error(404, f"{zone} does not exist")
        rows = self.records.values()
        return _ok([dict(r) for r in rows if (not zone or r["zone"] == zone) and type in (None, r["type"])])

    def records_show(self, id: str) -> dict[str, Any]:
        """GET /records/{id}. The id is four hex digits."""
        return _ok(dict(self.records[id])) if id in self.records else _error(404, f"{id} does not exist")

    def records_create(
        self, zone: str, type: RecordType, name: str, content: str, ttl: int = 3600
    ) -> dict[str, Any]:
        """POST /records. The name is relative to the zone."""
        if zone not in self.zones:
            return _error(404, f"{zone} does not exist")
        if ttl < 60:
            return _error(422, "ttl must be at least 60")
        key = next(f"{n:04x}" for n in range(0xAA10, 0x10000) if f"{n:04x}" not in self.records)
        row = (key, zone, type, name.removesuffix(f".{zone}"), content, ttl, False, "")
        self.records[key] = dict(zip(ATTRS, row, strict=True))
        return _ok(dict(self.records[key]))

    def records_point(self, id: str, content: str) -> dict[str, Any]:
        """PATCH /records/{id}. Replaces the address, target or text."""
        return self._patch(self.records, id, content=content)

    def records_ttl(self, id: str, seconds: int) -> dict[str, Any]:
        """PATCH /records/{id}. Replaces the TTL."""
        if seconds < 60:
            return _error(422, "ttl must be at least 60")
        return self._patch(self.records, id, ttl=seconds)

    def records_proxy(self, id: str, proxied: bool) -> dict[str, Any]:
        """PATCH /records/{id}. Routes traffic through the CDN, or directly."""
        if self.records.get(id, {}).get("type") in ("MX", "TXT"):
            return _error(422, "this type cannot be proxied")
        return self._patch(self.records, id, proxied=proxied)

    def records_destroy(self, id: str) -> dict[str, Any]:
        """DELETE /records/{id}."""
        if id not in self.records:
            return _error(404, f"{id} does not exist")
        return _ok({"deleted": self.records.pop(id)})
