import hashlib
import http.server
import os
import sys
import threading
import urllib.error
import zipfile

import pytest

import minitorch_backends as mt
from minitorch_backends import hub
from minitorch_backends.utils import model_zoo


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(hub, "_folder", None)
    return tmp_path / "home" / "hub" / "checkpoints"


@pytest.fixture
def published(tmp_path):
    mt.save({"w": mt.arange(3)}, path := tmp_path / "net.pth", format="pytorch")
    return path.rename(tmp_path / f"net-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth")


def test_a_file_is_downloaded_once(published, cache):
    assert hub.load_state_dict_from_url(published.as_uri(), check_hash=True)["w"].tolist() == [0, 1, 2]
    published.unlink()
    assert model_zoo.load_url(published.as_uri(), map_location="meta")["w"].is_meta
    assert os.listdir(cache) == [published.name]


def test_a_wrong_hash_leaves_nothing(published, cache):
    with pytest.raises(RuntimeError, match=r'invalid hash value \(expected "0123"'):
        hub.load_state_dict_from_url(published.as_uri(), check_hash=True, file_name="net-0123.pth", progress=False)
    assert os.listdir(cache) == []


def test_the_folder_can_be_chosen(published, tmp_path):
    assert hub.get_dir() == str(tmp_path / "home" / "hub")
    hub.set_dir(tmp_path / "other")
    with zipfile.ZipFile(packed := tmp_path / "net.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(published, "net.pth")
    assert hub.load_state_dict_from_url(packed.as_uri(), progress=False)["w"].tolist() == [0, 1, 2]
    assert os.listdir(tmp_path / "other" / "checkpoints") == ["net.zip"]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/missing" else 200)
        self.send_header("Content-Length", "9" if self.path == "/short" else "4")
        self.end_headers()
        self.wfile.write(b"data")


def test_only_a_whole_download_replaces_a_file(tmp_path):
    (target := tmp_path / "file").write_text("old")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            for name, error, message in (("short", RuntimeError, "4 of 9"), ("missing", urllib.error.HTTPError, "404")):
                with pytest.raises(error, match=message):
                    hub.download_url_to_file(f"{url}/{name}", target, progress=False)
            assert target.read_text() == "old" and os.listdir(tmp_path) == ["file"]
            hub.download_url_to_file(f"{url}/whole", target, hashlib.sha256(b"data").hexdigest())
        finally:
            server.shutdown()
    assert target.read_text() == "data"


def test_a_model_from_a_folder(tmp_path):
    (tmp_path / "sizes_for_hub.py").write_text("WIDTH = 3")
    (conf := tmp_path / "hubconf.py").write_text(
        "from minitorch_backends import nn\nfrom sizes_for_hub import WIDTH\n"
        "def tiny(inputs, bias=True): return nn.Linear(inputs, WIDTH, bias)\n"
    )
    model = hub.load(tmp_path, "tiny", 2, source="local", bias=False)
    assert model.weight.shape == (3, 2) and model.bias is None and str(tmp_path) not in sys.path
    with pytest.raises(RuntimeError, match="Cannot find callable WIDTH"):
        hub.load(tmp_path, "WIDTH", source="local")
    conf.write_text("dependencies = ['os', 'not_a_package']")
    with pytest.raises(RuntimeError, match=r"Missing dependencies: not_a_package$"):
        hub.load(tmp_path, "tiny", source="local")
    with pytest.raises(NotImplementedError, match="source='local'"):
        hub.load("owner/name", "tiny")
