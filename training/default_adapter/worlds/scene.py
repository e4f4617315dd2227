"""One world under construction. Its style and tools stay, and each of its tasks gets new records."""

from random import Random
from typing import Any, NamedTuple

from needle.training.default_adapter.worlds.domains import Action, Domain, Quantity, draw_name
from needle.training.default_adapter.worlds.goal import Goal, Step
from needle.training.default_adapter.worlds.simulation import Record, field_fact
from needle.training.default_adapter.worlds.style import Style
from needle.training.default_adapter.worlds.toolbox import Toolbox
from needle.training.default_adapter.worlds.wording import Wording, kept

Posed = tuple[str, Goal]  # a query, and what it asks for

_LENGTHS = (2, 3, 3, 3, 4, 4, 5, 6, 8)
_DIVISIBLE = {
    "kg",
    "mg",
    "tonnes",
    "degrees",
    "percent",
    "litres",
    "cm",
    "mm",
    "km",
    "miles",
    "hours",
    "knots",
    "GB",
}
_BY_NAME = (
    "{name}",
    "{name}",
    "{name}",
    "(the |){noun} {name}",
    "the {noun} (called|named) {name}",
    "our {noun} {name}",
)
_BY_ID = (
    "{noun} {id}",
    "{noun} {id}",
    "{noun} (id|ID|number|ref) {id}",
    "the {noun} with id {id}",
    "{noun} no. {id}",
)


class Target(NamedTuple):
    """A record as one request refers to it."""

    record: Record
    words: str  # in the request
    title: str  # in the answer
    key: Any  # in a call
    turns: tuple[list[Step], ...] = ()  # that find the key, if the request does not give it

    @property
    def needs(self) -> list[str]:
        return [step["until"][0] for turn in self.turns for step in turn]


