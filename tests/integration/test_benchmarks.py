"""The benchmarks are too slow to run here, but a change to what they import must not break them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted(
    path for path in (ROOT / "benchmarks").glob("*.py") if '"__main__"' in path.read_text()
)


def documented_subcommands(script):
    page = (ROOT / "docs/performance.md").read_text()
    return set(re.findall(rf"python benchmarks/{script.name} ([a-z][a-z-]*)", page))


def test_the_manual_names_only_scripts_that_exist():
    pages = [ROOT / "README.md", ROOT / "Makefile", *(ROOT / "docs").rglob("*.md")]
    named = {name for page in pages for name in re.findall(r"benchmarks/\w+\.py", page.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_imports_and_its_help_lists_the_documented_subcommands(script, tmp_path):
    command = [sys.executable, script, "--help"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert result.stdout.lower().startswith("usage:")
    listed = re.findall(r"^  ([a-z-]+)  ", result.stdout.partition("Commands:")[2], re.MULTILINE)
    assert set(listed) == documented_subcommands(script)
