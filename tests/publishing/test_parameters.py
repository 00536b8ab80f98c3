import pytest
import torch

from fltools import FedAvg
from fltools.publishing import parameters

PUBLISHED = {
    "seeds": [0], "dataset": "cifar10", "alphas": [0.5], "taus": [10], "rounds": 1000, "lr": 0.01,
    "clients": 10, "client_size": None, "partition": "dirichlet-client", "extra_seeds": [],
}  # fmt: skip


def read(**given):
    cell = "# Parameters\n" + "".join(f"{name} = {value!r}\n" for name, value in given.items())
    smoke = {"dataset": "digits", "rounds": 5}
    return parameters({**given, "In": ["", cell]}, published=PUBLISHED, laptop={}, smoke=smoke)


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(ValueError, match=r"no parameter 'alhpas'\. Did you mean 'alphas'"):
        read(alhpas=0.1)


@pytest.mark.parametrize(
    "value",
    ["0.1,0.5", "[0.1, 0.5]", "(0.1, 0.5)", "0.1 0.5", "0.1; .5", "1e-1, 0.5, 0.1", [0.1, "0.5"]],
)
def test_lists_in_any_spelling(value):
    assert read(alphas=value).alphas == [0.1, 0.5]


@pytest.mark.parametrize(
    ("name", "value", "meant"),
    [
        ("alphas", 0.1, [0.1]), ("alphas", 1, [1.0]), ("alphas", "[1,10]", [1.0, 10.0]),
        ("alphas", "1, 10", [1.0, 10.0]), ("seeds", "0,1", [0, 1]), ("seeds", 0, [0]),
        ("taus", "10,4", [10, 4]), ("extra_seeds", "[]", []), ("recompute", "false", False),
        ("recompute", "Yes", True), ("lr", "1e-2", 0.01), ("rounds", 1e3, 1000),
        ("rounds", "1e3", 1000), ("scale", "Smoke", "smoke"), ("dataset", "CIFAR-10", "cifar10"),
        ("device", "CPU", "cpu"),
    ],
)  # fmt: skip
def test_values_are_read_as_meant(name, value, meant):
    assert repr(getattr(read(**{name: value}), name)) == repr(meant)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("alphas", "0,1"),
        ("alphas", "1,5"),
        ("alphas", "[0,1; 0,5]"),
        ("lr", "0,01"),
        ("rounds", "1,000"),
    ],
)
def test_a_decimal_comma_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} is .*decimal comma"):
        read(**{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("clients", 1e9), ("clients", 50_001), ("rounds", 2.5), ("rounds", 0), ("rounds", True),
        ("alphas", 0), ("alphas", "nan"), ("alphas", ""), ("lr", "fast"), ("seeds", -1),
        ("recompute", "maybe"), ("scale", "huge"), ("jobs", 0), ("device", "tpu"),
    ],
)  # fmt: skip
def test_bad_values_are_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        read(**{name: value})


def test_a_missing_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(ValueError, match=r"finds 0 cuda GPUs.*device cpu"):
        read(device="cuda")


