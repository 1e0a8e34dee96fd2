"""Mistakes at the edges of the runner's short cuts, which must not change what is found."""

from collections import Counter, deque

import numpy as np
import pytest

from support.kernels import WGMMA, descriptor, launch, source, tagged
from tcsim.ptx.host import auditor

NEIGHBOUR = "xor.b32 r1, t, 1; mad.lo.u32 r1, r1, 16, s;"
# Lane l has row l / 4 of column l % 4, as in an MMA's fragment. Columns are 256 bytes apart.
BY_COLUMNS = """shr.u32 r1, t, 2; and.b32 r2, t, 3; mul.lo.u32 r1, r1, {size};
    mad.lo.u32 r1, r2, 256, r1; mad.wide.u32 q0, r1, 1, y; mov.u32 r0, %ctaid.x;"""
FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
FIRST, SECOND = "{r0, r1, r2, r3}", "{r4, r5, r6, r7}"
SYNC = "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;"


def lines_of(result, rule):
    return [(x.line, *x.related_lines) for x in result.findings if x.rule == rule]


def assert_found_once(text, rule, **options):
    result, _ = launch(text, **options)
    assert lines_of(result, rule) == [(*tagged(text, "//!"), *tagged(text, "//~"))]
    return next(x for x in result.findings if x.rule == rule)


@pytest.mark.parametrize("count", [0, 1, 254, 255, 256, 600])
def test_lanes_race_across_any_number_of_other_accesses(count):
    others = "ld.shared.b32 r3, [own + 1024];" * count
    text = source(f"""{NEIGHBOUR} st.shared.b32 [own + 1024], t; bar.warp.sync -1;
        st.shared.b32 [own], t; //~
        {others}
        ld.shared.b32 r2, [r1]; //!""")
    assert_found_once(text, "lane-race", threads=32)


def test_lanes_race_across_another_warps_turn():
    text = source(f"""{NEIGHBOUR} st.shared.b32 [own + 2048], t; bar.sync 0;
        st.shared.b32 [own], t; //~
        ld.volatile.shared.b32 r3, [own + 2048];
        ld.shared.b32 r2, [r1]; //!""")
    assert assert_found_once(text, "lane-race", threads=96).count == 3


def test_lanes_race_at_the_end_of_a_long_row():
    fragment = "{" + ", ".join("t" * 8) + "}"
    text = source(f"""
        wmma.store.d.sync.aligned.row.m16n16k16.shared.s32 [s], {fragment}, 16; //~
        ld.shared.b32 r2, [s + 60]; //!""")
    assert_found_once(text, "lane-race", threads=32)


def test_a_warps_accesses_end_with_its_cta():
    body = """mov.u32 r0, %ctaid.x; xor.b32 r1, t, r0; mad.lo.u32 r1, r1, 16, s;
        setp.eq.u32 p0, r0, 1; @!p0 st.shared.b32 [r1], 5;
        @p0 st.shared.b32 [r1], 6; @p0 ld.shared.b32 r2, [r1];"""
    assert not launch(source(body), threads=32, grid=2)[0].findings


def test_an_endless_spin_is_named_by_its_poll():
    text = source("""st.shared.b32 [own], 0; bar.sync 0;
        again: ld.volatile.shared.b32 r1, [s]; //!
        setp.eq.u32 p0, r1, 0;
        @p0 bra again;""")
    assert_found_once(text, "instruction-limit", threads=32, max_instructions=1000)


