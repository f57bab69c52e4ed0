"""The Makefile, the version pins and the deployment files, as far as they can be checked offline."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jobs.command.main import parse_options
from jobs.stabilize.options import StabilizeOptions

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "cluster/deploy"
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
PYTHON_VERSION = (CHECKOUT / ".python-version").read_text().strip()


@pytest.fixture
def dry_run_install(tmp_path):
    """Run `make --dry-run install` on a copy of the build files, with this interpreter first on PATH."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(CHECKOUT / name, tmp_path)
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return lambda *variables: subprocess.run(
        ["make", "--dry-run", "install", *variables],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(("venv_version", "flags"), [("3.11", ["--clear"]), (PYTHON_VERSION, [])])
def test_make_clears_venv_of_other_python_version(dry_run_install, tmp_path, venv_version, flags):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / f".venv/bin/python{venv_version}").touch()
    (tmp_path / ".venv/installed").touch()  # The stamp file of version 0.2.0.
    first_command = dry_run_install().stdout.splitlines()[0]
    assert first_command.split() == [f"python{PYTHON_VERSION}", "-m", "venv", *flags, ".venv"]


@pytest.mark.parametrize("interpreter", ["./missing", "./python3"])
def test_make_reports_required_python_in_one_line(dry_run_install, tmp_path, interpreter):
    (tmp_path / "python3").write_text("#!/bin/sh\necho 3.99\n")
    (tmp_path / "python3").chmod(0o755)
    result = dry_run_install(f"PYTHON={interpreter}")
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode == 2 and f"Install Python {PYTHON_VERSION}" in line


def test_python_version_and_image_tags_match_project():
    assert PROJECT["requires-python"] == f"=={PYTHON_VERSION}.*"
    assert set(re.findall(r"FROM python:([\d.]+)", (DEPLOY / "Dockerfile").read_text())) == {PYTHON_VERSION}
    manifests = "".join(file.read_text() for file in DEPLOY.glob("*.yaml"))
    assert set(re.findall(r"/steadytrack:(\S+)", manifests)) == {PROJECT["version"]}


def test_constraints_pin_all_requirements_to_releases():
    lines = re.findall(r"(?m)^([\w.-]+)==(.*)", (CHECKOUT / "constraints.txt").read_text())
    pins = {canonicalize_name(name): Version(version) for name, version in lines}
    assert [name for name, version in pins.items() if version.is_devrelease] == []
    for group in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for requirement in map(Requirement, group):
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_launcher_config_matches_ray_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(yaml.safe_load((DEPLOY / "launcher.yaml").read_text())))


def test_rayjob_options_version_and_worker_groups():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    job = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]
    program, command, *arguments = shlex.split(job["entrypoint"])
    assert (program, command) == ("steadytrack", "stabilize")
    assert parse_options(StabilizeOptions, arguments).run.output.startswith("s3://")

    cluster = job["rayClusterSpec"]
    assert [cluster["rayVersion"]] == re.findall(
        r"(?m)^ray==(.*)", (CHECKOUT / "constraints.txt").read_text()
    )
    config = _derive_autoscaling_config_from_ray_cr(
        {"metadata": {"name": "a", "namespace": "b"}, "spec": cluster}
    )
    resources = {name: group["resources"] for name, group in config["available_node_types"].items()}
    assert {name: (group["CPU"], group.get("GPU", 0)) for name, group in resources.items()} == {
        "headgroup": (0, 0),
        "cpu": (16, 0),
        "gpu": (16, 1),
    }
