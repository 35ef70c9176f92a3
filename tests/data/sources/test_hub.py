"""The Hugging Face hub: the real client, against a small server on loopback."""

import hashlib
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants, file_download, hf_api
from layouts import open_checked, png

CONVERTED = "refs/convert/parquet"
ROUTES = (
    r"/api/datasets/(?P<repo>[^/]+/[^/]+)(?:/(?P<kind>tree|revision)/(?P<revision>[^/]+))?",
    r"/datasets/(?P<repo>[^/]+/[^/]+)/(?P<kind>resolve)/(?P<revision>[^/]+)/(?P<name>.+)",
)


def sha(content):
    return hashlib.sha1(content).hexdigest()


def parquet(**columns):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out)
    return out.getvalue()


class Hub(ThreadingHTTPServer):
    """Serves the data sets owner/name and uoft-cs/cifar10, which have the same files."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.revisions = {"main": {"README.md": b"# Data"}}
        self.is_gated = False
        self.is_down = False
        self.downloaded = set()

    def put(self, revision, *names, content=None):
        """Add files. By default each is a shard of one image, whose label is the first part of its path."""
        for name in names:
            shard = parquet(image=[{"bytes": png(0, len(name))}], label=[name.partition("/")[0]])
            self.revisions.setdefault(revision, {})[name] = content or shard


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if hub.is_down:
            return None  # The connection is closed without an answer.
        route = next(filter(None, (re.fullmatch(pattern, path) for pattern in ROUTES)), None)
        if route is None or route["repo"] not in ("owner/name", "uoft-cs/cifar10"):
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        commits = {name: sha(repr(files).encode()) for name, files in hub.revisions.items()}
        wanted = unquote(route["revision"] or "main")
        revision = next((name for name, commit in commits.items() if wanted in (name, commit)), None)
        if revision is None:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.revisions[revision]
        if route["kind"] == "tree":
            tree = [{"type": "file", "path": name, "size": len(file), "oid": sha(file)} for name, file in files.items()]
            return self.reply(200, {}, json.dumps(tree).encode())
        if route["kind"] != "resolve":
            info = {"id": route["repo"], "sha": commits[revision], "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, {}, json.dumps(info).encode())
        if hub.is_gated:
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        name = unquote(route["name"])
        hub.downloaded.add(name)
        return self.reply(200, {"X-Repo-Commit": commits[revision], "ETag": f'"{sha(files[name])}"'}, files[name])

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Start a hub, and point the client at it, with an empty cache and no token, proxy or telemetry."""
    with Hub() as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_UPDATE_CHECK": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value, raising=False)
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)  # In older clients.
        assert huggingface_hub.hf_hub_url("owner/name", "file").startswith(endpoint)
        assert huggingface_hub.HfApi().endpoint == endpoint
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["HF_HUB_OFFLINE", "no answer"])
def disconnect(request, hub, monkeypatch):
    def disconnect():
        hub.is_down = True
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "HF_HUB_OFFLINE")

    return disconnect


def sizes(name="owner/name"):
    return {split: len(images) for split, images in open_checked(name).splits.items()}


def test_configurations(hub):
    hub.put("main", "big/train-00000-of-00001.parquet", "tiny/train[1].parquet")
    assert open_checked("owner/name:tiny").classes == ["tiny"]
    assert hub.downloaded == {"tiny/train[1].parquet"}
    for name in "owner/name", "owner/name:huge":
        with pytest.raises(ValueError, match="name one of owner/name:big, owner/name:tiny"):
            open_checked(name)


def test_the_converted_branch(hub):
    hub.put("main", "loader.py")
    hub.put(CONVERTED, "default/train/0000.parquet")
    assert open_checked("cifar10").classes == ["default"]
    hub.put(CONVERTED, "default/partial-test/0000.parquet")
    with pytest.raises(ValueError, match="only a part"):
        open_checked("cifar10")


@pytest.mark.parametrize(
    "tables",
    [
        ["metadata.parquet"],
        ["train/metadata.parquet", "test/metadata.parquet"],
        ["cats/metadata.parquet", "dogs/metadata.parquet"],
        ["labels.parquet"],
        ["train_metadata.parquet", "test_metadata.parquet"],
    ],
)
def test_a_table_beside_image_files_is_not_the_data(hub, tables):
    hub.put("main", "train/0.png", content=png())
    hub.put("main", *tables, content=parquet(file_name=["train/0.png"], label=["cat"]))
    with pytest.raises(ValueError, match=r"no Parquet files with images.*hf download owner/name"):
        open_checked("owner/name")
    hub.put(CONVERTED, "default/train/0000.parquet")
    assert open_checked("owner/name").classes == ["default"]


def test_metadata_beside_shards_is_passed_over(hub):
    hub.put("main", "data/train-00000-of-00001.parquet")
    hub.put("main", "data/train/metadata.parquet", content=parquet(licence=["none"]))
    assert sizes() == {"train": 1}


@pytest.mark.parametrize("revision", ["main", CONVERTED])
def test_offline_a_download_is_used(hub, disconnect, revision):
    hub.put(revision, "README.md", "a/train/0000.parquet", "a/test/0000.parquet", "b/train/0000.parquet")
    online = sizes("owner/name:a")
    disconnect()
    assert sizes("owner/name:a") == online == {"train": 1, "test": 1}
    assert "cannot be reached" in open_checked("owner/name:a").notes[-1]
    with pytest.raises(ValueError, match=r"b/train/0000\.parquet of owner/name could not be fetched"):
        open_checked("owner/name:b")
    with pytest.raises(ValueError, match="several configurations"):
        open_checked("owner/name")


@pytest.mark.parametrize("missing", ["a/test/0000.parquet", "a/train/0001.parquet"])
def test_offline_an_interrupted_download_is_refused(hub, disconnect, missing):
    hub.put("main", "a/train/0000.parquet", "a/train/0001.parquet", "a/test/0000.parquet")
    huggingface_hub.snapshot_download("owner/name", repo_type="dataset", ignore_patterns=[missing])
    disconnect()
    with pytest.raises(ValueError, match=f"{missing} of owner/name could not be fetched"):
        open_checked("owner/name")


def test_offline_with_a_cache_that_has_no_listing(hub, disconnect, tmp_path):
    hub.put("main", "data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet")
    for name in hub.revisions["main"]:
        huggingface_hub.hf_hub_download("owner/name", name, repo_type="dataset")
    disconnect()
    assert sizes() == {"train": 2}
    next(tmp_path.rglob("train-00001-*")).unlink()
    with pytest.raises(ValueError, match="number 1 is missing"):
        open_checked("owner/name")


def test_offline_with_no_download(disconnect):
    disconnect()
    with pytest.raises(ValueError, match="could not be fetched from the Hugging Face hub"):
        open_checked("cifar10")


def test_gated_and_unknown_data(hub):
    hub.put("main", "train.parquet")
    hub.is_gated = True
    with pytest.raises(ValueError, match="is gated: accept its terms"):
        open_checked("owner/name")
    with pytest.raises(ValueError, match="shows no such data set"):
        open_checked("owner/other")
