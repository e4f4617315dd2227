"""A client of a freight forwarder's rates and collections API (model-written)."""

from typing import Any, Literal, TypedDict

PORTS = {"rotterdam": "NLRTM", "hamburg": "DEHAM", "santos": "BRSSZ", "busan": "KRPUS", "durban": "ZADUR"}


class Piece(TypedDict):
    length_cm: float
    width_cm: float
    height_cm: float
    weight_kg: float


class FreightQuotes:
    def __init__(self) -> None:
        self.pickups: list[dict[str, Any]] = []

    def _distance(self, origin: str, destination: str) -> int:
        return 20 + sum(map(ord, origin.upper() * 2 + destination.upper())) % 47

    def quote_road(
        self,
        origin: str,
        destination: str,
        weight_kg: float,
        service: Literal["economy", "standard", "express"] = "standard",
        tail_lift: bool = False,
        currency: Literal["EUR", "GBP", "USD"] = "EUR",
    ) -> dict[str, Any]:
        """Price a truck shipment.

        Args:
            origin: Two-letter ISO country code.
            destination: Two-letter ISO country code.
            weight_kg: Kilograms, at most 24000.
            tail_lift: Unload with a tail lift.
        """
        if not 0 < weight_kg <= 24000:
            raise ValueError("weight_kg must be over 0 and at most 24000")
        factor, days = {"economy": (0.8, 6), "standard": (1, 4), "express": (1.5, 2)}[service]
        euros = (90 + self._distance(origin, destination) * weight_kg / 150) * factor + 35 * tail_lift
        price = round(euros * {"EUR": 1, "GBP": 0.85, "USD": 1.1}[currency])
        return {"price": price, "currency": currency, "transit_days": days}

    def quote_container(
        self,
        from_port: str,
        to_port: str,
        size: Literal["20ft", "40ft", "40ft_high_cube"],
        count: int = 1,
        hazardous: bool = False,
        reefer_celsius: float | None = None,
    ) -> dict[str, Any]:
        """Price sea freight.

        Args:
            from_port: UN/LOCODE, such as SGSIN.
            to_port: UN/LOCODE.
            count: Number of containers.
            reefer_celsius: Temperature to hold, for refrigerated cargo.
        """
        if len(from_port) != 5 or len(to_port) != 5:
            raise ValueError("ports are five-letter codes; see find_port")
        each = self._distance(from_port, to_port) * {"20ft": 31, "40ft": 52, "40ft_high_cube": 57}[size]
        return {"total_usd": count * (each + 400 * hazardous + 900 * (reefer_celsius is not None))}

    def find_port(self, city: str) -> dict[str, str]:
        """Look up the UN/LOCODE of a city's port."""
        if city.lower() not in PORTS:
            raise LookupError(f"no port in {city}")
        return {"code": PORTS[city.lower()]}

    def chargeable_weight(self, pieces: list[Piece], divisor: int = 5000) -> dict[str, int]:
        """Work out the weight that is billed.

        Args:
            pieces: One entry for each box or crate.
            divisor: Volumetric divisor, in cubic centimetres per kilogram.
        """
        volume = sum(p["length_cm"] * p["width_cm"] * p["height_cm"] for p in pieces)
        return {"chargeable_kg": round(max(volume / divisor, sum(p["weight_kg"] for p in pieces)))}

    def estimate_duty(
        self, goods_value: float, duty_rate: float, vat_rate: float = 0.0, freight_cost: float = 0.0
    ) -> dict[str, int]:
        """Estimate import charges, in the currency of the goods.

        Args:
            duty_rate: A fraction, so 0.05 is 5%.
            vat_rate: Import VAT, as a fraction.
            freight_cost: Carriage that is added to the customs value.
        """
        base = goods_value + freight_cost
        return {"import_charges": round(base * (1 + duty_rate) * (1 + vat_rate) - base)}

    def book_pickup(
        self,
        postcode: str,
        date: str,
        pallets: int,
        window: Literal["morning", "afternoon", "any"] = "any",
        contact: str | None = None,
        reference: str | None = None,
    ) -> dict[str, str]:
        """Book a collection.

        Args:
            date: YYYY-MM-DD.
            pallets: From 1 to 26.
            contact: Who meets the driver.
            reference: The customer's own order number.
        """
        if not 1 <= pallets <= 26:
            raise ValueError("pallets must be from 1 to 26")
        where = {"postcode": postcode, "date": date, "window": window}
        self.pickups.append(where | {"pallets": pallets, "contact": contact, "reference": reference})
        return {"booking": f"PU-{7300 + len(self.pickups)}"}
