"""The import graph between files, including imports inside functions and under `TYPE_CHECKING`."""

from graphlib import TopologicalSorter

import pytest


def test_no_files_import_each_other_in_a_cycle():
    graph = pytest.importorskip("grimp", reason="needs the extra `lint`").build_graph("pohlang", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # `static_order` raises `CycleError`, which names the modules of a cycle.
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
