"""A research group's inventory of frozen samples (model-written)."""

from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal


@dataclass
class _Sample:
    label: str
    kind: str
    owner: str
    freezer: str
    box: int
    volume_ul: int
    thaws: int
    expires: str
    quarantined: bool = False


# fmt: off
_STOCK: dict[int, tuple[Any, ...]] = {
    4101: ("mouse liver, control", "tissue", "Imani", "A", 1, 500, 0, "2028-01-15"),
    4102: ("mouse liver, high-fat diet", "tissue", "Imani", "A", 1, 450, 1, "2028-01-15"),
    4103: ("zebrafish fin", "rna", "Jonas", "A", 2, 40, 4, "2026-11-01"),
    4104: ("zebrafish embryo", "rna", "Jonas", "A", 2, 65, 1, "2026-12-01"),
    4105: ("GFP plasmid", "dna", "Wei", "C", 1, 180, 6, "2029-03-20"),
    4106: ("mCherry plasmid", "dna", "Wei", "C", 1, 120, 2, "2029-03-20"),
    4107: ("donor 17 baseline", "serum", "Paloma", "B", 3, 900, 0, "2027-06-30"),
    4108: ("donor 17 week six", "serum", "Paloma", "B", 3, 750, 2, "2027-08-11"),
    4109: ("donor 22 baseline", "serum", "Paloma", "B", 3, 820, 1, "2027-07-04", True),
    4110: ("HeLa passage 9", "cells", "Ravi", "B", 5, 1000, 0, "2030-02-01"),
    4111: ("HEK293 passage 14", "cells", "Ravi", "B", 5, 1000, 0, "2030-04-12"),
    4112: ("Cas9 nuclease", "protein", "Wei", "C", 2, 35, 3, "2026-10-31"),
    4113: ("peat bog soil extract", "dna", "Astrid", "C", 4, 90, 1, "2028-09-09"),
    4114: ("glacier meltwater extract", "dna", "Astrid", "C", 4, 55, 0, "2028-10-17"),
    4115: ("anti-tubulin antibody", "protein", "Ravi", "C", 2, 210, 5, "2027-02-28"),
    4116: ("rat hippocampus", "tissue", "Imani", "A", 3, 300, 0, "2027-12-05"),
    4117: ("barley root, drought", "rna", "Tomasz", "A", 4, 70, 2, "2027-01-19"),
    4118: ("yeast knockout glycerol stock", "cells", "Tomasz", "B", 6, 600, 3, "2031-05-23"),
    4119: ("bovine calf reference", "serum", "Ravi", "B", 4, 1500, 1, "2027-03-14"),
    4120: ("tick salivary gland", "tissue", "Jonas", "A", 3, 150, 0, "2027-09-26", True),
}
# fmt: on


class LabFreezer:
    """Tubes are known by their barcode, and live in numbered boxes in freezers A, B and C."""

    def __init__(self) -> None:
        self.samples = {code: _Sample(*row) for code, row in _STOCK.items()}
        self.freezers = {"A": (-80, -79), "B": (-80, -68), "C": (-20, -21)}
        self.discarded: list[int] = []

    def _tube(self, barcode: int) -> _Sample:
        if barcode not in self.samples:
            raise LookupError(f"barcode {barcode!r} is not in the inventory")
        return self.samples[barcode]

    def _check_place(self, freezer: str, box: int) -> None:
        if freezer not in self.freezers or not 1 <= box <= 9:
            raise ValueError("freezers are A, B and C, with boxes 1 to 9")

    def inventory(self, label_contains: str | None = None, owner: str | None = None) -> dict[int, Any]:
        """List tubes by barcode.

        :param label_contains: keep only labels with this text
        :param owner: keep only this person's tubes (first name)
        """
        return {
            code: {"label": s.label, "kind": s.kind, "owner": s.owner, "freezer": s.freezer}
            for code, s in self.samples.items()
            if (label_contains or "").lower() in s.label.lower()
            and (not owner or owner.lower() == s.owner.lower())
        }

    def scan(self, barcode: int) -> dict[str, Any]:
        """Return all that is known about a tube: place, volume, thaw count, expiry and quarantine."""
        return {"barcode": barcode, **asdict(self._tube(barcode))}

    def temperatures(self) -> dict[str, Any]:
        """Return each freezer's set point and current reading, in Celsius."""
        return {name: {"set": aim, "now": now} for name, (aim, now) in self.freezers.items()}

    def accession(
        self,
        label: str,
        kind: Literal["tissue", "rna", "dna", "serum", "cells", "protein"],
        owner: str,
        freezer: Literal["A", "B", "C"],
        box: int,
        volume_ul: int,
    ) -> dict[str, int]:
        """Register a new tube.

        :param owner: first name
        :param volume_ul: volume in microlitres
        :returns: its new barcode
        """
        self._check_place(freezer, box)
        if volume_ul <= 0:
            raise ValueError("volume must be positive")
        code = max([*self.samples, *self.discarded]) + 1
        self.samples[code] = _Sample(label, kind, owner.title(), freezer, box, volume_ul, 0, "")
        return {"barcode": code}

    def withdraw(self, barcode: int, volume_ul: int) -> dict[str, int]:
        """Record that some of a sample was used. This also counts one thaw.

        :param volume_ul: microlitres taken out
        """
        tube = self._tube(barcode)
        if tube.quarantined:
            raise ValueError("the tube is in quarantine")
        if not 0 < volume_ul <= tube.volume_ul:
            raise ValueError(f"can withdraw 1 to {tube.volume_ul} ul")
        tube.volume_ul -= volume_ul
        tube.thaws += 1
        return {"remaining_ul": tube.volume_ul}

    def relocate(self, barcode: int, freezer: Literal["A", "B", "C"], box: int) -> str:
        """Move a tube to another place.

        :param box: box number, 1 to 9
        """
        tube = self._tube(barcode)
        self._check_place(freezer, box)
        tube.freezer, tube.box = freezer, box
        return "ok"

    def transfer(self, barcode: int, new_owner: str) -> str:
        """Make another person responsible for a tube. It stays where it is.

        :param new_owner: first name
        """
        self._tube(barcode).owner = new_owner.title()
        return "ok"

    def quarantine(self, barcode: int) -> str:
        """Bar a tube from use."""
        self._tube(barcode).quarantined = True
        return "ok"

    def release(self, barcode: int) -> str:
        """Lift a tube's quarantine."""
        self._tube(barcode).quarantined = False
        return "ok"

    def set_expiry(self, barcode: int, expires: str) -> str:
        """Change a tube's use-by date.

        :param expires: YYYY-MM-DD
        """
        self._tube(barcode).expires = date.fromisoformat(expires).isoformat()
        return "ok"

    def discard(self, barcode: int) -> str:
        """Throw a tube away for good."""
        self._tube(barcode)
        del self.samples[barcode]
        self.discarded = sorted([*self.discarded, barcode])
        return "ok"
