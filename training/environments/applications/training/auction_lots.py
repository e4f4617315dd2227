"""The clerk's book for a country auction house's general sale (model-written)."""

from typing import Any

Row = dict[str, Any]
# fmt: off
LOTS = [
    (11, "Oak dresser", "Pryce", "open", 400, 350, 71),
    (12, "Oak dresser", "Lomax", "open", 250, 280, 74),
    (17, "Never opened: tin robot", "Adeyemi", "open", 150, 190, 72),
    (18, "Tin robot, playworn", "Adeyemi", "open", 40, 0, None),
    (23, "No Parking enamel sign", "Quill", "open", 60, 85, 73),
    (24, "Stop enamel sign", "Quill", "withdrawn", 70, 0, None),
    (30, "Pocket watch, silver", "Lomax", "sold", 120, 210, 71),
    (31, "Pocket watch, silver", "Hart", "open", 120, 130, 73),
    (32, "Pocket watch, gold", "Hart", "open", 900, 760, 74),
    (40, "Not For Sale shop plaque", "Pryce", "open", 30, 45, 72),
    (44, "Chesterfield settee", "Banerjee", "open", 300, 0, None),
    (47, "Persian rug, red", "Banerjee", "open", 500, 520, 71),
    (48, "Persian rug, blue", "Dunmore", "withdrawn", 450, 0, None),
    (55, "Buy War Bonds poster", "Dunmore", "open", 80, 60, 74),
]
# fmt: on
KEYS = ("lot", "title", "seller", "state", "reserve", "bid", "paddle")


class Saleroom:
    def __init__(self) -> None:
        self.lots: dict[int, Row] = {row[0]: dict(zip(KEYS, row, strict=True)) for row in LOTS}
        self.paddles = {71: "Gwen Tully", 72: "Marcus Oyelaran", 73: "Sofia Brandt", 74: "Ray Tully"}

    def _change(self, lot: int, needs: str, **changes: Any) -> Row:
        if lot not in self.lots:
            return {"error": f"no lot {lot}"}
        if self.lots[lot]["state"] != needs:
            return {"error": f"lot {lot} is {self.lots[lot]['state']}"}
        self.lots[lot].update(changes)
        return {"lot": lot, **changes}

    def placeBid(self, lot: int, paddle: int, amount: int) -> Row:
        """Bid in dollars for a paddle number."""
        if paddle not in self.paddles:
            return {"error": f"no paddle {paddle}"}
        if lot in self.lots and amount <= self.lots[lot]["bid"]:
            return {"error": f"must beat {self.lots[lot]['bid']}"}
        return self._change(lot, "open", bid=amount, paddle=paddle)

    def hammerDown(self, lot: int) -> Row:
        """Sell to the top bidder."""
        row = self.lots.get(lot)
        if row is None:
            return {"error": f"no lot {lot}"}
        if row["state"] == "open" and row["bid"] < max(row["reserve"], 1):
            return {"error": f"bid {row['bid']} is below reserve {row['reserve']}"}
        return self._change(lot, "open", state="sold", bid=row["bid"])

    def withdrawLot(self, lot: int) -> Row:
        """Take a lot out of the sale."""
        return self._change(lot, "open", state="withdrawn")

    def reinstateLot(self, lot: int) -> Row:
        """Put a withdrawn lot back in."""
        return self._change(lot, "withdrawn", state="open")

    def setReserve(self, lot: int, amount: int) -> Row:
        """Set the lowest selling price; 0 for no reserve."""
        return self._change(lot, "open", reserve=amount)

    def bookCollection(self, lot: int, day: str) -> Row:
        """Book pickup of a sold lot, YYYY-MM-DD."""
        return self._change(lot, "sold", collection=day)

    def consignLot(self, title: str, seller: str, reserve: int = 0) -> Row:
        """Enter a new lot."""
        lot = max(self.lots) + 1
        self.lots[lot] = dict(zip(KEYS, (lot, title, seller, "open", reserve, 0, None), strict=True))
        return {"lot": lot}

    def findLots(self, text: str) -> Row:
        """Lots whose title or seller contains the text."""
        hits = [r for r in self.lots.values() if text.lower() in f"{r['title']} {r['seller']}".lower()]
        return {"count": len(hits), "lots": [{key: r[key] for key in KEYS[:6]} for r in hits]}

    def lotDetails(self, lot: int) -> Row:
        """One lot, with its top bidder."""
        if lot not in self.lots:
            return {"error": f"no lot {lot}"}
        return {**self.lots[lot], "bidder": self.paddles.get(self.lots[lot]["paddle"])}

    def listBidders(self) -> list[Row]:
        """Names and paddle numbers."""
        return [{"name": name, "paddle": paddle} for paddle, name in self.paddles.items()]
