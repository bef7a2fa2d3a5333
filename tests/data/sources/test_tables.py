import pytest

from resnetkit import UserError
from resnetkit.data import open_dataset
from tests.data.making import by_name, write_photos

CLEAN = {"img/001.jpg": ("007", "train"), "img/002.png": ("NA", "train"), "img/é 3.jpg": ("a, b", "train")}
SAVED_AS = {
    "clean": 'file,label\nimg/001.jpg,007\nimg/002.png,NA\nimg/é 3.jpg,"a, b"\n',
    "spreadsheet": "\ufeffMy photos;\r\n;\r\nFile name;Class\r\n"
    "img\\001.jpg;007\r\n;\r\nimg\\002.png;NA\r\nimg\\é 3.jpg;a, b\r\n\r\n",
    "tabs and more columns": "id\tlabel\tpath\n1\t007\timg/001.jpg\n2\tNA\timg/002.png\n3\ta, b\timg/é 3.jpg",
    "ids": "id|kind\n001|007\n2|NA\ne\u0301 3|a, b",
    "no header": 'img/001.jpg, 007\nimg/002.png, NA\nimg/é 3.jpg, "a, b"',
    "another machine": 'path,label\nC:\\me\\img\\001.JPG,007\n/home/me/img/002.png,NA\n./img/é 3.jpg,"a, b"',
    "from pandas": ',image,label\n0,001.jpg,007\n1,002.png,NA\n2,é 3.jpg,"a, b"',
}


@pytest.fixture
def read(tmp_path):
    write_photos(tmp_path, CLEAN)

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return open_dataset(tmp_path / "labels.csv")

    return read


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_result(form, read, tmp_path):
    assert by_name(read(SAVED_AS[form]), tmp_path) == CLEAN
    assert by_name(open_dataset(tmp_path), tmp_path) == CLEAN


def test_splits_missing_files_and_missing_labels(read, tmp_path):
    dataset = read("file,label,split\n001,a,Train\n002,b,val\né 3,,test\ngone.jpg,a,train")
    assert by_name(dataset, tmp_path) == {"img/001.jpg": ("a", "train"), "img/002.png": ("b", "validation")}
    assert [problem.path for problem in dataset.unreadable] == [str(tmp_path / "gone.jpg")]
    assert dataset.notes == (f"Left out 1 picture without a label: {tmp_path / 'img/é 3.jpg'} (line 4).",)


def test_labels_that_differ_only_in_case_stay_apart_and_are_named(read):
    dataset = read("file,label\n001,Red fox\n002,red\u00a0fox\né 3,dog")
    assert len(dataset.classes) == 3 and '"Red fox" and "red\u00a0fox"' in dataset.findings().notes[0]
    assert dataset.with_classes(["Dog", "Red fox"]).left_out[1].cause.endswith('dog (it has "Dog")')


def test_tables_named_after_splits(tmp_path):
    write_photos(tmp_path, ["train/1.jpg", "train/2.jpg", "test/1.jpg"])
    (tmp_path / "train.csv").write_text("id,label\n1,a\n2,b")
    (tmp_path / "test.csv").write_text("id,label\n1,b")
    expected = {"train/1.jpg": ("a", "train"), "train/2.jpg": ("b", "train"), "test/1.jpg": ("b", "test")}
    assert by_name(open_dataset(tmp_path), tmp_path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No picture .* is named"),
        ("colour,size\nred,4", "No picture .*colour,size"),
        ("file,label\n", "No picture .*file,label"),
        ("file,label\nx.jpg,a\ny.jpg,b", r"No picture .*x\.jpg"),
        ("file,label\n001,a\n002,a, b", "Line 3 .* too many cells"),
        ("file,label\n001,a\n,b", "Line 3 .* names no file"),
        ('file,label\n001,"a\n002,b\n', "Line 2 .* quote"),
        ("file,label,split\n001,a,later", "Line 2 .* 'later'"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_that_names_its_encoding_is_read(read, encoding, tmp_path):
    assert by_name(read(SAVED_AS["clean"], encoding), tmp_path) == CLEAN


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman"])
def test_another_encoding_names_the_fix(read, encoding):
    with pytest.raises(UserError, match="Save it as CSV UTF-8"):
        read(SAVED_AS["clean"], encoding)


def test_an_id_that_fits_two_files_is_refused(read, tmp_path):
    write_photos(tmp_path, ["old/001.jpg"])
    with pytest.raises(UserError, match=r"Line 2 .* could be .*img.001\.jpg.*old.001\.jpg"):
        read("id,label\n001,a")
