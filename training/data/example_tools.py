"""The tools of the example set: an imaginary outdoor shop's help desk. They change nothing."""

from typing import Annotated, Any, Literal

from needle.agent.tools import Field, tool

# id: name, price in euros, units in each store
_PRODUCTS = {
    "P117": ("head torch", 29, {"north": 12, "central": 4, "airport": 0}),
    "P142": ("rain jacket", 120, {"north": 3, "central": 9, "airport": 2}),
    "P208": ("sleeping bag", 85, {"north": 0, "central": 6, "airport": 1}),
    "P263": ("camping stove", 48, {"north": 7, "central": 0, "airport": 0}),
    "P315": ("water filter", 35, {"north": 5, "central": 11, "airport": 8}),
    "P379": ("climbing rope", 160, {"north": 2, "central": 1, "airport": 0}),
    "P426": ("compass", 18, {"north": 14, "central": 20, "airport": 6}),
    "P481": ("dry bag", 22, {"north": 0, "central": 0, "airport": 0}),
    "P534": ("hammock", 55, {"north": 4, "central": 0, "airport": 3}),
    "P590": ("thermos", 26, {"north": 9, "central": 15, "airport": 10}),
    "P647": ("ice axe", 95, {"north": 6, "central": 2, "airport": 0}),
    "P702": ("trail map", 9, {"north": 30, "central": 0, "airport": 17}),
}
_SHIPPING_RATES = {"domestic": (4, 0.5), "europe": (9, 1.5), "world": (15, 4)}  # euros: fixed, and per kg
_RENTAL_RATES = {"bike": 18, "kayak": 32, "tent": 11, "skis": 27}  # euros a day
_INSURANCE_RATE = 4
_ORDER_STATES = ("packing", "shipped", "out for delivery", "delivered")


@tool
def find_product(name: str) -> dict[str, Any]:
    """Look up a product's id and price by name."""
    for product_id, (product_name, price, _) in _PRODUCTS.items():
        if product_name in name.lower():
            return {"product_id": product_id, "price_eur": price}
    raise LookupError(f"no product called {name}")


@tool
def check_stock(
    product_id: str, store: Literal["north", "central", "airport"] | None = None
) -> dict[str, int]:
    """Count units in stock by product id (like P100), in one store or all."""
    if product_id not in _PRODUCTS:
        raise LookupError(f"no product with id {product_id}")
    stock = _PRODUCTS[product_id][2]
    return {"units": stock[store] if store else sum(stock.values())}


@tool
def quote_shipping(
    weight_kg: Annotated[float, Field(gt=0, le=30)],
    zone: Literal["domestic", "europe", "world"],
    express: bool = False,
) -> dict[str, float]:
    """Price sending a parcel."""
    fixed, per_kg = _SHIPPING_RATES[zone]
    return {"price_eur": round(float(fixed + per_kg * weight_kg) * (2 if express else 1), 2)}


@tool
def quote_rental(
    item: Literal["bike", "kayak", "tent", "skis"],
    days: Annotated[int, Field(ge=1, le=14)],
    insured: bool = False,
) -> dict[str, int]:
    """Price renting equipment."""
    return {"price_eur": days * (_RENTAL_RATES[item] + (_INSURANCE_RATE if insured else 0))}


@tool
def track_order(order_number: int) -> dict[str, str]:
    """Get an order's delivery status."""
    return {"status": _ORDER_STATES[order_number % len(_ORDER_STATES)]}


TOOLS = [find_product, check_stock, quote_shipping, quote_rental, track_order]
