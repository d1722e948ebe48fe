"""The shape of the source: which way imports point, and where private names are."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = [ROOT / "dialect/systile_dialect", ROOT / "passes/systile_passes", ROOT / "systile"]
SOURCES = [path for package in PACKAGES for path in sorted(package.rglob("*.py"))]


def imported(path):
    """The dotted names that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_name(path):
    package = next(package for package in PACKAGES if package in path.parents)
    return ".".join(path.relative_to(package.parent).with_suffix("").parts)


def room(name):
    """A folder or a module at the top of a package."""
    return ".".join(name.split(".")[:2])


def test_no_rooms_import_each_other_in_a_circle():
    needs = defaultdict(set)
    rooms = {room(module_name(path)) for path in SOURCES}
    for path in SOURCES:
        own = room(module_name(path))
        needs[own] |= set(map(room, imported(path))) & rooms - {own}
    assert len(list(TopologicalSorter(needs).static_order())) == len(rooms)


@pytest.mark.parametrize("level", range(len(PACKAGES) - 1))
def test_no_package_imports_one_above_it(level):
    above = {package.name for package in PACKAGES[level + 1 :]}
    names = (name for path in PACKAGES[level].rglob("*.py") for name in imported(path))
    assert [name for name in names if name.partition(".")[0] in above] == []


def test_private_names_of_jax_are_imported_in_one_corner():
    private = re.compile(r"jax(lib)?\b.*\._[a-z]")
    users = {path.name for path in SOURCES if any(map(private.match, imported(path)))}
    assert users == {"jax_internals.py", "jaxlib_internals.py"}


def test_a_class_name_has_one_meaning():
    homes = defaultdict(list)
    for path in SOURCES:
        for name in re.findall(r"^class ([A-Z]\w*)", path.read_text(), re.M):
            homes[name].append(module_name(path))
    assert {name: each for name, each in homes.items() if len(each) > 1} == {}
