"""A run that began on an earlier default model or recipe continues with it after an upgrade."""

import pytest
from tuning_support import QUICK, lamp_rows

import needle
from needle.agent.choosing.scorer import Scorer
from needle.model.files import hub


@pytest.fixture(params=["another adapter", "a scorer"])
def upgrade(request, tiny_weights, tmp_path, monkeypatch):
    first, second = (
        needle.finetune(
            lamp_rows(4), tmp_path / f"default-{seed}", weights=tiny_weights, steps=2, seed=seed, **QUICK
        ).folder
        for seed in (1, 2)
    )
    monkeypatch.setattr(
        hub, "_PACKAGED", {hub.TUNED: first, hub.FIRST_TUNED: second, hub.SECOND_TUNED: first}
    )
    monkeypatch.setattr(hub, "_SCORERS", {})
    if request.param == "a scorer":
        Scorer(candidates=1, weigh_below=0.5, confirm_below=0.5, first_look={}, choice={}).write(tmp_path)
        return lambda: hub._SCORERS.update({hub.TUNED: tmp_path})
    return lambda: hub._PACKAGED.update({hub.TUNED: second, hub.FIRST_TUNED: first, hub.SECOND_TUNED: second})


def test_the_same_commands_still_resume(upgrade, tmp_path):
    def train(**options):
        return needle.finetune(lamp_rows(4), tmp_path / "run", steps=1, **QUICK, **options).settings["start"][
            "sha256"
        ]

    def evaluate(name):
        return needle.evaluate(lamp_rows(2), out=tmp_path / name, max_new_tokens=4, progress=False).settings[
            "weights"
        ]

    start, weights = train(), evaluate("scores")
    upgrade()
    assert (train(), evaluate("scores")) == (start, weights)
    assert train(overwrite=True) == evaluate("new scores")["sha256"] != start


def test_a_run_with_the_earlier_default_recipe_resumes_with_it(tiny_weights, tmp_path):
    def recipe(**options):
        small = {"weights": tiny_weights, "kl_weight": 0, "held_out": 0, "progress": False}
        stored = needle.finetune(lamp_rows(4), tmp_path / "run", **small, **options).settings["recipe"]
        return stored["epochs"], stored["learning_rate"], stored["evaluations"]

    assert recipe(epochs=4, learning_rate=4e-4, evaluations=4) == recipe() == (4, 4e-4, 4)
    with pytest.raises(needle.NeedleError, match="another recipe"):
        recipe(epochs=2)
    assert recipe(overwrite=True) == (2, 6e-4, 2)


@pytest.mark.weights
def test_the_first_default_keeps_the_hash_that_released_runs_recorded():
    assert (
        hub.locate(hub.FIRST_TUNED).fingerprint()
        == "b94d6852c722772d068e89e04f0a58b45d945fe13d8f899b8b2aa48db11d34bf"
    )
