import hashlib
import http.server
import io
import tarfile
import threading
import zipfile

import pytest

from fairseq_caps import download
from fairseq_caps.display import progress
from fairseq_caps.download import Remote
from fairseq_caps.errors import UsageError

BODY = bytes(range(256)) * 1000
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("FAIRSEQ_CAPS_DATA", raising=False)
    monkeypatch.setenv("FAIRSEQ_CAPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSES", (0.001, 0.001))
    return tmp_path / "cache"


@pytest.fixture
def server():
    """Answers each request with the next of `server.script`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            step = served.script.pop(0)
            if isinstance(step, int):
                return self.send_error(step)
            self.send_response(200)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write({"whole": BODY, "cut": BODY[:999], "wrong": BODY[::-1]}[step])

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked, served.script = [], []
        served.url = f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def remote(server, *paths):
    return Remote("a.bin", tuple(server.url + path for path in paths or ["/a"]), sha256=SHA256)


@pytest.mark.parametrize("faults", [[], [503], ["cut", "wrong"]])
def test_download_is_retried_checked_and_kept(server, cache, faults):
    server.script = [*faults, "whole"]
    for _ in range(2):
        assert download.fetch(remote(server), "set") == cache / "set" / "a.bin"
    assert (cache / "set" / "a.bin").read_bytes() == BODY
    assert len(server.asked) == len(faults) + 1


def test_progress_is_in_megabytes_and_others_may_read_the_file(server, monkeypatch, capsys):
    monkeypatch.setattr(
        progress.Task, "__call__", lambda task, done: shown.append((done, task.total))
    )
    server.script, shown = ["whole"], []
    path = download.fetch(remote(server), "set")
    assert shown[-1] == (0.256, 0.256)
    assert capsys.readouterr() == ("", "downloading a.bin\n")
    (other := path.with_name("other")).touch()
    assert path.stat().st_mode == other.stat().st_mode


def test_mirror_stands_in_and_a_missing_file_is_not_asked_for_twice(server):
    server.script = [404, 500, "whole"]
    download.fetch(remote(server, "/first", "/second"), "set")
    assert server.asked == ["/first", "/second", "/second"]


@pytest.mark.parametrize(
    ("fault", "cause"), [("wrong", "checksum"), ("cut", "broke off"), (500, "HTTP 500")]
)
def test_failure_says_which_file_to_put_where(server, cache, tmp_path, fault, cause):
    server.script = [fault] * 3
    with pytest.raises(UsageError, match=f"{cause}.*as a.bin, in {tmp_path}$"):
        download.fetch(remote(server), "set", data_dir=tmp_path)
    assert not [path for path in (cache / "set").iterdir() if path.suffix != ".lock"]


def test_damaged_cache_is_replaced(server, cache):
    (cache / "set").mkdir(parents=True)
    (cache / "set" / "a.bin").write_bytes(BODY[:5])
    server.script = ["whole"]
    assert download.fetch(remote(server), "set").read_bytes() == BODY


@pytest.mark.parametrize("place", ["", "set"])
def test_own_copy_is_found_and_can_be_checked(cache, tmp_path, monkeypatch, place):
    own = tmp_path / "data" / place / "a.bin"
    own.parent.mkdir(parents=True)
    own.write_bytes(BODY)
    monkeypatch.setenv("FAIRSEQ_CAPS_DATA", str(tmp_path / "data"))
    by_md5 = Remote("a.bin", (), md5=hashlib.md5(BODY).hexdigest())
    assert download.find("a.bin", "set") == own
    assert by_md5.matches(own)
    own.write_bytes(BODY[:1000])
    assert not by_md5.matches(own)
    assert not cache.exists()


def test_mistyped_folder_is_an_error(tmp_path):
    with pytest.raises(UsageError, match=r"--data-dir .*typo: no such folder"):
        download.find("a.bin", "set", data_dir=tmp_path / "typo")


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, body in members.items():
                archive.writestr(name, body)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, body in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(body, str):
                info.type, info.linkname, body = tarfile.SYMTYPE, body, b""
            info.size = len(body)
            archive.addfile(info, io.BytesIO(body))
    return path


@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
def test_only_the_named_members_are_written(tmp_path, name):
    out = tmp_path / "out"
    out.mkdir()
    members = {"../escaped": b"x", str(tmp_path / "absolute"): b"x", "./d/wanted": BODY}
    archive = pack(tmp_path / name, members)
    download.extract(archive, {"d/wanted": out / "here"})
    assert set(tmp_path.rglob("*")) == {archive, out, out / "here"}
    assert (out / "here").read_bytes() == BODY
    assert download.read_members(archive, ["d/wanted"]) == {"d/wanted": BODY}


def test_link_is_not_a_member(tmp_path):
    archive = pack(tmp_path / "a.tgz", {"real": b"x", "wanted": "real"})
    with pytest.raises(UsageError, match="holds no file wanted"):
        download.read_members(archive, ["wanted"])


@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
@pytest.mark.parametrize("keep", [0, 30, 700, -4])
def test_truncated_archive_leaves_nothing(tmp_path, name, keep):
    archive = pack(tmp_path / name, {"wanted": BODY})
    archive.write_bytes(archive.read_bytes()[:keep])
    with pytest.raises(UsageError, match=f"{name}.*truncated"):
        download.extract(archive, {"wanted": tmp_path / "here"})
    assert list(tmp_path.iterdir()) == [archive]


def test_a_zip_with_no_checksum_must_at_least_be_a_zip(server, cache):
    server.script = ["whole"] * 3
    remote = Remote("set.zip", (f"http://127.0.0.1:{server.server_port}/set.zip",))
    with pytest.raises(UsageError, match="could not download"):
        download.fetch(remote, "set")
    assert not (cache / "set" / "set.zip").exists()
