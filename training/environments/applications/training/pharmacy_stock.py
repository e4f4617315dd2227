"""Stock control for a community pharmacy (model-written)."""

from typing import Any

COLUMNS = ("sku", "product", "form", "packs", "minimum", "shelf", "expires", "supplier")
# fmt: off
STOCK = [
    ("AMX250", "Amoxicillin 250 mg", "capsules", 34, 20, "A1", "2027-08-31", "Alder"),
    ("AMX500", "Amoxicillin 500 mg", "capsules", 12, 25, "A1", "2027-05-31", "Alder"),
    ("ATV020", "Atorvastatin 20 mg", "tablets", 88, 40, "A3", "2028-01-31", "Medway"),
    ("CET010", "Cetirizine 10 mg", "tablets", 46, 30, "B1", "2027-11-30", "Medway"),
    ("CHL005", "Chloramphenicol 0.5%", "eye drops", 7, 5, "FRIDGE", "2026-10-31", "Norpharm"),
    ("HYD001", "Hydrocortisone 1%", "cream", 19, 10, "C2", "2027-03-31", "Alder"),
    ("IBU400", "Ibuprofen 400 mg", "tablets", 63, 30, "B2", "2028-04-30", "Medway"),
    ("IBUGEL", "Ibuprofen 5%", "gel", 14, 8, "C2", "2027-06-30", "Medway"),
    ("INSGLA", "Insulin glargine", "pens", 4, 6, "FRIDGE", "2027-01-31", "Norpharm"),
    ("LEV050", "Levothyroxine 50 mcg", "tablets", 52, 30, "A4", "2027-09-30", "Alder"),
    ("MET500", "Metformin 500 mg", "tablets", 71, 50, "A4", "2028-02-29", "Medway"),
    ("NIC014", "Nicotine 14 mg", "patches", 9, 6, "D1", "2026-12-31", "Corvid"),
    ("OME020", "Omeprazole 20 mg", "capsules", 58, 40, "A5", "2027-10-31", "Alder"),
    ("PAR500", "Paracetamol 500 mg", "tablets", 140, 60, "B2", "2028-06-30", "Medway"),
    ("PARSUS", "Paracetamol 120 mg/5 ml", "oral suspension", 23, 12, "B3", "2027-04-30", "Corvid"),
    ("RAM005", "Ramipril 5 mg", "capsules", 37, 30, "A5", "2027-12-31", "Alder"),
    ("SAL100", "Salbutamol 100 mcg", "inhaler", 11, 15, "C1", "2027-07-31", "Norpharm"),
    ("SER050", "Sertraline 50 mg", "tablets", 44, 25, "A6", "2028-03-31", "Medway"),
]
# fmt: on


class Dispensary:
    def __init__(self) -> None:
        self.stock: dict[str, dict[str, Any]] = {
            row[0]: {**dict(zip(COLUMNS, row, strict=True)), "quarantined": False} for row in STOCK
        }
        self.orders: dict[str, dict[str, Any]] = {
            "ATV020": {"sku": "ATV020", "packs": 30, "needed_by": "2026-09-18"},
            "NIC014": {"sku": "NIC014", "packs": 12, "needed_by": None},
        }

    def _page(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        return {"items": [dict(row) for row in rows], "total": len(rows)}

    def _write(self, sku: str, field: str, value: Any) -> dict[str, Any]:
        if sku not in self.stock:
            return {"error": "unknown SKU"}
        before, self.stock[sku][field] = self.stock[sku][field], value
        return {"product": self.stock[sku]["product"], "field": field, "before": before, "after": value}

    def product_search(self, query: str = "") -> dict[str, Any]:
        """Search the catalogue. An empty query lists everything, in brief.

        :param query: words from the product's name, form, shelf or supplier
        """
        if not query.strip():
            return self._page([{key: row[key] for key in COLUMNS[:4]} for row in self.stock.values()])
        words = query.lower().split()
        return self._page(
            [
                row
                for row in self.stock.values()
                if all(w in "{product} {form} {shelf} {supplier}".format(**row).lower() for w in words)
            ]
        )

    def product_add(self, sku: str, product: str, form: str) -> dict[str, Any]:
        """Add a line to the catalogue, with no stock.

        :param product: name and strength
        :param form: tablets, cream and so on
        """
        if sku in self.stock:
            return {"error": "SKU in use"}
        row = (sku, product, form, 0, 0, None, None, None)
        self.stock[sku] = {**dict(zip(COLUMNS, row, strict=True)), "quarantined": False}
        return dict(self.stock[sku])

    def stock_level(self, sku: str) -> dict[str, Any]:
        """Return everything on record for one SKU."""
        return dict(self.stock.get(sku, {"error": "unknown SKU"}))

    def stock_low(self) -> dict[str, Any]:
        """Return the lines that are below their minimum."""
        return self._page([row for row in self.stock.values() if row["packs"] < row["minimum"]])

    def stock_count(self, sku: str, packs: int) -> dict[str, Any]:
        """Overwrite the quantity after a physical count.

        :param packs: the number found on the shelf
        """
        return self._write(sku, "packs", packs) if packs >= 0 else {"error": "negative quantity"}

    def stock_receive(self, sku: str, packs: int) -> dict[str, Any]:
        """Add a delivery to the stock.

        :param packs: the number delivered
        """
        if packs < 1:
            return {"error": "quantity must be positive"}
        return self._write(sku, "packs", self.stock.get(sku, {}).get("packs", 0) + packs)

    def stock_dispense(self, sku: str, packs: int) -> dict[str, Any]:
        """Deduct what was sold or handed out.

        :param packs: the number that left
        """
        if sku not in self.stock:
            return {"error": "unknown SKU"}
        row = self.stock[sku]
        if row["quarantined"] or not 1 <= packs <= row["packs"]:
            return {"error": "quantity not available"}
        return self._write(sku, "packs", row["packs"] - packs)

    def stock_quarantine(self, sku: str, quarantined: bool = True) -> dict[str, Any]:
        """Block a line from being dispensed.

        :param quarantined: false lifts the block
        """
        return self._write(sku, "quarantined", quarantined)

    def shelf_move(self, sku: str, shelf: str) -> dict[str, Any]:
        """Record a new location.

        :param shelf: the shelf's label
        """
        return self._write(sku, "shelf", shelf.upper())

    def order_list(self) -> dict[str, Any]:
        """Return the open supplier orders."""
        return self._page(list(self.orders.values()))

    def order_place(self, sku: str, packs: int, needed_by: str | None = None) -> dict[str, Any]:
        """Order from the line's supplier, replacing any open order for it.

        :param needed_by: YYYY-MM-DD, if there is a deadline
        """
        if sku not in self.stock:
            return {"error": "unknown SKU"}
        if packs < 1:
            return {"error": "quantity must be positive"}
        self.orders[sku] = {"sku": sku, "packs": packs, "needed_by": needed_by}
        return dict(self.orders[sku])

    def order_cancel(self, sku: str) -> dict[str, Any]:
        """Cancel the open order for a SKU."""
        return {"cancelled": self.orders.pop(sku)} if sku in self.orders else {"error": "no open order"}
