"""A server on loopback that answers as the Hugging Face Hub does, and fails as it is told to."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

COMMIT = "a" * 40
STALE_TOKEN = "hf_stale"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # the contents of each one's files, by name
        self.cards = {}
        self.gated = set()
        self.requests = []  # the method and path of each
        self.mishaps = {}  # by a request's number: a status and headers, "hang up", or seconds of delay
        self.breaks = ""  # a transfer of a file with this in its name ends half way
        self.has_xet = False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has stopped waiting has closed its connection."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mishap = self.server.mishaps.get(len(self.server.requests))
        self.server.requests.append((self.command, self.path))
        if mishap == "hang up":
            return
        if isinstance(mishap, float):
            threading.Event().wait(mishap)
        status, headers, content = (*mishap, b"") if isinstance(mishap, tuple) else self.answer()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            breaks = self.server.breaks and self.server.breaks in self.path
            self.wfile.write(content[: len(content) // 2] if breaks else content)

    do_HEAD = do_POST = do_GET

    def answer(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        if path.startswith("/xet/"):
            return self.answer_as_xet(*path.split("/")[2:])
        repository, _, rest = re.sub(r"^(/api)?(/datasets)?/", "", path).partition("/resolve/")
        files, token = hub.repositories.get(repository), self.headers.get("Authorization")
        if token == f"Bearer {STALE_TOKEN}":
            return 401, {"X-Error-Message": "Invalid credentials in Authorization header"}, b""
        if files is None:
            return 404 if token else 401, {"X-Error-Code": "RepoNotFound"}, b""
        if not rest:
            siblings = [{"rfilename": name, "size": len(content)} for name, content in files.items()]
            info = {"id": repository, "sha": COMMIT, "siblings": siblings}
            return 200, {}, json.dumps(info | {"cardData": hub.cards.get(repository)}).encode()
        if repository in hub.gated:
            return 403 if token else 401, {"X-Error-Code": "GatedRepo"}, b""
        if (content := files.get(rest.partition("/")[2])) is None:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        digest = hashlib.sha256(content).hexdigest()
        xet = {"X-Xet-Hash": digest, "X-Xet-Refresh-Route": f"{hub.endpoint}/xet/token"}
        return 200, {"ETag": digest, **(xet if hub.has_xet else {})}, content

    def answer_as_xet(self, *parts):
        """Xet's download protocol, in its first version. A file is one block of one uncompressed chunk."""
        address = f"{self.server.endpoint}/xet"
        if parts == ("token",):
            headers = {"X-Xet-Cas-Url": address, "X-Xet-Access-Token": "any", "X-Xet-Token-Expiration": 2**32}
            return 200, headers, b""
        files = (content for files in self.server.repositories.values() for content in files.values())
        content = next((one for one in files if hashlib.sha256(one).hexdigest() == parts[-1]), None)
        if content is None or parts[0] not in ("v1", "block"):
            return 404, {}, b""
        block = (b"\0" + len(content).to_bytes(3, "little")) * 2 + content
        if parts[0] == "block":
            return 206, {"Content-Range": f"bytes 0-{len(block) - 1}/{len(block)}"}, block
        if not self.headers.get("Range", "bytes=0-").startswith("bytes=0-"):
            return 416, {}, b""
        chunks, digest = {"start": 0, "end": 1}, parts[-1]
        place = {"url": f"{address}/block/{digest}", "url_range": {"start": 0, "end": len(block) - 1}}
        plan = {
            "offset_into_first_range": 0,
            "terms": [{"hash": digest, "unpacked_length": len(content), "range": chunks}],
            "fetch_info": {digest: [{"range": chunks, **place}]},
        }
        return 200, {"Content-Type": "application/json"}, json.dumps(plan).encode()

    def log_message(self, *_):
        pass
