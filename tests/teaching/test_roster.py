import pytest

from fltools.checks import BadSetting
from fltools.teaching.roster import read_roster

PLAIN = "id,name\n007,Élève Un\nb2,Second Étudiant\n"


def read(tmp_path, content, **options):
    path = tmp_path / "roster.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_roster(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r").encode("cp1252"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        "Class list, autumn\n\n Student ID ; NAME \n;\n007; Élève  Un\n\nb2;Second Étudiant;;\n",
        "First name,Surname,ID number,Email\nÉlève,Un,007,a@x\nSecond,Étudiant,b2,b@x\n",
        'Student,ID,SIS User ID\n  Points Possible,,\n"Élève Un",1,007\nSecond Étudiant,2,b2\n',
    ],
)
def test_a_roster_is_read_however_it_was_saved(tmp_path, content):
    found = [(student.id, student.name) for student in read(tmp_path, content)]
    assert found == [("007", "Élève Un"), ("b2", "Second Étudiant")]


def test_another_column_can_be_the_id(tmp_path):
    assert read(tmp_path, "id,Kürzel\n1,ab\n", id_column="kürzel")[0].id == "ab"


@pytest.mark.parametrize("id", ["..", "../x", "/tmp/x", "a\\b", "C:x", "*", "a b", ".", "=1"])
def test_an_id_cannot_leave_the_course_folder(tmp_path, id):
    with pytest.raises(BadSetting, match=r"line 3: the id .* cannot name a folder"):
        read(tmp_path, f"id,name\nok,A\n{id},B\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ab,A\ncd,B\n", "no column headed id"),
        ("", "no column headed id"),
        ("id,name\n", "no students"),
        ("id,name\nab,A\nAB,B\n", "line 3: the id 'AB' is on line 2 too"),
        ("id,name\n,A\n", "line 2: the id is empty"),
        ("id,name\n1.23457E+11,A\n", "rounded the id"),
        ("name,id\nUn, Eleve,7\n", "more cells than headings"),
        ('id,name\na,"A\nb,B\n', "stray quote"),
        (b"PK\x03\x04\x14\x00\x00\x00\x81", "not a text file"),
    ],
)
def test_a_doubtful_roster_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(BadSetting, match=message):
        read(tmp_path, content)


BRIGHTSPACE = """OrgDefinedId,Username,Last Name,First Name,Email,End-of-Line Indicator
#400123456,#rfox,Fox,Red,rfox@x.edu,#
#,#gheron,Heron,Grey,gheron@x.edu,#
"""
CANVAS = """Student,ID,SIS User ID,SIS Login ID,Section,Homework 1 (77),Current Score
,,,,,Manual Posting,
    Points Possible,,,,,100.00,(read only)
"Fox, Red",11,400123456,rfox,A,,
"Heron, Grey",12,,gheron,A,,
"Student, Test",13,,4c96f8dbf95063694a3d07b5f26dd858,A,,
"""
MOODLE = """Identifier,"Full name","Email address",Status
"Participant 4711","Red Fox",,Submitted
"Participant 4712","Grey Heron",pat.o'neil@x.edu,Submitted
"""
BLACKBOARD = """"Last Name"\t"First Name"\t"Username"\t"Student ID"\t"Last Access"
"Fox"\t"Red"\t"r_fox"\t""\t"2027-01-30 21:26:00"
"Heron"\t"Grey"\t"gheron"\t""\t""
"""


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        (BRIGHTSPACE, ["400123456", "gheron"]),
        (CANVAS, ["400123456", "12"]),
        (CANVAS.replace("Points Possible", "Mögliche Punkte"), ["400123456", "12"]),
        (MOODLE, ["4711", "pat.o'neil@x.edu"]),
        (BLACKBOARD.encode("utf-16"), ["r_fox", "gheron"]),
    ],
)
def test_a_platforms_export_is_read(tmp_path, content, ids):
    students = read(tmp_path, content)
    assert [student.id for student in students] == ids
    assert [(s.first_name, s.last_name) for s in students] == [("Red", "Fox"), ("Grey", "Heron")]


def test_an_instructors_own_test_student_is_graded(tmp_path):
    assert read(tmp_path, "id,name\nt,Test Student\n")[0].id == "t"


def test_a_chosen_column_has_no_stand_in(tmp_path):
    with pytest.raises(BadSetting, match="line 3: the id is empty"):
        read(tmp_path, BRIGHTSPACE, id_column="OrgDefinedId")


@pytest.mark.parametrize(("name", "encoding"), [("红狐", "gbk"), ("Рыжая Лиса", "cp1251")])
def test_a_roster_in_another_code_page_is_refused_and_not_garbled(tmp_path, name, encoding):
    rows = "".join(f"s{i},Grey Heron,s{i}@x.edu\n" for i in range(40))
    content = f"id,name,email\n{rows}z,{name},z@x.edu\n"
    with pytest.raises(BadSetting, match='save it as "CSV UTF-8"'):
        read(tmp_path, content.encode(encoding))
    assert read(tmp_path, content.encode("utf-8-sig"))[-1].name == name