@pytest.mark.parametrize("size", [1, 2, 4, 8])
def test_a_store_by_columns_keeps_each_lanes_value(size):
    """The second CTA stores the same values in another order, which is harmless, but for one."""
    text = source(f"""{BY_COLUMNS.format(size=size)} setp.eq.u32 p0, r0, 0; @!p0 bra later;
        cvt.u64.u32 q1, t; st.global.b{8 * size} [q0], q1; ret; //~
        later: and.b32 r1, t, 7; shr.u32 r2, t, 3; mad.lo.u32 r3, r1, 4, r2;
        mul.lo.u32 r1, r1, {size}; mad.lo.u32 r1, r2, 256, r1; mad.wide.u32 q0, r1, 1, y;
        ld.global.b32 r4, [x]; setp.eq.u32 p1, t, r4; selp.b32 r3, 99, r3, p1;
        cvt.u64.u32 q1, r3; st.global.b{8 * size} [q0], q1; //!""")
    result, y = launch(text, np.array([32], np.uint32), threads=32, grid=2)
    columns = y.view(f"u{size}").reshape(-1, 256 // size)[:4, :8]
    assert (result.findings, columns.T.ravel().tolist()) == ([], list(range(32)))
    race = assert_found_once(text, "race", x=np.array([24], np.uint32), threads=32, grid=2)
    assert "byte 768 of" in race.message


def test_a_store_by_columns_names_its_first_lane_that_races():
    text = source(f"""{BY_COLUMNS.format(size=4)} setp.eq.u32 p0, r0, 0; @!p0 bra later;
        setp.eq.u32 p1, t, 3; setp.eq.or.u32 p1, t, 28, p1;
        @p1 st.global.b32 [q0], 99; ret; //~
        later: st.global.b32 [q0], t; //!""")
    assert "byte 768 of" in assert_found_once(text, "race", threads=32, grid=2).message


@pytest.mark.parametrize("in_gaps", [0, 256])
def test_findings_count_once_however_often_the_audit_needs_room(monkeypatch, in_gaps):
    monkeypatch.setattr(auditor, "_spare_stores", deque(maxlen=1))
    body = f"""and.b32 r1, t, 31; shr.u32 r1, r1, 2; and.b32 r2, t, 3; mad.lo.u32 r1, r2, 1024, r1;
        mad.wide.u32 q0, r1, 4, x; mov.u32 r3, 0;
        again: st.global.b32 [q0 + {16 if in_gaps else 0}], t; add.u64 q0, q0, 16384;
        add.u32 r3, r3, 1; setp.lt.u32 p0, r3, 128; @p0 bra again;"""
    rows = np.zeros((4 * 129, 1024), np.uint32)
    result, _ = launch(source(body), rows[:, :4] if in_gaps else rows)
    counts = Counter({x.rule: x.count for x in result.findings})
    assert counts == Counter({"race": 128, "store-in-view-gap": in_gaps})


def wgmmas(*lines):
    """Runs the lines after two accumulators have taken turns."""
    zeros = "".join(f"mov.b32 r{x}, 0;" for x in range(12))
    filling = "st.shared.v4.b32 [own], {0, 0, 0, 0}; fence.proxy.async; bar.sync 0;"
    turns = [product(FIRST), product(SECOND)] * 2
    ending = f"{COMMIT} wgmma.wait_group.sync.aligned 0;"
    start = zeros, filling, descriptor("q2", 8 << 16 | 16 << 32), FENCE
    return source("\n".join([*start, *turns, *lines, ending]))


def product(accumulator, a="q2"):
    return f"{WGMMA} {accumulator}, {a}, q2, 1, 1, 1, 0{', 0' if a == 'q2' else ''};"


@pytest.mark.parametrize(
    "use",
    ["st.global.b32 [out], r2;", product(SECOND, FIRST), product("{r8, r9, r10, r11}", FIRST)],
)
def test_an_accumulator_is_pending_for_its_latest_wgmma(use):
    awaited = f"{COMMIT} wgmma.wait_group.sync.aligned 0; {FENCE}"
    text = wgmmas(awaited, product(FIRST) + " //~", product(SECOND), use + " //!")
    assert_found_once(text, "early-accumulator-read", threads=128)


def test_a_register_in_two_accumulators_is_pending_for_the_later():
    both = product("{r3, r8, r9, r10}")
    text = wgmmas(
        product(FIRST), both, both, product(FIRST) + " //~", "st.global.b32 [out], r3; //!"
    )
    assert_found_once(text, "early-accumulator-read", threads=128)


def test_waiting_for_one_accumulator_leaves_the_other_pending():
    text = wgmmas(
        f"{product(FIRST)} {COMMIT}",
        f"{product(SECOND)} {COMMIT} wgmma.wait_group.sync.aligned 1; //~",
        "st.global.b32 [out], r0;",
        "st.global.b32 [out], r4; //!",
    )
    assert_found_once(text, "early-accumulator-read", threads=128)


@pytest.mark.parametrize("column", [*range(0, 512, 96), 511])
def test_a_cta_finds_nothing_of_the_last_ones_tensor_memory(column):
    body = f"""tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [bar], 512; {SYNC}
        ld.shared.b32 r8, [bar]; add.u32 r9, r8, {column};
        tcgen05.ld.sync.aligned.32x32b.x1.b32 {{r1}}, [r9]; tcgen05.wait::ld.sync.aligned;
        mov.u32 r0, %ctaid.x; mad.wide.u32 q0, r0, 128, out; st.global.b32 [q0], r1;
        mov.b32 r2, 7; tcgen05.st.sync.aligned.32x32b.x1.b32 [r9], {{r2}};
        tcgen05.wait::st.sync.aligned; {SYNC}
        tcgen05.dealloc.cta_group::1.sync.aligned.b32 r8, 512;"""
    result, y = launch(source(body, "sm_100a"), threads=32, grid=8)
    assert [(x.rule, x.count) for x in result.findings] == [("unwritten-read", 8)]
    assert not y.any()
