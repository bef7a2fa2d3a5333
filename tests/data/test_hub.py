"""Downloads through the real client, from a server on loopback that answers as the Hub does."""

import hashlib
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest
from huggingface_hub import constants

from resnetkit import UserError
from resnetkit.data import open_dataset
from tests.data.making import Notes, encoded, parquet_bytes, photo, pixels_of

COMMIT = "a" * 40
IMAGES = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
LABELS = [0, 1] * 4
NAMES = ["T - shirt / top", "Bag"]
PUBLISHED = {
    "cifar10": ("uoft-cs/cifar10", "plain_text", ("img", "label")),
    "cifar100": ("uoft-cs/cifar100", "cifar100", ("img", "fine_label")),
    "mnist": ("ylecun/mnist", "mnist", ("image", "label")),
    "fashion-mnist": ("zalando-datasets/fashion_mnist", "fashion_mnist", ("image", "label")),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, content, headers = self.answer()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            breaks = self.server.breaks and self.server.breaks in self.path
            self.wfile.write(content[: len(content) // 2] if breaks else content)

    do_HEAD = do_GET

    def answer(self):
        path = unquote(self.path.partition("?")[0]).removeprefix("/api").removeprefix("/datasets/")
        repository, _, rest = path.partition("/resolve/")
        files = self.server.repositories.get(repository)
        if files is None:
            return 404, b"", {"X-Error-Code": "RepoNotFound"}
        if not rest:
            siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
            return 200, json.dumps({"id": repository, "sha": COMMIT, "siblings": siblings}).encode(), {}
        content = files[rest.partition("/")[2]]
        return 200, content, {"ETag": hashlib.sha256(content).hexdigest()}

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    breaks = ""  # a transfer of a file with this in its name ends half way

    def publish(self, repository, folder, columns=("img", "label")):
        self.repositories[repository] = {
            f"{folder}/{split}-00000-of-00001.parquet": parquet_bytes(
                IMAGES[part], LABELS[part], NAMES, columns, coarse_label=[0] * len(LABELS[part])
            )
            for split, part in (("train", slice(6)), ("test", slice(6, 8)))
        }

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub(("127.0.0.1", 0), Handler)
    server.repositories = {}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    settings = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
    settings |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ASSETS_CACHE": str(tmp_path / "assets")}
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
    class Bytes(Notes):
        done = 0

        @contextmanager
        def task(self, description, total=None, unit=""):
            yield lambda units: setattr(self, "done", self.done + units * (unit == "bytes"))

    hub.publish(*PUBLISHED[name])
    assert_whole(open_dataset(name, progress=(progress := Bytes())))
    assert progress.done == sum(map(len, hub.repositories[PUBLISHED[name][0]].values()))
    hub.stop()
    assert_whole(open_dataset(name))


@pytest.mark.parametrize("name", ["cifar10", "hf:uoft-cs/cifar10"])
def test_nothing_of_a_broken_transfer_is_used(hub, name, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    hub.publish(*PUBLISHED["cifar10"])
    hub.breaks = "test-"
    for _ in range(2):
        with pytest.raises(UserError, match=r"Cannot download uoft-cs/cifar10.*\nOr "):
            open_dataset(name)
    hub.breaks = ""
    assert_whole(open_dataset(name))


@pytest.mark.parametrize(
    ("name", "advice"), [("cifar10", "data/cifar-10-batches-py"), ("hf:a/b", "their folder")]
)
def test_without_a_network_the_message_comes_with_no_retries(hub, name, advice, monkeypatch):
    hub.stop()
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with pytest.raises(UserError, match=advice) as caught:
        open_dataset(name)
    assert not waits and len(str(caught.value).splitlines()) == 2


@pytest.mark.parametrize("name", ["cifar10", "hf:a/b"])
def test_offline_mode_is_named_as_the_cause(hub, name, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"HF_HUB_OFFLINE is set\. Unset it\.\nOr "):
        open_dataset(name)


def test_any_repository_also_offline_later(hub):
    hub.publish("someone/things", "data")
    assert_whole(open_dataset("hf:someone/things"))
    with pytest.raises(UserError, match="The Hub has no someone/else"):
        open_dataset("hf:someone/else")
    hub.stop()
    assert_whole(open_dataset("hf:someone/things", progress=(notes := Notes())))
    assert "earlier download" in notes.lines[0]


def test_a_repository_of_class_folders(hub):
    hub.repositories["someone/pets"] = {
        f"train/{name}/1.png": encoded(photo(len(name))) for name in ("cat", "mouse")
    }
    assert open_dataset("hf:someone/pets").findings().classes == {"cat": 1, "mouse": 1}
