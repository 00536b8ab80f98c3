"""The commands on machines unlike the author's, and on chapters that are not the book's."""

import io
import json
import os
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from fltools.cli import main
from fltools.publishing.chapters import chapters, execute


def write_chapter(path, source, metadata):
    declared = new_code_cell(
        "model = None\ndataset = None  # a file", metadata={"tags": ["parameters"]}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=[declared, new_code_cell(source)], metadata=metadata), path)
    return path


def printed(path):
    return nbformat.read(path, 4).cells[-1].outputs[0].text.strip()


@pytest.fixture
def other_python(tmp_path, monkeypatch):
    """The user's own `python3` kernel comes first, and is not this environment's."""
    spec = tmp_path / "jupyter" / "kernels" / "python3" / "kernel.json"
    spec.parent.mkdir(parents=True)
    argv = [str(tmp_path / "another" / "python"), "-m", "ipykernel_launcher", "{connection_file}"]
    spec.write_text(json.dumps({"argv": argv, "display_name": "Mine", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))


def test_the_commands_execute_in_this_python_whatever_kernel_is_named(other_python, tmp_path):
    named = {"kernelspec": {"name": "python3", "display_name": "", "language": "python"}}
    chapter = write_chapter(tmp_path / "mine.ipynb", "import sys; print(sys.executable)", named)
    execute(chapter, tmp_path / "out.ipynb")  # As run, publish, verify and the site's build do.
    assert printed(tmp_path / "out.ipynb") == sys.executable


def test_plain_papermill_executes_a_chapter_in_this_python(other_python, tmp_path):
    metadata = nbformat.read(*chapters(["comparison"]), 4).metadata
    source = "import sys; print(sys.executable)"
    chapter = write_chapter(tmp_path / "mine.ipynb", source, metadata)
    subprocess.run([sys.executable, "-m", "papermill", chapter, tmp_path / "out.ipynb"], check=True)
    assert printed(tmp_path / "out.ipynb") == sys.executable


def test_a_chapter_finds_its_own_modules_and_the_user_theirs(
    warm_kernels, tmp_path, monkeypatch, capsys
):
    source = """import helper, importlib
nets = importlib.import_module(model.partition(":")[0])
print(helper.PLACE, nets.PLACE, open(dataset).read())"""
    # It has the name of one of the book's chapters, and is not that chapter.
    chapter = write_chapter(tmp_path / "mine" / "comparison.ipynb", source, {})
    (chapter.parent / "helper.py").write_text("PLACE = 'beside'")
    monkeypatch.chdir(tmp_path)
    for name in ["helper.py", "my_nets.py"]:
        (tmp_path / name).write_text("PLACE = 'here'")
    (tmp_path / "data.csv").write_text("rows")

    command = ["run", os.path.join("mine", "comparison.ipynb"), "-p", "dataset", "data.csv"]
    assert main([*command, "-p", "model", "my_nets:make"]) == 0
    assert printed("out-comparison.ipynb") == "beside here rows"
    assert main([*command, "-p", "model", "helper:make"]) == 1
    assert "Rename one" in capsys.readouterr().err
    assert main(["verify", str(chapter)]) == 1
    assert "is not the book's" in capsys.readouterr().err


def test_a_file_that_is_no_notebook_is_refused(tmp_path, capsys):
    (tmp_path / "page.ipynb").write_text("<html>")
    assert main(["run", str(tmp_path / "page.ipynb")]) == 1
    assert "is not a notebook" in capsys.readouterr().err


@pytest.mark.parametrize("code_page", ["cp1252", "ascii"])
def test_the_list_can_be_sent_to_a_file_on_windows(code_page, monkeypatch):
    file = io.TextIOWrapper(io.BytesIO(), encoding=code_page, write_through=True)
    monkeypatch.setattr(sys, "stdout", file)
    assert main(["list", "partitions"]) == 0
    assert "Dirichlet(α)" in file.buffer.getvalue().decode("utf-8")
