"""The lending desk of a neighbourhood tool library (model-written)."""

from typing import Any

HEADINGS = ("name", "shelf", "deposit", "borrower", "due", "broken")
INVENTORY = [
    ("cordless-drill-1", "Makita cordless drill", "A1", 20, "rosa.m@example.org", "2026-09-12", False),
    ("cordless-drill-2", "Bosch cordless drill", "A1", 20, None, None, False),
    ("sds-1", "SDS hammer drill", "A2", 40, None, None, False),
    ("jig-1", "Jigsaw", "A3", 15, "bigal@example.com", "2026-09-03", False),
    ("circ-1", "Circular saw", "A3", 30, None, None, True),
    ("sand-1", "Orbital sander", "A4", 15, "t.nguyen@example.net", "2026-09-15", False),
    ("sand-2", "Belt sander", "A4", 25, "hb77@example.com", "2026-09-10", False),
    ("ladder-1", "Step ladder", "W1", 10, None, None, False),
    ("ladder-2", "Extension ladder", "W1", 35, "bigal@example.com", "2026-09-11", False),
    ("wash-1", "Pressure washer", "G1", 45, "jo.k@example.org", "2026-09-08", False),
    ("hedge-1", "Hedge trimmer", "G2", 25, None, None, False),
    ("mow-1", "Push mower", "G3", 20, None, None, True),
    ("barrow-1", "Wheelbarrow", "G4", 10, "rosa.m@example.org", "2026-09-14", False),
    ("auger-1", "Post hole auger", "G5", 30, None, None, False),
    ("tile-1", "Tile cutter", "B1", 20, None, None, False),
    ("steam-1", "Wallpaper steamer", "B2", 15, "t.nguyen@example.net", "2026-09-15", False),
    ("stud-1", "Stud finder", "B3", 5, None, None, False),
    ("carpet-1", "Carpet cleaner", "B4", 40, None, None, False),
    ("sew-1", "Sewing machine", "C1", 30, "dee@example.net", "2026-09-18", False),
    ("torque-1", "Torque wrench", "C2", 15, None, None, False),
]
MEMBERS = [
    ("rosa.m@example.org", "Rosa Medina", 0),
    ("bigal@example.com", "Alan Frost", 6),
    ("t.nguyen@example.net", "Thuy Nguyen", 0),
    ("hb77@example.com", "Harjit Bains", 0),
    ("jo.k@example.org", "Joanna Kerr", 3),
    ("dee@example.net", "Deirdre Walsh", 0),
    ("pw@example.com", "Paolo Ward", 0),
]


class LendingError(Exception):
    pass


class ToolLibrary:
    def __init__(self) -> None:
        self.items: dict[str, dict[str, Any]] = {
            row[0]: dict(zip(HEADINGS, row[1:], strict=True)) for row in INVENTORY
        }
        self.members: dict[str, dict[str, Any]] = {
            email: {"name": name, "owes": owes} for email, name, owes in MEMBERS
        }

    def _item(self, tag: str) -> dict[str, Any]:
        if tag not in self.items:
            raise LendingError(f"Nothing is tagged {tag!r}. Try browse_catalogue to find the tag.")
        return self.items[tag]

    def _lent(self, tag: str) -> dict[str, Any]:
        if self._item(tag)["borrower"] is None:
            raise LendingError(f"{tag} is not on loan.")
        return self.items[tag]

    def _member(self, email: str) -> dict[str, Any]:
        if email not in self.members:
            raise LendingError(f"{email!r} is not a member's e-mail address. Try member_directory.")
        return self.members[email]

    def browse_catalogue(self, containing: str = "") -> dict[str, dict[str, Any]]:
        """Look through the tools we own, keyed by tag. Give part of a name to narrow it down."""
        return {
            tag: {key: item[key] for key in ("name", "borrower", "broken")}
            for tag, item in self.items.items()
            if containing.lower() in item["name"].lower()
        }

    def check_tag(self, tag: str) -> dict[str, Any]:
        """Read all we know about one tool, including its shelf, deposit and due date."""
        return dict(self._item(tag))

    def current_loans(self) -> dict[str, dict[str, Any]]:
        """See what is out at the moment, with whom and until when, keyed by tag."""
        return {
            tag: {"name": item["name"], "with": self.members[item["borrower"]]["name"], "due": item["due"]}
            for tag, item in self.items.items()
            if item["borrower"]
        }

    def member_directory(self) -> dict[str, dict[str, Any]]:
        """See our members and the late fees they owe, keyed by e-mail address."""
        return {email: dict(member) for email, member in self.members.items()}

    def check_out(self, tag: str, member_email: str) -> str:
        """Lend a tool to a member. The loan is open-ended until a due date is set."""
        item, member = self._item(tag), self._member(member_email)
        if item["borrower"] or item["broken"]:
            raise LendingError(f"{tag} is {'broken' if item['broken'] else 'already on loan'}.")
        item["borrower"] = member_email
        return f"{item['name']} lent to {member['name']}. Take a deposit of ${item['deposit']}."

    def check_in(self, tag: str) -> str:
        """Take a tool back from its borrower."""
        item = self._lent(tag)
        item.update(borrower=None, due=None)
        return f"{item['name']} returned. It goes on shelf {item['shelf']}."

    def set_due_date(self, tag: str, due: str) -> str:
        """Set or extend the day on which a loan ends, written as YYYY-MM-DD."""
        item = self._lent(tag)
        item["due"] = due
        return f"{item['name']} is due on {due}."

    def flag_condition(self, tag: str, broken: bool) -> str:
        """Mark a tool as broken, or as working again."""
        item = self._item(tag)
        item["broken"] = broken
        return f"{item['name']} is marked {'broken' if broken else 'working'}."

    def reshelve(self, tag: str, shelf: str) -> str:
        """Give a tool a different home shelf."""
        item = self._item(tag)
        item["shelf"] = shelf.upper()
        return f"{item['name']} now lives on {item['shelf']}."

    def accept_donation(self, name: str, shelf: str, deposit: int) -> str:
        """Add a tool to the catalogue. The deposit is in whole dollars."""
        tag = f"gift-{len(self.items) + 1}"
        self.items[tag] = dict(zip(HEADINGS, (name, shelf.upper(), deposit, None, None, False), strict=True))
        return f"{name} added with the tag {tag}."

    def enrol_member(self, name: str, email: str) -> str:
        """Sign up somebody who is not yet a member."""
        if email in self.members:
            raise LendingError(f"{email} is already enrolled.")
        self.members[email] = {"name": name, "owes": 0}
        return f"{name} is enrolled."

    def settle_fees(self, member_email: str) -> str:
        """Record that a member has paid everything they owe."""
        member = self._member(member_email)
        paid, member["owes"] = member["owes"], 0
        return f"{member['name']} paid ${paid}."
