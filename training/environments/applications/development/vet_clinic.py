"""The front desk of a veterinary clinic, with its appointments and pets (model-written)."""

from datetime import date, time
from typing import Any, Literal

Vet = Literal["Okafor", "Lindqvist", "Baptiste"]

# fmt: off
_PETS = [
    ("P11", "Biscuit", "dog", "Helen Marsh", "555-0141", 12.4, "2026-11-02"),
    ("P12", "Luna", "cat", "Tomas Reyes", "555-0177", 4.1, "2026-06-18"),
    ("P13", "Luna", "dog", "Priya Nair", "555-0109", 27.0, "2027-01-20"),
    ("P14", "Clover", "rabbit", "Sam Whitlock", "555-0163", 1.9, "2026-08-05"),
    ("P15", "Admiral", "parrot", "Greta Holm", "555-0122", 0.4, None),
    ("P16", "Moose", "dog", "Dev Kapoor", "555-0198", 41.5, "2026-09-14"),
    ("P17", "Pickle", "cat", "Helen Marsh", "555-0141", 5.8, "2026-04-30"),
    ("P18", "Sheldon", "tortoise", "Owen Pryce", "555-0135", 2.6, None),
    ("P19", "Ziggy", "ferret", "Aiko Mori", "555-0184", 1.2, "2026-10-09"),
    ("P20", "Juno", "dog", "Carl Bauer", "555-0150", 18.3, "2026-12-01"),
    ("P21", "Waffles", "cat", "Nadia Haddad", "555-0116", 6.7, "2026-07-22"),
]
_APPOINTMENTS = [
    ("A-301", "P20", "2026-04-13", "09:00", "Okafor", "spay surgery", "seen"),
    ("A-302", "P21", "2026-04-13", "14:00", "Baptiste", "vomiting", "seen"),
    ("A-303", "P11", "2026-04-14", "09:00", "Okafor", "ear infection", "arrived"),
    ("A-304", "P14", "2026-04-14", "09:30", "Lindqvist", "overgrown teeth", "booked"),
    ("A-305", "P16", "2026-04-14", "11:00", "Okafor", "limping on hind leg", "booked"),
    ("A-306", "P15", "2026-04-14", "15:00", "Lindqvist", "feather plucking", "booked"),
    ("A-307", "P12", "2026-04-15", "10:00", "Baptiste", "dental cleaning", "booked"),
    ("A-308", "P18", "2026-04-15", "11:30", "Lindqvist", "cracked shell", "booked"),
    ("A-309", "P13", "2026-04-15", "16:00", "Okafor", "itchy paws", "booked"),
    ("A-310", "P17", "2026-04-16", "09:00", "Baptiste", "booster vaccine", "booked"),
    ("A-311", "P19", "2026-04-16", "13:30", "Lindqvist", "microchip", "booked"),
    ("A-312", "P21", "2026-04-16", "15:00", "Baptiste", "thyroid blood test", "booked"),
    ("A-313", "P11", "2026-04-17", "10:30", "Okafor", "nail trim", "cancelled"),
    ("A-314", "P16", "2026-04-20", "08:30", "Okafor", "hip x-ray", "booked"),
    ("A-315", "P20", "2026-04-23", "12:00", "Okafor", "stitches removal", "booked"),
    ("A-316", "P17", "2026-04-24", "14:30", "Baptiste", "diet review", "booked"),
]
# fmt: on


