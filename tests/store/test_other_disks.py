"""Shared disks that have no locks, and checkouts with Windows's line ends."""

import errno
import os
import threading

import pytest
import torch
from filelock import FileLock

import fltools
from fltools.checks import Refusal
from fltools.publishing import shelving
from fltools.runs.checkpoints import Checkpoints
from fltools.store import files, library, locks

fcntl = pytest.importorskip("fcntl")


def break_flock(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_resumes_past_the_lock_of_a_job_that_died_on_another_machine(code, monkeypatch):
    run = fltools.Run(algorithm=fltools.FedAvg(steps=1), rounds=4)
    fltools.trained(run, at=2)
    Checkpoints(run).lock.write_text("4711\nanother-node\n")
    break_flock(monkeypatch, code)
    found = []
    resuming = threading.Thread(target=lambda: found.append(fltools.trained(run)), daemon=True)
    resuming.start()
    resuming.join(timeout=50)
    assert torch.isfinite(fltools.vector(found[0])).all()
    assert Checkpoints(run).rounds_done() == 4


def test_without_locks_a_write_survives_another_process_tidying_up(tmp_path, monkeypatch):
    tidying = [lambda: files.remove_scraps(tmp_path)]
    monkeypatch.setattr(os, "fsync", lambda _: tidying and tidying.pop()())
    files.write_atomically(tmp_path / "file", b"whole")
    assert (tmp_path / "file").read_bytes() == b"whole"


def test_a_long_wait_names_the_lock_and_ends_when_that_is_deleted(tmp_path, monkeypatch):
    lock, said = tmp_path / "lock", []

    def obey(message, **_):
        said.append(message)
        lock.unlink()

    monkeypatch.setattr(locks, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(locks, "print", obey, raising=False)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with locks.holding(FileLock(lock)):
            assert f"holds {lock}" in said[0]


def test_publishing_says_why_it_cannot_do_without_a_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(shelving, "book_folder", lambda: tmp_path / "book")
    break_flock(monkeypatch, errno.ENOLCK)
    with pytest.raises(Refusal, match="clone on a local disk"), shelving.alone_in_the_book():
        pytest.fail("It went on without the lock.")


def test_the_version_of_the_library_ignores_line_ends(monkeypatch):
    sources = library._sources() | {"text.py": b'TEXT = """two\nlines"""\n'}
    digests = set()
    for end in [b"\n", b"\r\n"]:
        checkout = {name: source.replace(b"\n", end) for name, source in sources.items()}
        monkeypatch.setattr(library, "_AT_IMPORT", checkout)
        monkeypatch.setattr(library, "_sources", lambda checkout=checkout: checkout)
        digests.add(library.current_code().digest)
        assert all(map(library._syntax, checkout.values()))
    assert len(digests) == 1
