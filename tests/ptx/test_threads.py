"""Clusters run on several threads, and nothing that a launch gives depends on how many."""

import threading

import numpy as np
import pytest

import tcsim
from support import ptxas
from support.kernels import CLUSTER_SYNC, init, launch, source, wait
from tcsim.ptx.host import runner

CTA = "mov.u32 r0, %ctaid.x;"
# Early CTAs work longest, so that on several threads the later ones finish first.
UNEVEN = f"""{CTA} mad.lo.s32 r1, r0, -40, 1700; mov.b32 r2, 0;
    work: add.u32 r2, r2, 1; setp.lt.s32 p0, r2, r1; @p0 bra work;"""
OWN_WORD = "mad.wide.u32 q0, r0, 4, y;"

KERNELS = {
    "separate outputs": f"{UNEVEN} {OWN_WORD} @leader st.global.b32 [q0], r2;",
    "a sum of floats": f"""{UNEVEN} mad.lo.u32 r3, r0, 0x7654321, t;
        bfi.b32 r3, r3, 0x38000000, 0, 27;
        red.global.add.f32 [y], r3;""",
    "tickets": f"""{UNEVEN} @!leader ret; atom.global.add.u32 r3, [y], 1; {OWN_WORD}
        st.global.b32 [q0 + 4], r3;""",
    "each waits for the next": f"""{UNEVEN} @!leader ret; {OWN_WORD} mov.b32 r3, 0;
        setp.eq.u32 p0, r0, 39; @p0 bra last;
        spin: ld.acquire.gpu.global.b32 r3, [q0 + 4]; setp.eq.u32 p0, r3, 0; @p0 bra spin;
        last: add.u32 r3, r3, 1; st.release.gpu.global.b32 [q0], r3;""",
    "a lock": f"""{UNEVEN} @!leader ret;
        spin: atom.acquire.gpu.global.cas.b32 r3, [y], 0, 1; setp.ne.u32 p0, r3, 0; @p0 bra spin;
        ld.global.b32 r3, [y + 4]; mad.lo.u32 r3, r3, 31, r0; st.global.b32 [y + 4], r3;
        st.release.gpu.global.b32 [y], 0;""",
    "findings in some CTAs": f"""{UNEVEN} setp.gt.u32 p0, r0, 30; setp.gt.u32 p1, r0, 6;
        @p0 ld.shared.b32 r3, [own];
        @p1 ld.global.b32 r3, [x + 2];
        ex2.approx.f32 r3, r3; mov.u32 r3, %clock; st.shared.b32 [own], t;""",
    "a trap in some CTAs": f"""{UNEVEN} setp.gt.u32 p0, r0, 12; setp.gt.u32 p1, r0, 17;
        @p1 ld.shared.b32 r3, [own];
        @p0 trap;""",
    "registers that nothing wrote": f"""{UNEVEN} {OWN_WORD} add.u32 r9, r9, 1;
        @leader st.global.b32 [q0], r9;""",
}


@pytest.mark.parametrize("name", KERNELS)
def test_no_result_depends_on_the_thread_count(name, on_threads):
    def run():
        reports = []
        options = {"grid": 40, "banks": True, "progress": lambda *counts: reports.append(counts)}
        result, y = launch(source(KERNELS[name]), **options)
        return result, y.tobytes(), reports

    alone = on_threads(1, run)
    assert alone[0].completed == ("trap" not in name)
    for count in (2, 3, 8):
        assert on_threads(count, run) == alone


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_progress_counts_the_clusters_before_one_that_stops_the_launch(threads, on_threads):
    text, counts = source(f"{CTA} setp.eq.u32 p0, r0, 500; @p0 trap;"), []
    on_threads(threads, lambda: launch(text, grid=1000, progress=lambda x, _: counts.append(x)))
    assert counts == list(range(1, 501))


def test_findings_come_in_the_order_of_the_grid(on_threads):
    text = source(KERNELS["findings in some CTAs"])
    result, _ = on_threads(4, lambda: launch(text, grid=40))
    assert [found.rule for found in result.findings] == ["misaligned", "unwritten-read"]
    assert "CTA (7, 0, 0)" in result.findings[0].message
    with pytest.raises(tcsim.FindingError, match=r"CTA \(7, 0, 0\)"):
        on_threads(4, lambda: launch(text, grid=40, on_finding="raise"))


def test_clusters_really_run_side_by_side(on_threads, monkeypatch):
    together, step = threading.Barrier(2, timeout=60), runner.Runner.step

    def meet_and_step(self, **options):
        together.wait()
        return step(self, **options)

    monkeypatch.setattr(runner.Runner, "step", meet_and_step)
    assert on_threads(2, lambda: launch(source("ret;"), grid=2))[0].ok


def test_a_warning_is_issued_once_at_the_callers_line(on_threads):
    text = source(f"{UNEVEN} ld.shared.b32 r3, [own];")
    with pytest.warns(tcsim.FindingWarning) as caught:
        on_threads(4, lambda: launch(text, grid=40, on_finding="raise"))
    assert [warning.filename.endswith("kernels.py") for warning in caught] == [True]


PERSISTENT = f"""{{ .reg .b128 answer; {init(1)} {CLUSTER_SYNC}
    mov.u32 r0, %ctaid.x; mov.u32 r1, %ctaid.y; mov.u32 r2, %ctaid.z; mov.b32 r5, 0;
    mov.u32 r6, %cluster_ctarank; setp.eq.and.u32 p1, r6, 0, leader;
    tile: mad.lo.u32 r3, r2, 5, r1; mad.lo.u32 r3, r3, 6, r0; mad.wide.u32 q0, r3, 4, y;
    @leader ld.global.b32 r4, [q0]; @leader mad.lo.u32 r4, r5, 256, r4;
    @leader add.u32 r4, r4, 1; @leader st.global.b32 [q0], r4;
    @leader mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16; {CLUSTER_SYNC}
    @p1 clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes\
.multicast::cluster::all.b128 [s], [bar];
    and.b32 r7, r5, 1; {wait("r7")} ld.shared.b128 answer, [s]; add.u32 r5, r5, 1;
    clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p0, answer; @!p0 bra end;
    clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {{r8, r1, r2, _}}, answer;
    clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 r0, answer;
    add.u32 r0, r0, r6; bra tile;
    end: {CLUSTER_SYNC} }}"""


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize("depth", [1, 20])
def test_a_persistent_kernel_takes_over_other_clusters_tiles(cluster, depth, on_threads):
    """Each tile counts its visits in the low byte, and above it how many came before it."""
    text = source(PERSISTENT, "sm_100a")
    runs = [
        on_threads(count, lambda: launch(text, grid=(6, 5, depth), cluster=cluster))
        for count in (1, 3)
    ]
    (result, y), tiles = runs[0], 30 * depth
    assert (result.findings, result.completed, result.bit_exact) == ([], True, True)
    assert (y & 255).tolist() == [1] * tiles + [0] * (len(y) - tiles)
    assert np.count_nonzero(y >> 8) >= tiles // 2 - 1
    assert (runs[1][0], runs[1][1].tobytes()) == (result, y.tobytes())
    assert ptxas.assemble(text, "sm_100a") is None
