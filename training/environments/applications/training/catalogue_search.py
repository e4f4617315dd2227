"""A client of an index of scholarly works, with invented records (model-written)."""

from typing import Any, Literal, TypedDict

AUTHORS = {"Leila Haddad": "A5081", "Piotr Zielak": "A2764", "Mei-Ling Chou": "A9313"}


class Years(TypedDict):
    first: int
    last: int


class Catalogue:
    def __init__(self) -> None:
        self.exports: list[dict[str, Any]] = []
        self.feeds: list[dict[str, Any]] = []

    def _seed(self, text: str) -> int:
        return sum(at * ord(c) for at, c in enumerate(text.lower(), 1))

    def search_works(
        self,
        topic: str,
        years: Years | None = None,
        kind: Literal["article", "book", "thesis", "preprint", "dataset"] | None = None,
        language: str | None = None,
        open_access: bool = False,
        min_citations: int = 0,
    ) -> dict[str, Any]:
        """Count the works on a topic, and give the DOI of the best match.

        Args:
            topic: The subject words alone.
            years: Publication years, inclusive.
            language: Two-letter code, like "fr".
            open_access: Only works that are free to read.
        """
        seed = self._seed(f"{topic}{kind}{language}{years and (years['first'], years['last'])}")
        matches = (120 + seed % 800) // (1 + open_access) * 100 // (100 + min_citations)
        return {"matches": max(matches, 1), "best": f"10.5555/w{1000 + seed % 9000}"}

    def search_authors(self, name: str) -> dict[str, str]:
        """Author ids by name."""
        return {each: key for each, key in AUTHORS.items() if name.lower() in each.lower()}

    def get_author_metric(
        self,
        author_id: str,
        metric: Literal["h_index", "citations", "works"],
        since_year: int | None = None,
        self_citations: bool = True,
    ) -> dict[str, int]:
        """One figure for an author.

        Args:
            author_id: Like A1234.
            since_year: Count from this year on. The whole career by default.
            self_citations: False leaves them out.
        """
        share = 1 if since_year is None else min(1, max(0.1, (2030 - since_year) / 30))
        size = (24 + self._seed(author_id) % 31) * share * (1 if self_citations else 0.9)
        return {metric: round(size * {"h_index": 1, "citations": 83, "works": 3}[metric])}

    def export_references(
        self,
        dois: list[str],
        format: Literal["bibtex", "ris", "csv", "csl_json"],
        abstracts: bool = False,
        filename: str = "references",
    ) -> dict[str, Any]:
        """Save references as one file in the user's downloads.

        Args:
            abstracts: Include each abstract.
            filename: Without an extension.
        """
        self.exports.append(
            {"dois": sorted(dois), "format": format, "abstracts": abstracts, "name": filename}
        )
        extension = {"bibtex": "bib", "csl_json": "json"}.get(format, format)
        return {"file": f"{filename}.{extension}", "references": len(dois)}

    def create_feed(
        self,
        topic: str,
        frequency: Literal["daily", "weekly", "monthly"] = "weekly",
        min_relevance: float = 0.5,
        max_items: int = 20,
        countries: list[str] | None = None,
        starts: str | None = None,
    ) -> dict[str, str]:
        """Subscribe to a digest of new works.

        Args:
            min_relevance: Between 0 and 1.
            max_items: In each digest, 1 to 100.
            countries: Where the authors work, as ISO codes like "CA".
            starts: Date of the first digest, YYYY-MM-DD.
        """
        if not (0 <= min_relevance <= 1 and 1 <= max_items <= 100):
            return {"error": "min_relevance is 0 to 1, and max_items 1 to 100"}
        limits = {
            "min_relevance": min_relevance,
            "max_items": max_items,
            "countries": sorted(countries or []),
        }
        self.feeds.append({"topic": topic, "frequency": frequency, "starts": starts} | limits)
        return {"feed": f"feed-{30 + len(self.feeds)}"}
