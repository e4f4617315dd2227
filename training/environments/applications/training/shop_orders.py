"""The order desk of an online tea shop (model-written)."""

from typing import Any, Literal

State = Literal["unpaid", "paid", "shipped", "cancelled", "refunded"]
Delivery = Literal["standard", "express", "pickup"]

KEYS = ("order_no", "customer", "sku", "qty", "state", "delivery", "country", "placed", "tracking")
ORDERS = [
    ("SO-7101", "Helga Brandt", "SENCHA", 2, "shipped", "standard", "DE", "2026-05-02", "LX4410"),
    ("SO-7102", "Tom Ashby", "TEAPOT", 1, "shipped", "express", "GB", "2026-05-02", "LX4418"),
    ("SO-7103", "Mireille Caron", "OOLONG", 3, "refunded", "standard", "FR", "2026-05-03", "LX4423"),
    ("SO-7104", "Jasper de Wit", "ASSAM", 4, "shipped", "standard", "NL", "2026-05-04", "LX4437"),
    ("SO-7105", "Aoife Byrne", "MATCHA", 1, "paid", "standard", "IE", "2026-05-05", None),
    ("SO-7106", "Luca Moretti", "WHISK", 2, "cancelled", "standard", "IT", "2026-05-05", None),
    ("SO-7107", "Tom Ashby", "ASSAM", 2, "paid", "standard", "GB", "2026-05-06", None),
    ("SO-7108", "Cafe Lindblom", "ROOIBOS", 20, "unpaid", "standard", "SE", "2026-05-06", None),
    ("SO-7109", "Nadia Ferreira", "SENCHA", 1, "paid", "express", "PT", "2026-05-07", None),
    ("SO-7110", "Grace Obi", "MATCHA", 2, "unpaid", "pickup", "GB", "2026-05-07", None),
    ("SO-7111", "Piotr Zielak", "OOLONG", 1, "shipped", "express", "PL", "2026-05-08", "LX4466"),
    ("SO-7112", "Helga Brandt", "TEAPOT", 1, "paid", "standard", "DE", "2026-05-08", None),
    ("SO-7113", "Ren Ito", "ASSAM", 6, "paid", "pickup", "GB", "2026-05-09", None),
    ("SO-7114", "Yves Martin", "WHISK", 1, "unpaid", "standard", "FR", "2026-05-09", None),
    ("SO-7115", "Grace Obi", "SENCHA", 3, "unpaid", "standard", "GB", "2026-05-10", None),
    ("SO-7116", "Sunniva Dahl", "ROOIBOS", 2, "paid", "express", "NO", "2026-05-10", None),
    ("SO-7117", "Elke Vogt", "OOLONG", 2, "paid", "standard", "DE", "2026-05-11", None),
    ("SO-7118", "Marco Salas", "MATCHA", 5, "unpaid", "express", "ES", "2026-05-11", None),
]
PRODUCTS = [
    ("ASSAM", 7.5, 64),
    ("MATCHA", 24.0, 9),
    ("OOLONG", 13.0, 27),
    ("ROOIBOS", 6.0, 41),
    ("SENCHA", 11.0, 33),
    ("TEAPOT", 38.0, 4),
    ("WHISK", 15.0, 16),
]
NO_SKU = {"error": "unknown_sku", "hint": "product_list shows every SKU"}
NO_ORDER = {"error": "unknown_order", "hint": "numbers look like SO-7000; order_list finds them"}


class TeaShop:
    def __init__(self) -> None:
        self.orders: dict[str, dict[str, Any]] = {
            row[0]: {**dict(zip(KEYS, row, strict=True)), "hold_until": None} for row in ORDERS
        }
        self.products: dict[str, dict[str, Any]] = {
            sku: {"sku": sku, "price_eur": price, "on_hand": count} for sku, price, count in PRODUCTS
        }

    def _change(self, order_no: str, allowed: tuple[str, ...], **fields: Any) -> dict[str, Any]:
        order = self.orders.get(order_no.upper())
        if order is None:
            return dict(NO_ORDER)
        if order["state"] not in allowed:
            return {"error": f"order_is_{order['state']}", "hint": f"it must be {' or '.join(allowed)}"}
        order.update(fields)
        return {"order_no": order["order_no"], "customer": order["customer"], **fields}

    def order_list(
        self, state: State | None = None, customer: str | None = None, country: str | None = None
    ) -> list[dict[str, Any]]:
        """Orders, oldest first. customer is any part of a name; country is a two-letter code."""
        return [
            {key: order[key] for key in KEYS[:7]}
            for order in self.orders.values()
            if state in (None, order["state"])
            and (customer or "").lower() in order["customer"].lower()
            and (not country or country.upper() == order["country"])
        ]

    def order_detail(self, order_no: str) -> dict[str, Any]:
        """One order in full, with its total, date and tracking code."""
        order = self.orders.get(order_no.upper())
        if order is None:
            return dict(NO_ORDER)
        return {**order, "total_eur": order["qty"] * self.products[order["sku"]]["price_eur"]}

    def order_create(self, customer: str, sku: str, qty: int, country: str) -> dict[str, Any]:
        """Enter an unpaid order with standard delivery. country is a two-letter code."""
        if sku.upper() not in self.products:
            return dict(NO_SKU)
        number = f"SO-{7101 + len(self.orders)}"
        row = (number, customer, sku.upper(), qty, "unpaid", "standard", country.upper(), None, None)
        self.orders[number] = {**dict(zip(KEYS, row, strict=True)), "hold_until": None}
        return self.order_detail(number)

    def order_ship(self, order_no: str, tracking: str) -> dict[str, Any]:
        """Mark a paid order as sent, with the carrier's tracking code."""
        return self._change(order_no, ("paid",), state="shipped", tracking=tracking.upper())

    def order_cancel(self, order_no: str) -> dict[str, Any]:
        """Call off an order that has not been paid."""
        return self._change(order_no, ("unpaid",), state="cancelled")

    def order_refund(self, order_no: str) -> dict[str, Any]:
        """Pay back a paid or shipped order in full."""
        return self._change(order_no, ("paid", "shipped"), state="refunded")

    def order_hold(self, order_no: str, until: str) -> dict[str, Any]:
        """Keep an order in the warehouse until a day (YYYY-MM-DD)."""
        return self._change(order_no, ("unpaid", "paid"), hold_until=until)

    def payment_received(self, order_no: str) -> dict[str, Any]:
        """Mark an unpaid order as paid."""
        return self._change(order_no, ("unpaid",), state="paid")

    def quantity_change(self, order_no: str, qty: int) -> dict[str, Any]:
        """Set the number of units on an unpaid order."""
        return self._change(order_no, ("unpaid",), qty=qty)

    def delivery_change(self, order_no: str, delivery: Delivery) -> dict[str, Any]:
        """Switch the delivery method of an order that has not left."""
        return self._change(order_no, ("unpaid", "paid"), delivery=delivery)

    def product_list(self) -> list[dict[str, Any]]:
        """Every SKU with its price and units on hand."""
        return [dict(product) for product in self.products.values()]

    def stock_intake(self, sku: str, units: int) -> dict[str, Any]:
        """Add units from a supplier to what is on hand."""
        if sku.upper() not in self.products:
            return dict(NO_SKU)
        self.products[sku.upper()]["on_hand"] += units
        return dict(self.products[sku.upper()])
