"""No import circle, also by way of an import inside a function."""

from collections import defaultdict
from graphlib import TopologicalSorter

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    graph = grimp.build_graph("gisfarm", exclude_type_checking_imports=True, cache_dir=None)
    return [
        (one, other)
        for one in graph.modules
        for other in graph.find_modules_directly_imported_by(one)
    ]


@pytest.mark.parametrize("depth", [2, None], ids=["packages", "modules"])
def test_imports_make_no_circle(imports, depth):
    needs = defaultdict(set)
    for pair in imports:
        importer, imported = (".".join(name.split(".")[:depth]) for name in pair)
        needs[importer] |= {imported} - {importer}
    # A circle raises CycleError, which names its members.
    assert "gisfarm.errors" in list(TopologicalSorter(needs).static_order())
