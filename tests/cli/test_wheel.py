"""The package as someone who never cloned it gets it."""

import re
import shlex
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_a_wheel_works_alone_and_says_how_to_get_an_extra(home):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home],
        cwd=ROOT,
        check=True,
    )
    (wheel,) = home.glob("*.whl")
    data = (
        "bundled/config.example.toml",
        "bundled/themes/dark.toml",
        "tui/app.tcss",
        "reports/templates/base.html",
        "runs/diff/diff.html",
        "runs/compare/page.html",
        "reports/templates/tables.html",
        "reports/templates/tokens.html",
        "runs/eval/reports/report.html",
        "reports/templates/page.js",
    )
    assert {f"playground/{name}" for name in data} <= set(zipfile.ZipFile(wheel).namelist())

    venv.create(home / "env", with_pip=True)
    python = home / "env/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--no-deps", "--no-index", wheel], check=True)
    # Lend it what the base install would bring for this command, and so not torch.
    (site,) = (home / "env/lib").glob("python*/site-packages")
    for name in (
        "llguidance",
        "msgspec",
        "numpy",
        "platformdirs",
        "psutil",
        "regex",
        "tomli_w",
        "webencodings",
    ):
        for source in Path(__import__(name).__file__).parents[1].glob(f"{name}*"):
            (site / source.name).symlink_to(source)

    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    assert subprocess.run([python, "-c", example], capture_output=True, check=True).stdout

    models = ["-m", "demo:trigram", "-m", "transformers:gpt2"]
    done = subprocess.run(
        [
            home / "env/bin/playground",
            "run",
            *models,
            "--temperature",
            "0",
            "--max-tokens",
            "2",
            "x",
        ],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "\nThe keeper\n" in done.stdout
    command = shlex.split(done.stderr.splitlines()[-1])
    assert command[:4] == [str(python), "-m", "pip", "install"]
    names = {Requirement(package).name for package in command[4:]}
    assert names == {
        "accelerate",
        "huggingface-hub",
        "peft",
        "sentence-transformers",
        "torch",
        "tqdm",
        "transformers",
    }
