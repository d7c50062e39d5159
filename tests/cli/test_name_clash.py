"""py-algochat in the same environment. A stand-in has its name and its way of importing."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMMAND = "import sys, _algochat_install; sys.exit(_algochat_install.main())"
REMOVE, REINSTALL = "pip uninstall --yes py-algochat && ", "pip install --force-reinstall --no-deps"


@pytest.fixture
def site(tmp_path):
    """A folder of packages, which comes before the real one."""
    (site := tmp_path / "site").mkdir()
    shutil.copy(ROOT / "_algochat_install.py", site)
    return site


def install_ours(site):
    shutil.copytree(ROOT / "algochat", site / "algochat", dirs_exist_ok=True)


def install_other(site):
    (site / "algochat").mkdir(exist_ok=True)
    (site / "algochat/__init__.py").write_text("from .keys import derive\n")
    (site / "algochat/keys.py").write_text("derive = None\n")
    (record := site / "py_algochat-0.6.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: py-algochat\nVersion: 0.6.0\n")


def run(site, program, *arguments):
    variables = os.environ | {"PYTHONPATH": str(site), "ALGOCHAT_HOME": str(site / "home")}
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, env=variables, cwd=site, capture_output=True, text=True)


def names_the_clash(text):
    return "py-algochat also imports as `algochat`" in text and REMOVE in text and REINSTALL in text


def test_installed_over_ours(site):
    install_ours(site)
    install_other(site)
    assert names_the_clash(run(site, "import algochat").stderr)
    command = run(site, COMMAND, "doctor")
    assert (command.returncode, "Traceback" in command.stderr) == (1, False)
    assert names_the_clash(command.stderr)


def test_installed_in_front_of_an_editable_install(site):
    install_other(site)
    assert names_the_clash(run(site, COMMAND, "--help").stderr)


async def test_ours_installed_over_it(site, network):
    install_other(site)
    install_ours(site)
    nodes = f"{network.algod_url},{network.indexer_url}"
    doctor = await asyncio.to_thread(run, site, COMMAND, "doctor", "--json", "--network", nodes)
    check = json.loads(doctor.stdout)["checks"][0]
    assert (doctor.returncode, check["name"], check["status"]) == (5, "package", "fail")
    assert names_the_clash(check["detail"] + check["fix"])


def test_the_fix_runs_where_there_is_no_pip(site, tmp_path):
    """As in an environment that uv made."""
    venv.create(bare := tmp_path / "bare", symlinks=True)
    [packages] = bare.glob("lib/*/site-packages")
    install_other(packages)
    (packages / "py_algochat-0.6.0.dist-info/RECORD").write_text(
        "algochat/__init__.py,,\nalgochat/keys.py,,\npy_algochat-0.6.0.dist-info/METADATA,,\n"
    )
    (ours := site / "algochat-1.dist-info").mkdir()
    (ours / "METADATA").write_text("Name: algochat\nVersion: 1\n")
    command = [bare / "bin/python", "-c", COMMAND]
    fix = subprocess.run(command, cwd=site, capture_output=True, text=True).stderr.split("fix: ")[1]
    removal, _ = fix.rsplit(" && ", 1)  # the last step needs a package index
    subprocess.run(removal, shell=True, check=True)
    assert not (packages / "algochat/keys.py").exists()
