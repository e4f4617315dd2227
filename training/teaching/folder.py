"""The files that `teach` keeps beside those of its training run."""

import json
import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from needle.errors import DataError
from needle.model.files.folder import replace_file
from needle.training.run_folders import holding, is_empty_folder
from needle.training.tuning.folder import TEACHING

ROWS, TEST, REPORT, SCORES = "rows.jsonl", "test.jsonl", "report.txt", "scores"


class Findings(BaseModel):
    executed: list[str]
    not_executed: list[str]
    skipped: dict[str, str]
    reads: list[str]
    records: dict[str, int]
    links: dict[str, str]


class Plan(BaseModel):
    """The contents of teaching.json. `findings` is missing until the rows have been planned."""

    format: Literal["needle-teaching"] = "needle-teaching"
    version: Literal[1] = 1
    inputs: dict[str, Any]  # what the rows were planned from
    findings: Findings | None = None


class TeachingFolder:
    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser()
        if not (self.path / TEACHING).is_file() and not is_empty_folder(self.path):
            raise DataError(f"{self.path} exists and is not a run of teach: choose a new or empty folder")

    def writing(self) -> AbstractContextManager[object]:
        """Training takes the folder's own lock, so this is another."""
        self.path.mkdir(parents=True, exist_ok=True)
        return holding(self.path / ".teaching.draft", self.path)

    def finished_plan(self, inputs: dict[str, Any]) -> Findings | None:
        """The findings behind the stored rows, if there are any. The user may have edited the rows."""
        if not (self.path / ROWS).exists():
            return None
        again = f"choose another folder, or delete its {ROWS} to plan them again"
        try:
            plan = Plan.model_validate_json((self.path / TEACHING).read_bytes())
        except ValidationError:
            raise DataError(f"{self.path / TEACHING} is damaged or from a later release: {again}") from None
        if differing := [name for name, value in inputs.items() if plan.inputs.get(name) != value]:
            raise DataError(
                f"the rows in {self.path} were planned with other {' and '.join(differing)}: {again}"
            )
        if plan.findings is None:
            raise DataError(f"teach did not write {self.path / ROWS}: {again}")
        return plan.findings

    def write_plan(self, plan: Plan) -> None:
        replace_file(self.path / TEACHING, json.dumps(plan.model_dump(), indent=1).encode())