def test_a_given_value_overrides_the_scales_and_reaches_the_run():
    run = read(scale="smoke", rounds=7, clients=7).run(FedAvg(steps=1), alpha=0.5)
    assert (run.dataset, run.rounds, run.client_size) == ("digits", 7, 1442 // 2 // 7)


def test_a_verdict_says_how_its_scale_departs():
    def ours(**given):
        return read(**given).judge_gap("X", "", {"A": [60], "B": [50]}, paper="").ours

    assert ours(alphas=0.1, seeds=[1, 2]).endswith("50.00% (B)")
    assert "reduced scale: dataset digits, rounds 5" in ours(scale="smoke")
    assert ours(lr=0.1).endswith("changed settings: lr 0.1")
    assert read().judge_gap("X", "", {"A": [60], "B": []}, paper="").verdict == "not run"


def test_only_an_exploratory_test_gets_its_history_from_the_plan():
    assert "Why: " in read().judge("R5", "", [1], paper="", exploratory=True).change
    assert read().judge("R5", "", [1], paper="").change == ""
    assert read().judge("mine", "", [1], paper="", exploratory=True).change == ""


DEEP = {"dataset": "cifar10", "subset": None, "model": "vgg11", "width": 8, "points": 11}


def deep(**given):
    published = DEEP | {"alphas": [0.1, 0.5], "pretrained_rounds": 5}
    scales = {"laptop": {"subset": 10_000}, "smoke": {"model": "two-layer", "width": 16}}
    paper = {"width": 64, "pretrained_rounds": 200}
    rules = {"least": {"pretrained_rounds": 2}, "sides": ("pretrained_",)}
    return parameters(given, published=published, paper=paper, **rules, **scales)


def test_a_published_scale_below_the_papers_says_so():
    assert deep().departure == "reduced scale: width 8"
    assert deep().side_departure == "reduced scale: width 8, pretrained_rounds 5"
    assert deep(scale="paper").departure == ""


def test_a_scales_width_and_subset_give_way_to_another_model_or_data_set():
    assert deep(model="LeNet-5").width is None
    assert deep(scale="smoke", model="vgg11").width == 8
    assert deep(scale="laptop", dataset="pacs").subset is None


@pytest.mark.parametrize(
    ("given", "message"),
    [({"points": 10}, "miss the middle"), ({"pretrained_rounds": 1}, "at least 2")],
)
def test_settings_that_leave_nothing_to_measure_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        deep(**given)


@pytest.mark.parametrize(
    ("published", "given", "meant"),
    [
        ([0.5, 5.0], 0, [0.0]), ([0.5, 5.0], "0,0.5", [0.0, 0.5]), ([1, 0.5], "2.5", [2.5]),
        (0.1, "0", 0.0), (-1.0, "-2", -2.0), (None, 0.5, 0.5), (None, "1e-3", 0.001),
        (None, "cosine", "cosine"), (None, "[1, 2]", [1, 2]), (None, False, False),
        ([], "10,20", [10, 20]), ([], 0.5, [0.5]), ([], "[]", []), ("v1", 2, "2"),
    ],
)  # fmt: skip
def test_a_chapters_own_parameter_is_read_like_its_published_value(published, given, meant):
    p = parameters({"pulls": given}, published={"pulls": published}, laptop={}, smoke={})
    assert repr(p.pulls) == repr(meant)


def test_a_switch_that_is_named_after_a_setting_is_a_switch():
    p = parameters({"same_alpha": "true"}, published={"same_alpha": False}, laptop={}, smoke={})
    assert p.same_alpha is True


def test_a_name_typed_into_the_parameters_cell_is_refused_until_it_is_gone():
    def after(*cells):
        return parameters({"In": cells}, published=PUBLISHED, laptop={}, smoke={})

    cell = "".join(f"{name} = None\n" for name in PUBLISHED)
    with pytest.raises(ValueError, match=r"no parameter 'alpha'\. Did you mean 'alphas'"):
        after(cell, "rounds = 3\nother = 1", cell + "alpha = 0.3")
    assert after(cell + "alpha = 0.3", cell, "alpha = 2").alphas == [0.5]


@pytest.mark.parametrize("partition", ["iid", "dirichlet-class", "shards"])
def test_any_partition_is_taken_and_one_without_alpha_tests_no_claim_on_it(partition):
    p = read(partition=partition)
    (run,) = (p.run(FedAvg(steps=1), alpha=alpha) for alpha in p.alphas)
    assert (run.partition, run.client_size) == (partition, None)
    assert (run.alpha == 0.5) == (0.5 in p.alphas) == (partition == "dirichlet-class")
    assert p.departure == f"changed settings: partition {partition}"


def test_a_readers_data_is_read_by_their_options_and_reported(tmp_path, capsys):
    rows = "".join(f"{i % 7},{i % 2},h{i % 3}\n" for i in range(90))
    (tmp_path / "t.csv").write_text(f"f,grade,hospital\n{rows}")
    given = {"dataset": str(tmp_path / "t.csv"), "label": "grade", "client": "hospital"}
    p = read(**given)
    assert (p.partition, p.clients, f"{p.alphas[0]:g}") == ("natural", 3, "none")
    assert "Label: 'grade'. Client: 'hospital'." in capsys.readouterr().err
    assert read(**given, alphas=0.3).partition == "dirichlet-client"
    assert "ignores your clients" in capsys.readouterr().err
    with pytest.raises(ValueError, match="label is for a CSV"):
        read(label="grade")


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({}, [0]), ({"seeds": "7, 8"}, [7, 8]), ({"scale": "smoke"}, [1]),
        ({"seeds": 7, "bend_seeds": 2}, [2]),
    ],
)  # fmt: skip
def test_a_list_of_seeds_follows_any_seeds_but_the_published_ones(given, meant):
    scales = {"published": {"seeds": [3, 4], "bend_seeds": [0]}, "smoke": {"seeds": [1]}}
    assert parameters(given, **scales, laptop={}, like_seeds=("bend_seeds",)).bend_seeds == meant
