"""scripts/install.sh, with stand-ins for the interpreters."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()
PYTHON = """#!/bin/sh
case "$1 $2" in
  -c*) echo {version} ;;
  "-m venv") rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; echo "created {version}" >> log ;;
  "-m pip") echo installed >> log ;;
esac
"""


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "bin").mkdir()
    for tool in ("sh", "cat", "cmp", "cp", "tr", "rm", "mkdir"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    program(tmp_path / "bin/python3", PYTHON.format(version="3.99"))
    (tmp_path / "clone").mkdir()
    for name in (".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / "clone")
    return tmp_path / "clone"


def program(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)


def install(checkout):
    """What was done, or the error."""
    (checkout / "log").write_text("")
    environment = {"PATH": str(checkout.parent / "bin")}
    done = subprocess.run(["sh", ROOT / "scripts/install.sh"], cwd=checkout, env=environment, capture_output=True)
    return (done.stderr.decode() if done.returncode else (checkout / "log").read_text()).splitlines()


def test_the_named_python_is_used_and_a_stale_environment_is_rebuilt(checkout):
    program(checkout.parent / f"bin/python{VERSION}", PYTHON.format(version=VERSION))
    afresh = [f"created {VERSION}", "installed"]
    assert install(checkout) == afresh and install(checkout) == []
    (checkout / "pyproject.toml").write_text("changed")
    assert install(checkout) == ["installed"]
    program(checkout / ".venv/bin/python", PYTHON.format(version="3.11"))
    assert install(checkout) == afresh
    assert install(checkout.rename(checkout.with_name("moved"))) == afresh


def test_without_that_python_uv_fetches_it_or_one_line_says_how(checkout):
    (line,) = install(checkout)
    assert f"Python {VERSION}" in line and "uv" in line
    program(checkout.parent / "fetched", PYTHON.format(version=VERSION))
    program(checkout.parent / "bin/uv", f'#!/bin/sh\ncase "$*" in *"--python {VERSION}"*) ../fetched -m venv ;; esac')
    assert install(checkout) == [f"created {VERSION}", "installed"]


def test_every_file_asks_for_the_same_python():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert settings["project"]["requires-python"] == f">={VERSION}" == f">={settings['tool']['mypy']['python_version']}"
    assert settings["tool"]["ruff"]["target-version"] == "py" + VERSION.replace(".", "")
    assert f"Python {VERSION}" in (ROOT / "README.md").read_text("utf-8")
