"""A stand-in for the hub on the loopback address. It serves the folders `ROOT/OWNER/NAME`."""

import hashlib
import json
import re
import select
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
from huggingface_hub import HfFileSystem, constants
from transformers.utils.hub import hf_api

_API = re.compile(r"/api/[a-z]+/(?P<name>[^/]+/[^/]+)(?:/(?P<call>[a-z-]+)/(?P<revision>[^/]+)/?(?P<path>.*))?")
_DOWNLOAD = re.compile(r"(?:/datasets)?/(?P<name>[^/]+/[^/]+)/(?P<call>resolve)/(?P<revision>[^/]+)/(?P<path>.+)")


def serving(monkeypatch, tmp_path):
    """For a fixture: yields a stand-in, which the hub's libraries take for the hub."""
    server, resolve = StandIn(tmp_path / "hub"), socket.getaddrinfo
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def only_here(host, *arguments, **options):
        assert host == "127.0.0.1", f"The test reached for {host}."
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_here)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ELF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hf_api(), "endpoint", server.url)  # transformers keeps a client of its own
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": str(tmp_path / "downloads"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": 60,
        "HF_HUB_DOWNLOAD_TIMEOUT": 60,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    for name, value in {
        "HF_ENDPOINT": server.url,
        "HF_DATASETS_CACHE": tmp_path / "datasets",
        "HF_HUB_OFFLINE": False,
        "HF_UPDATE_DOWNLOAD_COUNTS": False,
    }.items():
        monkeypatch.setattr(datasets.config, name, value)
    yield server
    server.shutdown(), server.server_close()
    HfFileSystem.clear_instance_cache()


class StandIn(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        #: The revision and the path of each file that was served.
        self.served = []
        #: For a part of a file's path, the faults that its next downloads meet: a status, or "cut".
        self.faults = {}
        self.gated = False
        self.silent_on, self.waited_without_end = None, False

    def fall_silent(self, request_part=""):
        """Never answer a request with this in its path. The client's time-outs shrink, until `serving` ends."""
        self.silent_on = request_part
        constants.HF_HUB_ETAG_TIMEOUT = constants.HF_HUB_DOWNLOAD_TIMEOUT = 0.1


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode())
        if self.server.silent_on is not None and self.server.silent_on in url.path:
            if not select.select([self.connection], [], [], 20)[0]:  # it becomes readable when the client hangs up
                self.server.waited_without_end, self.server.silent_on = True, None
            return None
        asked = _API.fullmatch(unquote(url.path)) or _DOWNLOAD.fullmatch(unquote(url.path))
        folder = asked and self.server.root / asked["name"]
        if not (folder and folder.is_dir()):
            return self.answer(404, X_Error_Code="RepoNotFound")
        paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
        content = b"".join(path.read_bytes() for path in paths.values() if path.is_file())
        commit = asked["revision"] if len(asked["revision"] or "") == 40 else hashlib.sha1(content).hexdigest()
        if asked["call"] == "resolve":
            return self.download(paths.get(asked["path"]), commit)
        if asked["call"] == "paths-info":
            names = [name for name in paths if name in form.get("paths", [])]
        elif asked["call"] == "tree":
            depth = None if "recursive=true" in url.query.lower() else 1
            names = [name for name in paths if Path(asked["path"]) in Path(name).parents[:depth]]
            if not names:
                return self.answer(404, X_Error_Code="EntryNotFound")
        else:
            return self.answer(200, json.dumps({"id": asked["name"], "sha": commit}).encode())
        kinds = {name: "file" if paths[name].is_file() else "directory" for name in names}
        entries = [
            {"path": n, "type": kind, "size": paths[n].stat().st_size, "oid": commit} for n, kind in kinds.items()
        ]
        return self.answer(200, json.dumps(entries).encode())

    do_HEAD = do_POST = do_GET

    def download(self, path, commit):
        if self.server.gated:
            return self.answer(403, X_Error_Code="GatedRepo")
        if path is None:
            return self.answer(404, X_Error_Code="EntryNotFound")
        content, fault = path.read_bytes(), None
        if self.command == "GET":
            due = next((own for part, own in self.server.faults.items() if part in str(path) and own), None)
            fault = due and due.pop()
            if isinstance(fault, int):
                return self.answer(fault)
            self.server.served.append((commit, path.relative_to(self.server.root).as_posix()))
        first, _, last = (self.headers["Range"] or "bytes=0-").removeprefix("bytes=").partition("-")
        part = content[int(first) : int(last) + 1 if last else None]
        headers = {"ETag": hashlib.sha1(content).hexdigest(), "X_Repo_Commit": commit}
        return self.answer(206 if self.headers["Range"] else 200, part, fault == "cut", **headers)

    def answer(self, status, body=b"", cut=False, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass
