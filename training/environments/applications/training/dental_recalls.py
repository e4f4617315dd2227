"""The check-up recall desk of a dental practice (model-written)."""

from datetime import date
from typing import Any, Literal

FIELDS = ("id", "name", "dentist", "due", "status", "phone", "missed", "note")
# fmt: off
PATIENTS = [
    (412, "Harriet Voss", "Amin", "2025-10-20", "due", "07700 900141", 0, "crown check"),
    (418, "Owen Pryce", "Keller", "2025-09-02", "reminded", "07700 900252", 3, "gum disease"),
    (423, "Megan Pryce", "Amin", "2025-11-12", "due", "07700 900253", 0, "retainer"),
    (431, "Tunde Bakare", "Lowe", "2025-10-08", "booked", "07700 900377", 1, "implant review"),
    (437, "Elsie Thorne", "Keller", "2025-12-01", "due", "", 0, "dentures"),
    (440, "Robert Chiu", "Lowe", "2025-10-27", "due", "07700 900418", 2, "anxious"),
    (446, "Ines Duarte", "Amin", "2026-01-15", "paused", "07700 900562", 0, "pregnant"),
    (452, "Callum Reid", "Keller", "2025-09-24", "reminded", "07700 900609", 1, "wisdom tooth"),
    (459, "Farah Siddiqui", "Lowe", "2025-11-03", "due", "07700 900733", 0, "crown loose"),
    (463, "Daniel Moss", "Amin", "2025-10-30", "booked", "07700 900814", 0, "whitening"),
    (468, "Daniel Okoro", "Keller", "2025-11-21", "due", "07700 900926", 4, "night guard"),
    (475, "Greta Lindqvist", "Lowe", "2026-02-09", "paused", "07700 900085", 0, "abroad"),
    (481, "Yusuf Demir", "Amin", "2025-10-16", "due", "07700 900190", 1, "root canal"),
]
# fmt: on


class RecallDesk:
    def __init__(self) -> None:
        self.patients: list[dict[str, Any]] = [dict(zip(FIELDS, row, strict=True)) for row in PATIENTS]
        self.outbox: list[int] = []

    def _find(self, patient_id: int) -> dict[str, Any]:
        for patient in self.patients:
            if patient["id"] == patient_id:
                return patient
        raise ValueError(f"no patient {patient_id}")

    def search_patients(self, text: str) -> list[dict[str, Any]]:
        """Find patients by part of a name, note, dentist or status."""
        keys = ("name", "note", "dentist", "status")
        return [dict(p) for p in self.patients if any(text.lower() in p[k].lower() for k in keys)]

    def get_patient(self, patient_id: int) -> dict[str, Any]:
        """Show one patient."""
        return dict(self._find(patient_id))

    def send_reminder(self, patient_id: int) -> str:
        """Text a patient that their check-up is due."""
        patient = self._find(patient_id)
        if patient["status"] == "paused":
            raise ValueError("recalls are paused for this patient")
        if not patient["phone"]:
            raise ValueError("no phone number on file")
        patient["status"] = "reminded"
        self.outbox.append(patient_id)
        return f"texted {patient['phone']}"

    def set_status(self, patient_id: int, status: Literal["due", "booked", "paused"]) -> str:
        """Mark a recall as booked, pause it, or make it due again."""
        self._find(patient_id)["status"] = status
        return "ok"

    def move_recall(self, patient_id: int, due: str) -> str:
        """Change the recall date (YYYY-MM-DD)."""
        self._find(patient_id)["due"] = date.fromisoformat(due).isoformat()
        return "ok"

    def record_no_show(self, patient_id: int) -> dict[str, int]:
        """Count a missed appointment."""
        patient = self._find(patient_id)
        patient["missed"] += 1
        return {"missed": patient["missed"]}

    def change_dentist(self, patient_id: int, dentist: Literal["Amin", "Keller", "Lowe"]) -> str:
        """Transfer a patient to another dentist."""
        self._find(patient_id)["dentist"] = dentist
        return "ok"

    def change_phone(self, patient_id: int, phone: str) -> str:
        """Store a phone number."""
        self._find(patient_id)["phone"] = phone
        return "ok"

    def register_patient(
        self, name: str, dentist: Literal["Amin", "Keller", "Lowe"], phone: str = ""
    ) -> dict[str, int]:
        """Add a new patient."""
        number = self.patients[-1]["id"] + 1
        row = (number, name, dentist, None, "due", phone, 0, "")
        self.patients.append(dict(zip(FIELDS, row, strict=True)))
        return {"id": number}
