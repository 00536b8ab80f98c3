"""A papermill grid, read back into pandas."""

import json
import math

import nbformat
import pandas as pd
import papermill
import pytest
import scrapbook
from nbformat.v4 import new_code_cell, new_notebook

from fltools.checks import BadSetting
from fltools.publishing import read_tables

SOURCE = """
import numpy as np, torch, fltools
from fltools.display import table, verdicts

rows = [
    {"Method": "007", "lr": float(lr), "Loss": np.float32(0.5), "Typed": "0.125", "None": None},
    {"Method": "$5-$10", "lr": torch.tensor(2), "Loss": np.inf, "Typed": "–", "None": np.nan},
]
table(rows, "Scores", "")
readings = {"own": [1 / 3, 2 / 3, 1.0], "global": [-1.5, -2.0, -2.0]}
verdicts(fltools.judge("X1", "A beats B", paper="", values=readings, below=0))
"""
GRID = [{"lr": "1e-3", "seeds": "0,1"}, {"lr": 0.1, "seeds": [2], "alpha": 0.5}]


@pytest.fixture
def grid(warm_kernels, tmp_path):
    cells = [new_code_cell("lr = None", metadata={"tags": ["parameters"]}), new_code_cell(SOURCE)]
    kernel = {"name": "python3", "display_name": "", "language": "python"}
    source = tmp_path / "source.ipynb"
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), source)
    for number, given in enumerate(GRID):
        papermill.execute_notebook(source, tmp_path / f"{number}.ipynb", given, progress_bar=False)
    return tmp_path


def test_a_grid_is_read_as_numbers_beside_its_parameters_and_by_scrapbook_too(grid):
    tables = read_tables(grid)
    scores, verdicts, readings = tables["Scores"], tables["verdicts"], tables["readings"]
    first = ["notebook", "lr (parameter)", "seeds", "alpha"]
    assert list(scores) == [*first, "Method", "lr", "Loss", "Typed", "None"]
    assert list(scores.select_dtypes("number")) == [
        first[1],
        "alpha",
        "lr",
        "Loss",
        "Typed",
        "None",
    ]
    assert list(scores["lr"]) == [0.001, 2, 0.1, 2]
    assert list(scores["Method"][:2]) == ["007", "$5-$10"]
    assert list(scores["Loss"][:2]) == [0.5, math.inf]
    assert list(verdicts["lr"]) == [0.001, 0.1]
    assert list(verdicts["seeds"]) == [(0, 1), 2]
    assert list(verdicts["estimate"]) == [-5.5 / 3] * 2
    assert (verdicts["low"] < verdicts["high"]).all()
    assert readings.groupby("reading")["estimate"].mean()["own"] == pytest.approx(2 / 3, abs=1e-15)
    for same in [str(grid / "[01].ipynb"), [grid / "0.ipynb", grid / "1.ipynb"]]:
        pd.testing.assert_frame_equal(read_tables(same)["Scores"], scores)

    scraps = scrapbook.read_notebooks(str(grid))["0"].scraps
    assert set(scraps) == set(tables)
    assert pd.DataFrame(scraps["Scores"].data)["Typed"][0] == 0.125
    assert scraps["verdicts"].data[0]["low"] == verdicts["low"][0]

    notebook = json.loads((grid / "1.ipynb").read_text("utf-8"))
    notebook["metadata"]["papermill"]["end_time"] = None
    (grid / "1.ipynb").write_text(json.dumps(notebook))
    with pytest.raises(BadSetting, match=r"1\.ipynb failed or has not finished"):
        read_tables(grid)
    with pytest.raises(BadSetting, match="Give papermill's output notebooks"):
        read_tables(grid / "source.ipynb")


def test_what_is_no_notebook_is_refused(tmp_path):
    with pytest.raises(BadSetting, match="There is no notebook"):
        read_tables(tmp_path)
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    with pytest.raises(BadSetting, match="is not a notebook"):
        read_tables(tmp_path)
