"""The records that the tools manage, and the words and look-ups that find one of them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from random import Random
from typing import Any, NamedTuple

from needle.agent.chat.conversation import Call
from needle.agent.choosing.results import Table, read_result, record_text
from needle.agent.choosing.words import terms
from needle.training.data.arrow_nulls import Schema
from needle.training.synthesis.argument_values import name_words, parameter_schemas
from needle.training.synthesis.english import VERBS

Record = dict[str, Any]

_MOST_RECORDS = 500  # of one collection
_MOST_CHOICES = 8  # the distinct values of a field that sorts the records into groups
_WORD = re.compile(r"(?<![\w-])[^\W\d_]{3,}(?![\d_]|-\d|\w)")
_NAMED_VALUE = re.compile(r"\b([A-Za-z]\w+)(?:=|: )([^;|\n=]+?)(?=,(?!\d)|[;|\n]| \w+=|$)")
_TOTALS = {"total", "count", "items", "results"}
_NO_NOUNS = VERBS | {
    "id",
    "all",
    "new",
    "full",
    "name",
    "number",
    "date",
    "day",
    "by",
    "to",
    "detail",
    "whole",
}


class Clue(NamedTuple):
    """Words from one field of a record."""

    field: str
    words: str


@dataclass(eq=False)
class Collection:
    """Records of one kind, as the tools that list or search them show them."""

    key: str  # a field that tells them apart
    records: list[Record]
    sources: list[Schema]  # those tools
    details: list[tuple[Schema, str]] = field(default_factory=list)  # reads of one record, by a parameter
    other_key_names: list[str] = field(default_factory=list)  # since each source may have its own
    fields: list[str] = field(default_factory=list)  # all that those reads and the sources show
    noun: str = "record"

    @cached_property
    def keys(self) -> list[str]:
        return Table(tuple(self.records)).keys

    @cached_property
    def all_terms(self) -> frozenset[str]:
        return frozenset().union(*map(terms_of, self.records))

    def column(self, name: str) -> list[Any]:
        """A field's distinct strings and numbers."""
        values = (record.get(name) for record in self.records)
        return list(dict.fromkeys(v for v in values if type(v) in (str, int, float) and v != ""))

    def groups(self, name: str) -> list[str]:
        """The field's values, if it sorts the records into a few groups, as a status does."""
        values = self.column(name)
        is_grouping = 1 < len(values) <= min(_MOST_CHOICES, len(self.records) // 2) and is_named(name)
        return (
            values
            if is_grouping and all(isinstance(v, str) and not re.search(r"\d", v) for v in values)
            else []
        )

    def matching(self, clues: Sequence[Clue]) -> list[Record]:
        wanted = terms_of_clues(clues)
        return [record for record in self.records if wanted <= terms_of(record)]

    def terms_of_others(self, records: Sequence[Record]) -> frozenset[str]:
        """The terms that would point a request away from these records."""
        shared = frozenset.intersection(*map(terms_of, records)) if records else frozenset()
        return self.all_terms - shared - terms(self.noun)

    def clues_for(self, record: Record, avoided: frozenset[str], rng: Random) -> list[Clue]:
        """One or two that fit the record, and may fit others. The one that fits the fewest comes first."""
        options = [
            clue for pair in record.items() for clue in _clues(*pair) if not terms(clue.words) & avoided
        ]
        chosen = rng.sample(options, min(len(options), 1))
        others = [each for each in options if not terms(each.words) & terms(chosen[0].words)]
        if others and rng.random() < (0.15 if len(self.matching(chosen)) == 1 else 0.6):
            chosen.append(rng.choice(others))
        return sorted(chosen, key=lambda clue: len(self.matching([clue])))

    def look_ups(self, clues: Sequence[Clue]) -> Iterator[Call]:
        """The reads to try in turn: a filter on a clue's field or else a search, and then the whole list."""
        filters, searches = [], []
        fields = {terms(name) for name in self.records[0]}
        for tool in self.sources:
            required = set(tool["parameters"].get("required", ()))
            for name, schema in parameter_schemas(tool).items():
                for clue in clues if required <= {name} else ():
                    if "enum" in schema:
                        members = (m for m in schema["enum"] if terms(str(m)) == terms(clue.words))
                        filters += [(clue, Call(tool["name"], {name: member})) for member in members]
                    elif terms(name) == terms(clue.field):
                        filters.append((clue, Call(tool["name"], {name: clue.words})))
                    elif schema.get("type") == "string" and (terms(name) not in fields or required):
                        searches.append((clue, Call(tool["name"], {name: clue.words})))
        yield from [call for _, call in sorted(filters + searches, key=lambda pair: clues.index(pair[0]))][:2]
        yield from self.listings()[:1]

    def listings(self) -> list[Call]:
        return [Call(tool["name"], {}) for tool in self.sources if not tool["parameters"].get("required")]

    def shown_in(self, result: str, record: Record) -> Record | None:
        """The record as a result shows it."""
        names, wanted = [self.key, *self.other_key_names], str(record[self.key])
        shown = (each for table in _tables(result) for each in table.records)
        return next((each for each in shown if any(str(each.get(name)) == wanted for name in names)), None)


class Reference(NamedTuple):
    """The field whose values a parameter takes."""

    collection: Collection
    field: str

    @property
    def names_a_record(self) -> bool:
        return self.field in self.collection.keys


def collections_in(results: Iterable[tuple[Schema, Sequence[str]]]) -> list[Collection]:
    """`results` has the results of each read. Tools that show the same records share a collection."""
    found = [(tool, records) for tool, texts in results if (records := _listed_records(texts))]
    collections: list[Collection] = []
    for tool, records in sorted(found, key=lambda pair: -len(pair[1])):
        keys = Table(tuple(records)).keys
        pairs = ((each, key) for each in collections for key in keys if _overlap(each, records, key))
        if found_before := next(pairs, None):
            same, key = found_before
            known = set(map(str, same.column(same.key)))
            same.records += [r | {same.key: r[key]} for r in records if str(r[key]) not in known]
            same.sources.append(tool)
            same.other_key_names.append(key)
        elif keys:
            collections.append(Collection(keys[0], records, [tool]))
    return collections


def noun_for(tools: Iterable[Schema], parameters: Iterable[str]) -> str:
    """What some tools, and their `parameters` that take its id, most often call a record."""
    words = [word for name in parameters for word in name_words(name)]
    for tool in tools:
        words += name_words(tool["name"]) + re.findall(
            r"\b(?:an?|one|each) (\w+)", tool["description"].lower()
        )
    singular = (re.sub(r"(?<=[^su])s$", "", re.sub("ies$", "y", word)) for word in words)
    nouns = Counter(word for word in singular if len(word) > 2 and terms(word))
    return max(nouns, key=lambda word: nouns[word] / (3 if word in _NO_NOUNS else 1), default="record")


def count_matching(result: str, clues: Sequence[Clue]) -> int:
    """How many of a result's records the clues fit. It may show some that exploring did not find."""
    wanted = terms_of_clues(clues)
    return max((sum(wanted <= terms_of(each) for each in t.records) for t in _tables(result)), default=0)


def is_partial(result: str) -> bool:
    """Whether a result was shortened, or is one page of several."""
    shown, listed = read_result(result), max((len(table.records) for table in _tables(result)), default=0)
    wrappers = [shown.value] if isinstance(shown.value, dict) else []
    wrappers += [inner for outer in wrappers for inner in outer.values() if isinstance(inner, dict)]
    return bool(shown.total) or any(
        (value and not {"more", "next", "truncated"}.isdisjoint(name_words(name)))
        or (is_total(name, value) and value > listed)
        for each in wrappers
        for name, value in each.items()
    )


def is_total(name: str, value: Any) -> bool:
    return type(value) is int and set(name_words(name)) <= _TOTALS


def terms_of(record: Record) -> frozenset[str]:
    return terms(record_text(record))


def terms_of_clues(clues: Sequence[Clue]) -> frozenset[str]:
    return terms(" ".join(clue.words for clue in clues))


def is_named(field: str) -> bool:
    """The columns of a result in plain text have only numbers, and a map has a "key" and a "value"."""
    return not field.isdigit() and field not in ("key", "value")


def _clues(name: str, value: Any) -> Iterator[Clue]:
    """Each name, the last word and the longest, which tell the most, and each two words side by side."""
    is_telling = isinstance(value, str) and (is_named(name) or "@" not in value)
    text = value.partition("@")[0] if is_telling else ""
    words = [word for word in _WORD.findall(text) if terms(word)]
    pairs = [f"{first} {second}" for first, second in pairwise(words) if f"{first} {second}" in text]
    telling = [word for word in words if word[0].isupper() or word in (words[-1], max(words, key=len))]
    return (Clue(name, each) for each in [*telling, *pairs])


def _listed_records(results: Sequence[str]) -> list[Record]:
    """All records of one read's results, if it ever shows several. They may come in several lists."""
    tables = [table for text in results for table in _tables(text)]
    largest = max(tables, key=lambda table: len(table.records), default=None)
    if not (largest and len(largest.records) > 1 and largest.keys):
        return []
    key = next((name for name in largest.keys if name_words(name)[-1:] == ["id"]), largest.keys[0])
    alike = (each for table in tables for each in table.records if each.keys() >= {key, *largest.keys[:2]})
    return list({str(record[key]): record for record in alike}.values())[:_MOST_RECORDS]


def _overlap(collection: Collection, records: list[Record], key: str) -> bool:
    """Two kinds of record may have the same ids, so those that share one must also share some words."""
    known = {str(record[collection.key]): terms_of(record) for record in collection.records}
    pairs = [(known[str(r[key])], terms_of(r) - terms(str(r[key]))) for r in records if str(r[key]) in known]
    return 2 * sum(2 * len(ours & theirs) >= min(len(ours), len(theirs)) for ours, theirs in pairs) > len(
        pairs
    )


@lru_cache(maxsize=256)
def _tables(result: str) -> list[Table]:
    """A line of plain text may have its id at either end."""
    shown = read_result(result)

    def with_last_word(record: Record) -> Record:
        last = str([*record.values()][-1]).rpartition(" ")[2].strip("#[]():,.")
        return record | {"99": last} if "0" in record else record

    return [] if shown.is_miss else [Table(tuple(map(with_last_word, t.records))) for t in shown.tables]


def lone_record(result: str) -> Record:
    """The fields of a result that is about one record, without its lists and maps."""
    value = read_result(result).value
    if isinstance(value, str):
        return {name: text.strip() for name, text in _NAMED_VALUE.findall(value)}
    while (
        isinstance(value, dict)
        and len(value) <= 2
        and (inner := [v for v in value.values() if type(v) is dict])
    ):
        value = inner[0]
    fields = value.items() if isinstance(value, dict) else ()
    return {
        key: each
        for key, each in fields
        if not isinstance(each, dict | list) and key not in ("ok", "success")
    }
