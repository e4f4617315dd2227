"""A small box of flashcards for spaced repetition (model-written)."""

from typing import Any, Literal

Deck = Literal["spanish", "chemistry", "geography"]

CARDS = [
    (201, "la llave", "key", "spanish", "2025-01-27", 1, False),
    (202, "Symbol for tungsten", "W", "chemistry", "2025-01-29", 4, False),
    (203, "Capital of Australia", "Sydney", "geography", "2025-01-27", 2, False),
    (204, "el puente", "bridge", "spanish", "2025-02-10", 0, False),
    (205, "Avogadro's number", "6.022e23", "chemistry", "2025-02-03", 3, True),
    (206, "Longest river in Asia", "Yangtze", "geography", "2025-01-30", 1, False),
    (207, "el banco", "bank", "spanish", "2025-01-28", 0, False),
    (208, "pH of pure water", "7", "chemistry", "2025-03-01", 0, False),
    (209, "madrugar", "to get up early", "spanish", "2025-01-26", 9, False),
    (210, "Capital of Mongolia", "Ulaanbaatar", "geography", "2025-02-05", 6, True),
    (211, "el banco del parque", "park bench", "spanish", "2025-02-01", 2, False),
    (212, "Symbol for tin", "Sn", "chemistry", "2025-01-31", 5, False),
    (213, "Deepest lake", "Baikal", "geography", "2025-02-14", 0, False),
    (214, "la zanahoria", "carrot", "spanish", "2025-02-07", 3, True),
]
KEYS = ("id", "front", "back", "deck", "due", "misses", "suspended")


class Flashcards:
    def __init__(self) -> None:
        self.cards: dict[int, dict[str, Any]] = {c[0]: dict(zip(KEYS, c, strict=True)) for c in CARDS}
        self.reviews: list[tuple[int, bool]] = []

    def _change(self, card_id: int, **fields: Any) -> dict[str, Any]:
        if card_id not in self.cards:
            return {"error": f"card {card_id} does not exist"}
        self.cards[card_id].update({k: v for k, v in fields.items() if v is not None})
        return {"ok": True}

    def create_card(self, front: str, back: str, deck: Deck) -> dict[str, Any]:
        """Make a card."""
        new = max(self.cards, default=200) + 1
        self.cards[new] = dict(zip(KEYS, (new, front, back, deck, None, 0, False), strict=True))
        return {"card_id": new}

    def edit_card(
        self, card_id: int, front: str | None = None, back: str | None = None, deck: Deck | None = None
    ) -> dict[str, Any]:
        """Change only the fields given."""
        return self._change(card_id, front=front, back=back, deck=deck)

    def find_cards(self, word: str) -> list[dict[str, Any]]:
        """Search fronts and backs."""
        return [
            {k: c[k] for k in KEYS[:3]}
            for c in self.cards.values()
            if word.lower() in f"{c['front']} {c['back']}".lower()
        ]

    def list_cards(
        self, deck: Deck | None = None, suspended: bool | None = None, min_misses: int = 0
    ) -> dict[int, dict[str, Any]]:
        """Cards by id, with optional filters."""
        return {
            i: {"front": c["front"], "misses": c["misses"]}
            for i, c in self.cards.items()
            if deck in (None, c["deck"]) and suspended in (None, c["suspended"]) and c["misses"] >= min_misses
        }

    def get_card(self, card_id: int) -> dict[str, Any]:
        """Fetch a whole card."""
        return dict(self.cards.get(card_id, {"error": f"card {card_id} does not exist"}))

    def record_answer(self, card_id: int, correct: bool) -> dict[str, Any]:
        """Log a right or wrong answer."""
        card = self.get_card(card_id)
        if "error" in card:
            return card
        if card["suspended"]:
            return {"error": "card is suspended; resume it to log answers"}
        self.reviews.append((card_id, correct))
        return self._change(card_id, misses=card["misses"] + (not correct))

    def set_due(self, card_id: int, due: str) -> dict[str, Any]:
        """Set the next review date, as YYYY-MM-DD."""
        return self._change(card_id, due=due)

    def suspend_card(self, card_id: int) -> dict[str, Any]:
        """Pause reviews of a card."""
        return self._change(card_id, suspended=True)

    def resume_card(self, card_id: int) -> dict[str, Any]:
        """Bring back a suspended card."""
        return self._change(card_id, suspended=False)

    def delete_card(self, card_id: int) -> dict[str, Any]:
        """Throw a card away."""
        if self.cards.pop(card_id, None) is None:
            return {"error": f"card {card_id} does not exist"}
        return {"ok": True}
