"""A write replaces a file whole, and respects what is there."""

import os
import stat
import subprocess
import sys

import pytest

import gnncal_utils as gu
from gnncal_utils.core import storage

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions, links and locks")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    def write_half():
        with storage.atomic(tmp_path / "out.csv") as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    storage.write_text(tmp_path / "out.csv", "old")
    with pytest.raises(gu.InputError, match=r"out\.csv: No space left"):
        write_half()
    assert contents(tmp_path) == {"out.csv": "old"}


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_the_mode_is_kept_from_the_first_byte(mode, tmp_path):
    (path := tmp_path / "out.csv").touch()
    path.chmod(mode)
    with storage.atomic(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(path.stat().st_mode) == mode


@posix
@pytest.mark.parametrize("write", [storage.check_writable, lambda path: storage.write_text(path, "new")])
def test_what_may_not_be_replaced_is_refused(write, tmp_path):
    (tmp_path / "read-only").write_text("old")
    (tmp_path / "read-only").chmod(0o444)
    (tmp_path / "link").symlink_to("read-only")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    causes = {"read-only": "read-only", "link": "read-only", "loop": "links", "folder": "a folder", "pipe": "a pipe"}
    for name, cause in (causes | {"read-only/below": "Not a directory", "new/" + "n" * 300: "too long"}).items():
        with pytest.raises(gu.InputError, match=f"{name}: .*{cause}"):
            write(tmp_path / name)
    assert (tmp_path / "read-only").read_text() == "old"
    assert not list(tmp_path.rglob("*.partial"))


@posix
def test_a_links_target_is_written(tmp_path):
    (link := tmp_path / "latest.csv").symlink_to("runs/first.csv")
    for text in ("the target is new", "the target exists"):
        storage.check_writable(link)
        storage.write_text(link, text)
        assert link.is_symlink()
        assert contents(tmp_path / "runs") == {"first.csv": text}


@posix
def test_a_killed_writers_file_is_removed_and_a_live_ones_is_not(tmp_path):
    code = (
        "import sys; from gnncal_utils.core.storage import atomic\nwith atomic(sys.argv[1]): print(flush=True); input()"
    )
    (tmp_path / ".mine.partial").write_text("a user's")
    command = [sys.executable, "-c", code, tmp_path / "other.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        storage.write_text(tmp_path / "out.csv", "first")
        assert len(list(tmp_path.glob(storage.PARTIAL_FILES))) == 1
        writer.kill()
        writer.wait()
    with storage.atomic(tmp_path / "outer.csv") as file:
        storage.write_text(tmp_path / "out.csv", "second")
        file.write(b"live")
    assert contents(tmp_path) == {".mine.partial": "a user's", "out.csv": "second", "outer.csv": "live"}