class VetClinic:
    """The appointment book and the patient files."""

    def __init__(self) -> None:
        keys = ("id", "name", "species", "owner", "phone", "weight_kg", "vaccinated_until")
        self.pets: dict[str, dict[str, Any]] = {p[0]: dict(zip(keys, p, strict=True)) for p in _PETS}
        keys = ("id", "pet_id", "date", "time", "vet", "reason", "status")
        self.appointments: dict[str, dict[str, Any]] = {
            a[0]: dict(zip(keys, a, strict=True)) for a in _APPOINTMENTS
        }
        self.reminders: list[dict[str, str]] = []

    def _pet(self, pet_id: str) -> dict[str, Any]:
        if pet_id.upper() not in self.pets:
            raise ValueError(f"No pet has the id {pet_id!r}. Use search_pets to find it.")
        return self.pets[pet_id.upper()]

    def _appointment(self, appointment_id: str) -> dict[str, Any]:
        if appointment_id.upper() not in self.appointments:
            raise ValueError(f"No appointment has the id {appointment_id!r}. Ids look like A-123.")
        return self.appointments[appointment_id.upper()]

    def _booked(self, appointment_id: str) -> dict[str, Any]:
        found = self._appointment(appointment_id)
        if found["status"] != "booked":
            raise ValueError(f"{found['id']} is already {found['status']}.")
        return found

    def _view(self, appointment: dict[str, Any]) -> dict[str, Any]:
        pet = self.pets[appointment["pet_id"]]
        return {**appointment, "pet": pet["name"], "species": pet["species"], "owner": pet["owner"]}

    def _slot(self, day: str, start: str, vet: str, own_id: str = "") -> dict[str, str]:
        if vet not in ("Okafor", "Lindqvist", "Baptiste"):
            raise ValueError("The vets are Okafor, Lindqvist and Baptiste.")
        slot = {
            "date": date.fromisoformat(day).isoformat(),
            "time": time.fromisoformat(start.zfill(5)).strftime("%H:%M"),
            "vet": vet,
        }
        for other in self.appointments.values():
            if other["id"] != own_id and other["status"] != "cancelled" and slot.items() <= other.items():
                raise ValueError(f"Dr {vet} already has {other['id']} at that time.")
        return slot

    def list_appointments(self, day: str | None = None, vet: Vet | None = None) -> list[dict[str, Any]]:
        """List the appointment book.

        Args:
            day: Only this day, as YYYY-MM-DD.
            vet: Only this vet's appointments.
        """
        return [
            self._view(a)
            for a in self.appointments.values()
            if day in (None, a["date"]) and vet in (None, a["vet"])
        ]

    def search_appointments(self, query: str) -> list[dict[str, Any]]:
        """Find appointments by pet, species, owner or reason.

        Args:
            query: Words that must all occur.
        """
        views = [self._view(a) for a in self.appointments.values()]
        return [v for v in views if all(w in " ".join(v.values()).lower() for w in query.lower().split())]

    def get_appointment(self, appointment_id: str) -> dict[str, Any]:
        """Show one appointment."""
        return self._view(self._appointment(appointment_id))

    def search_pets(self, query: str) -> list[dict[str, Any]]:
        """Find patient files, with weight, vaccination and the owner's phone.

        Args:
            query: A pet's name, species, owner or id.
        """
        words = query.lower().split()
        return [
            dict(p)
            for p in self.pets.values()
            if all(w in f"{p['id']} {p['name']} {p['species']} {p['owner']}".lower() for w in words)
        ]

    def book_appointment(self, pet_id: str, day: str, start: str, vet: Vet, reason: str) -> dict[str, Any]:
        """Book a new appointment for a registered pet.

        Args:
            pet_id: The pet's id.
            day: YYYY-MM-DD.
            start: HH:MM, on the 24-hour clock.
            vet: The vet's surname.
            reason: What the visit is for.
        """
        new_id = f"A-{301 + len(self.appointments)}"
        self.appointments[new_id] = {
            "id": new_id,
            "pet_id": self._pet(pet_id)["id"],
            **self._slot(day, start, vet),
            "reason": reason,
            "status": "booked",
        }
        return self.get_appointment(new_id)

    def reschedule_appointment(self, appointment_id: str, day: str, start: str) -> dict[str, Any]:
        """Move an appointment to another day or time.

        Args:
            appointment_id: The appointment to move.
            day: YYYY-MM-DD.
            start: HH:MM, on the 24-hour clock.
        """
        found = self._booked(appointment_id)
        found.update(self._slot(day, start, found["vet"], found["id"]))
        return self._view(found)

    def change_vet(self, appointment_id: str, vet: Vet) -> dict[str, Any]:
        """Give an appointment to another vet, at the same time."""
        found = self._booked(appointment_id)
        found.update(self._slot(found["date"], found["time"], vet, found["id"]))
        return self._view(found)

    def cancel_appointment(self, appointment_id: str) -> dict[str, Any]:
        """Cancel a booked appointment."""
        found = self._booked(appointment_id)
        found["status"] = "cancelled"
        return self._view(found)

    def check_in(self, appointment_id: str) -> dict[str, Any]:
        """Record that the pet has arrived for its appointment."""
        found = self._booked(appointment_id)
        found["status"] = "arrived"
        return self._view(found)

    def remind_owner(self, appointment_id: str) -> dict[str, str]:
        """Text the owner the standard reminder of an appointment."""
        found = self._booked(appointment_id)
        self.reminders.append({"appointment_id": found["id"], "sent_to": self.pets[found["pet_id"]]["phone"]})
        return dict(self.reminders[-1])

    def log_weight(self, pet_id: str, weight_kg: float) -> dict[str, Any]:
        """Write a new weight in a pet's file."""
        pet = self._pet(pet_id)
        if weight_kg <= 0:
            raise ValueError("The weight must be positive.")
        pet["weight_kg"] = float(weight_kg)
        return dict(pet)

    def register_pet(self, name: str, species: str, owner: str, phone: str) -> dict[str, Any]:
        """Open a file for a new patient."""
        new_id = f"P{11 + len(self.pets)}"
        self.pets[new_id] = {
            "id": new_id,
            "name": name,
            "species": species.lower(),
            "owner": owner,
            "phone": phone,
            "weight_kg": None,
            "vaccinated_until": None,
        }
        return dict(self.pets[new_id])
