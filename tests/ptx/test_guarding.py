"""A launch that leaves its inputs out of the audit gives all that one with a full audit does."""

import math

import numpy as np
import pytest

from support.kernels import BULK_LOAD, init, launch, source, wait
from tcsim.ptx import Module, Unwritten
from tcsim.ptx.host import guarding
from tcsim.ptx.host.auditor import Auditor

CTAS = 48
# Each CTA reads x's first lines, and adds them to its own part of y. So a run that is given up
# later has changed y in a way that a second run would build on.
SUMS = """mov.u32 r0, %ctaid.x; mad.wide.u32 q0, r0, 256, out; mad.wide.u32 q1, t, 4, x;
    ld.global.b32 r3, [mine]; ld.global.b32 r4, [q0]; add.u32 r4, r4, r3; st.global.b32 [q0], r4;"""


def in_cta(number, instruction):
    return f"setp.eq.u32 p0, r0, {number}; @p0 {instruction}"


ENDINGS = {
    "nothing": ("", False),
    "one CTA writes another part of x": (in_cta(30, "st.global.b32 [q1 + 65536], r4;"), False),
    "a counter, which all then read": (
        "@leader red.global.add.u32 [y + 16380], 1; bar.sync 0;"
        "ld.volatile.global.b32 r5, [y + 16380];" + in_cta(40, "st.global.b32 [q1 + 65536], t;"),
        False,
    ),
    "a copy reads x": (
        f"""{init(1)} bar.sync 0; @leader mbarrier.arrive.expect_tx.shared.b64 _, [bar], 64;
        @leader {BULK_LOAD} [s], [x], 64, [bar]; {wait()}""",
        False,
    ),
    "the first writes what all read": (in_cta(0, "st.global.b32 [mine], 4;"), True),
    "the last writes what all read": (in_cta(CTAS - 1, "st.global.b32 [mine], r3;"), True),
    "only some readers use the value": (
        "ld.global.b32 r5, [x + 65536]; @low st.shared.b32 [own], r5;"
        + in_cta(20, "red.global.add.u32 [x + 65536], 0;"),
        True,
    ),
}


@pytest.fixture
def unguarded(monkeypatch):
    def run(call):
        with monkeypatch.context() as patch:
            patch.setattr(guarding, "_LEAST_CTAS", math.inf)
            return call()

    return run


@pytest.fixture(autouse=True)
def guesses_from_the_start(monkeypatch):
    monkeypatch.setattr(guarding, "_LEAST_CLUSTERS_PER_THREAD", 0)
    monkeypatch.setattr(guarding, "_MOST_WASTED", 1e9)
    monkeypatch.setattr(guarding, "_BYTES_PER_SECOND", 1e18)


def arrays():
    return np.full(2**15, 4, np.uint32), np.arange(4096, dtype=np.uint32)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_wrong_guess_changes_nothing(ending, threads, on_threads, unguarded):
    text, races = ENDINGS[ending]

    def run():
        module, (x, y), reports = Module(source(SUMS + text)), arrays(), []
        options = {"on_finding": "collect", "progress": lambda *counts: reports.append(counts)}
        grids = 16, CTAS, CTAS  # so that the first leaves a guess which the second proves wrong
        results = [module.launch(grid, 64, [x, y, bytes(128)], **options) for grid in grids]
        return results, x.tobytes(), y.tobytes(), reports

    expected = unguarded(lambda: on_threads(1, run))
    assert {found.rule for found in expected[0][1].findings} == ({"race"} if races else set())
    assert on_threads(threads, run) == expected


def test_reads_of_an_input_are_not_audited(monkeypatch, on_threads):
    (x, y), audited, read = arrays(), set(), Auditor.read

    def noted(auditor, journal, state):
        hosts = journal.stretches.column("host")[: journal.stretch_count]
        audited.update("x" if 0 <= host - x.ctypes.data < x.nbytes else "y" for host in hosts)
        read(auditor, journal, state)

    monkeypatch.setattr(Auditor, "read", noted)
    assert on_threads(1, lambda: Module(source(SUMS)).launch(CTAS, 64, [x, y, bytes(128)])).ok
    assert audited == {"y"}


