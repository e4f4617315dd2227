"""A library desk. The model finds a loan by its author or title, and renews or returns it."""

# ruff: noqa: SIM905
import random
from typing import Any


class Library:
    def reset(self, **task: Any) -> None:
        self._task = task
        self._changes: set[tuple[str, str]] = set()

    def list_loans(self, member: str) -> list[dict[str, str]]:
        """List the books that a member has on loan.

        Args:
            member: The member's full name.
        """
        if member.strip().lower() != self._task["member"].lower():
            raise ValueError("no member has that name")
        return self._task["loans"]

    def renew_loan(self, loan_id: str) -> str:
        """Extend a loan by three weeks.

        Args:
            loan_id: The loan's id.
        """
        return self._change("renewed", loan_id)

    def return_loan(self, loan_id: str) -> str:
        """Record that a book came back.

        Args:
            loan_id: The loan's id.
        """
        return self._change("returned", loan_id)

    def get_reward(self) -> float:
        """1.0 if the requested change was made, and no other."""
        wanted = {(self._task["change"], self._task["target"])}
        self._wrong_writes = [f"{loan_id} {change}" for change, loan_id in sorted(self._changes - wanted)]
        return float(self._changes == wanted)

    def _change(self, change: str, loan_id: str) -> str:
        if all(loan["id"] != loan_id for loan in self._task["loans"]):
            raise ValueError("no loan has that id")
        self._changes.add((change, loan_id))
        return f"{loan_id} {change}"

    def _wanted_call(self) -> dict[str, Any]:
        tool = "renew_loan" if self._task["change"] == "renewed" else "return_loan"
        return {"name": tool, "arguments": {"loan_id": self._task["target"]}}

    def _confirms(self, calls: list[dict[str, Any]], messages: list[dict[str, Any]]) -> bool:
        """When the model asks, the user agrees to the change that they wanted and to no other."""
        return all(call["name"] == "list_loans" or call == self._wanted_call() for call in calls)

    def _reference_policy(self, messages: list[dict[str, Any]]) -> dict[str, Any] | str:
        """The right next turn, judged by the results that the model has seen so far."""
        seen = " ".join(str(message["content"]) for message in messages if message["role"] == "tool")
        change, target = self._task["change"], self._task["target"]
        if target not in seen:
            return {"name": "list_loans", "arguments": {"member": self._task["member"]}}
        if f"{target} {change}" not in seen:
            return self._wanted_call()
        return f"Loan {target} has been {change}."


FIRST_NAMES = "Ada Bruno Chloe Dev Elif Farid Greta Hugo Imani Jonas Keiko Luis Mara Nils Olga Pavel".split()
LAST_NAMES = (
    "Moss Adler Quinn Rossi Silva Tran Ueda Vance Weber Young Zhou Baker Costa Dunn Frost Gill".split()
)
AUTHORS = (
    "Okafor Lindqvist Marlowe Haddad Brennan Kowalski Navarro Whitlock Sato Delacroix Pryce Ivanova "
    "Thorne Mehta Galloway Fontaine Osei Larkin Varga Castellan"
).split()
ADJECTIVES = "Silent Broken Golden Hidden Last Northern Burning Paper Distant Hollow Winter Crooked".split()
NOUNS = "Harbour Orchard Mirror Kingdom Lantern River Garden Bridge Island Letter Tower Voyage".split()
REQUESTS = {
    "renewed": [
        "{member} would like to renew {book}.",
        "This is {member}. I need more time with {book}.",
        "Please extend {book} for {member}.",
        "Can {member} keep {book} a bit longer? Renew it.",
    ],
    "returned": [
        "{member} has brought back {book}.",
        "This is {member}. I am returning {book}.",
        "Mark {book} as returned for {member}.",
        "We found {book} in the drop box. {member} had it out, so check it back in.",
    ],
}
BOOKS = ["the book by {author}", "the {author} novel", "the one that {author} wrote", '"{title}"']


def make_tasks(split: str, count: int = 100) -> list[dict[str, Any]]:
    """Seeded tasks. "train" and "test" draw on different names, titles and ids."""
    rng, half = random.Random(f"library {split}"), ["train", "test"].index(split)
    titles = [f"The {adjective} {noun}" for adjective in ADJECTIVES[half::2] for noun in NOUNS[half::2]]
    tasks = []
    for _ in range(count):
        size = rng.randint(3, 6)
        numbers = rng.sample(range(1000 + half, 10_000, 3), size)
        books = zip(numbers, rng.sample(titles, size), rng.sample(AUTHORS[half::2], size), strict=True)
        loans = [{"id": f"LN-{number}", "title": title, "author": author} for number, title, author in books]
        member = f"{rng.choice(FIRST_NAMES[half::2])} {rng.choice(LAST_NAMES[half::2])}"
        loan, change = rng.choice(loans), rng.choice(list(REQUESTS))
        query = rng.choice(REQUESTS[change]).format(member=member, book=rng.choice(BOOKS).format(**loan))
        state = {"member": member, "loans": loans, "change": change, "target": loan["id"]}
        tasks.append({"query": query, "category": change, **state})
    return tasks
