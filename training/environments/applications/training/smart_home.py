"""Controls for the devices of one house, by name and room (model-written)."""

from datetime import datetime
from typing import Any

# fmt: off
DEVICES: list[tuple[str, str, str, bool, str, dict[str, Any]]] = [
    ("ceiling light", "kitchen", "light", True, "Hue", {"brightness": 100, "color": "white"}),
    ("counter strip", "kitchen", "light", False, "Govee", {"brightness": 60, "color": "white"}),
    ("coffee maker", "kitchen", "plug", False, "Tapo", {"watts": 900}),
    ("radio", "kitchen", "speaker", True, "Sonos", {"volume": 25}),
    ("floor lamp", "lounge", "light", True, "Ikea", {"brightness": 70, "color": "amber"}),
    ("ceiling light", "lounge", "light", False, "Hue", {"brightness": 80, "color": "white"}),
    ("soundbar", "lounge", "speaker", True, "Bose", {"volume": 45}),
    ("radiator", "lounge", "heater", True, "Tado", {"target": 20.0, "measured": 19.5}),
    ("aquarium pump", "lounge", "plug", True, "Tapo", {"watts": 12}),
    ("reading lamp", "bedroom", "light", False, "Hue", {"brightness": 40, "color": "amber"}),
    ("electric blanket", "bedroom", "plug", True, "Meross", {"watts": 80}),
    ("radiator", "bedroom", "heater", True, "Tado", {"target": 17.0, "measured": 18.5}),
    ("moon lamp", "nursery", "light", True, "Govee", {"brightness": 15, "color": "blue"}),
    ("radiator", "nursery", "heater", True, "Tado", {"target": 18.0, "measured": 16.5}),
    ("desk lamp", "study", "light", True, "Lifx", {"brightness": 90, "color": "white"}),
    ("printer", "study", "plug", True, "Meross", {"watts": 30}),
    ("front door", "hall", "lock", True, "Yale", {"locked": True, "battery": 64}),
    ("side door", "garage", "lock", True, "Nuki", {"locked": False, "battery": 11}),
    ("dehumidifier", "garage", "plug", False, "Tapo", {"watts": 240}),
]
# fmt: on


class House:
    def __init__(self) -> None:
        self.things: list[dict[str, Any]] = [
            {"name": name, "room": room, "kind": kind, "on": on, "brand": brand, **extra}
            for name, room, kind, on, brand, extra in DEVICES
        ]
        self.timers: dict[str, str] = {}

    def _one(self, name: str, room: str | None, kind: str | None = None) -> dict[str, Any]:
        found = [d for d in self.devices(room, kind) if d["name"] == name.lower()]
        if not found:
            raise LookupError(f"no {kind or 'device'} called {name!r} in the {room or 'house'}")
        if len(found) > 1:
            raise LookupError(f"more than one {name}: {', '.join(d['room'] for d in found)}")
        return self.things[self.things.index(found[0])]

    def _set(self, device: dict[str, Any], **values: Any) -> str:
        given = {key: value for key, value in values.items() if value is not None}
        device.update(given)
        return f"{device['room']} {device['name']}: " + ", ".join(f"{k}={v}" for k, v in given.items())

    def devices(self, room: str | None = None, kind: str | None = None) -> list[dict[str, Any]]:
        """The devices, optionally of one room or kind (light, plug, speaker, heater, lock)."""
        return [
            dict(d)
            for d in self.things
            if (not room or d["room"] == room.lower()) and (not kind or d["kind"] == kind.lower())
        ]

    def state(self, name: str, room: str | None = None) -> dict[str, Any]:
        """One device's readings. Here and elsewhere, room is needed only when the name is shared."""
        return dict(self._one(name, room))

    def power(self, name: str, on: bool, room: str | None = None) -> str:
        """Switch a device on or off."""
        device = self._one(name, room)
        if device["kind"] == "lock":
            raise ValueError("locks cannot be switched")
        return self._set(device, on=on)

    def light(
        self, name: str, room: str | None = None, brightness: int | None = None, color: str | None = None
    ) -> str:
        """Switch a light on, optionally with a brightness (1-100) or color. The rest stays as it was."""
        if brightness is not None and not 1 <= brightness <= 100:
            raise ValueError("brightness is 1-100")
        device = self._one(name, room, "light")
        return self._set(device, on=True, brightness=brightness, color=color.lower() if color else None)

    def volume(self, name: str, level: int, room: str | None = None) -> str:
        """Set a speaker's volume, 0-100."""
        if not 0 <= level <= 100:
            raise ValueError("level is 0-100")
        return self._set(self._one(name, room, "speaker"), volume=level)

    def temperature(self, room: str) -> str:
        """How warm a room is now, and its target."""
        heater = self._one("radiator", room)
        return f"{heater['measured']} C, target {heater['target']} C"

    def heat(self, room: str, celsius: float) -> str:
        """Set the target of a room's radiator, 5-28."""
        if not 5 <= celsius <= 28:
            raise ValueError("celsius is 5-28")
        return self._set(self._one("radiator", room), target=float(celsius))

    def lock(self, name: str, locked: bool = True, room: str | None = None) -> str:
        """Lock a door, or unlock it with locked=false."""
        return self._set(self._one(name, room, "lock"), locked=locked)

    def pair(self, name: str, room: str, brand: str | None = None) -> str:
        """Add a new smart plug, named after what is plugged into it."""
        name, room = name.lower(), room.lower()
        if any(d["name"] == name for d in self.devices(room)):
            raise ValueError(f"the {room} already has a {name}")
        maker = brand.title() if brand else None
        self.things.append({"name": name, "room": room, "kind": "plug", "on": False, "brand": maker})
        return f"paired {name} in the {room}"

    def wake_at(self, name: str, when: str, room: str | None = None) -> str:
        """Have a device come on once, at YYYY-MM-DD HH:MM."""
        device = self._one(name, room)
        key = f"{device['room']} {device['name']}"
        self.timers[key] = datetime.fromisoformat(when).strftime("%Y-%m-%d %H:%M")
        return f"{key} comes on at {self.timers[key]}"
