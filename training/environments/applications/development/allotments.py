"""The secretary's register of a community garden's plots and waiting list (model-written)."""

from datetime import date
from typing import Any, Literal

Size = Literal["half", "full"]

# fmt: off
_PLOTS = [
    ("N1", "Edith Cole", "full", "greenhouse", 0, "good"),
    ("N2", "Raj Patel", "half", "by the main gate", 30, "good"),
    ("N3", None, "half", "raised beds", 0, "good"),
    ("N4", "Bronwen Hughes", "full", "beehives", 60, "good"),
    ("N5", "Kofi Mensah", "full", "polytunnel", 0, "untidy"),
    ("N6", "Alan Frost", "half", "blue shed", 15, "overgrown"),
    ("E1", "Mei Tanaka", "half", "pond", 0, "good"),
    ("E2", "Dennis Webb", "full", "chicken coop", 60, "untidy"),
    ("E3", "Sunita Patel", "full", "apple trees", 0, "good"),
    ("E4", None, "full", "backs on to the railway", 0, "overgrown"),
    ("E5", "Lorna Quinn", "half", "fruit cage", 0, "good"),
    ("E6", "Marek Novak", "half", "next to the compost bays", 30, "good"),
    ("S1", "Yusuf Demir", "full", "grape vine", 0, "good"),
    ("S2", "Polly Shaw", "half", "herb spiral", 0, "untidy"),
    ("S3", "George Adair", "full", "asparagus bed", 25, "overgrown"),
    ("S4", "Fiona Reid", "half", "under the oak", 0, "good"),
    ("S5", None, "half", "by the car park", 0, "untidy"),
    ("S6", "Tony Russo", "full", "scarecrow", 0, "good"),
]
_WAITING = [
    ("Hana Sato", "hana.s@post.example", "full"),
    ("Liam Doyle", "ldoyle@mail.example", "half"),
    ("Carmen Vidal", "cvidal@post.example", "half"),
    ("Peter Ash", "pash71@mail.example", "full"),
    ("Zainab Ali", "zali@inbox.example", "half"),
    ("Peter Lund", "lundp@inbox.example", "half"),
    ("Ruth Baines", "ruthb@post.example", "full"),
]
# fmt: on


def _refuse(error: str, hint: str) -> dict[str, Any]:
    return {"ok": False, "error": error, "hint": hint}


def _no_plot(plot: str) -> dict[str, Any]:
    return _refuse(f"There is no plot {plot}.", "site_register gives the plot codes.")


def _not_waiting(email: str) -> dict[str, Any]:
    return _refuse(f"Nobody is waiting under {email}.", "waiting_list gives the e-mail addresses.")


class Allotments:
    """Plots go by their code, and applicants by their e-mail address. Rent is in pounds."""

    def __init__(self) -> None:
        keys = ("plot", "holder", "size", "feature", "rent_owed", "condition")
        self.plots: dict[str, dict[str, Any]] = {
            row[0]: dict(zip(keys, row, strict=True), next_inspection=None, warnings=0) for row in _PLOTS
        }
        self.waiting = {email: {"name": name, "wants": size} for name, email, size in _WAITING}

    def _update(self, plot: str, **changes: Any) -> dict[str, Any]:
        if plot.upper() not in self.plots:
            return _no_plot(plot)
        self.plots[plot.upper()].update(changes)
        return {"ok": True, "plot": plot.upper(), **changes}

    def site_register(self) -> dict[str, Any]:
        """Read the register of every plot. A plot with no holder is vacant."""
        shown = ("plot", "holder", "size", "feature", "rent_owed", "condition")
        return {"plots": [{key: p[key] for key in shown} for p in self.plots.values()]}

    def plot_record(self, plot: str) -> dict[str, Any]:
        """Read the record of one plot, given its code, with its warnings and next inspection."""
        return dict(self.plots.get(plot.upper()) or _no_plot(plot))

    def waiting_list(self) -> dict[str, Any]:
        """Read the waiting list. Place 1 has waited longest."""
        rows = enumerate(self.waiting.items(), 1)
        return {"waiting": [{"place": n, "email": email, **who} for n, (email, who) in rows]}

    def join_waiting_list(self, name: str, email: str, wants: Size) -> dict[str, Any]:
        """Add an applicant to the end of the waiting list, for a half or a full plot."""
        if email.lower() in self.waiting:
            return _refuse(f"{email} is already waiting.", "change_preference alters the size.")
        self.waiting[email.lower()] = {"name": name, "wants": wants}
        return {"ok": True, "place": len(self.waiting)}

    def leave_waiting_list(self, email: str) -> dict[str, Any]:
        """Strike an applicant off the waiting list."""
        if email.lower() not in self.waiting:
            return _not_waiting(email)
        return {"ok": True, "removed": self.waiting.pop(email.lower())["name"]}

    def change_preference(self, email: str, wants: Size) -> dict[str, Any]:
        """Change the size of plot that an applicant wants. They keep their place."""
        if email.lower() not in self.waiting:
            return _not_waiting(email)
        self.waiting[email.lower()]["wants"] = wants
        return {"ok": True, **self.waiting[email.lower()]}

    def let_plot(self, plot: str, email: str) -> dict[str, Any]:
        """Give a vacant plot to an applicant, which also takes them off the waiting list."""
        record = self.plots.get(plot.upper())
        if record is None:
            return _no_plot(plot)
        if record["holder"]:
            return _refuse(f"{record['holder']} holds {plot}.", "Only a vacant plot can be let.")
        if email.lower() not in self.waiting:
            return _not_waiting(email)
        return self._update(plot, holder=self.waiting.pop(email.lower())["name"])

    def give_up_plot(self, plot: str) -> dict[str, Any]:
        """End the holder's tenancy, leaving the plot vacant and its account clear."""
        return self._update(plot, holder=None, rent_owed=0, warnings=0)

    def rent_received(self, plot: str, pounds: float) -> dict[str, Any]:
        """Enter a payment against the rent that is owed on a plot."""
        record = self.plots.get(plot.upper())
        if record is None:
            return _no_plot(plot)
        if not 0 < pounds <= record["rent_owed"]:
            return _refuse(f"{plot} owes {record['rent_owed']}.", "Enter a positive sum no larger than that.")
        return self._update(plot, rent_owed=record["rent_owed"] - pounds)

    def grade_plot(self, plot: str, condition: Literal["good", "untidy", "overgrown"]) -> dict[str, Any]:
        """Write down the condition that a plot is in."""
        return self._update(plot, condition=condition)

    def plan_inspection(self, plot: str, on: str) -> dict[str, Any]:
        """Set the date of a plot's next inspection, written as YYYY-MM-DD."""
        try:
            day = date.fromisoformat(on)
        except ValueError:
            return _refuse(f"{on} is not a date.", "Write it as YYYY-MM-DD.")
        return self._update(plot, next_inspection=day.isoformat())

    def warning_letter(self, plot: str) -> dict[str, Any]:
        """Post the committee's standard warning to the holder of a plot."""
        record = self.plots.get(plot.upper())
        if record is None:
            return _no_plot(plot)
        if not record["holder"]:
            return _refuse(f"{plot} is vacant.", "Only a holder can be warned.")
        return {**self._update(plot, warnings=record["warnings"] + 1), "posted_to": record["holder"]}
