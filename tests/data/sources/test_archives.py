import io
import tarfile
import zipfile

import pytest

from resnetkit import UserError
from resnetkit.data import open_dataset
from resnetkit.data.sources import archives
from resnetkit.data.sources.tables.lists import files_in_tables
from tests.data.making import encoded, photo

BIRDS = {f"birds/{name}/{n}.png": encoded(photo(n)) for n, name in enumerate(["owl", "owl", "mésange"])}


def pack(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:" + path.suffix[1:].removeprefix("tar")) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
            else:
                member.size = len(content)
            archive.addfile(member, None if member.issym() else io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_an_archive_is_its_folder(name, tmp_path):
    path = pack(tmp_path / name, BIRDS | {"__MACOSX/birds/owl/._0.png": b"\0\5"})
    for source in (path, path / "birds", tmp_path):
        dataset = open_dataset(source)
        assert dict(zip(dataset.classes, dataset.train.counts(), strict=True)) == {"mésange": 1, "owl": 2}
    assert dataset.train.names[-1] == str(path / "birds/owl/1.png")
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_is_lost_from_the_cache_is_unpacked_again(tmp_path, cache):
    path = pack(tmp_path / "a.zip", BIRDS)
    before = open_dataset(path).digest
    next(cache.parent.rglob("1.png")).unlink()
    assert open_dataset(path).digest == before


@pytest.mark.parametrize("suffix", [".zip", ".tar"])
@pytest.mark.parametrize(
    "name", ["../../../out.png", "..\\..\\..\\out.png", "{root}/out.png", "d/" * 70 + "out.png"]
)
def test_nothing_is_written_outside_the_cache(name, suffix, tmp_path, monkeypatch):
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "cache"))
    path = pack(tmp_path / f"a{suffix}", BIRDS | {name.format(root=tmp_path.as_posix()): b"x"})
    with pytest.raises(UserError, match=r"outside its folder|64 deep"):
        open_dataset(path)
    assert not list(tmp_path.rglob("*.png"))


def test_a_link_is_refused(tmp_path):
    with pytest.raises(UserError, match="is a link"):
        open_dataset(pack(tmp_path / "a.tar", {"birds": str(tmp_path)} | BIRDS))
    assert not list(tmp_path.rglob("*.png"))


@pytest.mark.parametrize(("limit", "message"), [("ANY_GROWTH", "200 times"), ("MAX_MEMBERS", "2 files")])
def test_limits_leave_nothing_behind(limit, message, tmp_path, cache, monkeypatch):
    monkeypatch.setattr(archives, limit, 2)
    with pytest.raises(UserError, match=message):
        open_dataset(pack(tmp_path / "a.zip", BIRDS | {"zeros": bytes(2 * 10**7)}))
    assert not list(cache.parent.rglob("*.png"))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_download_that_was_cut_off(name, tmp_path):
    path = pack(tmp_path / name, BIRDS)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(UserError, match="cut off or damaged"):
        open_dataset(path)


def test_an_archive_among_the_files_to_predict_is_called_one():
    with pytest.raises(UserError, match="is an archive"):
        files_in_tables(["test.zip"])
