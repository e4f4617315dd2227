"""A private wine cellar's stock book and wish list (model-written)."""

import unicodedata
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal

Style = Literal["red", "white", "rose", "sparkling", "sweet"]


@dataclass
class Wine:
    no: int
    name: str
    vintage: int
    style: str
    country: str
    rack: str
    bottles: int
    price: float | None = None
    score: int | None = None
    drink_by: str | None = None


# fmt: off
_STOCK: list[tuple[Any, ...]] = [
    (41, "Cascina Alta Barolo", 2016, "red", "Italy", "A", 6, 58, 94, "2036-12-31"),
    (42, "Cascina Alta Barolo", 2019, "red", "Italy", "A", 12, 62, None, "2040-12-31"),
    (43, "Vina Serrana Rioja", 2015, "red", "Spain", "B", 4, 27, 90, "2028-12-31"),
    (44, "Domaine Perrot Chablis", 2021, "white", "France", "D", 5, 31, 89, "2028-06-30"),
    (45, "Steinhang Riesling", 2020, "white", "Germany", "D", 8, 22, 92, "2034-12-31"),
    (46, "Maison Aubry Champagne", 2014, "sparkling", "France", "E", 3, 74, 95, "2029-12-31"),
    (47, "Cerro Azul Malbec", 2020, "red", "Argentina", "B", 9, 18, 86, "2027-12-31"),
    (48, "Quinta Velha Port", 2003, "sweet", "Portugal", "F", 2, 85, 96, "2045-12-31"),
    (49, "Kea Ridge Pinot Noir", 2021, "red", "New Zealand", "C", 7, 36, None, "2030-12-31"),
    (50, "Kea Ridge Sauvignon Blanc", 2024, "white", "New Zealand", "D", 10, 16, 85, "2027-03-31"),
    (51, "Mas des Pins Bandol", 2023, "rose", "France", "E", 6, 24, 88, "2027-09-30"),
    (52, "Harsany Tokaji", 2013, "sweet", "Hungary", "F", 1, 49, 93, "2038-12-31"),
    (53, "Wombat Creek Shiraz", 2018, "red", "Australia", "C", 11, 29, 87, "2031-12-31"),
    (54, "Can Roig Cava", 2021, "sparkling", "Spain", "E", 14, 13, 84, "2027-06-30"),
    (55, "Chateau Belrive Margaux", 2010, "red", "France", "A", 3, 120, 97, "2040-12-31"),
    (56, "Thalassa Assyrtiko", 2022, "white", "Greece", "D", 4, 26, None, "2029-12-31"),
    (57, "Old Mule Zinfandel", 2019, "red", "USA", "C", 0, 23, 82, "2026-12-31"),
    (58, "Kloofzicht Chenin Blanc", 2022, "white", "South Africa", "D", 2, 19, 91, "2028-12-31"),
    (59, "Poggio Lento Chianti", 2020, "red", "Italy", "B", 5, 21, 88, "2029-12-31"),
]
# fmt: on


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()


def _missing(no: int) -> dict[str, Any]:
    return {"error": f"no wine numbered {no}"}


class WineCellar:
    def __init__(self) -> None:
        self.wines = {row[0]: Wine(*row) for row in _STOCK}
        self.wishlist = ["Etna Rosso", "Vin Jaune", "Madeira"]

    def cellar_browse(self, text: str = "", style: Style | None = None) -> dict[str, Any]:
        """Wines in the cellar; text matches name, vintage or country."""
        items = [
            {k: getattr(w, k) for k in ("no", "name", "vintage", "style", "country", "rack", "bottles")}
            for w in self.wines.values()
            if style in (None, w.style)
            and all(t in _plain(f"{w.name} {w.vintage} {w.country} {w.style}") for t in _plain(text).split())
        ]
        return {"items": items, "total": len(items)}

    def wine_card(self, no: int) -> dict[str, Any]:
        """Everything about one wine, with its price, score and drink-by date."""
        return asdict(self.wines[no]) if no in self.wines else _missing(no)

    def wine_add(
        self, name: str, vintage: int, style: Style, country: str, rack: str, bottles: int
    ) -> dict[str, Any]:
        """Enter a wine that the cellar has never held."""
        if rack.upper() not in list("ABCDEF") or bottles < 1:
            return {"error": "needs a rack from A to F and at least one bottle"}
        no = max(self.wines) + 1
        self.wines[no] = Wine(no, name, vintage, style, country, rack.upper(), bottles)
        return asdict(self.wines[no])

    def bottle_pull(self, no: int, count: int = 1) -> dict[str, Any]:
        """Take bottles out of stock, to drink or give away."""
        if no not in self.wines:
            return _missing(no)
        if not 1 <= count <= self.wines[no].bottles:
            return {"error": f"cannot take {count} of {self.wines[no].bottles} bottles"}
        self.wines[no].bottles -= count
        return {"name": self.wines[no].name, "bottles_left": self.wines[no].bottles}

    def bottle_restock(self, no: int, count: int) -> dict[str, Any]:
        """Add bottles of a wine that is already in the book."""
        if no not in self.wines:
            return _missing(no)
        if count < 1:
            return {"error": "count must be positive"}
        self.wines[no].bottles += count
        return {"name": self.wines[no].name, "bottles_now": self.wines[no].bottles}

    def wine_move(self, no: int, rack: str) -> dict[str, Any]:
        """Move all bottles of a wine to another rack, A to F."""
        if no not in self.wines:
            return _missing(no)
        if rack.upper() not in list("ABCDEF"):
            return {"error": "racks are A to F"}
        self.wines[no].rack = rack.upper()
        return {"name": self.wines[no].name, "rack": rack.upper()}

    def wine_score(self, no: int, points: int) -> dict[str, Any]:
        """Give a wine a score of 50 to 100 points."""
        if no not in self.wines:
            return _missing(no)
        if not 50 <= points <= 100:
            return {"error": "scores run from 50 to 100"}
        self.wines[no].score = points
        return {"name": self.wines[no].name, "score": points}

    def wine_drink_by(self, no: int, day: str) -> dict[str, Any]:
        """Set the day (YYYY-MM-DD) by which a wine should be drunk."""
        if no not in self.wines:
            return _missing(no)
        try:
            self.wines[no].drink_by = date.fromisoformat(day).isoformat()
        except ValueError:
            return {"error": "day must be YYYY-MM-DD"}
        return {"name": self.wines[no].name, "drink_by": self.wines[no].drink_by}

    def wishlist_show(self) -> dict[str, Any]:
        """Wines to buy some day."""
        return {"items": list(self.wishlist), "total": len(self.wishlist)}

    def wishlist_add(self, name: str) -> dict[str, Any]:
        """Put a wine on the wish list."""
        if _plain(name) in map(_plain, self.wishlist):
            return {"error": "already on the wish list"}
        self.wishlist.append(name)
        return {"added": name}

    def wishlist_drop(self, name: str) -> dict[str, Any]:
        """Take a wine off the wish list."""
        for wish in self.wishlist:
            if _plain(wish) == _plain(name):
                self.wishlist.remove(wish)
                return {"dropped": wish}
        return {"error": "not on the wish list"}
