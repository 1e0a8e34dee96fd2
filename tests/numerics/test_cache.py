"""Compiled code is kept on disk, and neither an edit nor damage makes it wrong."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tcsim
from tcsim.numerics import cache

CALLER = """
from tcsim.callee import answer
from tcsim.numerics.jit import compiled

@compiled
def ask():
    return answer()
"""
CALLEE = """
from tcsim.numerics.jit import compiled

@compiled
def answer():
    return {}
"""


def ask(folder, root):
    code = "from tcsim.caller import ask; print(ask(), len(ask.stats.cache_hits))"
    environment = os.environ | {"TCSIM_CACHE_DIR": str(root), "PYTHONDONTWRITEBYTECODE": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment)
    return tuple(map(int, output.split()))


def test_an_edit_in_a_callees_file_is_seen(tmp_path):
    package = tmp_path / "tcsim"
    for module in (tcsim, tcsim.isa, tcsim.fragments):
        copy = package.joinpath(*module.__name__.split(".")[1:])
        shutil.copytree(Path(module.__file__).parent, copy, dirs_exist_ok=True)
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))
    assert ask(tmp_path, tmp_path / "cache") == (1, 0)
    assert ask(tmp_path, tmp_path / "cache") == (1, 1)
    (package / "callee.py").write_text(CALLEE.format(2))
    assert ask(tmp_path, tmp_path / "cache") == (2, 0)
    assert ask(tmp_path, package / "callee.py" / "unwritable") == (2, 0)


def test_a_second_process_runs_the_machine_from_the_cache():
    """Cached code calls routines by name, so those must be linked before it loads."""
    code = (
        "import tcsim; machine = tcsim.Machine('sm_90a'); machine.write(0, b'abc'); "
        "print(machine.read(0, 3).tobytes().decode())"
    )
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "abc"


def test_damaged_code_is_compiled_again(tmp_path):
    (tmp_path / "asking.py").write_text(CALLEE.format(7))
    code = "from asking import answer; print(answer(), len(answer.stats.cache_hits))"

    def run():
        environment = os.environ | {"TCSIM_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", code]
        return subprocess.check_output(command, cwd=tmp_path, env=environment).split()

    assert run() == [b"7", b"0"]
    [entry] = tmp_path.glob("cache/*/*.nbc")
    good = entry.read_bytes()
    entry.write_bytes(good[:512] + bytes(512) + good[1024:])
    assert [run(), run()] == [[b"7", b"0"], [b"7", b"1"]]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A cache whose current version is 0000000000000000."""
    monkeypatch.setenv("TCSIM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "cache" / ("0" * 16))
    return tmp_path / "cache"


def add_version(root, digit, days_unused=0):
    entry = root / (digit * 16) / "entry.nbc"
    cache.write_entry(entry, b"code")
    os.utime(entry.parent, (time.time() - days_unused * 24 * 3600,) * 2)
    return entry


def left(root):
    return "".join(sorted(path.parent.name[0] for path in root.glob("*/*.nbc")))


def test_every_damage_to_an_entry_is_noticed(root):
    entry = add_version(root, "0")
    good = entry.read_bytes()
    assert cache.read_entry(entry) == b"code"
    shutil.copy(entry, entry.with_stem("other"))
    assert cache.read_entry(entry.with_stem("other")) is None
    for at in range(len(good)):
        for damaged in good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :], good + b"0":
            entry.write_bytes(damaged)
            assert cache.read_entry(entry) is None


def test_a_new_version_displaces_only_those_that_are_long_unused(root):
    add_version(root, "a", days_unused=29)
    add_version(root, "b", days_unused=31)
    assert left(root) == "ab"
    add_version(root, "0")
    assert left(root) == "0a"


def test_the_command_shows_prunes_and_clears(root, cli):
    assert "nothing for this installation yet" in cli("cache")[1]
    for digit, days in ("0", 9), ("a", 1), ("b", 8):
        add_version(root, digit, days)
    shown = json.loads(cli("cache", "show", "--json")[1])["versions"]
    assert [(x["current"], x["entries"], x["bytes"]) for x in shown] == [
        (False, 1, 36),
        (False, 1, 36),
        (True, 1, 36),
    ]
    assert cli("cache", "prune", "--days", 7)[1] == "Removed 1 version, of 36 bytes.\n"
    assert left(root) == "0a"
    cli("cache", "prune")
    assert left(root) == "0"
    cli("cache", "clear")
    assert list(root.iterdir()) == []


def test_clearing_spares_what_is_not_tcsims(root, cli, tmp_path):
    theirs = [add_version(root, "a").with_name("notes.txt"), root / "numba" / "x.nbc"]
    theirs.append(tmp_path / "elsewhere" / "y.nbc")
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("theirs")
    (root / ("b" * 16)).symlink_to(tmp_path / "elsewhere")
    assert cli("cache", "clear")[1].startswith("Removed 1 version")
    assert [path.read_text() for path in theirs] == ["theirs"] * 3


@pytest.mark.slow
def test_after_warming_nothing_is_left_to_compile():
    """It shares the suite's cache, whose entries the other tests need anyway."""
    case = str(Path(__file__).parents[1] / "data/kernels/cuda_control_flow")
    subprocess.check_output([sys.executable, "-m", "tcsim", "cache", "warm", case])
    code = (
        "import sys, numpy, tcsim; from tcsim.numerics import jit, machine_code; "
        "jit.write_entry = machine_code.write_entry = None; "
        "a = numpy.ones((99, 99), 'f2'); tcsim.matmul(a, a, target='h100'); "
        "print(tcsim.ptx.read_case(sys.argv[1]).run().ok)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, case], text=True) == "True\n"
