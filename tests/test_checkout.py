"""A clone in which git wrote text files in place of symbolic links, as it does on Windows."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LINKS = ("configs", "model", "training")
PROGRAM = """
from importlib.resources import files
import needle.model.files.hub, needle.training.tuning.recipe
print(needle.model.__file__, needle.training.__file__, files("needle.configs") / "lora.toml", sep="\\n")
"""


def test_the_linked_packages_import_without_links(tmp_path):
    shutil.copytree(ROOT / "needle", tmp_path / "needle", ignore=shutil.ignore_patterns(*LINKS))
    for name in LINKS:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("tuned*", "catalogues"))
        (tmp_path / "needle" / name).write_text(f"../{name}")
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    expected = ["model/__init__.py", "training/__init__.py", "configs/lora.toml"]
    assert [Path(line) for line in output.splitlines()] == [tmp_path / name for name in expected]
