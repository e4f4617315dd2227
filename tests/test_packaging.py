import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_in_the_wheel():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([name, *path.parent.relative_to(ROOT / folder).parts])
        for name, folder in settings["package-dir"].items()
        for path in (ROOT / folder).rglob("__init__.py")
    }
    linked = {name for name in settings["package-dir"] if name != "needle"}
    assert found | linked == set(settings["packages"])


def test_the_applications_conversations_are_in_the_wheel():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    files = list((ROOT / "training/environments/applications").rglob("*.jsonl"))
    assert len(files) == 81
    for file in files:
        assert ".".join(["needle", *file.parent.relative_to(ROOT).parts]) in settings["packages"]
        assert any(map(file.match, settings["package-data"]["*"]))
