"""The manual's guides to Python scripts."""

import re
import subprocess
import sys
from pathlib import Path

GUIDES = Path(__file__).parents[3] / "docs/how-to"


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (GUIDES / guide).read_text(encoding="utf-8"), re.DOTALL)


def run(guide, folder, *arguments):
    (folder / "script.py").write_text("\n".join(blocks(guide, "python")))
    command = [sys.executable, "script.py", *arguments]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return ended.returncode, ended.stdout.replace("\\", "/")


def test_the_script_of_the_guide_prints_what_the_guide_says(tmp_path):
    [printed] = blocks("python-script.md", "text")
    assert run("python-script.md", tmp_path) == (0, printed)


def test_the_summary_names_a_failed_file_and_a_retry_counts_only_that(tmp_path):
    first, retried = blocks("python-summary.md", "text")
    (tmp_path / "a.txt").write_text("one two three")
    (tmp_path / "b.txt").write_text("")
    assert run("python-summary.md", tmp_path) == (1, first)
    (tmp_path / "a.txt").unlink()
    (tmp_path / "b.txt").write_text("four five")
    assert run("python-summary.md", tmp_path) == (1, first)
    assert run("python-summary.md", tmp_path, "--retry") == (0, retried)


def test_the_summary_of_no_files_runs(tmp_path):
    assert run("python-summary.md", tmp_path) == (0, "0 words\n")
