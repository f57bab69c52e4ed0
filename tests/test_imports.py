import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "jobs": {"ray", "benchmarks", "tests"},
    "cluster": {"jobs", "trackclean", "vstab", "benchmarks", "tests"},
    "trackclean": {"ray", "cluster", "jobs", "benchmarks", "tests"},
    "vstab": {"ray", "cluster", "jobs", "trackclean", "benchmarks", "tests"},
}
JOBS_BY_SCRIPT = {
    "stabilize_corpus": "stabilize",
    "clean_annotations": "clean",
    "train_stabilizer": "training",
    "train_tracker": "training",
    "sweep_thresholds": "sweep",
    "evaluate_tracker": "evaluate",
    "nightly_eval": "nightly",
    "report": "reporting",
}
SHARED_JOB_MODULES = {"command", "inputs", "synthetic_data"}
JOBS_RUN_BY = {"sweep": {"clean", "training"}, "nightly": {"evaluate"}, "demo": {"stabilize", "clean"}}


def list_imports(package):
    """Yield the name of each module in `package` with each dotted name that it imports."""
    for path in (ROOT / package).rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def is_allowed_job_import(module, imported_name):
    importer, owner = (
        JOBS_BY_SCRIPT.get(top, top) for top in (module.split(".")[1], imported_name.split(".")[1])
    )
    if importer == "reporting" and re.match(r"jobs\.(.+\.tables|clean\.decisions)\b", imported_name):
        return True
    return owner in {importer, *SHARED_JOB_MODULES, *JOBS_RUN_BY.get(importer, ())}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_package_imports_are_layered(package):
    imports = list(list_imports(package))
    assert imports
    assert [(module, name) for module, name in imports if name.split(".")[0] in FORBIDDEN[package]] == []


def test_jobs_do_not_import_siblings():
    imports = [(module, name) for module, name in list_imports("jobs") if name.startswith("jobs.")]
    assert imports
    assert [pair for pair in imports if not is_allowed_job_import(*pair)] == []