def test_an_input_that_becomes_an_output_is_audited_again():
    module, (x, y) = Module(source(SUMS)), arrays()
    assert module.launch(CTAS, 64, [x, y, bytes(128)]).ok
    result = module.launch(CTAS, 64, [x, x[:4096], bytes(128)], on_finding="collect")
    assert {found.rule for found in result.findings} == {"race"}


def test_an_output_may_come_from_a_table(unguarded):
    text = source(SUMS + "ld.global.b64 q2, [x + 65536];" + in_cta(9, "st.global.b32 [q2], 7;"))

    def run():
        (x, y), hidden = arrays(), np.zeros(1, np.uint32)
        x.view(np.uint64)[8192] = hidden.ctypes.data
        result = Module(text).launch(CTAS, 64, [x, y, bytes(128)], memory=[hidden])
        return result, y.tobytes(), hidden.tolist()

    assert run() == unguarded(run)
    assert run()[2] == [7]


def test_an_undone_run_leaves_its_bytes_unwritten(unguarded):
    text = source(SUMS + ENDINGS["one CTA writes another part of x"][0])

    def run():
        x, y = arrays()
        options = {"unwritten": [Unwritten(y)], "on_finding": "collect"}
        return Module(text).launch(CTAS, 64, [x, y, bytes(128)], **options).findings

    assert [found.rule for found in run()] == ["unwritten-read"]
    assert run() == unguarded(run)


def test_an_undone_run_keeps_what_others_wrote_meanwhile():
    (x, y), text = arrays(), source(SUMS + ENDINGS["one CTA writes another part of x"][0])

    def write_elsewhere(done, total):
        if done == 1:
            y[-1] = 77

    Module(text).launch(CTAS, 64, [x, y, bytes(128)], progress=write_elsewhere)
    assert y[[0, -1]].tolist() == [4, 77]


def test_a_bulk_store_to_global_memory_is_undone_too():
    text = """mov.u32 r0, %ctaid.x; @!leader ret; mad.wide.u32 q0, r0, 32, y;
        ld.global.b32 r1, [q0]; st.global.b32 [q0 + 16], r1; st.bulk [q0], 8, 0;"""
    (x, y), text = arrays(), text + in_cta(40, "st.global.b32 [x], 1;")
    assert Module(source(text, "sm_100a")).launch(CTAS, 32, [x, y, bytes(128)]).ok
    assert y[4 : 8 * CTAS : 8].tolist() == list(range(0, 8 * CTAS, 8))


def test_an_output_is_not_copied_if_the_launch_is_too_short_to_repay_that(monkeypatch):
    copied, backup = [], guarding._Backup
    monkeypatch.setattr(guarding, "_BYTES_PER_SECOND", 1)
    monkeypatch.setattr(guarding, "_Backup", lambda *x: copied.extend(x[1]) or backup(*x))
    assert launch(source(SUMS), grid=CTAS)[1][:2].tolist() == [1, 5]
    assert copied == []


def test_an_unwritten_input_is_reported():
    x = arrays()[0]
    result, _ = launch(source(SUMS), x, grid=CTAS, unwritten=[x])
    assert [found.rule for found in result.findings] == ["unwritten-read"]


def test_an_input_that_the_previous_kernel_wrote_is_reported():
    x = arrays()[0]
    first, _ = launch(source("st.global.b32 [mine], t;"), x)
    result, _ = launch(source(SUMS), x, grid=CTAS, after=first)
    assert [found.rule for found in result.findings] == ["early-dependent-access"]


def test_a_read_only_array_stays_so():
    x = arrays()[0]
    x.flags.writeable = False
    result, _ = launch(source(SUMS + in_cta(5, "st.global.b32 [mine], t;")), x, grid=CTAS)
    assert ["read-only" in found.message for found in result.findings] == [True]
