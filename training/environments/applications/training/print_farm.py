"""A workshop's 3D printers and the jobs that wait for them (model-written)."""

from typing import Any, Literal

# fmt: off
JOBS = [
    ("PJ-31", "drone arm", "Kofi", "PETG", 140, "2024-06-10", "printing"),
    ("PJ-32", "chess set", "Helga", "PLA", 420, "2024-06-21", "waiting"),
    ("PJ-33", "camera bracket", "Yusuf", "ABS", 65, "2024-06-11", "waiting"),
    ("PJ-34", "dragon figurine", "Mina", "PLA", 210, "2024-06-14", "printing"),
    ("PJ-35", "shelf bracket", "Helga", "PETG", 95, "2024-06-18", "waiting"),
    ("PJ-36", "phone case", "Arlo", "TPU", 35, "2024-06-12", "waiting"),
    ("PJ-37", "gearbox housing", "Kofi", "ABS", 330, "2024-06-13", "printing"),
    ("PJ-38", "cookie cutters", "Mina", "PLA", 50, "2024-06-08", "waiting"),
    ("PJ-39", "cosplay helmet", "Arlo", "PLA", 880, "2024-06-28", "waiting"),
    ("PJ-40", "planter", "Yusuf", "PETG", 260, "2024-06-25", "waiting"),
    ("PJ-41", "cable clips", "Kofi", "PLA", 20, "2024-06-17", "waiting"),
    ("PJ-42", "name badges", "Sana", "PLA", 75, "2024-06-09", "waiting"),
]
PRINTERS = [
    ("ada", "printing", "PJ-31", 82, "PETG", 45, 238),
    ("bolt", "idle", None, 0, "PLA", 610, 24),
    ("cleo", "printing", "PJ-34", 12, "PLA", 730, 226),
    ("dash", "bed occupied", None, 0, "PLA", 940, 31),
    ("echo", "idle", None, 0, "PETG", 180, 23),
    ("fizz", "printing", "PJ-37", 57, "ABS", 390, 249),
]
# fmt: on


class Farm:
    def __init__(self) -> None:
        job = ("id", "part", "customer", "material", "grams", "due", "state")
        printer = ("name", "state", "job", "percent", "material", "spool_g", "nozzle_c")
        self.work: dict[str, dict[str, Any]] = {j[0]: dict(zip(job, j, strict=True)) for j in JOBS}
        self.machines: dict[str, dict[str, Any]] = {
            p[0]: dict(zip(printer, p, strict=True)) for p in PRINTERS
        }

    def _pick(self, table: dict[str, dict[str, Any]], key: str) -> dict[str, Any]:
        for name, row in table.items():
            if name.lower() == key.lower():
                return row
        raise ValueError(f"{key}? known: {' '.join(table)}")

    def _need(self, row: dict[str, Any], *states: str) -> dict[str, Any]:
        if row["state"] not in states:
            hint = ", eject first" if row["state"] == "bed occupied" else ""
            raise ValueError(f"refused, state is {row['state']}{hint}")
        return row

    def jobs(self, match: str = "") -> str:
        """Jobs, or those matching a part, customer or material."""
        line = "{id} {part}, {customer}, {material} {grams}g, due {due}, {state}"
        rows = [j for j in self.work.values() if match.lower() in line.format(**j).lower()]
        return "\n".join(line.format(**j) for j in rows) or "no jobs"

    def printers(self, name: str | None = None) -> list[dict[str, Any]]:
        """Readings of all printers, or one."""
        return [dict(p) for p in ([self._pick(self.machines, name)] if name else self.machines.values())]

    def submit(self, part: str, customer: str, material: Literal["PLA", "PETG", "ABS", "TPU"]) -> str:
        """New job."""
        key = f"PJ-{31 + len(self.work)}"
        row = {"id": key, "part": part, "customer": customer, "material": material}
        self.work[key] = {**row, "grams": 100, "due": None, "state": "waiting"}
        return key

    def start(self, job_id: str, printer: str) -> str:
        """Print a job (PJ-7) on a named printer."""
        job = self._need(self._pick(self.work, job_id), "waiting")
        machine = self._need(self._pick(self.machines, printer), "idle")
        if machine["material"] != job["material"]:
            raise ValueError(f"{printer} has {machine['material']}, load {job['material']} first")
        if machine["spool_g"] < job["grams"]:
            raise ValueError(f"needs {job['grams']}g of {job['material']}, spool has {machine['spool_g']}g")
        job["state"] = "printing"
        machine.update(state="printing", job=job["id"])
        return f"{job['part']} started"

    def pause(self, printer: str) -> str:
        """Pause a printer."""
        self._need(self._pick(self.machines, printer), "printing")["state"] = "paused"
        return "paused"

    def scrap(self, job_id: str) -> str:
        """Cancel a waiting job."""
        job = self._need(self._pick(self.work, job_id), "waiting")
        job["state"] = "scrapped"
        return f"{job['part']} scrapped"

    def due(self, job_id: str, date: str) -> str:
        """Set a deadline, YYYY-MM-DD."""
        self._pick(self.work, job_id)["due"] = date
        return f"due {date}"

    def load(self, printer: str, material: Literal["PLA", "PETG", "ABS", "TPU"]) -> str:
        """Swap in a fresh spool."""
        self._pick(self.machines, printer).update(material=material, spool_g=1000)
        return f"1000g {material} loaded"

    def eject(self, printer: str) -> str:
        """Push a finished part off the bed."""
        self._need(self._pick(self.machines, printer), "bed occupied")["state"] = "idle"
        return "bed clear"

    def nozzle(self, printer: str, celsius: int) -> str:
        """Set nozzle heat, at most 300."""
        if not 0 <= celsius <= 300:
            raise ValueError("0 to 300 only")
        self._pick(self.machines, printer)["nozzle_c"] = celsius
        return f"nozzle {celsius}C"
