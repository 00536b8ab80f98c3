from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score

import fltools
from fltools.checks import BadSetting

ROWS = [(1.5 * i, -0.25 * i * i, ["été", "winter"][i % 2]) for i in range(10)]
PLAIN = "a,b,label\n" + "".join(f"{a},{b},{label}\n" for a, b, label in ROWS)
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def table(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return fltools.load(tmp_path / "t.csv", **options)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        GERMAN.replace("\n", "\r\n").encode("utf-8-sig"),
        GERMAN.encode("cp1252"),
        GERMAN.replace(";", "\t").encode("utf-16"),
        "Label;;\n\n" + GERMAN.replace("\n", "\n;;\n").replace("label", " CLASS "),
        PLAIN.replace("a,b", "x,y").replace("\n", ",\n"),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(PLAIN.splitlines())),
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, content):
    data = table(tmp_path, content)
    kept = np.array([ROWS[i][:2] for i in (0, 1, 4, 5, 6, 7, 8, 9)])
    assert data.classes == ("winter", "été")
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([1, 0] * 4, [1, 0])
    np.testing.assert_allclose(data.train.inputs, (kept - kept.mean(0)) / kept.std(0), atol=1e-6)


def test_numbers_as_labels_keep_their_order_and_columns_can_be_named(tmp_path):
    rows = "".join(
        f"{i},{['10', '9', '9.0'][i % 3]},h{i % 2},{['train', 'Test'][i > 5]}\n" for i in range(9)
    )
    data = table(tmp_path, f"f,Grade,Hospital,split\n{rows}", label="grade", client="hospital")
    assert (data.classes, data.domains, len(data.test)) == (("9", "10"), ("h0", "h1"), 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("-2.25,winter", "-2.25"), "line 5, column 'label': a value is missing"),
        (PLAIN.replace("4.5", "4.5 cm"), "'4.5 cm' is not a number"),
        (PLAIN.replace(".", ","), "more cells than headings"),
        (GERMAN.replace("4,5", "4.500"), "line 5, column 'a': '4.500' is ambiguous"),
        ("a;label\n" + "1,200;x\n3;y\n" * 3, "line 2.*'1,200' is ambiguous"),
        ("a;label\n" + "1.200;x\n950;y\n" * 3, "line 2.*'1.200' is ambiguous"),
        ("a,label,split\n" + "1,cat,train\n2,dog,train\n3,cats,test\n" * 3, "'cats' in its test"),
        (PLAIN.replace("label", "kind"), "no column headed 'label'"),
        ("a,class,target\n" + "1,x,p\n2,y,p\n3,x,q\n" * 3, "both 'target' and 'class'"),
        (PLAIN.replace("winter", "Winter", 1), "the labels 'Winter' and 'winter'"),
        (PLAIN.replace("winter", "été"), "1 different labels"),
        ("a,y\n1,0.5\n2,1.5\n", "Labels are classes"),
        ("a,label\n", "no samples"),
        (b"", "no column headed"),
        ("label,a\n" + "x,1\ny,2\n" * 5 + "Total,15\n", "line 12, column 'label': 'Total' is no"),
        ("label,a\n" + "x,1\ny,2\n" * 5 + "\nFrom a survey\n", "line 13.*is no sample"),
        (PLAIN.replace("winter", "ｗinter", 1), "the labels 'winter' and 'ｗinter'"),
        (PLAIN.replace("4.5", "inf"), "line 5, column 'a': 'inf' is not finite"),
        (PLAIN.replace("4.5", "4.5.1"), "line 5, column 'a': '4.5.1' is not a number"),
        (PLAIN.replace("4.5", "#DIV/0!"), "line 5, column 'a'"),
        (PLAIN.replace("4.5", '"4,5"'), "line 5, column 'a': '4,5' has another decimal mark"),
        (PLAIN.replace("winter", "winter.", 1), "the labels 'winter' and 'winter.'"),
        ("a,label\n" + "1,>50K\n2,>50K.\n3,<=50K\n" * 3, "the labels '>50K' and '>50K.'"),
        ("id,label\n" + "1,x\n2,y\n" * 3, r"no features. To use one of id \(an id\), pass keep="),
        ("名称,label\n1,张三\n2,李四\n".encode("gbk"), "CSV UTF-8"),
        ("a,label\n1,Иван\n2,Анна\n".encode("cp1251"), "CSV UTF-8"),
        ("a,label\n1,Małgorzata\n2,Jan\n".encode("cp1250"), "CSV UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_by_name_and_cause(tmp_path, content, message):
    with pytest.raises(BadSetting, match=f"t.csv.*{message}"):
        table(tmp_path, content)


def noise(rows=200, **columns):
    """Two columns of noise, beside labels that are sorted by class."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"u": rng.normal(size=rows), "v": rng.normal(size=rows)})
    return frame.assign(**columns, label=np.arange(rows) * 2 // rows)


def loaded(tmp_path, frame, **options):
    return table(tmp_path, frame.to_csv(index=False), **options)


DAYS = pd.date_range("2020-01-01", periods=200)


@pytest.mark.parametrize(
    ("heading", "cells", "reason"),
    [
        ("patient_id", np.arange(200), "an id"),
        ("PassengerId", np.arange(200) // 2, "an id"),
        ("subject", np.arange(200) // 10, "an id"),
        ("Sample No.", np.arange(200) % 150, "an id"),
        ("visit", np.arange(200) + 1000, "a counter"),
        ("visit", np.arange(200.0)[::-1] * 7, "a counter"),
        ("ticket", np.random.default_rng(0).permutation(200), "a counter"),
        ("visit", np.sort(np.append(np.arange(199), 5)), "a counter"),
        ("seen", 1_700_000_000 + np.arange(200) // 2, "a clock"),
        ("seconds", np.arange(200) * 0.02, "a clock"),
        ("CUSTOMERID", np.random.default_rng(0).choice(10**6, 200), "an id"),
        ("patient_nbr", np.random.default_rng(0).choice(10**6, 100).repeat(2), "an id"),
        ("fare code", [f"PC {i}" if i % 3 else str(i) for i in range(200)], "an id"),
        ("stub", [f"PC {i}" if i % 4 == 0 else str(i) for i in range(200)], "names or free text"),
        ("tag", [f"P{i:04}" for i in range(200)], "names or free text"),
        ("admitted", DAYS[::10].repeat(10), "a date"),
        ("admitted", DAYS.strftime("%d.%m.%Y"), "a date"),
        ("admitted", DAYS.strftime("%b %d, %Y"), "a date"),
        ("admitted", DAYS[::10].repeat(10).strftime("%Y%m%d"), "a date"),
        ("time", np.arange(200) / 50, "a clock"),
        ("label_name", np.repeat(["no", "yes"], 100), "a copy of the label"),
        ("truth", np.repeat([0, 1], 100), "a copy of the label"),
    ],
)
def test_what_gives_the_row_away_is_no_feature(tmp_path, capsys, heading, cells, reason):
    data = loaded(tmp_path, noise(**{heading: cells}))
    assert data.features == ("u", "v")
    assert f"Left out: {heading} ({reason})." in data.report
    assert data.report in "".join(capsys.readouterr())


def test_ordinary_columns_are_features_and_the_reader_has_the_last_word(tmp_path):
    rng = np.random.default_rng(1)
    frame = noise(
        age=np.sort(rng.integers(18, 60, 200)),
        income=rng.choice(10**6, 200, replace=False),
        acid=rng.integers(9, size=200),
        case=rng.integers(2, size=200),
        time=rng.random(200),
        dose=np.arange(200),
    )
    assert loaded(tmp_path, frame).features == ("u", "v", "age", "income", "acid", "case", "time")
    assert loaded(tmp_path, frame, keep="dose", drop="u, v,age").features[::4] == ("income", "dose")
    with pytest.raises(BadSetting, match="Did you mean 'dose'"):
        loaded(tmp_path, frame, keep="dos")


@pytest.mark.parametrize(
    ("headings", "asked", "label", "features"),
    [
        ("user,x,y,z,activity", "'y' and 'activity'", "activity", ("x", "y", "z")),
        ("class,age,survived", "'class' and 'survived'", "survived", ("class", "age")),
        ("class,age,late", "'class' and 'late'", "late", ("class", "age")),
        ("age,diagnosis,back", "'diagnosis' and 'back'", "back", ("age", "diagnosis")),
        ("age,label,target", "'label' and 'target'", "label", ("age",)),
    ],
)
def test_a_doubtful_label_is_asked_for(tmp_path, headings, asked, label, features):
    rng, columns = np.random.default_rng(0), {}
    for heading in headings.split(","):
        is_measured = heading in ("x", "y", "z", "age")
        columns[heading] = rng.integers(80 if is_measured else 3, size=200)
    frame = pd.DataFrame(columns)
    frame = frame.assign(target=frame["label"]) if "target" in frame else frame
    with pytest.raises(BadSetting, match=f"both {asked} could be the label.*-p label"):
        loaded(tmp_path, frame)
    assert loaded(tmp_path, frame, label=label).features == features


def test_a_run_takes_the_options_and_counts_by_what_they_read(tmp_path):
    frame = noise(ward=np.arange(200) % 4, stage=np.arange(200) % 3)
    frame.rename(columns={"label": "grade"}).to_csv(tmp_path / "t.csv", index=False)
    run = fltools.Run(
        algorithm=fltools.FedAvg(steps=1), rounds=1, dataset=tmp_path / "t.csv",
        label="grade", client="ward", partition="natural",
    )  # fmt: skip
    other = replace(run, label="stage")
    assert (run.clients, other.key != run.key, replace(run, seed=0).key) == (4, True, run.key)
    assert [len(fltools.prepare(each).data.classes) for each in (run, other)] == [2, 3]
    with pytest.raises(BadSetting, match="label is for a CSV"):
        replace(run, dataset="digits")


def test_a_measurement_is_refused_as_classes_and_can_be_predicted(tmp_path):
    frame = load_diabetes(as_frame=True).frame
    with pytest.raises(BadSetting, match=r"214 different labels in 442.*classes=False"):
        loaded(tmp_path, frame)
    data = loaded(tmp_path, frame, classes=False)
    clients = fltools.split(data, fltools.iid(data.train.labels, clients=3))
    model, loss = torch.nn.Linear(10, 1), torch.nn.MSELoss()
    *_, last = fltools.federate(
        model, clients, fltools.FedAvg(steps=30, lr=0.05), rounds=5, loss=loss
    )
    assert (
        fltools.evaluate(model, data.test, weights=last.weights, loss=loss, metric=r2_score).metric
        > 0.3
    )


MIXED = """sex,smoker,age,split,label
male,True,10,train,a
 Female ,False,,train,b
female,FALSE,20,train,a
,True,60,train,b
{},True,{},test,a
male,False,NA,test,b
"""


def test_categories_and_gaps_are_fitted_on_the_training_rows_alone(tmp_path):
    data, other = (table(tmp_path, MIXED.format(*row)) for row in [("male", 5), ("other", 9999)])
    assert data.features == (
        "sex=(missing)", "sex=Female", "sex=male", "smoker=False", "smoker=True", "age",
    )  # fmt: skip
    assert torch.equal(data.train.inputs, other.train.inputs)
    originals = [part.inputs * data.std + data.mean for part in (data.train, other.test)]
    expected = [[0, 0, 1, 0, 1, 10], [0, 1, 0, 1, 0, 20], [0, 1, 0, 1, 0, 20], [1, 0, 0, 0, 1, 60]]
    np.testing.assert_allclose(originals[0], expected, rtol=1e-5)
    np.testing.assert_allclose(
        originals[1], [[0, 0, 0, 0, 1, 9999], [0, 0, 1, 1, 0, 20]], rtol=1e-5
    )
    assert "median of the training rows: age (2)" in data.report
    assert "sex (Female, male; 1 missing)" in data.report


def test_a_few_grades_are_categories_even_if_most_are_numbers(tmp_path):
    data = loaded(tmp_path, noise(doors=np.resize(["2", "3", "4", "5+"], 200)))
    assert data.features[2:] == ("doors=2", "doors=3", "doors=4", "doors=5+")


def test_a_bad_cell_is_found_however_late_it_comes(tmp_path):
    rows = "".join(f"{i % 7}.5,{i % 2}\n" for i in range(300_000))
    with pytest.raises(BadSetting, match=r"line 300002, column 'a': 'l\.5'"):
        table(tmp_path, f"a,label\n{rows}l.5,1\n")


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [
        (",", ['"2,324.39"', "12.5", '"-1,000,000"']),
        (";", ["2.324,39", "12,5", "-1.000.000"]),
        (";", ["2\u202f324,39", "12,5", "−1\xa0000\xa0000"]),
        (";", ["2'324.39", "12.5", "-1'000'000"]),
        (",", ['"$2,324.39"', "$12.50", '"-$1,000,000.00"']),
        (";", ["2.324,39 €", "12,50 €", "-1.000.000,00 €"]),
        (",", ['"2324,39"', '"12,5"', "-1e6"]),
        ("\t", ["2324.39%", "12.5%", "-1000000%"]),
    ],
)
def test_numbers_are_read_as_people_write_them(tmp_path, delimiter, cells):
    rows = "".join(f"{cell}{delimiter}{label}\n" for label in "abab" for cell in cells)
    data = table(tmp_path, f"price{delimiter}label\n{rows}", standardise=False)
    assert data.train.inputs.unique().tolist() == pytest.approx([-1e6, 12.5, 2324.39])


@pytest.mark.parametrize(("other", "meant"), [("0.5", 1200), ("0,5", 1.2)])
def test_another_column_settles_what_a_comma_means(tmp_path, other, meant):
    content = "a;b;label\n" + f"1,200;{other};x\n1;{other};y\n" * 5
    assert table(tmp_path, content, standardise=False).train.inputs[:, 0].max() == pytest.approx(
        meant
    )


def test_labels_that_look_the_same_are_one_class(tmp_path):
    rows = "1,New York\n2,New\xa0York\xa0\n3,caf\xe9\n4,cafe\u0301\u200b\n5,C\n6,C++\n"
    assert table(tmp_path, "a,label\n" + rows * 3).classes == ("C", "C++", "New York", "café")


LAST = np.arange(200) % 100 >= 70


@pytest.mark.parametrize(
    "columns",
    [
        {"is_test": LAST},
        {"isTrain": 1 - LAST},
        {"is_train": ~LAST, "is_test": LAST},
        {"is_valid": np.where(LAST, "yes", "no")},
        {"Usage": np.where(LAST, "PublicTest", "Training")},
        {"set": np.where(LAST, "val", "train")},
    ],
)
def test_a_tables_own_split_is_kept(tmp_path, columns):
    frame = noise(**columns)
    data = loaded(tmp_path, frame, standardise=False)
    assert data.features == ("u", "v")
    np.testing.assert_allclose(data.test.inputs[:, 0], frame["u"][LAST], rtol=1e-6)


def test_a_validation_set_is_kept_apart_and_a_doubtful_flag_is_asked_about(tmp_path):
    data = loaded(tmp_path, noise(split=np.resize(["train", "train", "dev", "test"], 200)))
    assert [len(part) for part in (data.train, data.validation, data.test)] == [100, 50, 50]
    with pytest.raises(BadSetting, match="'test' could mark the split"):
        loaded(tmp_path, noise(test=LAST))
    assert len(loaded(tmp_path, noise(test=LAST), keep="test").features) == 4
    with pytest.raises(BadSetting, match="in two parts"):
        loaded(tmp_path, noise(is_test=LAST, is_train=LAST))


@pytest.mark.parametrize("flat", [0.1, 0.3, 1e9 / 3])
def test_a_feature_that_is_flat_in_training_stays_sane_in_the_test_set(tmp_path, flat):
    data = loaded(tmp_path, noise(w=np.where(LAST, 2 * flat, flat), is_test=LAST))
    assert data.train.inputs[:, 2].abs().max() < 1e-6
    assert 0 < data.test.inputs[:, 2].abs().max() <= 1


def test_a_column_that_the_label_was_made_from_is_named(tmp_path):
    marks = np.arange(200) / 2 + np.random.default_rng(0).random(200) / 4
    frame = noise(mark=marks, letter=np.repeat(list("FBAD"), [60, 40, 50, 50]))
    assert (
        "can be read off 'mark', 'letter'."
        in loaded(tmp_path, frame.sample(frac=1, random_state=0)).report
    )
    assert "read off" not in loaded(tmp_path, noise(ward=np.arange(200) % 7)).report


def test_a_kept_date_counts_days_unless_it_is_ambiguous(tmp_path):
    data = loaded(tmp_path, noise(seen=DAYS), keep="seen", standardise=False)
    assert data.train.inputs[0, 2] == 18_262
    with pytest.raises(BadSetting, match="Write it like 2024-02-01"):
        loaded(tmp_path, noise(seen=DAYS.strftime("%d/%m/%Y")), keep="seen")


def test_a_data_frames_columns_load_as_arrays():
    frame = noise().assign(kind=["x", "y"] * 100, site=pd.Categorical(list("abcd") * 50))
    data = fltools.load((frame[["u", "v"]], frame["kind"], frame["site"]))
    assert (data.classes, data.domains) == (("x", "y"), tuple("abcd"))
    with pytest.raises(BadSetting, match="a missing label"):
        fltools.load((frame[["u", "v"]], frame["kind"].mask(frame["u"] > 2)))
    with pytest.raises(BadSetting, match="to_csv"):
        fltools.load(frame, label="kind")


def test_a_column_in_order_is_asked_about_only_if_the_classes_are_in_order_too(tmp_path):
    frame = noise(income=np.sort(np.random.default_rng(0).choice(10**6, 200, replace=False)))
    with pytest.raises(BadSetting, match="'income' is in order, and so are the classes"):
        loaded(tmp_path, frame)
    assert "income" in loaded(tmp_path, frame, keep="income").features
    assert "income" in loaded(tmp_path, frame.assign(label=np.arange(200) % 2)).features


@pytest.mark.parametrize("classes", [True, False])
def test_the_fifth_that_is_held_out_is_not_one_day_of_five(tmp_path, classes):
    data = loaded(tmp_path, noise(day=["Mon", "Tue", "Wed", "Thu", "Fri"] * 40), classes=classes)
    assert len(data.features) == 7
    assert data.test.inputs[:, 2:].mean(0).max() < 0.4
    sensors = loaded(tmp_path, noise(sensor=np.arange(200) % 5), classes=classes)
    assert len(sensors.train.inputs[:, 2].unique()) == 5


def test_columns_that_only_look_like_something_else_are_features(tmp_path):
    frame = noise(
        snp=np.resize(["AA", "Aa", "aa"], 200),
        department=np.resize(["Sales", "Training", "Dev", "HR"], 200),
        up_to_date=np.resize([0, 1, 1], 200),
        dose=np.resize(["-", "-", "-", "1.5", "2.5", "4.5", "."], 200),
        years=np.resize([*(f"{n} years" for n in range(2, 12)), "< 1 year"], 200),
    )
    with pytest.raises(BadSetting, match="or as keep if it holds categories"):
        loaded(tmp_path, frame)
    headings = [name.partition("=")[0] for name in loaded(tmp_path, frame, keep="years").features]
    assert [headings.count(name) for name in frame.columns[2:-1]] == [3, 4, 1, 1, 11]
