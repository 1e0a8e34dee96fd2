"""Routines that other processes help to compile."""

import importlib
import subprocess
import sys
import threading

import pytest

import tcsim
from tcsim.numerics import compilers, machine_code
from tcsim.numerics.routines import Routine, link

COUNT = 8
SHARED = """
from tcsim.numerics.routines import routine

@routine
def double(x: int) -> int:
    return 2 * x
"""
EACH = """
@routine
def plus_{0}(x: int) -> int:
    return double(x) + {0}
"""


@pytest.fixture
def routines(tmp_path, monkeypatch):
    """Some routines that no process has compiled, in a module with a name of its own."""
    (tmp_path / f"{tmp_path.name}.py").write_text(SHARED + "".join(map(EACH.format, range(COUNT))))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(machine_code, "write_entry", lambda path, content: None)
    module, threads = importlib.import_module(tmp_path.name), tcsim.set_threads(2)
    yield [getattr(module, f"plus_{number}") for number in range(COUNT)]
    tcsim.set_threads(threads)


@pytest.fixture
def helpers(monkeypatch):
    """The processes that get started."""
    started, start = [], subprocess.Popen

    def noted(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(compilers, "Popen", noted)
    return started


def assert_right(routines):
    assert [routine(10) for routine in routines] == list(range(20, 20 + COUNT))


def test_code_from_a_helper_runs_here(routines, helpers, monkeypatch):
    has_answered, compile_here = threading.Event(), Routine.compile

    def after_an_answer(routine):
        assert has_answered.wait(120)
        return compile_here(routine)

    monkeypatch.setattr(machine_code, "write_entry", lambda path, content: has_answered.set())
    monkeypatch.setattr(Routine, "compile", after_an_answer)
    link(routines)
    assert_right(routines)
    assert [helper.poll() is not None for helper in helpers] == [True]


@pytest.mark.parametrize("program", ["raise SystemExit(3)", "print('no pickle')"])
def test_a_helper_that_fails_costs_only_time(routines, helpers, monkeypatch, program):
    monkeypatch.setattr(compilers, "_SERVE", program)
    link(routines)
    assert_right(routines)
    assert len(helpers) == 1


def test_an_interpreter_that_cannot_start_costs_only_time(routines, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    link(routines)
    assert_right(routines)


def test_ctrl_c_leaves_no_helper(routines, helpers, monkeypatch):
    def interrupted(routine):
        raise KeyboardInterrupt

    monkeypatch.setattr(Routine, "compile", interrupted)
    with pytest.raises(KeyboardInterrupt):
        link(routines)
    assert [helper.poll() is not None for helper in helpers] == [True]


def test_one_thread_means_one_process(routines, helpers):
    tcsim.set_threads(1)
    link(routines)
    assert_right(routines)
    assert helpers == []
