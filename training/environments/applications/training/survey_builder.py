"""A client of an online survey platform's API (model-written)."""

from math import ceil
from statistics import NormalDist
from typing import Any, Literal, TypedDict


class Quota(TypedDict):
    group: str
    share: float


class SurveyBuilder:
    def __init__(self) -> None:
        self.surveys: list[dict[str, Any]] = []
        self.questions: list[dict[str, Any]] = []
        self.panels: list[dict[str, Any]] = []

    def new_survey(
        self,
        title: str,
        language: str = "en",
        anonymous: bool = False,
        closes_on: str | None = None,
        max_responses: int | None = None,
    ) -> dict[str, int]:
        """Start an empty survey.

        :param language: Two-letter language code.
        :param closes_on: Last day for answers (YYYY-MM-DD).
        """
        limits = {"closes_on": closes_on, "max_responses": max_responses}
        self.surveys.append({"title": title, "language": language, "anonymous": anonymous} | limits)
        return {"survey": 700 + len(self.surveys)}

    def add_choice_question(
        self,
        survey: int,
        text: str,
        options: list[str],
        max_picks: int = 1,
        shuffle: bool = False,
        required: bool = False,
    ) -> str:
        """Add a question with answers to pick from.

        :param max_picks: How many options a person may tick.
        :param shuffle: Show the options in random order.
        """
        if not 1 <= max_picks <= len(options):
            raise ValueError("max_picks must be from 1 to the number of options")
        rules = {"max_picks": max_picks, "shuffle": shuffle, "required": required}
        self.questions.append({"survey": survey, "text": text, "options": options} | rules)
        return "added"

    def add_rating_question(
        self,
        survey: int,
        text: str,
        points: int = 5,
        style: Literal["numbers", "stars", "smileys", "slider"] = "numbers",
        required: bool = False,
    ) -> str:
        """Add a question answered on a scale.

        :param points: Steps on the scale, 3 to 11.
        """
        if not 3 <= points <= 11:
            raise ValueError("points must be from 3 to 11")
        self.questions.append(
            {"survey": survey, "text": text, "points": points, "style": style, "required": required}
        )
        return "added"

    def calculate_sample_size(
        self,
        margin: float,
        confidence: float = 0.95,
        population: int | None = None,
        response_rate: float = 1.0,
    ) -> dict[str, int]:
        """How many people to ask.

        :param margin: Margin of error as a proportion (0.05 for 5%).
        :param confidence: Confidence level, a proportion below 1.
        :param population: Size of the whole group; unlimited if omitted.
        :param response_rate: Proportion expected to answer.
        """
        needed = (NormalDist().inv_cdf((1 + confidence) / 2) / (2 * margin)) ** 2
        if population:
            needed /= 1 + (needed - 1) / population
        return {"people": ceil(needed / response_rate)}

    def order_panel(
        self,
        survey: int,
        country: str,
        respondents: int,
        min_age: int = 18,
        max_age: int | None = None,
        reward_usd: float = 1.0,
        quotas: list[Quota] | None = None,
    ) -> dict[str, Any]:
        """Recruit paid respondents in one country.

        :param country: ISO 3166-1 alpha-2 code.
        :param min_age: 16 or more.
        :param reward_usd: Paid to each respondent.
        :param quotas: Groups, each with its proportion of the sample (0 to 1).
        """
        if min_age < 16:
            raise ValueError("min_age must be 16 or more")
        who = {"country": country, "respondents": respondents, "ages": [min_age, max_age], "quotas": quotas}
        self.panels.append({"survey": survey, "reward_usd": reward_usd} | who)
        return {"order": f"P{50 + len(self.panels)}", "cost_usd": round(respondents * (reward_usd + 0.4))}
