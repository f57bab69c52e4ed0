import os
import shutil
import subprocess
import sys
from pathlib import Path

from cluster.execution import kernel_cache
from cluster.execution.ray_session import _UPLOADED_SWITCHES
from tests.cluster.text_job import write_files

KERNEL_SOURCE = """
import numba
from toy.amount import AMOUNT

@numba.njit(cache=True)
def get_amount():
    return AMOUNT

print(get_amount(), "reused" if get_amount.stats.cache_hits else "compiled")
"""


def test_cache_is_shared_across_copies_and_invalidated_by_edits(tmp_path):
    def run_copy(name, amount):
        files = dict.fromkeys(("cluster/__init__.py", "cluster/execution/__init__.py", "toy/__init__.py"), "")
        files |= {"toy/kernel.py": KERNEL_SOURCE, "toy/amount.py": f"AMOUNT = {amount}", "run.toml": name}
        directory = write_files(tmp_path / name, files)
        shutil.copy(Path(kernel_cache.__file__), directory / "cluster/execution")
        environment = os.environ | _UPLOADED_SWITCHES | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", "import toy.kernel"]
        return subprocess.check_output(command, cwd=directory, env=environment, text=True).strip()

    assert run_copy("first", 1) == "1 compiled"
    assert run_copy("second", 1) == "1 reused"
    assert run_copy("edited", 2) == "2 compiled"
