"""A program or command written for the release still runs. write_fixtures.py recorded what it offered."""

import json
from pathlib import Path

import pytest
from public_surface import command_options, parameters_of

import needle
from needle.training.data import read_examples
from needle.training.tuning.recipe import load_recipe

SURFACE = json.loads((Path(__file__).parent / "released_6a182b1/surface.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.mark.parametrize("name", SURFACE["names"])
def test_a_name_imports_and_accepts_the_same_calls(name):
    old, new = SURFACE["names"][name], parameters_of(name)
    if old is None:
        assert new is None
        return
    by_name = {parameter: (place, kind, default) for place, (parameter, kind, default) in enumerate(new)}
    for place, (parameter, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            assert kind in [each[1] for each in new]
            continue
        new_place, new_kind, new_default = by_name.pop(parameter)
        assert new_kind in (kind, "POSITIONAL_OR_KEYWORD"), parameter
        assert kind not in POSITIONAL or new_place == place, parameter
        assert default in (None, new_default), parameter
    assert all(default is not None or kind.startswith("VAR_") for _, kind, default in by_name.values())


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_takes_the_same_arguments(command):
    old, new = SURFACE["commands"][command], command_options()[command]
    pairs = [(option, new["flags"][flag]) for flag, option in old["flags"].items()]
    pairs += zip(old["positional"], new["positional"][: len(old["positional"])], strict=True)
    for before, now in pairs:
        assert now["nargs"] == before["nargs"] or (before["nargs"] is None and now["nargs"] == "?")
        assert before["required"] or not now["required"]
        assert now["choices"] is None or set(before["choices"]) <= set(now["choices"])
    added = [option for flag, option in new["flags"].items() if flag not in old["flags"]]
    assert not any(option["required"] for option in [*added, *new["positional"][len(old["positional"]) :]])


@pytest.mark.parametrize(("name", "first_id"), SURFACE["data"].items())
def test_a_packaged_data_set_has_the_same_name(name, first_id):
    assert next(read_examples(name)).id == first_id


@pytest.mark.parametrize("name", SURFACE["recipes"])
def test_a_built_in_recipe_has_the_same_name(name):
    assert load_recipe(name, {}).method == (name if name in ("full", "scratch") else "lora")


def test_an_error_is_caught_as_before():
    with pytest.raises(needle.NeedleError):
        next(read_examples("example:none"))