class Scene:
    def __init__(self, rng: Random, domain: Domain, is_training: bool, needs_ids: bool):
        self.rng, self.domain = rng, domain
        self.is_by_name = not needs_ids and rng.random() < 0.35  # Its tools take names, and it has no ids.
        self.style, self.wording = Style(rng, domain.name), Wording(rng, is_training)
        self.tools = Toolbox(rng, domain, self.style, self.is_by_name)
        self.listed = rng.sample(("kind", "number", "flag"), rng.choice((0, 1, 1, 2)))  # beside id and name
        self.searches = rng.random() < 0.45
        self.pronoun = "them" if domain.names == "people" else "it"
        self._has_decimals = rng.random() < 0.5

    def draw_state(self) -> None:
        rng, domain, style = self.rng, self.domain, self.style
        self.failures: list[dict[str, str]] = []
        self.people = self._records(domain.owner, "people", rng.randint(2, 4))
        *self.items, self.spare = self._records(domain.noun, domain.names, rng.choice(_LENGTHS) + 1)
        numbers = rng.sample(range(domain.number.low, domain.number.high + 1), len(self.items))
        for record, number in zip(self.items, numbers, strict=True):
            record |= {"kind": rng.choice(domain.kinds), "number": self._measured(domain.number, number)}
            record |= {"flag": rng.random() < 0.5, "owner": rng.choice(self.people)["id"]}
        level = self._measured(domain.reading, rng.randint(domain.reading.low, domain.reading.high))
        self.readings: dict[str, dict[str, Any]] = {
            "level": {"key": style.key(domain.reading.name), "amount": level, "unit": domain.reading.unit},
            "state": {"key": style.key(domain.state[1]), "amount": rng.random() < 0.5, "unit": ""},
        }

    def state(self) -> dict[str, Any]:
        domain, key = self.domain, self.style.key
        fields = {"kind": domain.kind, "number": domain.number.name, "flag": domain.flag}
        fields |= {"setting": domain.setting.name, "status": "status"}
        items = self._table(domain.noun, domain.plural, self.items, self.listed)
        items["keys"] |= {field: key(words) for field, words in fields.items()}
        people = self._table(domain.owner, f"{domain.owner}s", self.people, [])
        tables = {"items": items | {"spare_id": self.spare["id"]}, "people": people}
        return {
            "tables": tables,
            "readings": self.readings,
            "failures": self.failures,
            "shapes": self.style.shapes,
        }

    def named(self, record: Record, by_list: bool = False) -> Target:
        """The request gives the record's name, so its id must be looked up if the world has ids."""
        typed = self.typed(record["name"])
        words = self.wording.say(_BY_NAME, name=kept(typed), noun=self.domain.noun)
        if self.is_by_name:
            return Target(record, words, kept(record["name"]), typed)
        step = self.find("items", record, None if by_list else typed)
        return Target(record, words, kept(record["name"]), record["id"], ([step],))

    def given(self, record: Record) -> Target:
        """The request gives what the tools take, so nothing needs to be looked up."""
        if self.is_by_name:
            return self.named(record)
        noun, key = self.domain.noun, record["id"]
        words = self.wording.say(_BY_ID, id=kept(key), noun=noun)
        if self.rng.random() < 0.25:
            words = kept(f"#{key}" if isinstance(key, int) else key)
        elif self.rng.random() < 0.15:
            words = kept(f"{record['name']} (id {key})")
        return Target(record, words, f"{noun} {kept(key)}", key)

    def any_target(self) -> Target:
        return self.rng.choice((self.named, self.given))(self.rng.choice(self.items))

    def find(self, table: str, record: Record, typed: str | None) -> Step:
        if self.searches and typed:
            return self.tools.search(table, typed, record)
        return self.tools.list_all(table) | {"until": [field_fact(table, record, "id")]}

    def learn(self, target: Target, field: str) -> tuple[list[list[Step]], list[str]]:
        """The turns that reveal one of the target's fields, and the facts that they give."""
        turns = list(target.turns)
        if not (turns and field in self.listed):
            turns.append([self.tools.get(target.record, target.key, field)])
        return turns, [field_fact("items", target.record, field)]

    def choose(self, actions: list[Action]) -> Action:
        """One of the actions. The other is often offered too, so that the choice is the model's."""
        chosen, other = self.rng.sample(actions, 2)
        if self.rng.random() < 0.35:
            self.tools.act(other)
        return chosen

    def asking(self, action: Action, words: str = "") -> str:
        return self.wording.say(action.phrases, words)

    def typed(self, name: str) -> str:
        return name.lower() if self.rng.random() < 0.25 else name

    def new_name(self, like: str = "") -> str:
        taken = {record["name"] for record in self.items}
        while (name := draw_name(self.rng, self.domain.names, like)) in taken:
            pass
        return name

    def _records(self, noun: str, names: str, count: int) -> list[Record]:
        drawn: dict[str, None] = {}
        while len(drawn) < count:
            drawn[draw_name(self.rng, names)] = None
        ids = list(drawn) if self.is_by_name else self.style.new_ids(self.rng, noun, count)
        return [{"id": key, "name": name} for key, name in zip(ids, drawn, strict=True)]

    def _measured(self, quantity: Quantity, whole: int) -> float:
        has_fraction = self._has_decimals and quantity.unit in _DIVISIBLE
        return whole + self.rng.randint(1, 9) / 10 if has_fraction else whole

    def _table(self, noun: str, plural: str, records: list[Record], listed: list[str]) -> dict[str, Any]:
        keys = (
            {} if self.is_by_name else {"id": self.style.id_key(noun) if self.style.repeats_id_name else "id"}
        )
        keys["name"] = "name"
        return {"noun": noun, "plural": plural, "keys": keys, "listed": [*keys, *listed], "records": records}


def change(step: Step, needs: list[str]) -> Step:
    """Marks a step as a change that the task wants, and that may be made only once `needs` are known."""
    return step | {"needs": needs}
