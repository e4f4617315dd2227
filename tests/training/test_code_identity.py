import functools
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from needle.training.environments.environment import load_environment

FILES = {
    "desk.py": """
import importlib, json, numpy
from bases import Base
class Desk(Base):
    def get_reward(self):
        from shop.rules import late
        importlib.import_module("by_name")
        return late.mark()
""",
    "bases.py": "import shop.prices\nclass Base:\n    def reset(self, **task): pass\n",
    "by_name.py": "",
    "shop/__init__.py": "",
    "shop/prices.py": "from . import tax",
    "shop/tax.py": "RATE = 1",
    "shop/rules/late.py": "from ..deep import *\ndef mark(): return 1",  # in a package with no __init__.py
    "shop/deep.py": "import desk",
}
NOTEBOOK = """
import functools, threading, pydantic, shop.tax
LIMIT, WEIGHTS, KINDS, LOCK, log, calls = 3, {"speed": 0.5}, {"a", "b", "c"}, threading.Lock(), [], 0
unrelated = "first"
class Order(pydantic.BaseModel):
    count: int = 12
@functools.cache
def bonus(): return 0.25
def mark(size=2): return [bonus() * LIMIT for kind in KINDS if kind in {"x", "y", "z"}]
class Base:
    made, _success_reward = 0, 0.75
    def reset(self, **task):
        global calls
        calls += 1
        Base.made += 1
        self.order = Order()
        self.order.__dict__['LIMIT'] = LIMIT * shop.tax.RATE
        with LOCK: log.append(task)
    @property
    def _extra(self): return 0.125
class Desk(Base):
    def get_reward(self):
        import lately
        return sum(mark()) * WEIGHTS["speed"]
make = lambda: Desk()
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in (FILES | {"unused.py": "", "lately.py": ""}).items():
        (tmp_path / "a" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "a" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "a")
    monkeypatch.syspath_prepend(tmp_path / "a")
    yield
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "shop" or str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


def identity(source):
    return load_environment(source).code_identity


def cells(text=NOTEBOOK):
    exec(text, namespace := {"__name__": "__main__"})
    return namespace


@pytest.mark.parametrize("source", ["desk.py:Desk", "desk:Desk"])
@pytest.mark.parametrize("edited", FILES)
def test_an_edit_to_any_module_that_is_imported_changes_it(source, edited):
    before = identity(source)
    Path("unused.py").write_text("EDITED = 1")
    assert load_environment(source).factory().get_reward() == 1  # which imports the rest
    assert identity(source) == before
    Path(edited).write_text(FILES[edited] + "\nEDITED = 1")
    assert identity(source) != before


def test_a_module_that_still_runs_its_old_text_is_not_taken_for_the_new_one():
    identity("desk:Desk")
    Path("shop/tax.py").write_text("RATE = 22")
    stale = identity("desk:Desk")
    importlib.reload(sys.modules["shop.tax"])
    assert identity("desk:Desk") != stale


def test_it_is_the_same_in_another_folder_and_process():
    shutil.copytree(".", "../b")
    script = f"""from needle.training.environments.environment import load_environment
exec({NOTEBOOK!r}, namespace := {{"__name__": "__main__"}})
print(load_environment("desk.py:Desk").code_identity, load_environment(namespace["make"]).code_identity)"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd="../b", text=True, env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert printed.split() == [identity("desk.py:Desk"), identity(cells()["make"])]


@pytest.mark.parametrize("name", ["Desk", "make"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 3", "= 4"),
        ("0.5", "0.6"),
        ("0.25", "0.3"),
        ("size=2", "size=1"),
        ("0.75", "1"),
        ("0.125", "0"),
        ("= 12", "= 1"),
    ],
)
def test_in_a_notebook_it_covers_what_the_class_uses(name, old, new):
    assert identity(cells(NOTEBOOK.replace(old, new))[name]) != identity(cells()[name])


def test_in_a_notebook_it_leaves_out_other_cells_and_what_episodes_change():
    namespace = cells()
    before = identity(namespace["Desk"])
    namespace["Desk"]().reset(query="?")
    assert identity(namespace["Desk"]) == before == identity(cells(NOTEBOOK.replace("first", "2"))["Desk"])
    namespace["WEIGHTS"]["speed"] = 1
    assert (edited := identity(namespace["Desk"])) != before
    Path("lately.py").write_text("EDITED = 1")
    assert identity(namespace["Desk"]) != edited


def test_of_a_package_only_the_modules_that_are_used_count():
    desk = cells()["Desk"]
    before = identity(desk)
    importlib.import_module("shop.deep")
    assert identity(desk) == before
    Path("shop/tax.py").write_text("RATE = 2")
    assert identity(desk) != before


def test_what_a_factory_was_given_counts():
    def with_pass_mark(mark):
        class Marked(cells()["Desk"]):
            _success_reward = mark

        return Marked

    def closing_over(mark):
        return lambda: with_pass_mark(mark)()

    for make in with_pass_mark, closing_over, lambda mark: functools.partial(with_pass_mark, mark):
        assert identity(make(1)) == identity(make(1)) != identity(make(2))


def test_the_examples_differ():
    assert identity("example:library") != identity("example:helpdesk")
