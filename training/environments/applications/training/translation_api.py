"""A client of a translation agency's web API (model-written)."""

from typing import Any, Literal, TypedDict

Tier = Literal["machine", "post_edited", "professional", "certified"]
CENTS_A_WORD = {"machine": 1, "post_edited": 6, "professional": 12, "certified": 19}


class Term(TypedDict):
    term: str
    translation: str


class TranslationClient:
    def __init__(self) -> None:
        self.orders: list[dict[str, Any]] = []
        self.glossaries: list[dict[str, Any]] = []
        self.projects: dict[str, dict[str, Any]] = {}

    def order_translation(
        self,
        file: str,
        target: str,
        source: str | None = None,
        tier: Tier = "machine",
        formality: Literal["formal", "informal"] | None = None,
        due: str | None = None,
        glossary_id: str | None = None,
    ) -> str:
        """Order one document in one language.

        :param target: ISO 639-1 code, e.g. "de"
        :param source: ISO 639-1 code; detected if left out
        :param due: delivery date, YYYY-MM-DD
        """
        options = {"tier": tier, "formality": formality, "due": due, "glossary": glossary_id}
        self.orders.append({"file": file, "target": target, "source": source} | options)
        return f"order T{540 + len(self.orders)} accepted"

    def estimate_price(
        self, words: int, target: str, tier: Tier = "machine", repeated: float = 0.0, rush: bool = False
    ) -> dict[str, Any]:
        """Price a job without ordering it.

        :param target: ISO 639-1 code
        :param repeated: share of the text that repeats, from 0 to 1
        :param rush: delivery within 24 hours
        """
        if not 0 <= repeated <= 1:
            return {"error": "repeated must be from 0 to 1"}
        rate = CENTS_A_WORD[tier] / 100 * (1 + sum(map(ord, target)) % 9 / 20)
        return {"euros": round(5 + words * rate * (1 - 0.7 * repeated) * (1.4 if rush else 1))}

    def count_words(
        self, file: str, first_page: int = 1, last_page: int | None = None, footnotes: bool = True
    ) -> dict[str, Any]:
        """Count the billable words of an uploaded document.

        :param last_page: inclusive; the end if left out
        :param footnotes: whether footnotes are counted
        """
        pages = (last_page or first_page + len(file)) - first_page + 1
        if pages < 1:
            return {"error": "last_page is before first_page"}
        return {"words": pages * (240 + sum(map(ord, file)) % 90 + 23 * footnotes)}

    def create_glossary(
        self, name: str, source: str, target: str, terms: list[Term], case_sensitive: bool = False
    ) -> dict[str, str]:
        """Store fixed translations of terms.

        :param source: ISO 639-1 code of the terms
        :param target: ISO 639-1 code of their translations
        """
        pair = {"source": source, "target": target}
        self.glossaries.append({"name": name, "terms": terms, "case_sensitive": case_sensitive} | pair)
        return {"glossary_id": f"gl_{80 + len(self.glossaries)}"}

    def set_project_options(
        self,
        project: str,
        languages: list[str] | None = None,
        min_match: float | None = None,
        monthly_budget: float | None = None,
        auto_approve: bool | None = None,
    ) -> str:
        """Change only the options that are given.

        :param languages: all its target languages, as ISO 639-1 codes
        :param min_match: lowest translation memory match to reuse, from 0.5 to 1
        :param monthly_budget: in euros
        """
        if min_match is not None and not 0.5 <= min_match <= 1:
            raise ValueError("min_match must be from 0.5 to 1")
        given = {
            "languages": languages and sorted(languages),
            "min_match": min_match,
            "monthly_budget": monthly_budget,
            "auto_approve": auto_approve,
        }
        self.projects.setdefault(project, {}).update({k: v for k, v in given.items() if v is not None})
        return "saved"
