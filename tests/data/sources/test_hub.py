"""Downloads through the real client, from a server on loopback that answers as the Hub does."""

import errno
import os
import time
from contextlib import contextmanager

import numpy as np
import pytest
from huggingface_hub import constants

from resnetkit import UserError
from resnetkit.data import open_dataset
from resnetkit.data.sources import repositories
from resnetkit.data.sources.hub import HubError, Repository
from tests.data.hub_server import STALE_TOKEN, Hub
from tests.data.making import Notes, encoded, parquet_bytes, photo, pixels_of

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
LABELS = [0, 1] * 4
NAMES = ["T - shirt / top", "Bag"]
PUBLISHED = {
    "cifar10": ("uoft-cs/cifar10", "plain_text", ("img", "label")),
    "cifar100": ("uoft-cs/cifar100", "cifar100", ("img", "fine_label")),
    "mnist": ("ylecun/mnist", "mnist", ("image", "label")),
    "fashion-mnist": ("zalando-datasets/fashion_mnist", "fashion_mnist", ("image", "label")),
}


BOTH_WAYS = pytest.mark.parametrize("name", ["cifar10", "hf:uoft-cs/cifar10"])


class Bytes(Notes):
    done = total = 0

    @contextmanager
    def task(self, description, total=None, unit=""):
        self.total += total if unit == "bytes" else 0
        yield lambda units: setattr(self, "done", self.done + units * (unit == "bytes"))


def publish(hub, repository, folder, columns=("img", "label"), names=NAMES):
    files = hub.repositories.setdefault(repository, {})
    for split, part in (("train", slice(6)), ("test", slice(6, 8))):
        files[f"{folder}/{split}-00000-of-00001.parquet"] = parquet_bytes(
            IMAGES[part], LABELS[part], names, columns, coarse_label=[0] * len(LABELS[part])
        )
    return sum(map(len, files.values()))


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    return waits


@pytest.fixture
def sign_in(hub, monkeypatch):
    def with_token(token):
        monkeypatch.setenv("HF_TOKEN", token)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)

    return with_token


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    endpoint = server.endpoint
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    settings = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
    settings |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ASSETS_CACHE": str(tmp_path / "assets")}
    settings["HF_HUB_DISABLE_SYMLINKS"] = os.name == "nt"  # Wine only pretends to make them
    settings["HF_HUB_ETAG_TIMEOUT"] = constants.DEFAULT_ETAG_TIMEOUT  # whatever the environment says
    monkeypatch.setattr("resnetkit.data.sources.hub.TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    for name, value in (settings | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(
        "huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets", raising=False
    )
    monkeypatch.chdir(tmp_path)
    yield server
    server.stop()


def assert_whole(dataset):
    assert dataset.classes == tuple(NAMES) and dataset.train.labels.tolist() == LABELS[:6]
    np.testing.assert_array_equal(pixels_of(dataset, "test"), IMAGES[6:])


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_name_is_downloaded_once_with_progress(hub, name):
    publish(hub, *PUBLISHED[name])
    assert_whole(open_dataset(name, progress=(progress := Bytes())))
    assert progress.done == sum(map(len, hub.repositories[PUBLISHED[name][0]].values()))
    hub.stop()
    assert_whole(open_dataset(name))


