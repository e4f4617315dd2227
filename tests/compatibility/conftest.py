import shutil
from pathlib import Path

import pytest


@pytest.fixture(params=["released", "released_6a182b1"])
def released(request, tmp_path, monkeypatch):
    """Makes a copy of the files that a release wrote the working directory."""
    folder = shutil.copytree(Path(__file__).parent / request.param, tmp_path / "released")
    monkeypatch.chdir(folder)
    return folder
