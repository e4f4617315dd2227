"""The attendant's console of a bank of parcel lockers (model-written)."""

from datetime import date
from typing import Any

LABEL = ("recipient", "sender", "carrier", "door", "hold_until")
# fmt: off
PARCELS = [
    ("PX7Q4", "Alba Reyna", "Bookhive", "DHL", 1, "2026-08-06"),
    ("PM2K9", "Boris Tan", "Shoe Barn", "UPS", 2, "2026-08-05"),
    ("PD8W1", "Carys Holt", "Petpantry", "Evri", 3, "2026-08-02"),
    ("PH5N6", "Dinesh Gill", "Voltshop", "DHL", 4, "2026-08-08"),
    ("PR3Z8", "Edda Voss", "Yarn Loft", "DPD", 5, "2026-08-07"),
    ("PB9T2", "Boris Tan", "Camera Depot", "DPD", 6, "2026-08-09"),
    ("PK4F7", "Farid Noor", "Seedhouse", "Evri", 7, "2026-08-01"),
    ("PW6C3", "Greta Lund", "Toy Attic", "UPS", 8, "2026-08-10"),
    ("PN1J5", "Hugo Baptiste", "Vinyl Vault", "DHL", 9, "2026-08-06"),
    ("PT8G4", "Imani Cole", "Lens Direct", "FedEx", 10, "2026-08-11"),
    ("PC2V6", "Jory Penn", "Tea Merchant", "Evri", 11, "2026-08-05"),
    ("PF7L9", "Katya Orlov", "Paint Pot", "DPD", 12, "2026-08-08"),
    ("PZ5S1", "Lorcan Shaw", "Toolcrib", "UPS", 13, "2026-08-07"),
    ("PG3Y7", "Maud Ekberg", "Bookhive", "DHL", 14, "2026-08-12"),
    ("PL9D8", "Nuno Brito", "Surf Shed", "DPD", 15, "2026-08-09"),
]
# fmt: on


class LockerBank:
    def __init__(self) -> None:
        self.parcels: dict[str, dict[str, Any]] = {
            row[0]: {**dict(zip(LABEL, row[1:], strict=True)), "status": "waiting", "pins_resent": 0}
            for row in PARCELS
        }
        self.doors: dict[int, dict[str, Any]] = {
            n: {"size": "large" if n in (3, 15, 18) else "small", "open": False, "in_service": n != 17}
            for n in range(1, 20)
        }

    def _waiting(self) -> dict[str, dict[str, Any]]:
        return {ref: p for ref, p in self.parcels.items() if p["status"] == "waiting"}

    def _unknown(self, ref: str) -> dict[str, Any]:
        lines = [
            f"{r} ({p['recipient']}, {p['sender']}, door {p['door']})" for r, p in self._waiting().items()
        ]
        words = ref.lower().split()
        close = [line for line in lines if all(word in line.lower() for word in words)]
        hint = "Did you mean: " if close else "Waiting parcels: "
        return {"error": f"No waiting parcel has the ref {ref!r}.", "hint": hint + "; ".join(close or lines)}

    def _parcel(self, ref: str, **changes: Any) -> dict[str, Any]:
        parcel = self._waiting().get(ref.upper())
        if parcel is None:
            return self._unknown(ref)
        parcel.update(changes)
        return dict(parcel)

    def _door(self, door: int, **changes: Any) -> dict[str, Any]:
        if door not in self.doors:
            return {"error": f"No door {door!r}.", "hint": "Doors are numbered 1 to 19."}
        self.doors[door].update(changes)
        return {"door": door, **self.doors[door]}

    def _free(self) -> list[int]:
        used = {p["door"] for p in self._waiting().values()}
        return [n for n, door in self.doors.items() if door["in_service"] and n not in used]

    def board(self) -> list[dict[str, Any]]:
        """What is waiting behind each door. Refs are left off this screen."""
        return [{key: p[key] for key in LABEL} for p in self._waiting().values()]

    def vacancies(self) -> list[dict[str, Any]]:
        """The empty doors that are in service."""
        return [{"door": n, "size": self.doors[n]["size"]} for n in self._free()]

    def trace(self, ref: str) -> dict[str, Any]:
        """Look up a waiting parcel by ref. With any tool, a wrong ref gets a hint of the likely ones."""
        return self._parcel(ref)

    def intake(self, recipient: str, sender: str, carrier: str, door: int) -> dict[str, Any]:
        """Register a parcel that was put behind an empty door. Its ref goes to the recipient only."""
        if door not in self._free():
            return {"error": f"Door {door} is not available.", "hint": f"Free doors: {self._free()}"}
        parcel = dict(zip(LABEL, (recipient, sender, carrier, door, None), strict=True))
        ref = f"PA{len(self.parcels)}X"
        self.parcels[ref] = {**parcel, "status": "waiting", "pins_resent": 0}
        return dict(self.parcels[ref])

    def handover(self, ref: str) -> dict[str, Any]:
        """Record that the recipient has collected a parcel."""
        return self._parcel(ref, status="collected")

    def bounce(self, ref: str) -> dict[str, Any]:
        """Return a parcel to its sender."""
        return self._parcel(ref, status="returned")

    def hold(self, ref: str, until: str) -> dict[str, Any]:
        """Keep a parcel until another day (YYYY-MM-DD)."""
        try:
            day = date.fromisoformat(until)
        except ValueError:
            return {"error": "Bad date.", "hint": "Write it as YYYY-MM-DD."}
        return self._parcel(ref, hold_until=day.isoformat())

    def pin(self, ref: str) -> dict[str, Any]:
        """Send the pickup PIN to the recipient again."""
        parcel = self._parcel(ref)
        return parcel if "error" in parcel else self._parcel(ref, pins_resent=parcel["pins_resent"] + 1)

    def latch(self, door: int, open: bool) -> dict[str, Any]:
        """Open or shut a door. This does not record a collection."""
        return self._door(door, open=open)

    def service(self, door: int, in_service: bool) -> dict[str, Any]:
        """Take a door out of service, or put it back. A parcel inside stays there."""
        return self._door(door, in_service=in_service)
