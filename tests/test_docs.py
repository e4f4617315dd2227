"""The code in the README, the docs and the notebooks runs, and their links lead somewhere."""

import os
import re
import shlex
import shutil
from functools import partial, wraps
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from tuning_support import lamp_rows, write_rows

from needle.cli import main
from needle.model.files import hub
from needle.training import evaluation
from needle.training.environments.examples import tasks
from needle.training.tuning.recipe import load_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ON_REAL_WEIGHTS = ("agent.md", "1-tools-and-the-loop.ipynb", "2-inside-generation.ipynb")
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
SOURCE_FOLDERS = ("needle", "model", "training", "configs", "benchmarks", "examples", "tests")
SECOND_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEEDS_A_PEER = (
    "sets/",
    "--endpoint",
    "mcp.json",
    "--coordinator",
    "@path/to",
    "needle fetch",
    "needle serve",
)


def prose(path):
    """The Markdown of a page or a notebook, without its blocks of code."""
    if path.suffix == ".ipynb":
        cells = nbformat.read(path, as_version=4).cells
        return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.+)", prose(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md", *NOTEBOOKS], ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_every_page_that_the_source_names_exists():
    files = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    named = {
        (str(path.relative_to(ROOT)), link)
        for path in files
        if path.suffix in (".py", ".toml", ".js", ".html")
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(encoding="utf-8"))
    }
    assert named
    assert [(path, link) for path, link in named if not leads_somewhere(link, ROOT / "README.md")] == []


@pytest.fixture
def small(monkeypatch, tmp_path):
    """A folder with the files that the pages speak of, in which long jobs are cut short."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(ROOT / "training/data/example_tools.py", "tools.py")
    Path("rows.jsonl").write_text(
        "".join((ROOT / "training/data/example/train.jsonl").open().readlines()[:12])
    )
    write_rows(Path("playground-rows.jsonl"), lamp_rows(4))
    shutil.copy(ROOT / "training/environments/examples/library.py", "library.py")
    write_rows(Path("tasks.jsonl"), tasks("library", "train")[:4])
    write_rows(Path("pairs.jsonl"), [{"tools": [], "prompt": "Hi", "chosen": "Hello", "rejected": "Go away"}])
    evaluate = evaluation.evaluate
    limited = wraps(evaluate)(lambda *a, **k: evaluate(*a, **k | {"limit": 2, "max_new_tokens": 8}))
    monkeypatch.setattr(evaluation, "evaluate", limited)
    brief = {"steps": 1, "variants": 0, "held_out": 0, "kl_weight": 0, "batch_size": 2}
    episodes = {"samples": 2, "branches": 0, "max_new_tokens": 8}

    def load_brief_recipe(name, overrides, limits):
        return load_recipe(
            name, overrides | brief | (episodes if name in ("imitate", "grpo", "dpo") else {}), limits
        )

    monkeypatch.setattr("needle.training.tuning.api.load_recipe", load_brief_recipe)
    monkeypatch.setattr("needle.training.teaching.scoring.evaluate", limited)
    for name, value in {"planner.DEFAULT_COUNT": 8, "planner._PART": 9, "requests._VALUES": 2}.items():
        monkeypatch.setattr(f"needle.training.synthesis.planned.{name}", value)
    return partial(monkeypatch.setattr, hub, "DEFAULT_WEIGHTS")


@pytest.mark.weights
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs(page, small, tiny_weights):
    text = page.read_text(encoding="utf-8")
    if page.name not in ON_REAL_WEIGHTS:
        small(str(tiny_weights))
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"```(python|sh|toml)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, namespace)
        elif language == "toml":
            Path("recipe.toml").write_text(code)
        else:
            for line in code.splitlines():
                if line.startswith("needle ") and not any(mark in line for mark in NEEDS_A_PEER):
                    line = line.replace(hub.GRANITE, str(tiny_weights))
                    assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.weights
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_at_a_reduced_size(path, tmp_path, tiny_weights):
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    if path.name not in ON_REAL_WEIGHTS:
        for cell in notebook.cells:
            cell.source = re.sub(f"{SECOND_MODEL}|{hub.GRANITE}", str(tiny_weights), cell.source)
        use_tiny = f"from needle.model.files import hub; hub.DEFAULT_WEIGHTS = {str(tiny_weights)!r}"
        notebook.cells.insert(0, nbformat.v4.new_code_cell(use_tiny))
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    client.execute(env=os.environ | {"QUICK": "1"})
    assert any(cell.get("outputs") for cell in notebook.cells)
