"""A scaffolding firm's standing hires and its gangs (model-written)."""

from typing import Any, Literal

KEYS = ("ref", "site", "client", "kind", "stage", "weekly", "ends", "tag", "gang")
# fmt: off
HIRES = [
    ("SC-301", "Mill Lane", "Dobbs Roofing", "tower", "standing", 85, "2027-05-28", "green", "G1"),
    ("SC-304", "St Anne's Church", "Heritage Stone", "facade", "standing", 420, "2027-08-13", "green", "G2"),
    ("SC-308", "Quay Street", "Patel Homes", "facade", "quoted", 310, "2027-07-02", None, None),
    ("SC-311", "Orchard School", "County Council", "roof", "standing", 660, "2027-06-25", "red", "G3"),
    ("SC-315", "Ferry Road", "Dobbs Roofing", "chimney", "standing", 70, "2027-05-21", "green", "G1"),
    ("SC-319", "Corn Exchange", "County Council", "facade", "quoted", 540, "2027-09-10", None, None),
    ("SC-322", "Beech Close", "Mrs Ingram", "chimney", "struck", 65, "2027-04-30", None, "G3"),
    ("SC-326", "Red Lion Inn", "Brightside Paint", "tower", "standing", 95, "2027-06-04", "red", "G2"),
    ("SC-330", "Kiln Yard", "Patel Homes", "roof", "standing", 480, "2027-07-16", "green", "G3"),
    ("SC-333", "Station Parade", "SunFit Solar", "tower", "quoted", 110, "2027-06-11", None, None),
]
# fmt: on


class ScaffoldYard:
    def __init__(self) -> None:
        self.hires: dict[str, dict[str, Any]] = {h[0]: dict(zip(KEYS, h, strict=True)) for h in HIRES}
        self.gangs = {"G1": "Mick", "G2": "Shona", "G3": "Piotr", "G4": "Leroy"}
        self.invoices: list[dict[str, Any]] = []

    def _change(self, ref: str, needs: str | None, **fields: Any) -> dict[str, Any]:
        if ref not in self.hires:
            return {"error": f"{ref} not found"}
        stage = self.hires[ref]["stage"]
        if needs and stage != needs:
            return {"error": f"{ref} is {stage}, not {needs}"}
        self.hires[ref].update(fields)
        return {"ref": ref, **fields}

    def hire_quote(
        self, site: str, client: str, kind: Literal["tower", "facade", "roof", "chimney"], weekly: int
    ) -> dict[str, Any]:
        """Quote a new hire.

        Args:
            weekly: Pounds per week.
        """
        ref = f"SC-{324 + len(self.hires)}"
        row = (ref, site, client, kind, "quoted", weekly, None, None, None)
        self.hires[ref] = dict(zip(KEYS, row, strict=True))
        return {"ref": ref}

    def hire_erect(self, ref: str) -> dict[str, Any]:
        """Record that a scaffold has gone up."""
        return self._change(ref, "quoted", stage="standing")

    def hire_strike(self, ref: str) -> dict[str, Any]:
        """Record that a scaffold has come down."""
        return self._change(ref, "standing", stage="struck", tag=None)

    def hire_extend(self, ref: str, ends: str) -> dict[str, Any]:
        """Set the last day of hire.

        Args:
            ends: ISO date.
        """
        return self._change(ref, None, ends=ends)

    def hire_tag(self, ref: str, tag: Literal["green", "red"]) -> dict[str, Any]:
        """Record an inspection: green passed, red failed."""
        return self._change(ref, "standing", tag=tag)

    def hire_invoice(self, ref: str, weeks: int) -> dict[str, Any]:
        """Bill the client.

        Args:
            weeks: 1 to 12.
        """
        if ref not in self.hires:
            return {"error": f"{ref} not found"}
        if not 1 <= weeks <= 12:
            return {"error": "weeks must be 1 to 12"}
        bill = {"invoice": 7150 + len(self.invoices), "pounds": weeks * self.hires[ref]["weekly"]}
        self.invoices.append({"ref": ref, **bill})
        return bill

    def hire_list(
        self,
        stage: Literal["quoted", "standing", "struck"] | None = None,
        kind: Literal["tower", "facade", "roof", "chimney"] | None = None,
    ) -> dict[str, Any]:
        """List hires. A filter adds prices and tags."""
        shown = KEYS[:3] + (("kind", "weekly", "tag") if stage or kind else ())
        found = [h for h in self.hires.values() if stage in (None, h["stage"]) and kind in (None, h["kind"])]
        return {"items": [{k: h[k] for k in shown} for h in found], "total": len(found)}

    def hire_details(self, ref: str) -> dict[str, Any]:
        """Everything about one hire.

        Args:
            ref: Like SC-100.
        """
        return dict(self.hires.get(ref, {"error": f"{ref} not found"}))

    def gang_list(self) -> dict[str, Any]:
        """List gangs and their chargehands."""
        return {"items": [{"gang_id": g, "lead": n} for g, n in self.gangs.items()], "total": len(self.gangs)}

    def gang_assign(self, ref: str, gang_id: str) -> dict[str, Any]:
        """Put a gang on a hire."""
        if gang_id not in self.gangs:
            return {"error": f"no gang {gang_id}; see gang_list"}
        return self._change(ref, None, gang=gang_id)
