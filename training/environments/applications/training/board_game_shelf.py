"""A board game collection, with ratings, plays and loans to friends (model-written)."""

from typing import Any, Literal

Kind = Literal["strategy", "party", "coop", "family"]

# id, name, kind, fewest and most players, minutes, rating, plays, borrower
GAMES = [
    (1, "Catan", "strategy", 3, 4, 90, 6, 22, None),
    (2, "Codenames", "party", 4, 8, 15, 8, 35, "Dev"),
    (3, "Pandemic", "coop", 2, 4, 45, 7, 14, None),
    (4, "Ticket to Ride: Europe", "family", 2, 5, 60, 8, 19, None),
    (5, "Wingspan", "strategy", 1, 5, 70, 9, 11, "Hana"),
    (6, "Azul", "family", 2, 4, 40, 8, 27, None),
    (7, "Spirit Island", "coop", 1, 4, 120, 10, 8, None),
    (8, "Just One", "party", 3, 7, 20, 7, 16, None),
    (9, "Twilight Imperium", "strategy", 3, 6, 480, None, 0, None),
    (10, "Carcassonne", "family", 2, 5, 35, 7, 30, "Dev"),
    (11, "The Crew", "coop", 3, 5, 25, 9, 41, "Olu"),
    (12, "Monopoly", "family", 2, 8, 180, 2, 3, None),
    (13, "Ticket to Ride: Nordic", "family", 2, 3, 50, 6, 4, None),
    (14, "Wavelength", "party", 2, 12, 30, 5, 6, None),
    (15, "Brass: Birmingham", "strategy", 2, 4, 150, 9, 5, None),
    (16, "Forbidden Desert", "coop", 2, 5, 45, 4, 2, None),
]
FIELDS = ("id", "name", "kind", "min_players", "max_players", "minutes", "rating", "plays", "lent_to")


class Shelf:
    def __init__(self) -> None:
        self.games: dict[int, dict[str, Any]] = {g[0]: dict(zip(FIELDS, g, strict=True)) for g in GAMES}
        self.nights: list[tuple[str, int]] = []

    def _game(self, game_id: int) -> dict[str, Any]:
        if game_id not in self.games:
            raise LookupError(f"game {game_id} isn't in the collection")
        return self.games[game_id]

    def game_lend(self, game_id: int, friend: str) -> str:
        """Lend a game out."""
        game = self._game(game_id)
        if game["lent_to"]:
            raise ValueError(f"{game['lent_to']} still has {game['name']}")
        game["lent_to"] = friend
        return f"{game['name']} lent to {friend}"

    def game_return(self, game_id: int) -> str:
        """A lent game came back."""
        game = self._game(game_id)
        if not game["lent_to"]:
            raise ValueError(f"{game['name']} isn't lent out")
        game["lent_to"] = None
        return f"{game['name']} is back"

    def game_rate(self, game_id: int, rating: int) -> str:
        """Rate a game from 1 to 10."""
        game = self._game(game_id)
        if not 1 <= rating <= 10:
            raise ValueError("ratings go from 1 to 10")
        game["rating"] = rating
        return f"{game['name']}: {rating}/10"

    def game_played(self, game_id: int, times: int = 1) -> str:
        """Add to a game's play count."""
        game = self._game(game_id)
        game["plays"] += times
        return f"{game['name']} play count: {game['plays']}"

    def game_list(
        self,
        kind: Kind | None = None,
        players: int | None = None,
        max_minutes: int | None = None,
        lent_to: str | None = None,
    ) -> dict[str, Any]:
        """The collection, narrowed by any filters given."""
        games = [
            {k: g[k] for k in ("id", "name", "minutes", "rating", "plays", "lent_to")}
            for g in self.games.values()
            if kind in (None, g["kind"])
            and (players is None or g["min_players"] <= players <= g["max_players"])
            and (max_minutes is None or g["minutes"] <= max_minutes)
            and (lent_to is None or lent_to.lower() == (g["lent_to"] or "").lower())
        ]
        return {"games": games, "count": len(games)}

    def game_info(self, game_id: int) -> dict[str, Any]:
        """One game's details."""
        return dict(self._game(game_id))

    def game_add(self, name: str, kind: Kind, min_players: int, max_players: int, minutes: int) -> str:
        """Put a new game on the shelf."""
        new = max(self.games, default=0) + 1
        row = (new, name, kind, min_players, max_players, minutes, None, 0, None)
        self.games[new] = dict(zip(FIELDS, row, strict=True))
        return f"added as game {new}"

    def game_remove(self, game_id: int) -> str:
        """Take a game out of the collection for good."""
        name = self._game(game_id)["name"]
        del self.games[game_id]
        return f"{name} removed"

    def night_plan(self, game_id: int, day: str) -> str:
        """Pick a game for a game night on a day like 2024-01-31."""
        name = self._game(game_id)["name"]
        self.nights.append((day, game_id))
        return f"{name} on {day}"
