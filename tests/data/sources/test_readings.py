"""Downloads and exports as people have them. Each case writes a folder, and says what every picture is."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from resnetkit import UserError
from resnetkit.data import DataOptions, open_dataset
from resnetkit.data.sources import list_source
from resnetkit.data.sources.listing import SPLITS
from tests.data.making import Notes, encoded, photo, write_photos

BIRDS = ["owl", "tit", "owl", "tit", "owl", "tit"]
GRADES = ["0", "3", "0", "3", "3", "0"]
PICTURE = encoded(photo(0, (16, 16)))
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


class Download:
    def __init__(self, root):
        self.root, self.expected = root, {}

    def write(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def pictures(self, pattern, split="train", labels=BIRDS):
        """With no `split`, they are to be left out."""
        for n, label in enumerate(labels):
            self.write(name := pattern.format(n=n, label=label), PICTURE)
            self.expected |= {name: (label, split)} if split else {}

    def table(self, name, header, *patterns, labels=BIRDS):
        rows = [
            pattern.format(n=n, row=n + 1, label=label, odd=n % 2, even=1 - n % 2)
            for pattern in patterns
            for n, label in enumerate(labels)
        ]
        self.write(name, "\n".join([header] * bool(header) + rows) + "\n")

    def read(self, source="", **options):
        self.listing = data = open_dataset(self.root / source, look_only=True, options=DataOptions(**options))
        names, lost = data.store.images.names, {problem.path: problem.split for problem in data.unreadable}
        assert len(set(names)) == len(data.labels)
        return {
            os.path.relpath(name, self.root).replace(os.sep, "/"): (
                data.label_text(row),
                lost.get(name) or SPLITS[data.split_ids[row]],
            )
            for row, name in enumerate(names)
        }


@pytest.fixture
def d(tmp_path_factory):
    return Download(tmp_path_factory.mktemp("download"))


@case
def competition(d):
    d.pictures("train_images/a{n}.jpg")
    d.pictures("test_images/b{n}.jpg", None)
    d.table("train.csv", "image_id,label", "a{n}.jpg,{label}")
    d.table("test.csv", "image_id", "b{n}.jpg")
    d.table("sample_submission.csv", "image_id,label", "b{n}.jpg,owl")


@case
def competition_with_the_same_ids_in_both_folders(d):
    d.pictures("train/{n}.png")
    d.pictures("test/{n}.png", None)
    d.table("trainLabels.csv", "id,label", "{n},{label}")
    d.table("sampleSubmission.csv", "id,label", "{n},owl")


@case
def competition_whose_test_table_withholds_one_column(d):
    d.pictures("jpeg/train/a{n}.jpg", labels=GRADES)
    d.pictures("jpeg/test/b{n}.jpg", None)
    d.table("train.csv", "image_name,sex,grade", "a{n},s{odd},{label}", labels=GRADES)
    d.table("test.csv", "image_name,sex", "b{n},s{odd}")


@case
def one_table_and_doubled_folders(d):
    d.pictures("train/train/a{n}.jpg")
    d.pictures("test/test/b{n}.jpg", None)
    d.table("labels.csv", "id,breed", "a{n},{label}")


@case
def one_table_for_folders_that_divide_a_heap(d):
    d.pictures("skin_images_part_1/a{n}.jpg")
    d.pictures("skin_images_part_2/b{n}.jpg")
    d.table("metadata.csv", "lesion_id,image_id,dx", "L{n},a{n},{label}", "M{n},b{n},{label}")


@case
def a_table_for_folders_of_patients(d):
    d.pictures("patient{n}/left.jpg")
    d.pictures("patient{n}/right.jpg")
    d.table("labels.csv", "path,label", "patient{n}/left.jpg,{label}", "patient{n}/right.jpg,{label}")
    return {"label_column": "label"}


@case
def class_folders_with_a_table_that_agrees(d):
    d.pictures("train/{label}/a{n}.jpg")
    d.pictures("valid/{label}/b{n}.jpg", "validation")
    d.table(
        "birds.csv",
        "class id,filepaths,labels,data set",
        "{odd},train/{label}/a{n}.jpg,{label},train",
        "{odd},valid/{label}/b{n}.jpg,{label},valid",
    )


@case
def class_folders_with_a_table_of_sizes(d):
    d.pictures("{label}/a{n}.jpg")
    d.table("sizes.csv", "file,bytes,taken", "a{n}.jpg,10{n},2020-01-0{row}")


@case
def class_folders_with_a_table_of_classes(d):
    d.pictures("{label}/{n}.jpg", labels=["0", "1"] * 6)
    d.write("names.csv", "ClassId,Name\n0,stop\n1,yield\n")


@case
def class_folders_and_a_table_for_the_test_pictures(d):
    d.pictures("Train/{label}/a{n}.png", labels=GRADES)
    d.pictures("Test/b{n}.png", "test", GRADES)
    d.pictures("Meta/{label}.png", None, ["0", "3"])
    d.table("Train.csv", "Width,ClassId,Path", "2{n},{label},Train/{label}/a{n}.png", labels=GRADES)
    d.table("Test.csv", "Width,ClassId,Path", "2{n},{label},Test/b{n}.png", labels=GRADES)
    d.table("Meta.csv", "Path,ClassId", "Meta/{label}.png,{label}", labels=["0", "3"])


@case
def class_folders_and_a_list_for_validation(d):
    d.pictures("train/{label}/images/{label}_{n}.JPEG")
    d.pictures("val/images/val_{n}.JPEG", "validation")
    d.pictures("test/images/test_{n}.JPEG", None)
    d.table("val/val_annotations.txt", "", "val_{n}.JPEG\t{label}\t{odd}\t0\t6{n}\t63")
    d.write("wnids.txt", "owl\ntit\n")
    for label, numbers in {"owl": (0, 2, 4), "tit": (1, 3, 5)}.items():
        boxes = (f"{label}_{n}.JPEG\t{n // 4}\t0\t63\t63\n" for n in numbers)
        d.write(f"train/{label}/{label}_boxes.txt", "".join(boxes))


@case
def class_folders_and_lists_for_the_splits(d):
    d.pictures("images/{label}/a{n}.jpg")
    d.pictures("images/{label}/b{n}.jpg", "test")
    d.table("meta/train.txt", "", "{label}/a{n}")
    d.table("meta/test.txt", "", "{label}/b{n}")
    d.write("meta/classes.txt", "owl\ntit\n")


@case
def one_table_and_a_list_of_its_test_pictures(d):
    d.pictures("images/a{n}.jpg")
    d.pictures("images/b{n}.jpg", "test")
    d.table("labels.csv", "file,label", "a{n}.jpg,{label}", "b{n}.jpg,{label}")
    d.table("test_list.txt", "", "b{n}.jpg")


@case
def class_folders_and_a_models_answers(d):
    d.pictures("{label}/a{n}.jpg")
    d.table("answers.csv", "path,label,probability,unsure", "{label}/a{n}.jpg,owl,0.{n},False")


@case
def class_folders_and_a_table_of_splits(d):
    d.pictures("{label}/a{n}.jpg")
    d.pictures("{label}/b{n}.jpg", "test")
    d.table("splits.csv", "file,split", "{label}/a{n}.jpg,train", "{label}/b{n}.jpg,test")


@case
def class_folders_and_a_heap_to_predict(d):
    d.pictures("seg_train/seg_train/{label}/a{n}.jpg")
    d.pictures("seg_test/seg_test/{label}/b{n}.jpg", "test")
    d.pictures("seg_pred/seg_pred/c{n}.jpg", None)


@case
def a_test_split_of_one_unknown_class(d):
    d.pictures("train/{label}/a{n}.jpg")
    d.pictures("test/unknown/b{n}.jpg", None)


@case
def an_eval_split(d):
    d.pictures("train/{label}/{n}.jpg")
    d.pictures("eval/{label}/{n}.jpg", "validation")


@case
def splits_below_classes(d):
    d.pictures("{label}/train/{n}.jpg")
    d.pictures("{label}/test/{n}.jpg", "test")


@case
def splits_with_longer_names(d):
    d.pictures("training_set/training_set/{label}/{n}.jpg")
    d.pictures("test_set/test_set/{label}/{n}.jpg", "test")


@case
def labels_in_file_names(d):
    d.pictures("train/{label}.{n}.jpg")
    d.pictures("test1/{n}.jpg", None)


@case
def labels_in_file_names_of_one_folder(d):
    d.pictures("{label}_{n}.jpg", labels=["great_tit", "Barn_owl"] * 2)


@case
def labels_after_numbers(d):
    d.pictures("images/00{n}-{label}.png")


@case
def one_hot_tables_in_splits(d):
    for folder, split in {"train": "train", "valid": "validation", "test": "test"}.items():
        d.pictures(folder + "/p{n}_jpg.rf.9f.jpg", split)
        d.table(f"{folder}/_classes.csv", "filename, owl, tit", "p{n}_jpg.rf.9f.jpg, {even}, {odd}")


@case
def one_hot_floats(d):
    d.pictures("input/ISIC_{n}.jpg")
    d.table("GroundTruth.csv", "image,owl,tit,unknown", "ISIC_{n},{even}.0,{odd}.0,0.0")


@case
def json_lines_in_splits(d):
    for split in ("train", "test"):
        d.pictures(split + "/{n}.png", split)
        d.table(f"{split}/metadata.jsonl", "", '{{"file_name": "{n}.png", "label": "{label}"}}')


@case
def json_by_file(d):
    d.pictures("images/{n}.png")
    d.write("labels.json", json.dumps({f"{n}.png": label for n, label in enumerate(BIRDS)}))


@case
def json_records_under_a_key(d):
    d.pictures("images/{n}.png")
    records = [{"image": f"{n}.png", "label": label} for n, label in enumerate(BIRDS)]
    d.write("labels.json", json.dumps({"version": 2, "annotations": records}))


@case
def lists_with_spaces(d):
    d.pictures("my images/a {n}.jpg", labels=GRADES)
    d.pictures("my images/b {n}.jpg", "validation", GRADES)
    d.table("train.txt", "", "my images/a {n}.jpg {label}", labels=GRADES)
    d.table("val.txt", "", "my images/b {n}.jpg {label}", labels=GRADES)


@case
def a_list_of_ids_with_spaces_in_its_labels(d):
    labels = ["Boeing 707", "A320"] * 3
    d.pictures("images/10{n}.jpg", labels=labels)
    d.table("variants.txt", "", "10{n} {label}", labels=labels)


@case
def a_list_with_the_label_first(d):
    d.pictures("images/a{n}.jpg")
    d.table("labels.csv", "", "{label},images/a{n}.jpg")


@case
def a_list_with_the_split_first(d):
    d.pictures("images/a{n}.jpg")
    d.pictures("images/b{n}.jpg", "test")
    d.table(
        "all.csv", "", "TRAIN,gs://bucket/images/a{n}.jpg,{label}", "TEST,gs://bucket/images/b{n}.jpg,{label}"
    )


@case
def headings_of_its_own(d):
    d.pictures("scans/0f{n}c.png", labels=GRADES)
    d.table("train.csv", "id_code,diagnosis", "0f{n}c,{label}", labels=GRADES)
    return "train.csv"


@case
def a_saved_index(d):
    d.pictures("test/{n}.png")
    d.table("list.csv", "Unnamed: 0,samples,answers", "{n},test/{n}.png,{label}")
    return "list.csv"


@case
def row_names_from_r(d):
    d.pictures("images/a{n}.png")
    d.table("list.txt", '"file" "label"', '"{row}" "a{n}.png" "{label}"')
    return "list.txt"


@case
def a_row_number_that_is_also_a_name(d):
    d.pictures("images/{n}.png", labels=[*BIRDS, "owl"])
    d.write(
        "labels.csv", "id,img_name,label\n" + "".join(f"{6 - n},{n}.png,{BIRDS[n % 6]}\n" for n in range(7))
    )
    return "labels.csv"


@case
def a_flag_for_validation(d):
    d.pictures("images/a{n}.jpg")
    d.pictures("images/b{n}.jpg", "validation")
    d.table("labels.csv", "name,label,is_valid", "a{n}.jpg,{label},False", "b{n}.jpg,{label},True")


@case
def a_dataset_column_that_is_no_split(d):
    d.pictures("images/a{n}.jpg")
    d.table("labels.csv", "image,label,dataset", "a{n}.jpg,{label},clinic_{odd}")


@case
def floats_and_marks_for_no_label(d):
    d.pictures("images/a{n}.jpg", labels=GRADES)
    d.pictures("images/b{n}.jpg", "test", GRADES)
    d.pictures("images/c{n}.jpg", None)
    d.table("train.csv", "file,label", "a{n}.jpg,{label}.0", labels=GRADES)
    d.table("test.csv", "file,label", "b{n}.jpg,{label}", labels=GRADES)
    marks = (f"c{n}.jpg,{mark}\n" for n, mark in enumerate(["NA", "nan", "#N/A", "", "NULL", "<NA>"]))
    d.write("train.csv", (d.root / "train.csv").read_text() + "".join(marks))


@case
def a_labelling_tools_export(d):
    d.pictures("upload/1/ab{n}-my photo.jpg")
    header = "annotation_id,annotator,choice,id,image,lead_time"
    d.table("export.csv", header, "{row},1,{label},{row},/data/upload/1/ab{n}-my photo.jpg,1.{n}")
    return "export.csv"


@case
def addresses_on_a_server(d):
    d.pictures("photos/my photo {n}.jpg")
    d.table("export.csv", "image,choice", "/data/local-files/?d=photos/my%20photo%20{n}.jpg,{label}")


@case
def pictures_converted_since_the_table_was_made(d):
    d.pictures("photos/a{n}.png")
    d.table("labels.csv", "file,label", "a{n}.tif,{label}")


@case
def a_table_in_a_folder_of_its_own(d):
    d.pictures("images/a{n}.jpg")
    d.table("annotations/labels.csv", "file,label", "a{n}.jpg,{label}")


@case
def columns_that_are_no_labels(d):
    d.pictures("images/a{n}.jpg")
    d.table("all.csv", "file,width,bird_id,bird,kfold", "a{n}.jpg,6{odd},{odd},{label},{even}")


@case
def a_flag_called_train(d):
    d.pictures("images/a{n}.jpg")
    d.pictures("images/b{n}.jpg", "test")
    d.table("all.csv", "file,label,train", "a{n}.jpg,{label},1", "b{n}.jpg,{label},0")


@case
def attributes_under_a_short_header(d):
    d.pictures("images/a{n}.jpg", labels=(labels := ["1", "-1"] * 3))
    d.table("attributes.txt", "6\nBald Pale Smiling Young", "a{n}.jpg  1 {label}  {odd} -1", labels=labels)
    return {"label_column": "Pale"}


@case
def a_column_for_the_folder(d):
    d.pictures("scans/p{n}/1.jpg")
    d.table("all.csv", "patient,file,label", "p{n},1.jpg,{label}")
    return "all.csv"


@case
def a_second_copy_among_the_classes(d):
    d.pictures("{label}/{n}.jpg")
    d.pictures("birds/{label}/{n}.jpg", None)


@case
def a_row_for_each_box(d):
    d.pictures("images/a{n}.jpg")
    d.table("boxes.csv", "filename,class,xmin", "a{n}.jpg,{label},1{n}", "a{n}.jpg,{label},2{n}")


@case
def a_workbook_with_a_sheet_for_each_split(d):
    from openpyxl import Workbook

    d.pictures("images/1{n}.jpg", labels=GRADES)
    d.pictures("images/2{n}.jpg", "test", GRADES)
    book = Workbook()
    book.active.append(["Graded in May"])
    for first, title in {10: "train", 20: "test"}.items():
        sheet = book.create_sheet(title)
        for row in [("Photo", "Grade"), *enumerate(map(int, GRADES), first)]:
            sheet.append(row)
    book.save(d.root / "grades.xlsx")
    return "grades.xlsx"


@case
def parquet_that_names_files(d):
    import pyarrow as pa
    import pyarrow.parquet as pq

    d.pictures("images/{n}.jpg")
    pq.write_table(pa.table({"file": [f"{n}.jpg" for n in range(6)], "label": BIRDS}), d.root / "all.parquet")


@case
def a_list_in_a_folder_beside_the_pictures(d):
    d.pictures("images/a{n}.jpg")
    for n in range(6):
        d.write(f"annotations/trimaps/a{n}.png", encoded(Image.new("L", (16, 16), n % 2)))
    d.table("annotations/list.txt", "", "a{n} {label}")
    return "annotations/list.txt"


@case
def ids_that_differ_in_their_zeros(d):
    d.pictures("images/{n}.jpg")
    d.pictures("images/00{n}.jpg", labels=BIRDS[::-1])
    rows = [f"{name[7:-4]},{label}" for name, (label, _) in d.expected.items()]
    d.write("all.csv", "\n".join(["id,label", *rows]))
    return "all.csv"


@case
def classes_that_are_called_as_splits_are(d):
    d.pictures("{label}/{n}.jpg", labels=["dev", "test", "design"] * 2)
    with pytest.raises(UserError, match="--class-depth 1"):
        d.read()
    return {"class_depth": 1}


@pytest.mark.parametrize("name", CASES)
def test_each_picture_gets_its_label_and_split(name, d):
    how = CASES[name](d) or {}
    assert (d.read(how) if isinstance(how, str) else d.read(**how)) == d.expected
    pictures = [path for path in d.root.rglob("*.*") if path.is_file() and path.read_bytes() == PICTURE]
    assert (len(pictures) > len(d.expected)) == any("Left out" in note for note in d.listing.notes)


def test_one_line_says_what_was_understood_and_the_rest_is_named(d):
    competition(d)
    notes = Notes()
    dataset = open_dataset(d.root, progress=notes)
    assert notes.lines == [
        f"Read {d.root} as 2 classes (owl, tit), from the column label of train.csv. Splits: none."
    ]
    assert dataset.notes == (
        f"Left out 6 pictures outside this reading: 6 in {d.root / 'test_images'}.",
        "Did not use sample_submission.csv, test.csv.",
    )


def test_a_class_in_another_format_is_named(d):
    d.pictures("{label}/{n}.jpg")
    d.write("wren/1.xcf", "gimp xcf")
    d.read()
    assert ".xcf" in d.listing.notes[0] and "wren" in d.listing.notes[0]


def test_two_levels_that_could_be_classes(d):
    d.pictures("colour/{label}/{n}.jpg")
    d.pictures("grey/{label}/{n}.jpg")
    with pytest.raises(UserError, match=r"(?s)depth 1: 2 classes \(colour, grey.*depth 2: 2 classes \(owl"):
        d.read()
    assert d.read(class_depth=2) == d.expected
    assert {label for label, _ in d.read(class_depth=1).values()} == {"colour", "grey"}
    with pytest.raises(UserError, match="only 2 deep"):
        d.read(class_depth=3)


def test_a_hierarchy_whose_leaves_have_different_depths(d):
    for split in ("train", "test"):
        d.pictures(split + "/fruit/apple/{label}/{n}.jpg", split, ["gala", "cox"])
        d.pictures(split + "/fruit/{label}/{n}.jpg", split, ["lime"])
        d.pictures(split + "/dairy/{label}/{n}.jpg", split, ["milk"])
    d.pictures("valid/fruit/{label}/{n}.jpg", "validation", ["cox"])
    with pytest.raises(UserError, match=r"(?s)1: 2 classes.*2: 4 classes.*3: 4 classes"):
        d.read()
    assert d.read(class_depth=3) == d.expected


def test_two_columns_that_could_be_labels(d):
    d.pictures("images/a{n}.jpg")
    d.table("all.csv", "file,bird,weather", "a{n}.jpg,{label},w{odd}")
    with pytest.raises(UserError, match=r"(?s)--label-column bird: 2 classes.*--label-column weather"):
        d.read()
    assert d.read(label_column="Bird") == d.read("all.csv", label_column=2) == d.expected
    with pytest.raises(UserError, match=r"no column 'fish'.*file, bird, weather"):
        d.read(label_column="fish")


def test_a_row_of_totals_is_no_class(d):
    d.pictures("images/a{n}.jpg", labels=GRADES)
    d.table("all.csv", "id,grade", "a{n},{label}", labels=GRADES)
    d.write("all.csv", (d.root / "all.csv").read_text() + "Total,9\n")
    assert d.read() == d.expected and "Total (line 8)" in d.listing.notes[0]


@pytest.mark.parametrize(("name", "cause"), [("{n}", "No picture in or below"), ("é{n}.jpg", "UTF-8")])
def test_a_table_of_labels_that_cannot_be_used_does_not_leave_the_choice_to_the_folders(name, cause, d):
    d.pictures("{label}/a{n}.jpg")
    d.table("all.csv", "file,label", name + ",x{odd}")
    d.write("all.csv", (d.root / "all.csv").read_bytes().decode().encode("cp1252"))
    with pytest.raises(UserError, match=f"(?s){cause}.*--class-depth 1"):
        d.read()
    assert d.read(class_depth=1) == d.expected


def test_captions_and_names_that_only_tell_the_splits_apart_are_no_labels(d):
    d.pictures("train/first{n}.jpg", labels=(labels := "x" * 30))
    d.pictures("test/second{n}.jpg")
    with pytest.raises(UserError, match="no labelled pictures"):
        d.read()
    d.table("train.csv", "file,text", "first{n}.jpg,Photo number {n}", labels=labels)
    with pytest.raises(UserError, match="no column holds labels"):
        d.read()


@given(st.data())
def test_any_order_delimiter_and_headings_give_the_same_reading(tmp_path_factory, data):
    d = Download(tmp_path_factory.mktemp("download"))
    d.pictures("some photos/a{n}.jpg")
    file = data.draw(
        st.sampled_from(["a{n}", "a{n}.jpg", "some photos/a{n}.jpg", "C:\\some photos\\a{n}.JPG"])
    )
    headings = data.draw(st.permutations(["id", "Bild", "Art", "what", "nr"]))[:3]
    cells, delimiter = (
        data.draw(st.permutations([file, "{label}", "7{n}"])),
        data.draw(st.sampled_from(",;\t|")),
    )
    d.table("all.csv", delimiter.join(headings) * data.draw(st.booleans()), delimiter.join(cells))
    assert d.read() == d.read("all.csv") == d.expected


def test_two_columns_that_name_pictures(d):
    d.pictures("left{n}.jpg", None)
    d.pictures("right{n}.jpg")
    d.table("eyes.csv", "left,right,label", "left{n}.jpg,right{n}.jpg,{label}")
    with pytest.raises(UserError, match=r"(?s)--file-column left.*--file-column right"):
        d.read()
    assert d.read(file_column="right") == d.expected


def test_folders_and_a_table_that_disagree(d):
    d.pictures("north/a{n}.jpg")
    d.pictures("south/b{n}.jpg")
    d.table("all.csv", "file,bird", "a{n}.jpg,{label}", "b{n}.jpg,{label}")
    with pytest.raises(UserError, match=r"(?s)--class-depth 1.*--label-column bird"):
        d.read()
    assert d.read(label_column="bird") == d.expected


@pytest.mark.parametrize("pattern", ["IMG_{n}.jpg", "DSC0{n}.jpg", "{n}a{n}f.jpg"])
def test_a_cameras_names_are_no_labels(pattern, d):
    d.pictures(pattern)
    d.pictures("PXL_{n}.jpg")
    with pytest.raises(UserError, match="no labelled pictures"):
        d.read()


@pytest.mark.parametrize(
    "mask", ["{label}/{n}.png", "{label}/{n}_mask.png", "{label}/masks/{n}.png", "masks/{label}/{n}.png"]
)
def test_masks_are_no_examples(mask, d):
    d.pictures("{label}/{n}.jpg")
    for n, label in enumerate(BIRDS):
        d.write(mask.format(n=n, label=label), encoded(Image.new("L", (16, 16), 255 * (n % 2))))
    assert d.read() == d.expected and "6 masks" in d.listing.notes[0]


def test_a_class_called_mask_and_photos_of_one_name_stay(tmp_path):
    write_photos(tmp_path, ["mask/1.jpg", "mask/1.png", "plain/1.jpg"])
    assert len(list_source(tmp_path).labels) == 3


@pytest.mark.parametrize("options", [{"label_column": "bird"}, {"file_column": "file"}])
def test_an_option_that_would_do_nothing_is_refused(options, d):
    d.pictures("{label}/{n}.jpg")
    for source in (d.root, "digits"):
        with pytest.raises(UserError, match="is for a table"):
            list_source(source, options=DataOptions(**options))


@pytest.mark.skipif(os.name == "nt", reason="the path is too long for Windows")
def test_deep_folders(d):
    d.pictures("{label}/{n}.jpg")
    folder = d.root / "owl"
    for _ in range(min(600, (os.pathconf(folder, "PC_PATH_MAX") - len(str(folder)) - 20) // 2)):
        (folder := folder / "d").mkdir()
    (folder / "deep.jpg").write_bytes(PICTURE)
    assert sorted(label for label, _ in d.read().values()) == sorted([*BIRDS, "owl"])


@pytest.mark.parametrize(
    ("folder", "namesake"), [("train", "test/{n}.png"), ("{label}", "wren/{n}.png")], ids=["split", "class"]
)
def test_a_lost_picture_is_not_taken_for_its_namesake(folder, namesake, d):
    d.pictures(folder + "/{n}.png")
    d.pictures(namesake, None)
    d.table("train.csv", "id,label", "{n},{label}")
    (d.root / (lost := folder.format(label="tit") + "/5.png")).unlink()
    d.expected["5"] = d.expected.pop(lost)
    assert d.read("train.csv") == d.expected
    assert len(open_dataset(d.root / "train.csv").unreadable) == 1


def test_training_labels_never_go_to_the_test_pictures(d):
    d.pictures("test/{n}.png")
    d.write("train.7z", "still packed")
    d.table("trainLabels.csv", "id,label", "{n},{label}")
    for source in ("", "trainLabels.csv"):
        with pytest.raises(UserError, match="only test pictures have its names"):
            d.read(source)


FILES = [f"a{n}.jpg" for n in range(6)]
ROWS = list(zip(FILES, BIRDS, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        {"file": dict(enumerate(FILES)), "label": dict(enumerate(BIRDS))},  # pandas' `to_json`
        {n: {"file": file, "label": label} for n, (file, label) in enumerate(ROWS)},
        {"columns": ["file", "label"], "index": list(range(6)), "data": ROWS},
        {"label": dict(ROWS)},
        {file: {"label": label, "by": "me"} for file, label in ROWS},
        {"labels": ROWS},
    ],
)
def test_a_json_object_by_columns_or_by_rows(content, d):
    d.pictures("images/a{n}.jpg")
    d.write("all.json", json.dumps(content))
    assert d.read() == d.expected
