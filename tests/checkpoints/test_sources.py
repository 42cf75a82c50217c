import hashlib
import http.server
import os
import threading
from pathlib import Path

import pytest
import torch

from mmext.checkpoints import read_checkpoint
from mmext.errors import UserError


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves weights.pth on loopback, whole or cut off, and counts the requests."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    torch.save({"w": torch.arange(999.0)}, tmp_path / "weights.pth")
    content = (tmp_path / "weights.pth").read_bytes()
    bodies = {"/whole/w.pth": content, "/cut/w.pth": content[:500], "/page/w.pth": b"<html>".ljust(len(content))}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            if self.path not in bodies:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(bodies[self.path])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.url, served.content = 0, f"http://127.0.0.1:{served.server_port}", content
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield served
        served.shutdown()


def test_a_url_is_downloaded_once(server):
    for _ in range(2):
        checkpoint = read_checkpoint(f"{server.url}/whole/w.pth")
    assert server.requests == 1
    assert checkpoint.state["w"][998] == 998
    assert checkpoint.sha256 == hashlib.sha256(server.content).hexdigest()


@pytest.mark.parametrize("folder", ["absent", "cut", "page"])
def test_a_failed_download_names_the_flag_and_is_not_cached(server, folder):
    with pytest.raises(UserError, match="--pretrained"):
        read_checkpoint(f"{server.url}/{folder}/w.pth")
    assert [path for path in Path(os.environ["TORCH_HOME"]).rglob("*") if path.is_file()] == []


def test_a_hub_id_is_served_from_the_cache(tmp_path, monkeypatch):
    from safetensors.torch import save_file

    repository = tmp_path / "models--someone--net"
    (repository / "snapshots" / "abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    save_file({"w": torch.ones(2)}, repository / "snapshots" / "abc" / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert read_checkpoint("someone/net").state["w"].tolist() == [1, 1]
    with pytest.raises(UserError, match=r"(?s)someone/other.*--pretrained"):
        read_checkpoint("someone/other")


def test_a_mistyped_path_is_not_taken_for_a_hub_id():
    with pytest.raises(UserError, match=r"no weights file at weights/net\.pth"):
        read_checkpoint("weights/net.pth")


class Payload:
    def __reduce__(self):
        return exec, ("open('ran', 'w')",)


def test_a_checkpoint_never_runs_code():
    torch.save({"state_dict": {"w": torch.ones(1)}, "extra": Payload()}, "w.pth")
    with pytest.raises(UserError, match="never run code"):
        read_checkpoint("w.pth")
    assert not Path("ran").exists()


def test_a_cut_off_file_is_named():
    torch.save({"w": torch.ones(999)}, "w.pth")
    os.truncate("w.pth", 2000)
    with pytest.raises(UserError, match=r"w\.pth is not a whole"):
        read_checkpoint("w.pth")