def test_xet_counts_each_byte_once(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    hub.has_xet, size = True, publish(hub, *PUBLISHED["cifar10"])
    assert_whole(open_dataset("cifar10", progress=(progress := Bytes())))
    assert progress.done == progress.total == size
    assert sum("/xet/block/" in path for _, path in hub.requests) == 2


@BOTH_WAYS
@pytest.mark.parametrize("mishap", [(503, {}), (429, {}), "hang up"], ids=str)
@pytest.mark.parametrize("request_number", range(5))
def test_one_mishap_at_any_request_is_survived(hub, name, mishap, request_number):
    size, hub.mishaps = publish(hub, *PUBLISHED["cifar10"]), {request_number: mishap}
    assert_whole(open_dataset(name, progress=(progress := Bytes())))
    assert progress.done == size and len(hub.requests) > request_number + 1


@BOTH_WAYS
def test_an_answer_that_takes_too_long_is_asked_for_again(hub, name, monkeypatch, waits):
    monkeypatch.setattr("resnetkit.data.sources.hub.TIMEOUT", 0.3)
    publish(hub, *PUBLISHED["cifar10"])
    hub.mishaps = {0: 5.0}
    assert_whole(open_dataset(name))
    assert waits


@pytest.mark.parametrize("headers", [{"Retry-After": "41"}, {"RateLimit": '"resolvers";r=0;t=40'}])
def test_a_rate_limit_is_waited_out_in_plain_sight(hub, headers, waits):
    publish(hub, *PUBLISHED["cifar10"])
    hub.mishaps = {0: (429, headers)}
    assert_whole(open_dataset("cifar10", progress=(notes := Notes())))
    assert waits == [41] and "status 429). Trying again in 41 s." in notes.lines[0]


@BOTH_WAYS
@pytest.mark.parametrize("first", [0, 1, 2])
def test_a_hub_that_stays_down_is_blamed_and_not_the_network(hub, name, first, waits):
    publish(hub, *PUBLISHED["cifar10"])
    hub.mishaps = dict.fromkeys(range(first, 99), (503, {}))
    with pytest.raises(UserError, match=r"status 503\)\. Try again later\.\nOr "):
        open_dataset(name)
    assert sum(waits) < 60


@BOTH_WAYS
def test_a_stale_token_does_not_keep_public_data_away(hub, name, sign_in):
    publish(hub, *PUBLISHED["cifar10"])
    sign_in(STALE_TOKEN)
    assert_whole(open_dataset(name, progress=(notes := Notes())))
    assert sum("refuses your token" in line for line in notes.lines) == 1


@pytest.mark.parametrize(
    ("name", "token", "message"),
    [
        ("a/gated", None, r"accept its terms at http://[\d.:]+/datasets/a/gated,"),
        ("a/gated", "hf_good", "accept its terms"),
        ("a/gated", STALE_TOKEN, "not public, and the Hub refuses your token"),
        ("a/private", STALE_TOKEN, "not public, and the Hub refuses your token"),
        ("a/private", "hf_good", "has no a/private that you may read"),
    ],
)
def test_a_closed_door_is_named(hub, sign_in, name, token, message, waits):
    publish(hub, "a/gated", "data")
    hub.gated = {"a/gated"}
    if token:
        sign_in(token)
    with pytest.raises(UserError, match=message):
        open_dataset(f"hf:{name}")
    assert not waits


def test_a_full_disk_is_not_blamed_on_the_network(hub, monkeypatch):
    def fill(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    publish(hub, *PUBLISHED["cifar10"])
    monkeypatch.setattr("huggingface_hub.file_download.http_get", fill)
    with pytest.raises(UserError, match=r"No space left on device\)\. It goes to .*HF_HOME"):
        open_dataset("cifar10")


def test_the_first_file_that_exists_is_taken_and_then_needs_no_network(hub):
    hub.repositories["a/model"] = {"old.bin": b"weights"}
    with pytest.raises(HubError, match=r"a/model has no file x or y\."):
        Repository("a/model", "model").file("x", "y")
    assert Repository("a/model", "model").file("new.bin", "old.bin").read_bytes() == b"weights"
    hub.stop()
    assert Repository("a/model", "model").file("new.bin", "old.bin").read_bytes() == b"weights"


@BOTH_WAYS
def test_nothing_of_a_broken_transfer_is_used(hub, name):
    publish(hub, *PUBLISHED["cifar10"])
    hub.breaks = "test-"
    for _ in range(2):
        with pytest.raises(UserError, match=r"Cannot download uoft-cs/cifar10.*\nOr "):
            open_dataset(name)
    hub.breaks = ""
    assert_whole(open_dataset(name))


@pytest.mark.parametrize(
    ("name", "advice"), [("cifar10", "data.cifar-10-batches-py"), ("hf:a/b", "their folder")]
)
def test_without_a_network_the_message_comes_after_a_second(hub, name, advice, waits):
    hub.stop()
    with pytest.raises(UserError, match=advice) as caught:
        open_dataset(name)
    assert waits == [1] and len(str(caught.value).splitlines()) == 2


@pytest.mark.parametrize("name", ["cifar10", "hf:a/b"])
def test_offline_mode_is_named_as_the_cause(hub, name, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"HF_HUB_OFFLINE is set\. Unset it\.\nOr "):
        open_dataset(name)


def test_any_repository_also_offline_later(hub):
    publish(hub, "someone/things", "data")
    assert_whole(open_dataset("hf:someone/things"))
    with pytest.raises(UserError, match="The Hub has no someone/else"):
        open_dataset("hf:someone/else")
    hub.stop()
    assert_whole(open_dataset("hf:someone/things", progress=(notes := Notes())))
    assert "earlier download" in notes.lines[0]
    repositories._receipt("someone/things", "").write_text("")  # which is a name of the current folder
    with pytest.raises(UserError, match="download its files yourself"):
        open_dataset("hf:someone/things")


def test_a_repository_of_class_folders(hub):
    hub.repositories["someone/pets"] = {
        f"train/{name}/1.png": encoded(photo(len(name))) for name in ("cat", "mouse")
    }
    assert open_dataset("hf:someone/pets").findings().classes == {"cat": 1, "mouse": 1}


def by_split(folder):
    return [{"split": split, "path": f"{folder}{split}*"} for split in ("train", "test")]


@pytest.mark.parametrize(
    ("files", "configurations", "message"),
    [
        ("a/train.parquet b/train.parquet", [], r"several data sets \(a, b\)\. Add one to the path"),
        (
            "a/train/cat/1.png b/train/cat/1.png",
            [{"data_dir": "a"}, {"data_dir": "b"}],
            "Add one to the path",
        ),
        ("a/train/1.png b/train/1.png", [{"data_files": "a/**"}, {"data_files": ["b/**/*.png"]}], "Add one"),
        (
            "a-train.parquet a-test.parquet b-train.parquet",
            [{"data_files": by_split("a-")}, {"data_files": by_split("b-")}],
            r"several data sets \(set0, set1\), which share a folder",
        ),
        ("labels.csv pictures.zip", [], "no Parquet files or pictures"),
    ],
)
def test_what_cannot_be_used_is_refused_before_it_is_downloaded(hub, files, configurations, message):
    hub.repositories["some/sets"] = dict.fromkeys(files.split(), b"large")
    named = [{"config_name": f"set{number}", **one} for number, one in enumerate(configurations)]
    hub.cards["some/sets"] = {"configs": named}
    with pytest.raises(UserError, match=f"^hf:some/sets .*{message}"):
        open_dataset("hf:some/sets")
    assert len(hub.requests) == 1


def test_one_configuration_is_downloaded_alone(hub):
    for folder in "ab":
        publish(hub, "some/sets", folder)
    hub.cards["some/sets"] = {"configs": [{"config_name": x, "data_files": by_split(f"{x}/")} for x in "ab"]}
    assert_whole(open_dataset("hf:some/sets/b"))
    assert not any("/a/" in path for _, path in hub.requests)


def test_a_configuration_that_is_part_of_another_is_no_obstacle(hub):
    publish(hub, "some/sets", "data")
    configurations = [{"config_name": "all"}, {"config_name": "few", "data_files": "data/test*"}]
    hub.cards["some/sets"] = {"configs": configurations}
    assert_whole(open_dataset("hf:some/sets"))


@pytest.mark.parametrize("name", ["cifar100", "hf:uoft-cs/cifar100", "copy.parquet"])
def test_no_crab_is_lost_between_the_two_spellings(hub, name, tmp_path):
    theirs, right = ("couch", "cra", "crocodile"), ("couch", "crab", "crocodile")
    publish(hub, *PUBLISHED["cifar100"], names=theirs)
    (tmp_path / "copy.parquet").write_bytes(parquet_bytes(IMAGES, LABELS, theirs))
    dataset = open_dataset(name)
    assert dataset.classes == (theirs if name == "copy.parquet" else right)
    for of_a_model in (theirs, right):
        assert dataset.with_classes(of_a_model).labels.tolist() == LABELS
