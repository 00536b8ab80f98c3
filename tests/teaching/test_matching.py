import pytest

from fltools.teaching.lateness import by_name
from fltools.teaching.matching import match_files
from fltools.teaching.roster import Student

CLASS = [
    Student("1", "Red Fox"),
    Student("2", "Tawny Bat"),
    Student("12", "Little Red Fox"),
    Student("éb3", "Heron, Grèy", ("90210", "grey@x.edu")),
    Student("t1", "Twin Owl"),
    Student("t2", "Twin Owl", ("4713",)),
    Student("smith", ""),
    Student("j_smith", ""),
    Student("jsmith", ""),
    Student("400123", ""),
    Student("400124.0", ""),
    Student("pat.o'neil@x.edu", ""),
]
STAMP = "attempt_2027-12-01-12-00-00"


def owners(tmp_path, *names):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    files, strays = match_files(tmp_path, CLASS, "a1-partitions")
    return {student.id: [path.name for path in paths] for student, paths in files.items()}, strays


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        ("1.ipynb", "1"),
        ("400124.ipynb", "400124.0"),
        ("Twin Owl_t1.ipynb", "t1"),
        ("Homework 1/T2.ipynb", "t2"),
        ("pat.o'neil.ipynb", "pat.o'neil@x.edu"),
        ("herongrey_LATE_90210_555_a1-partitions-1.ipynb", "éb3"),
        ("herongrey_late_90210_555_t1.ipynb", "éb3"),
        (f"herongrey_90210_555_HW_smith_{STAMP}_work.ipynb", "éb3"),
        ("Grèy Heron_4711_assignsubmission_file_a1-partitions (1).ipynb", "éb3"),
        ("Little Red Fox_4712_assignsubmission_file_/work.ipynb", "12"),
        ("Homework 1/Little Red Fox_4712_assignsubmission_file/t1.ipynb", "12"),
        ("Twin Owl_4713_assignsubmission_file_work.ipynb", "t2"),
        ("Twin Owl_4714_assignsubmission_file/t1.ipynb", "t1"),
        ("Participant_4713_assignsubmission_file_work.ipynb", "t2"),
        (f"Homework 1_t2_{STAMP}_work.ipynb", "t2"),
        (f"Homework 1_j_smith_{STAMP}_work.ipynb", "j_smith"),
        (f"HW_1_smith_{STAMP}_j_smith_{STAMP}.ipynb", "smith"),
        (f"HW_1_400123_{STAMP}_work.ipynb", "400123"),
        (f"HW_1_2_{STAMP}_work.ipynb", "2"),
        (f"CS_301_7_grey_{STAMP}_Red Fox_1_assignsubmission_.ipynb", "éb3"),
        (f"1-2 - Red Fox - part 1_smith_{STAMP}_work.ipynb", "smith"),
        ("555-777 - Red Fox - Feb 12, 2027 1015 AM - work.ipynb", "1"),
        ("Download/555-777 - Red Fox - Feb 12, 2027 1015 AM/t1.ipynb", "1"),
        (f"555-777 - Red Fox - Feb 12, 2027 1015 AM - HW_smith_{STAMP}.ipynb", "1"),
    ],
)
def test_a_file_finds_its_owner(tmp_path, name, owner):
    files, strays = owners(tmp_path, name)
    assert (list(files), strays) == ([owner], [])


def test_blackboards_title_is_the_one_that_the_files_share(tmp_path):
    files, _ = owners(tmp_path, f"HW_j_smith_{STAMP}.ipynb", f"HW_j_t1_{STAMP}.ipynb")
    assert list(files) == ["smith", "t1"]


@pytest.mark.parametrize(
    "name",
    [
        "Big Red Fox_12_assignsubmission_file_Task 1.ipynb",
        "Barn Owl_12_assignsubmission_file/t1.ipynb",
        "owlbarn_77_12_t1.ipynb",
        "Homework 1.ipynb",
        "assignment 12 final.ipynb",
        f"HW_k_smith_{STAMP}_work.ipynb",
    ],
)
def test_the_file_of_somebody_who_is_not_on_the_roster_goes_to_nobody(tmp_path, name):
    files, strays = owners(tmp_path, name, f"HW_t2_{STAMP}.ipynb")
    assert (list(files), len(strays)) == (["t2"], 1)


def test_a_title_with_numbers_does_not_pass_for_canvass_id(tmp_path):
    assert owners(tmp_path, "hw_1_7_smith.ipynb") == ({"smith": ["hw_1_7_smith.ipynb"]}, [])


def test_a_doubtful_file_is_reported_and_clutter_is_not(tmp_path):
    doubtful = ["Twin Owl.ipynb", "t1_t2.ipynb", "t1/t2.ipynb"]
    files, strays = owners(tmp_path, "t1.ipynb", *doubtful, ".DS_Store", "studenttest_9_8_a.ipynb")
    assert files == {"t1": ["t1.ipynb"]}
    assert len(strays) == 3
    assert all("fits t1 and t2" in stray for stray in strays)


def brightspace(*times):
    return [f"555-777 - Red Fox - {time} - work.ipynb" for time in times]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        brightspace("Jan 30, 2027 926 PM", "Feb 2, 2027 926 PM"),
        brightspace("Feb 2, 2027 1015 AM", "Feb 2, 2027 926\u202fPM"),
        brightspace("Feb 2, 2027 1205 AM", "Feb 2, 2027 1_05 AM"),
        brightspace("31 December, 2026 2126", "1 January, 2027 0800"),
        ["5-7 - Fox - Jan 30, 2027 926 PM/v2.ipynb", "5-7 - Fox - Feb 2, 2027 926 PM/v1.ipynb"],
        [f"HW_t1_{STAMP}_late_v2.ipynb", "HW_t1_attempt_2027-12-01-12-00-01_a.ipynb"],
        ["foxred_1_555_work.ipynb", "foxred_LATE_1_555_work.ipynb"],
        ["foxred_1_999_work-1.ipynb", "foxred_1_1000_a.ipynb"],
        ["t1_v9.ipynb", "t1_v9-2.ipynb"],
        ["t1_v9-2.ipynb", "t1_v9-10.ipynb"],
        ["t1_v9_final.ipynb", "sums t1 v10.ipynb"],
        ["t1.ipynb", "t1 (1).ipynb"],
        ["t1.ipynb", "late/t1.ipynb"],
        ["2027-01-30/t1_v2.ipynb", "2027-02-02/t1.ipynb"],
    ],
)
def test_names_say_which_file_is_newer(older, newer):
    assert (by_name(newer, older), by_name(older, newer)) == (1, -1)


@pytest.mark.parametrize(
    "names",
    [
        ["a/t1.ipynb", "b/t1.ipynb"],
        ["t1_draft.ipynb", "t1_mine.ipynb"],
        ["t1_30-01-2027.ipynb", "t1_02-02-2027.ipynb"],
        brightspace("03-02-2027 2126", "02-03-2027 2126"),
    ],
)
def test_other_names_say_nothing(names):
    assert by_name(*names) == 0
