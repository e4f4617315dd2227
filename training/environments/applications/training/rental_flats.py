"""A letting agent's flats, applicants and viewings (model-written)."""

from typing import Any

COLUMNS = ("slug", "street", "area", "beds", "rent", "features", "pets", "status")
# fmt: off
STOCK = [
    ("alder-3", "Alder Road", "Leith", 1, 875, "balcony", False, "available"),
    ("quay-12", "Quay Street", "Leith", 2, 1250, "sea view, lift", True, "available"),
    ("mill-7", "Mill Lane", "Gorgie", 2, 980, "garden", True, "available"),
    ("mill-22", "Mill Lane", "Gorgie", 1, 760, "basement", False, "available"),
    ("crown-5", "Crown Terrace", "Stockbridge", 3, 1900, "garden, garage", True, "available"),
    ("bell-9", "Bell Wynd", "Old Town", 1, 1050, "attic, beams", False, "let"),
    ("park-41", "Park Crescent", "Marchmont", 4, 2300, "students welcome", False, "available"),
    ("rope-2", "Ropewalk", "Leith", 3, 1480, "warehouse loft", False, "withdrawn"),
    ("kirk-18", "Kirk Brae", "Liberton", 2, 1020, "parking, furnished", True, "available"),
    ("sand-6", "Sandy Row", "Portobello", 1, 830, "above bakery", False, "available"),
    ("holly-30", "Holly Bank", "Morningside", 2, 1390, "wood stove", True, "withdrawn"),
]
PEOPLE = [
    (71, "Eilidh Ross", "nurse", 1000), (72, "Mateo Silva", "chef", 900),
    (73, "Joan Tan", "architect", 2000), (74, "Kofi Mensah", "teacher", 1300),
    (75, "Petra Vogel", "pilot", 1500),
]
# fmt: on


class Lettings:
    def __init__(self) -> None:
        self.flats: dict[str, dict[str, Any]] = {r[0]: dict(zip(COLUMNS, r, strict=True)) for r in STOCK}
        self.people = {i: {"id": i, "name": n, "job": j, "budget": b} for i, n, j, b in PEOPLE}
        self.viewings: dict[str, dict[str, Any]] = {
            "V1": {"flat": "quay-12", "applicant": "Kofi Mensah", "when": "2027-02-11 17:30"},
            "V2": {"flat": "sand-6", "applicant": "Mateo Silva", "when": "2027-02-12 10:00"},
            "V3": {"flat": "kirk-18", "applicant": "Kofi Mensah", "when": "2027-02-13 14:30"},
        }
        self.viewings_made = 3

    def _flat(self, slug: str, *allowed: str) -> dict[str, Any]:
        if slug not in self.flats:
            raise LookupError(f"Unknown flat {slug!r}. Try find_flats.")
        if allowed and self.flats[slug]["status"] not in allowed:
            raise ValueError(f"{slug} is {self.flats[slug]['status']}.")
        return self.flats[slug]

    def _name(self, applicant_id: int) -> str:
        if applicant_id not in self.people:
            raise LookupError(f"Unknown applicant {applicant_id}.")
        return str(self.people[applicant_id]["name"])

    def applicants(self) -> dict[str, Any]:
        """People looking for a flat."""
        return {"items": [dict(p) for p in self.people.values()], "total": len(self.people)}

    def viewing_diary(self) -> dict[str, Any]:
        """Booked viewings."""
        return {"items": [{"id": i, **v} for i, v in self.viewings.items()], "total": len(self.viewings)}

    def find_flats(self, words: str) -> dict[str, Any]:
        """Search flats.

        Args:
            words: All must occur in the street, area or features.
        """
        items = [
            dict(f)
            for f in self.flats.values()
            if all(w in f"{f['street']} {f['area']} {f['features']}".lower() for w in words.lower().split())
        ]
        return {"items": items, "total": len(items)}

    def flat_details(self, slug: str) -> dict[str, Any]:
        """One flat, by a slug like elm-4."""
        return dict(self._flat(slug))

    def arrange_viewing(self, slug: str, applicant_id: int, when: str) -> dict[str, str]:
        """Book a viewing.

        Args:
            when: YYYY-MM-DD HH:MM.
        """
        self._flat(slug, "available")
        viewing = {"flat": slug, "applicant": self._name(applicant_id), "when": when}
        self.viewings_made += 1
        self.viewings[f"V{self.viewings_made}"] = viewing
        return {"viewing": f"V{self.viewings_made}"}

    def drop_viewing(self, viewing_id: str) -> str:
        """Cancel a viewing."""
        if viewing_id not in self.viewings:
            raise LookupError(f"Unknown viewing {viewing_id}.")
        del self.viewings[viewing_id]
        return "ok"

    def let_flat(self, slug: str, applicant_id: int) -> str:
        """Make an applicant the tenant."""
        self._flat(slug, "available").update(status="let", tenant=self._name(applicant_id))
        return "ok"

    def change_rent(self, slug: str, rent: int) -> str:
        """Set the monthly rent, in pounds."""
        if rent <= 0:
            raise ValueError("Rent must be positive.")
        self._flat(slug, "available", "withdrawn")["rent"] = rent
        return "ok"

    def set_advertised(self, slug: str, advertised: bool) -> str:
        """Put a flat on the market, or withdraw it."""
        self._flat(slug, "available", "withdrawn")["status"] = "available" if advertised else "withdrawn"
        return "ok"

    def register_applicant(self, name: str, budget: int, job: str = "") -> dict[str, int]:
        """Add a flat hunter."""
        new = max(self.people) + 1
        self.people[new] = {"id": new, "name": name, "job": job, "budget": budget}
        return {"id": new}
