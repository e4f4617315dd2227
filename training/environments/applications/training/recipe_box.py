"""A family's recipe cards, dinner plan and grocery list (model-written)."""

from datetime import date
from typing import Any

# fmt: off
CARDS = [
    ("nans-stew", "Nan's Sunday Stew", "main", 150, 6, 5, "beef, carrots, barley"),
    ("red-dal", "Weeknight Dal", "main", 30, 4, 4, "lentils, tomatoes, cumin"),
    ("green-curry", "Thai Green Curry", "main", 35, 4, 4, "chicken, coconut milk, basil"),
    ("chana", "Chickpea Curry", "main", 40, 4, 3, "chickpeas, onions, ginger"),
    ("fish-pie", "Friday Fish Pie", "main", 70, 5, 3, "haddock, potatoes, milk"),
    ("risotto-2", "Mushroom Risotto", "main", 45, 3, 4, "rice, mushrooms, parmesan"),
    ("liver", "Liver and Onions", "main", 25, 2, 1, "liver, onions, flour"),
    ("shakshuka", "Shakshuka", "breakfast", 25, 2, 5, "eggs, tomatoes, peppers"),
    ("dads-pancakes", "Dad's Pancakes", "breakfast", 20, 4, 4, "flour, eggs, buttermilk"),
    ("oats", "Overnight Oats", "breakfast", 5, 1, 2, "oats, yoghurt, honey"),
    ("orange-soup", "Autumn Soup", "soup", 50, 6, 4, "pumpkin, sage, cream"),
    ("pea-mint", "Pea and Mint Soup", "soup", 15, 4, 3, "peas, mint, stock"),
    ("slaw", "Picnic Slaw", "side", 10, 8, 3, "cabbage, carrots, mayonnaise"),
    ("aspic", "Party Aspic", "side", 240, 10, 1, "gelatine, ham, peas"),
    ("crumble", "Garden Crumble", "pudding", 55, 6, 5, "rhubarb, flour, butter"),
    ("brownies-v3", "Bake Sale Brownies", "pudding", 40, 12, 4, "chocolate, eggs, walnuts"),
    ("posset", "Lemon Posset", "pudding", 15, 4, 3, "lemons, cream, sugar"),
]
# fmt: on


class RecipeBox:
    def __init__(self) -> None:
        self.cards: dict[str, dict[str, Any]] = {
            slug: {
                "title": title,
                "course": course,
                "minutes": minutes,
                "serves": serves,
                "stars": stars,
                "ingredients": ingredients.split(", "),
                "note": "",
            }
            for slug, title, course, minutes, serves, stars, ingredients in CARDS
        }
        self.dinners = {"2026-02-13": "fish-pie", "2026-02-15": "nans-stew"}
        self.groceries = ["butter", "coffee"]

    def _card(self, slug: str) -> dict[str, Any]:
        if slug not in self.cards:
            raise KeyError(slug)
        return self.cards[slug]

    def flip_through(self) -> dict[str, Any]:
        """Every card's title, course and stars, by slug."""
        return {s: {k: c[k] for k in ("title", "course", "stars")} for s, c in self.cards.items()}

    def rummage_for(self, word: str) -> dict[str, Any]:
        """Cards with this in their title, course or ingredients, by slug."""
        return {
            slug: dict(c)
            for slug, c in self.cards.items()
            if word.lower() in " ".join([c["title"], c["course"], *c["ingredients"]]).lower()
        }

    def pull_card(self, slug: str) -> dict[str, Any]:
        """Read a card."""
        return dict(self._card(slug))

    def write_card(self, title: str, ingredients: list[str], minutes: int | None = None) -> str:
        """A new recipe."""
        slug = "-".join(title.lower().split())
        if not slug or slug in self.cards:
            raise ValueError("Choose another title.")
        self.cards[slug] = {
            "title": title,
            "course": "unsorted",
            "minutes": minutes,
            "serves": None,
            "stars": None,
            "ingredients": sorted(item.lower() for item in ingredients),
            "note": "",
        }
        return f"Filed as {slug}."

    def throw_out(self, slug: str) -> str:
        """Remove a card for good."""
        title = self._card(slug)["title"]
        del self.cards[slug]
        self.dinners = {day: planned for day, planned in self.dinners.items() if planned != slug}
        return f"{title} is gone."

    def verdict(self, slug: str, stars: int) -> str:
        """Rate a recipe, 1 to 5."""
        if not 1 <= stars <= 5:
            raise ValueError("Stars go from 1 to 5.")
        self._card(slug)["stars"] = stars
        return f"{self.cards[slug]['title']} has {stars} stars."

    def margin_note(self, slug: str, note: str) -> str:
        """Replace the note on a card."""
        self._card(slug)["note"] = note
        return f"Noted on {self.cards[slug]['title']}."

    def whats_for_dinner(self) -> dict[str, Any]:
        """The plan, by date."""
        return {day: {"slug": s, "title": self.cards[s]["title"]} for day, s in sorted(self.dinners.items())}

    def pencil_in(self, slug: str, day: str) -> str:
        """Plan a dinner. Days are YYYY-MM-DD."""
        title = self._card(slug)["title"]
        self.dinners[date.fromisoformat(day).isoformat()] = slug
        return f"{title} on {day}."

    def rub_out(self, day: str) -> str:
        """Unplan a day's dinner."""
        return f"{self.cards[self.dinners.pop(day)]['title']} is off the plan."

    def shop_for(self, slug: str) -> str:
        """Put a recipe's ingredients on the grocery list."""
        ingredients = self._card(slug)["ingredients"]
        self.groceries = sorted({*self.groceries, *ingredients})
        return f"Added {', '.join(ingredients)}."

    def shopping_list(self) -> list[str]:
        """The groceries to buy."""
        return list(self.groceries)
