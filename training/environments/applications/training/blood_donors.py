"""A blood service's donor register and donation clinics (model-written)."""

from typing import Any, Literal

Group = Literal["O+", "O-", "A+", "A-", "B+", "B-", "AB+", "AB-"]
NAMES = ("id", "name", "group", "town", "donations", "deferredUntil", "slot")
# fmt: off
DONORS = [
    ("a3f1", "Niamh Kelly", "O-", "Sligo", 24, None, "C10 09:30"),
    ("7be2", "Darragh Walsh", "A+", "Tuam", 3, None, None),
    ("c904", "Amara Eze", "B+", "Galway", 11, None, "C20 14:30"),
    ("5d18", "Piotr Zielak", "O+", "Ennis", 49, None, None),
    ("e67a", "Sinead Walsh", "AB-", "Galway", 7, None, None),
    ("19cc", "Hugh Brennan", "O-", "Athlone", 15, "2024-10-01", None),
    ("b250", "Mei Lau", "A-", "Sligo", 0, None, None),
    ("84df", "Oisin Carey", "O+", "Westport", 32, None, "C40 18:00"),
    ("f0a6", "Fatima Noor", "B-", "Ennis", 5, "2025-01-15", None),
    ("2c73", "Conor Hayes", "A+", "Galway", 18, None, "C20 15:00"),
    ("d4b9", "Ruth Geller", "O-", "Clifden", 9, None, None),
    ("6e05", "Stephen Moran", "AB+", "Boyle", 2, None, None),
]
CLINICS = [
    ("C10", "Town Hall", "2024-08-23", 4), ("C20", "Rugby Club", "2024-08-24", 6),
    ("C30", "University", "2024-08-27", 12), ("C40", "Library", "2024-08-30", 0),
]
# fmt: on


class DonorDesk:
    def __init__(self) -> None:
        self.donors: dict[str, dict[str, Any]] = {r[0]: dict(zip(NAMES, r, strict=True)) for r in DONORS}
        self.clinics: dict[str, dict[str, Any]] = {
            i: {"venue": v, "date": d, "free": n} for i, v, d, n in CLINICS
        }
        self.outbox: list[dict[str, str]] = []

    def _donor(self, donorId: str) -> dict[str, Any]:
        if donorId not in self.donors:
            raise LookupError("no such donor")
        return self.donors[donorId]

    def _line(self, d: dict[str, Any]) -> str:
        text = f"{d['id']}: {d['name']}, {d['group']}, {d['town']}, {d['donations']} donations"
        if d["deferredUntil"]:
            text += f", deferred until {d['deferredUntil']}"
        return text + (f", booked {d['slot']}" if d["slot"] else ", not booked")

    def bookSlot(self, donorId: str, clinicId: str, time: str) -> str:
        """time: HH:MM"""
        donor = self._donor(donorId)
        if clinicId not in self.clinics:
            raise LookupError("no such clinic")
        if donor["deferredUntil"] and donor["deferredUntil"] > self.clinics[clinicId]["date"]:
            raise ValueError(f"deferred until {donor['deferredUntil']}")
        if donor["slot"]:
            raise ValueError(f"already booked {donor['slot']}; cancelSlot first")
        if not self.clinics[clinicId]["free"]:
            raise ValueError(f"{clinicId} is full")
        self.clinics[clinicId]["free"] -= 1
        donor["slot"] = f"{clinicId} {time}"
        return "booked"

    def cancelSlot(self, donorId: str) -> str:
        donor = self._donor(donorId)
        if not donor["slot"]:
            raise ValueError("not booked")
        self.clinics[donor["slot"].split()[0]]["free"] += 1
        donor["slot"] = None
        return "cancelled"

    def logDonation(self, donorId: str) -> str:
        """Donor gave blood."""
        donor = self._donor(donorId)
        if donor["deferredUntil"]:
            raise ValueError(f"deferred until {donor['deferredUntil']}")
        donor.update(donations=donor["donations"] + 1, slot=None)
        return f"total {donor['donations']}"

    def deferDonor(self, donorId: str, until: str) -> str:
        """Bar from giving until YYYY-MM-DD."""
        self._donor(donorId)["deferredUntil"] = until
        return "deferred"

    def liftDeferral(self, donorId: str) -> str:
        donor = self._donor(donorId)
        if not donor["deferredUntil"]:
            raise ValueError("not deferred")
        donor["deferredUntil"] = None
        return "lifted"

    def textDonor(self, donorId: str, message: str) -> str:
        self.outbox.append({"to": self._donor(donorId)["id"], "message": message})
        return "sent"

    def enrolDonor(self, name: str, group: Group, town: str) -> str:
        new = f"{0x9A00 + len(self.donors):x}"
        self.donors[new] = dict(zip(NAMES, (new, name, group, town, 0, None, None), strict=True))
        return f"enrolled as {new}"

    def searchDonors(self, query: str) -> str:
        """By name, town or blood group (O-, AB+)."""
        q = query.lower()
        hits = [
            self._line(d)
            for d in self.donors.values()
            if q in f"{d['name']} {d['town']}".lower() or q == d["group"].lower()
        ]
        return "\n".join(hits) or "no matches"

    def getDonor(self, donorId: str) -> str:
        return self._line(self._donor(donorId))

    def listClinics(self) -> str:
        return "\n".join(f"{i}: {c['venue']}, {c['date']}, {c['free']} free" for i, c in self.clinics.items())
