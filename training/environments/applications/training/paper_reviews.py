"""A programme chair's view of a conference's submissions and reviewers (model-written)."""

from typing import Any, Literal

Track = Literal["systems", "theory", "vision"]
# fmt: off
PAPERS = [
    (104, "Do Not Trust the Cache", "Ibarra", "systems", 4.3, "pending", ["mei@uni.example"]),
    (109, "Sparse Graph Colouring", "Novak", "theory", 3.8, "pending", ["olu@lab.example"]),
    (112, "Sparse Graph Colouring", "Haddad", "theory", 2.1, "pending", ["olu@lab.example"]),
    (118, "Reject Early, Reject Often", "Kimura", "vision", 4.6, "pending", ["jb@tech.example"]),
    (123, "Accept No Substitutes", "Novak", "systems", 1.9, "pending", ["mei@uni.example"]),
    (127, "Depth from Shadows I", "Petrov", "vision", 4.0, "accept", ["jb@tech.example"]),
    (128, "Depth from Shadows II", "Petrov", "vision", 3.1, "pending", []),
    (135, "Never Delete Anything", "Lindqvist", "systems", 3.5, "pending", ["olu@lab.example"]),
    (141, "Federated Scheduling", "Ibarra", "systems", 2.8, "pending", []),
    (146, "Federated Scheduling", "Ibarra", "theory", 3.3, "pending", ["jk@inst.example"]),
    (150, "Stop Tuning Your Optimiser", "Achebe", "theory", 2.4, "reject", ["mei@uni.example"]),
    (157, "Counting Birds by Drone", "Haddad", "vision", 3.9, "pending", []),
]
# fmt: on
COLUMNS = ("title", "author", "track", "score", "decision")


class Programme:
    def __init__(self) -> None:
        self.papers: dict[int, dict[str, Any]] = {
            row[0]: dict(zip(COLUMNS, row[1:6], strict=True), reviewers=list(row[6])) for row in PAPERS
        }
        self.people = {
            "mei@uni.example": "Mei Zhou",
            "olu@lab.example": "Olu Bankole",
            "jb@tech.example": "Jan Berger",
            "jk@inst.example": "Jan Kowal",
        }
        self.outbox: list[tuple[int, str]] = []

    def _paper(self, number: int) -> dict[str, Any]:
        if number not in self.papers:
            raise LookupError(f"no submission {number}")
        return self.papers[number]

    def decide(self, number: int, decision: Literal["accept", "reject", "revise"]) -> str:
        """Record or change a decision."""
        self._paper(number)["decision"] = decision
        return f"#{number}: {decision}"

    def assign(self, number: int, reviewer: str) -> str:
        """Add a reviewer to a paper.

        :param reviewer: e-mail address
        """
        paper = self._paper(number)
        if reviewer not in self.people:
            raise LookupError(f"not on the committee; addresses are {', '.join(self.people)}")
        if reviewer in paper["reviewers"]:
            raise ValueError(f"{reviewer} already reviews #{number}")
        if sum(reviewer in p["reviewers"] for p in self.papers.values()) >= 3:
            raise ValueError(f"{reviewer} is at the limit of 3 papers")
        paper["reviewers"].append(reviewer)
        return f"#{number}: added {reviewer}"

    def unassign(self, number: int, reviewer: str) -> str:
        """Take a reviewer, by address, off a paper."""
        paper = self._paper(number)
        if reviewer not in paper["reviewers"]:
            raise ValueError(f"{reviewer} does not review #{number}")
        paper["reviewers"].remove(reviewer)
        return f"#{number}: removed {reviewer}"

    def committee(self) -> dict[str, str]:
        """Reviewers' addresses and names."""
        return dict(self.people)

    def lookup(self, query: str) -> dict[str, dict[str, Any]]:
        """Search by title, author or track.

        :returns: papers by number
        """
        return {
            str(number): {column: p[column] for column in COLUMNS}
            for number, p in self.papers.items()
            if query.lower() in f"{p['title']} {p['author']} {p['track']}".lower()
        }

    def paper(self, number: int) -> dict[str, Any]:
        """One submission and its reviewers."""
        paper = self._paper(number)
        return {**paper, "reviewers": list(paper["reviewers"])}

    def retrack(self, number: int, track: Track) -> str:
        """Move a paper to another track."""
        self._paper(number)["track"] = track
        return f"#{number}: {track}"

    def extend(self, number: int, deadline: str) -> str:
        """Set a paper's review deadline.

        :param deadline: YYYY-MM-DD
        """
        self._paper(number)["deadline"] = deadline
        return f"#{number}: reviews due {deadline}"

    def notify(self, number: int) -> str:
        """E-mail the decision to the author."""
        paper = self._paper(number)
        if paper["decision"] == "pending":
            raise ValueError(f"#{number} has no decision yet")
        self.outbox.append((number, paper["decision"]))
        return f"sent '{paper['decision']}' to {paper['author']}"

    def submit(self, title: str, author: str, track: Track) -> str:
        """Enter a late submission."""
        number = max(self.papers) + 1
        row = (title, author, track, None, "pending")
        self.papers[number] = dict(zip(COLUMNS, row, strict=True), reviewers=[])
        return f"entered as #{number}"
