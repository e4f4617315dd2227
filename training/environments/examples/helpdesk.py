"""A help desk. The model reads a company's tickets, picks the one that the request describes, and acts on it.

The request never quotes the ticket's subject, so the model must match the two by their meaning.
"""

# ruff: noqa: SIM905
import random
from typing import Any, Literal


class Helpdesk:
    def reset(self, **task: Any) -> None:
        self._task = task
        self._updates: set[tuple[int, str]] = set()  # each status that a ticket has been given

    def search_tickets(self, company: str) -> str:
        """Show a company's open tickets.

        Args:
            company: The company's name.
        """
        if self._task["company"].lower() not in company.lower():
            raise ValueError("unknown company")
        return "; ".join(f"#{ticket['number']} {ticket['subject']}" for ticket in self._task["tickets"])

    def close_ticket(self, number: int) -> str:
        """Close a solved ticket.

        Args:
            number: The ticket number.
        """
        return self._set_status(number, "closed")

    def assign_ticket(self, number: int, team: Literal["field", "remote", "vendor"]) -> str:
        """Hand a ticket to a team.

        Args:
            number: The ticket number.
            team: Who takes it.
        """
        return self._set_status(number, f"with the {team} team")

    def get_reward(self) -> float:
        """1.0 if the right ticket has been given the right status, and nothing else was done."""
        wanted = {(self._task["target"], self._wanted_status())}
        self._wrong_writes = [f"#{number} is {status}" for number, status in sorted(self._updates - wanted)]
        return float(self._updates == wanted)

    def _set_status(self, number: int, status: str) -> str:
        if number not in [ticket["number"] for ticket in self._task["tickets"]]:
            raise ValueError("unknown ticket")
        self._updates.add((number, status))
        return f"Ticket {number} is now {status}."

    def _wanted_status(self) -> str:
        return f"with the {self._task['team']} team" if self._task["team"] else "closed"

    def _wanted_call(self) -> dict[str, Any]:
        number, team = self._task["target"], self._task["team"]
        if team:
            return {"name": "assign_ticket", "arguments": {"number": number, "team": team}}
        return {"name": "close_ticket", "arguments": {"number": number}}

    def _confirms(self, calls: list[dict[str, Any]], messages: list[dict[str, Any]]) -> bool:
        """When the model asks, the user agrees to the change that they wanted and to no other."""
        return all(call["name"] == "search_tickets" or call == self._wanted_call() for call in calls)

    def _reference_policy(self, messages: list[dict[str, Any]]) -> dict[str, Any] | str:
        """The right next turn, judged by the results that the model has seen so far."""
        results = [str(message["content"]) for message in messages if message["role"] == "tool"]
        number = self._task["target"]
        confirmation = f"Ticket {number} is now {self._wanted_status()}."
        if any(confirmation in result for result in results):
            return confirmation
        if not any(f"#{number}" in result for result in results):
            return {"name": "search_tickets", "arguments": {"company": self._task["company"]}}
        return self._wanted_call()


COMPANIES = (
    "Brightwell Norvik Calder Ostwick Pinegate Quillon Redfern Solmere Tarnhill Umberlee Veltro Wexford "
    "Yarrow Zenara Ashgrove Belmora Corvane Dunmore Elstow Fairlane Glenrock Halcyon Ironvale Juniper"
).split()
PROBLEMS = {  # a ticket's subject, and how a request refers to it
    "Printer jams on every page": "printing",
    "Cannot reset password": "login",
    "Wi-Fi drops upstairs": "wireless network",
    "Invoice sent twice": "billing",
    "Monitor flickers": "screen",
    "Mailbox is full": "email",
    "Laptop will not charge": "laptop battery",
    "Desk phone has no dial tone": "telephone",
    "Nightly backup failed": "backup",
    "Webcam shows no picture": "camera",
    "Badge does not open the door": "door access",
    "Keys stick on keyboard": "keyboard",
    "Meetings vanish from calendar": "calendar",
    "Home page loads slowly": "slow website",
    "Speakers make no sound": "audio",
    "Virus warning keeps appearing": "antivirus",
}
CLOSINGS = [
    "The {problem} problem at {company} is fixed, so close it.",
    "{company} says their {problem} issue is solved. Close the ticket.",
    "Close {company}'s {problem} ticket.",
    "We sorted out the {problem} trouble for {company}. That one can be closed.",
]
ASSIGNMENTS = [
    "Give the {problem} problem at {company} to the {team} team.",
    "{company} called again about their {problem} issue. Let the {team} team take it.",
    "Assign {company}'s {problem} ticket to {team}.",
    "The {team} team should handle the {problem} trouble that {company} reported.",
]


def make_tasks(split: str, count: int = 100) -> list[dict[str, Any]]:
    """Seeded tasks. "train" and "test" draw on different companies, problems and ticket numbers."""
    rng, half = random.Random(f"helpdesk {split}"), ["train", "test"].index(split)
    tasks = []
    for _ in range(count):
        subjects = rng.sample(list(PROBLEMS)[half::2], rng.randint(3, 6))
        numbers = rng.sample(range(10_000 + half, 100_000, 3), len(subjects))
        tickets = [{"number": n, "subject": subject} for n, subject in zip(numbers, subjects, strict=True)]
        company, at = rng.choice(COMPANIES[half::2]), rng.randrange(len(tickets))
        team = rng.choice(["field", "remote", "vendor"]) if rng.random() < 0.5 else ""
        wording = rng.choice(ASSIGNMENTS if team else CLOSINGS)
        query = wording.format(company=company, problem=PROBLEMS[subjects[at]], team=team)
        state = {"company": company, "tickets": tickets, "team": team, "target": numbers[at]}
        tasks.append({"query": query, "category": "assign" if team else "close", **state})
    return tasks
