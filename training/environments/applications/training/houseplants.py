"""Notes on where each houseplant lives and when it was watered (model-written)."""

from typing import Any, Literal

Room = Literal["kitchen", "lounge", "bedroom", "bathroom", "study"]
Health = Literal["good", "wilting", "pests"]

# species, room, health, pot width in cm, days between waterings, days since the last one
PLANTS = [
    ("monstera", "lounge", "good", 30, 7, 8),
    ("basil", "kitchen", "wilting", 12, 2, 4),
    ("snake plant", "bedroom", "good", 20, 21, 10),
    ("golden pothos", "bathroom", "good", 15, 7, 3),
    ("fiddle leaf fig", "lounge", "pests", 35, 10, 5),
    ("moth orchid", "study", "good", 11, 9, 6),
    ("Boston fern", "bathroom", "wilting", 18, 4, 2),
    ("aloe vera", "kitchen", "good", 14, 18, 12),
    ("golden pothos", "study", "good", 13, 7, 9),
    ("peace lily", "bedroom", "good", 19, 5, 1),
    ("bunny ear cactus", "study", "good", 8, 30, 25),
    ("spider plant", "lounge", "good", 16, 8, 7),
]


class Plants:
    def __init__(self) -> None:
        keys = ("species", "room", "health", "pot_cm", "water_every", "days_dry")
        self.plants: dict[int, dict[str, Any]] = {
            n: dict(zip(keys, p, strict=True)) for n, p in enumerate(PLANTS, 1)
        }
        self.feeds: list[tuple[int, str]] = []

    def _plant(self, plant_id: int) -> dict[str, Any]:
        if plant_id not in self.plants:
            raise LookupError(f"plant {plant_id} not found, try list_plants")
        return self.plants[plant_id]

    def water(self, plant_ids: list[int]) -> str:
        """Log that these plants were just watered."""
        for plant in [self._plant(n) for n in plant_ids]:
            plant["days_dry"] = 0
        return "logged"

    def list_plants(self, room: Room | None = None, health: Health | None = None, due: bool = False) -> str:
        """List the plants, or only those in a room, in some health or due for water."""
        lines = [
            f"#{n} {p['species']}, {p['room']}, {p['pot_cm']} cm pot, dry {p['days_dry']}d"
            for n, p in self.plants.items()
            if room in (None, p["room"])
            and health in (None, p["health"])
            and (not due or p["days_dry"] >= p["water_every"])
        ]
        return "\n".join(lines) or "no plants match"

    def plant_info(self, plant_id: int) -> dict[str, Any]:
        """Full record of a plant."""
        return dict(self._plant(plant_id))

    def set_room(self, plant_id: int, room: Room) -> str:
        """Move a plant."""
        self._plant(plant_id)["room"] = room
        return "saved"

    def set_health(self, plant_id: int, health: Health) -> str:
        """Note how a plant is doing."""
        self._plant(plant_id)["health"] = health
        return "saved"

    def set_interval(self, plant_id: int, days: int) -> str:
        """Set how often it needs water (1-60 days)."""
        if not 1 <= days <= 60:
            raise ValueError("days must be 1-60")
        self._plant(plant_id)["water_every"] = days
        return "saved"

    def repot(self, plant_id: int, pot_cm: int) -> str:
        """Record a new pot size."""
        self._plant(plant_id)["pot_cm"] = pot_cm
        return "saved"

    def plan_feed(self, plant_id: int, date: str) -> str:
        """Schedule fertiliser for a yyyy-mm-dd date."""
        if self._plant(plant_id)["health"] == "wilting":
            raise ValueError("wilting plants must not be fed")
        self.feeds.append((plant_id, date))
        return "planned"

    def new_plant(self, species: str, room: Room, pot_cm: int = 12, water_every: int = 7) -> str:
        """Start tracking a plant."""
        n = max(self.plants, default=0) + 1
        care = {"pot_cm": pot_cm, "water_every": water_every, "days_dry": 0}
        self.plants[n] = {"species": species, "room": room, "health": "good", **care}
        return f"plant #{n}"

    def drop_plant(self, plant_id: int) -> str:
        """Stop tracking a plant that died or was given away."""
        self._plant(plant_id)
        del self.plants[plant_id]
        return "dropped"
