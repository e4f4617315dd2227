class Lamps:
    def reset(self, wanted, **task):
        self._wanted, self._on = wanted, None

    def lamp(self, on: bool):
        """Switch the lamp."""
        self._on = on
        return "lit" if on else "dark"

    def get_reward(self):
        return float(self._on == self._wanted)

    def _reference_policy(self, messages):
        return {"name": "lamp", "arguments": {"on": self._wanted}} if self._on is None else "Voilà."
