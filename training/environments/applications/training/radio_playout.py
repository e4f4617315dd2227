"""The playout system and transmitter desk of a community radio station (model-written)."""

from typing import Any, Literal

TAGS = ("cart", "title", "artist", "kind", "seconds", "lufs", "plays", "expires", "enabled")
# fmt: off
LIBRARY = [
    ("M101", "Paper Lanterns", "The Marlows", "music", 214, -16, 3, None, True),
    ("M102", "Midnight Train Home", "Odessa Grey", "music", 287, -11, 0, None, True),
    ("M103", "Salt and Honey", "Juno Park", "music", 178, -22, 6, None, True),
    ("M104", "Paper Lanterns (live)", "The Marlows", "music", 342, -15, 1, None, True),
    ("M105", "Snow on the Pines", "Odessa Grey", "music", 196, -17, 0, None, False),
    ("M106", "Gravel Road", "Dusty Rivers", "music", 233, -14, 2, None, True),
    ("A201", "Tire sale", "Benny's Garage", "ad", 30, -9, 8, "2026-09-05", True),
    ("A202", "Two for one pizza", "Luigi's", "ad", 20, -16, 4, "2026-09-30", True),
    ("A203", "Free checkup", "Maple Dental", "ad", 45, -18, 0, "2026-08-28", False),
    ("A204", "Oil change", "Benny's Garage", "ad", 15, -15, 5, "2026-10-15", True),
    ("J301", "Station ident", "KVLY", "jingle", 6, -14, 19, None, True),
    ("J302", "Weather sting", "KVLY", "jingle", 4, -20, 7, None, True),
    ("P401", "County fair", "KVLY", "promo", 40, -16, 2, "2026-09-12", True),
    ("P402", "Pledge drive", "KVLY", "promo", 55, -13, 1, "2026-09-20", True),
]
# fmt: on


class PlayoutError(Exception):
    pass


class Playout:
    def __init__(self) -> None:
        self.carts: dict[str, dict[str, Any]] = {c[0]: dict(zip(TAGS, c, strict=True)) for c in LIBRARY}
        self.up_next = ["M106", "J301", "A202"]
        self.desk: dict[str, Any] = {
            "source": "automation",
            "power_w": 850,
            "reflected_w": 32,
            "amp_temp_f": 118,
            "listeners": 164,
        }

    def _cart(self, cart: str) -> dict[str, Any]:
        if cart.upper() not in self.carts:
            raise PlayoutError(f"cart {cart} not in library")
        return self.carts[cart.upper()]

    def queue_show(self) -> list[str]:
        """What plays next, in order."""
        return [f"{c} {self.carts[c]['title']}" for c in self.up_next]

    def queue_add(self, cart: str, play_next: bool = False) -> dict[str, Any]:
        """Queue a cart, last unless play_next."""
        item = self._cart(cart)
        if not item["enabled"]:
            raise PlayoutError(f"{cart} is disabled; cart_update can enable it")
        if item["cart"] in self.up_next:
            raise PlayoutError(f"{cart} is already queued at {self.up_next.index(item['cart']) + 1}")
        index = 0 if play_next else len(self.up_next)
        self.up_next.insert(index, item["cart"])
        return {"title": item["title"], "position": index + 1}

    def queue_remove(self, cart: str) -> dict[str, Any]:
        """Take a cart out of the queue."""
        item = self._cart(cart)
        if item["cart"] not in self.up_next:
            raise PlayoutError(f"{cart} is not queued")
        self.up_next.remove(item["cart"])
        return {"removed": item["title"]}

    def library_search(self, query: str) -> dict[str, Any]:
        """Search by title, artist or advertiser, or kind (music, ad, jingle, promo)."""
        text = query.lower()
        hits = [
            {k: c[k] for k in ("cart", "title", "artist", "seconds")}
            for c in self.carts.values()
            if text == c["kind"] or f" {text}" in f" {c['title']} {c['artist']}".lower()
        ]
        return {"count": len(hits), "hits": hits}

    def cart_info(self, cart: str) -> dict[str, Any]:
        """Length, loudness, plays today and expiry."""
        return dict(self._cart(cart))

    def cart_update(
        self, cart: str, enabled: bool | None = None, lufs: int | None = None, expires: str | None = None
    ) -> dict[str, Any]:
        """Enable or disable a cart, set its loudness, or its expiry (YYYY-MM-DD)."""
        item = self._cart(cart)
        given = {"enabled": enabled, "lufs": lufs, "expires": expires}
        changes = {k: v for k, v in given.items() if v is not None}
        item.update(changes)
        return {"cart": item["cart"], **changes}

    def cart_create(
        self, title: str, artist: str, kind: Literal["music", "ad", "jingle", "promo"], seconds: int
    ) -> dict[str, Any]:
        """Register a new cart."""
        cart = f"{kind[0].upper()}{500 + len(self.carts)}"
        row = (cart, title, artist, kind, seconds, -16, 0, None, True)
        self.carts[cart] = dict(zip(TAGS, row, strict=True))
        return {"cart": cart}

    def air_meters(self) -> dict[str, Any]:
        """On-air source, transmitter readings and stream listeners."""
        return dict(self.desk)

    def air_source(self, source: Literal["automation", "studio_a", "studio_b", "network"]) -> dict[str, Any]:
        """Put a source on air."""
        if source == "studio_b":
            raise PlayoutError("studio_b has no signal; its console is off")
        self.desk["source"] = source
        return {"on_air": source}

    def air_power(self, watts: int) -> dict[str, Any]:
        """Set transmitter power, 100 to 1000 W."""
        if not 100 <= watts <= 1000:
            raise PlayoutError("licensed for 100 to 1000 W")
        self.desk["power_w"] = watts
        return {"power_w": watts}
