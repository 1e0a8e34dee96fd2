"""Races in global memory, and all that orders accesses there."""

import itertools
import random

import numpy as np
import pytest

import tcsim
from support import mistakes
from support.kernels import (
    BULK_LOAD,
    CLUSTER_SYNC,
    TMA_LOAD,
    init,
    launch,
    source,
    tagged,
    wait,
)
from tcsim.isa import TensorMap
from tcsim.ptx import Module

TWO, PAIR = {"grid": 2}, {"grid": 2, "cluster": 2}
CTA = "mov.u32 r0, %ctaid.x; setp.eq.u32 p0, r0, 0; and.pred p1, p0, leader;"
FLAG, OTHER_FLAG = "[y + 8192]", "[y + 8196]"
FILLED = "st.shared.v4.b32 [own], {t, t, t, t}; fence.proxy.async; bar.sync 0;"
BULK_STORE = (
    "cp.async.bulk.global.shared::cta.bulk_group [y], [s], 256; cp.async.bulk.commit_group;"
)
TILES = TensorMap(dtype="uint8", dims=(64, 8), strides=(64,), box=(64, 8))
# Puts a copy of the launch's map at the start of y.
COPY_MAP = "ld.b32 r1, [q1]; st.global.b32 [out], r1;"
MAP_WORD = "@!low ret; mad.wide.u32 q1, t, 4, map;"
RELEASE_MAP = "fence.proxy.tensormap::generic.release.gpu; bar.warp.sync -1;"
ACQUIRE_MAP = "fence.proxy.tensormap::generic.acquire.gpu [y], 128;"
LOAD_TILE = f"""{init(1)} @leader mbarrier.arrive.expect_tx.shared.b64 _, [bar], 512; \
@leader {TMA_LOAD} [s], [y, {{0, 0}}], [bar];"""


def spin(load="ld.acquire.gpu", flag=FLAG, until=1):
    return f"{{ again: {load}.global.b32 r9, {flag}; setp.ne.u32 p3, r9, {until}; @p3 bra again; }}"


def handover(release, acquire=None):
    """CTA 0 stores, runs `release` and ends. CTA 1 runs `acquire`, and loads."""
    return f"""{CTA} @!p0 bra reader;
        st.global.b32 [out], t; //~
        {release}
        ret; reader:
        {acquire or spin()}
        ld.global.b32 r1, [out]; st.shared.b32 [own], r1; //!"""


MISTAKES = {
    "split-K without atomics": ("race", TWO, f"""{CTA} add.u32 r0, r0, 1;
        red.global.add.u32 [out], r0; //+
        ld.global.b32 r1, [out]; add.u32 r1, r1, r0; st.global.b32 [out], r1; //- //!"""),
    "tiles that overlap in one byte": ("race", TWO | {"threads": 1}, f"""{CTA}
        @p0 st.global.v2.b32 [y], {{-1, -1}}; //~
        @!p0 st.global.b8 [y + 8], 1; //+
        @!p0 st.global.b8 [y + 7], 1; //- //!"""),
    "unequal values": ("race", TWO, f"""{CTA}
        mov.b32 r0, 7; //+
        st.global.b32 [out], r0; //!"""),
    "two warps of a CTA": ("race", {}, """xor.b32 r1, t, 32; mad.wide.u32 q0, r1, 4, y;
        st.global.b32 [out], t; //~
        bar.sync 0; //+
        ld.global.b32 r2, [q0]; st.shared.b32 [own], r2; //!"""),
    "two CTAs of a cluster": ("race", PAIR, f"""{CTA}
        @p0 st.global.b32 [out], t; //~
        {CLUSTER_SYNC} //+
        @!p0 ld.global.b32 r2, [out]; @!p0 st.shared.b32 [own], r2; //!"""),
    "zeroed while another CTA adds": ("race", TWO, f"""{CTA}
        @p0 st.global.b32 [out], 0; //- //~
        red.global.add.u32 [out], 1; //!"""),
    "an atomic that its own CTA reads back": ("race", TWO | {"threads": 1}, f"""{CTA}
        @p0 red.global.add.u32 [y], 1; //- //~
        ld.global.b32 r1, [y]; st.shared.b32 [own], r1; //!"""),
    "a flag with no release": ("race", TWO, handover(f"""bar.sync 0;
        @leader fence.acq_rel.gpu; //+
        @leader st.relaxed.gpu.global.b32 {FLAG}, 1;""")),
    "a release with no barrier before it": ("race", TWO, handover(f"""
        bar.sync 0; //+
        @leader st.release.gpu.global.b32 {FLAG}, 1;""")),
    "a fence for the CTA alone": ("race", TWO, handover(f"""bar.sync 0;
        membar.cta; //-
        membar.gl; //+
        @leader atom.global.exch.b32 r5, {FLAG}, 1;""")),
    "a store after the fence": ("race", TWO, f"""{CTA} @!p0 bra reader; membar.gl;
        st.global.b32 [out], t; bar.sync 0; //~
        membar.gl; //+
        @leader st.volatile.global.b32 {FLAG}, 1; ret;
        reader: {spin()}
        ld.global.b32 r1, [out]; st.shared.b32 [own], r1; //!"""),
    "an acquire with no barrier after it": ("race", TWO, handover(
        f"bar.sync 0; @leader st.release.gpu.global.b32 {FLAG}, 1;",
        f"""@!leader bra rest; {spin()} rest:
        bar.sync 0; //+""")),
    "the wrong flag": ("race", TWO, f"""{CTA} @!p0 bra reader;
        @leader st.release.gpu.global.b32 {OTHER_FLAG}, 1; bar.sync 0;
        st.global.b32 [out], t; bar.sync 0; //~
        @leader st.release.gpu.global.b32 {FLAG}, 1; ret;
        reader: {spin(flag=OTHER_FLAG)}
        {spin()} //+
        ld.global.b32 r1, [out]; st.shared.b32 [own], r1; //!"""),
    "a flag with no acquire": ("missing-acquire", TWO, handover(
        f"bar.sync 0; @leader st.release.gpu.global.b32 {FLAG}, 1;",
        f"""{spin("ld.volatile")}
        membar.gl; //+""")),
    "a fence by other warps than the flag's": ("race", TWO, handover(f"""
        @low membar.gl; //-
        membar.gl; //+
        bar.sync 0; @leader red.global.add.u32 {FLAG}, 1; membar.gl;""")),
    "a tile that every warp loads": ("race", {}, """and.b32 r0, t, 31; mad.wide.u32 q0, r0, 4, x;
        ld.global.b32 r1, [q0]; //~
        setp.lt.u32 p0, r1, 9;
        @p0 bra small; add.u32 r1, r1, 1; bra join; small: mov.b32 r1, 0; join:
        @low st.global.b32 [q0], r1; //!
        st.global.b32 [out], r1; //-"""),
    "a tile that every warp loads in a loop": ("race", {}, """and.b32 r0, t, 31;
        mad.wide.u32 q0, r0, 4, x; mov.b32 r2, 0; mov.b32 r3, r2;
        again: ld.global.b32 r1, [q0]; //~
        max.u32 r2, r2, r1; add.u32 r3, r3, 1;
        max.u32 r3, r3, r2; //-
        setp.lt.u32 p0, r3, 2; @p0 bra again;
        @low st.global.b32 [q0], r2; //!"""),
    "a counter reset by another CTA than the last": ("race", {"grid": 4, "threads": 1}, """
        atom.global.add.u32 r1, [y], 1; //~
        setp.eq.u32 p0, r1, 2; //-
        setp.eq.u32 p0, r1, 3; //+
        @p0 st.global.b32 [y], 0; //!"""),
    "a lock let go with no fence": ("race", {"grid": 5, "threads": 1}, f"""
        again: atom.acquire.gpu.global.cas.b32 r1, {FLAG}, 0, 1; setp.ne.u32 p0, r1, 0;
        @p0 bra again; ld.global.b32 r2, [y]; add.u32 r2, r2, 1; st.global.b32 [y], r2; //!
        membar.gl; //+
        atom.global.exch.b32 r1, {FLAG}, 0;"""),
    "a grid's barrier that counts too few": ("race", {"grid": 4, "threads": 1}, f"""{CTA}
        mad.wide.u32 q0, r0, 4, y; add.u32 r1, r0, 1; rem.u32 r1, r1, 4; mad.wide.u32 q1, r1, 4, y;
        st.global.b32 [q0], r1; red.release.gpu.global.add.u32 {FLAG}, 1; //~
        mov.b32 r2, 3;
        mov.b32 r2, 4; //+
        again: ld.acquire.gpu.global.b32 r9, {FLAG}; setp.lt.u32 p3, r9, r2; @p3 bra again;
        ld.global.b32 r1, [q1]; st.shared.b32 [own], r1; //!"""),
    "atomics for the CTA alone": ("narrow-scope", TWO, """
        red.gpu.global.add.u32 [out], 1; //+
        red.cta.global.add.u32 [out], 1; //- //!"""),
    "a relaxed cluster barrier": ("narrow-scope", PAIR, f"""{CTA}
        @p0 st.global.b32 [out], t; //~
        barrier.cluster.arrive.relaxed; //-
        barrier.cluster.arrive; //+
        barrier.cluster.wait; @!p0 ld.global.b32 r2, [out]; @!p0 st.shared.b32 [own], r2; //!"""),
    "a bulk store that has only been read": ("race", {}, f"""{FILLED} @!leader ret;
        {BULK_STORE} cp.async.bulk.wait_group.read 0; //~
        cp.async.bulk.wait_group 0; //+
        ld.global.b32 r1, [y]; st.shared.b32 [own], r1; //!"""),
    "a bulk load after a bulk store": ("unawaited-bulk-store", {}, f"""{FILLED} @!leader ret;
        {BULK_STORE} cp.async.bulk.wait_group.read 0; //~
        cp.async.bulk.wait_group 0; //+
        {init(1)} mbarrier.arrive.expect_tx.shared.b64 _, [bar], 256;
        {BULK_LOAD} [s], [y], 256, [bar]; {wait()} //!"""),
    "two CTAs' bulk stores": ("race", TWO, f"""{CTA} st.shared.v4.b32 [own], {{r0, r0, r0, r0}};
        fence.proxy.async; bar.sync 0; @!leader ret;
        mad.wide.u32 y, r0, 256, y; //+
        {BULK_STORE} cp.async.bulk.wait_group.read 0; //!"""),
    "the source of a pending bulk load": ("race", {}, f"""@!leader ret; {init(1)}
        mbarrier.arrive.expect_tx.shared.b64 _, [bar], 256; {BULK_LOAD} [s], [x], 256, [bar]; //~
        {wait()} //+
        st.global.b32 [x], 0; //!
        {wait()}"""),
    "the source of a pending cp.async": ("race", {}, """
        cp.async.cg.shared.global [own], [mine], 16; //~
        cp.async.wait_all; //+
        st.global.b32 [mine], 0; //!"""),
    "a map that is not acquired": ("missing-tensor-map-fence", {"tensor_map": TILES}, f"""{MAP_WORD}
        {COPY_MAP} {RELEASE_MAP} //~
        {ACQUIRE_MAP} //+
        {LOAD_TILE} //!
        {wait()}"""),
    "a map that another CTA acquires": ("missing-tensor-map-fence", TWO | {"tensor_map": TILES},
        f"""{MAP_WORD} {CTA} @!p0 bra user;
        {COPY_MAP} {RELEASE_MAP} //~
        {ACQUIRE_MAP} @leader st.release.gpu.global.b32 {FLAG}, 1; ret; user: {spin()}
        {ACQUIRE_MAP} //+
        {LOAD_TILE} //!
        {wait()}"""),
    "a map that is not released": ("missing-tensor-map-fence", {"tensor_map": TILES}, f"""{MAP_WORD}
        {COPY_MAP} bar.warp.sync -1; //~
        {RELEASE_MAP} //+
        {ACQUIRE_MAP} //!
        {LOAD_TILE} {wait()}"""),
    "a map rewritten in flight": ("pending-operand-rewritten", {"tensor_map": TILES}, f"""{MAP_WORD}
        {COPY_MAP} {RELEASE_MAP} {ACQUIRE_MAP}
        {LOAD_TILE} //~
        {wait()} //+
        @leader tensormap.replace.tile.global_address.global.b1024.b64 [y], y; //!
        {wait()}"""),
}  # fmt: skip


@pytest.mark.parametrize("name", MISTAKES)
def test_the_mistake_is_found_at_its_line(name):
    mistakes.assert_found_at_its_line(*MISTAKES[name])


@pytest.mark.parametrize("name", MISTAKES)
def test_the_mended_kernel_is_clean(name):
    mistakes.assert_clean(*MISTAKES[name][1:])


def test_a_race_names_both_ctas_and_is_not_bit_exact():
    _, options, body = MISTAKES["tiles that overlap in one byte"]
    result, _ = launch(mistakes.kernel_of(body, options, mended=False), **options)
    [found] = result.findings
    for words in ("CTA (0, 0, 0)", "CTA (1, 0, 0)", "byte 7 of args[1]"):
        assert words in found.message
    assert not result.ok
    assert not result.bit_exact


def test_the_thread_count_changes_no_finding():
    body = """mov.u32 r0, %ctaid.x; rem.u32 r1, r0, 150; mad.wide.u32 q0, r1, 4, y; mov.b32 r2, 0;
        slow: add.u32 r2, r2, 1; setp.lt.u32 p0, r2, 2000; @p0 bra slow;
        @leader st.global.b32 [q0], r0;"""
    reports = []
    for threads in (1, 4):
        before = tcsim.set_threads(threads)
        try:
            reports.append(
                [(x.message, x.count) for x in launch(source(body), grid=200)[0].findings]
            )
        finally:
            tcsim.set_threads(before)
    assert reports[0] == reports[1]
    assert [count for _, count in reports[0]] == [50]


@pytest.mark.parametrize(
    ("body", "is_early"),
    [
        ("ld.global.b32 r0, [x]; griddepcontrol.wait;", True),
        ("st.global.b32 [mine], 0; griddepcontrol.wait;", True),
        ("@low griddepcontrol.wait; ld.global.b32 r0, [x];", True),
        ("griddepcontrol.wait; ld.global.b32 r0, [x];", False),
        ("@low griddepcontrol.wait; bar.sync 0; ld.global.b32 r0, [x];", False),
        ("ld.global.b32 r0, [x + 4]; griddepcontrol.wait;", False),  # which the first leaves alone
    ],
)
def test_a_dependent_launch_waits_for_the_output_before_it(body, is_early):
    x = np.zeros(256, np.uint32)
    first, _ = launch(source("st.global.b32 [mine], t;"), x)
    rules = [found.rule for found in launch(source(body), x, after=first)[0].findings]
    assert rules == ["early-dependent-access"] * is_early
    assert launch(source(body), x)[0].findings == []


def test_an_atomic_counts_as_output_however_many_reads_follow_it():
    x = np.zeros(256, np.uint32)
    counts = "@leader red.global.add.u32 [x], 1; bar.sync 0; ld.volatile.global.b32 r0, [x];"
    first, _ = launch(source(counts), x, threads=128)
    [found] = launch(source("ld.global.b32 r0, [x];"), x, after=first)[0].findings
    assert found.rule == "early-dependent-access"


@pytest.mark.parametrize(("offset", "is_in_a_gap"), [(12, False), (16, True), (32, False)])
def test_a_store_between_the_rows_of_a_view(offset, is_in_a_gap):
    view = np.zeros((4, 8), np.uint32)[:, :4]
    result, _ = launch(source(f"st.global.b32 [x + {offset}], 1;"), view, threads=1)
    assert [found.rule for found in result.findings] == ["store-in-view-gap"] * is_in_a_gap


class RandomProgram:
    """Loads, stores, barriers and flags in three CTAs of two warps, and who comes after whom."""

    WARPS = tuple(itertools.product(range(3), range(2)))

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = {warp: [] for warp in self.WARPS}
        self.follows = {warp: set() for warp in self.WARPS}  # the accesses that come before it
        self.accesses, self.races = [], set()
        for flag in range(self.random.randrange(4, 30)):
            kind = self.random.choice(["access", "access", "barrier", "flag", "flag", "flag"])
            one, other = self.random.sample(self.WARPS, 2)
            if kind == "access":
                self._access(one)
            elif kind == "barrier":
                self._barrier(one[0])
            else:
                self._flag(one, other, f"[y + {4 * flag}]")

    def _access(self, warp):
        size, writes = self.random.choice([1, 2, 4, 8]), self.random.random() < 0.5
        start, number = self.random.randrange(0, 16, size), len(self.accesses)
        touched = set(range(start, start + size))
        for other, (other_touched, other_writes) in enumerate(self.accesses):
            clashes = touched & other_touched and (writes or other_writes)
            if clashes and other not in self.follows[warp]:
                self.races.add(frozenset((other, number)))
        self.accesses.append((touched, writes))
        self.follows[warp].add(number)
        value = int.from_bytes(bytes([number + 1] * size))  # no two stores share a byte's value
        store = f"st.global.b{8 * size} [x + {start}], {value};"
        load = f"ld.global.b{8 * size} q0, [x + {start}]; @p1 st.shared.b64 [own], q0;"
        self.lines[warp].append(f"@p1 {store if writes else load} //<{number}>")

    def _barrier(self, cta):
        known = self.follows[cta, 0] | self.follows[cta, 1]
        for warp in ((cta, 0), (cta, 1)):
            self.follows[warp] = set(known)
            self.lines[warp].append("barrier.sync 0;")

    def _flag(self, writer, reader, flag):
        self.lines[writer].append(f"@p1 st.release.gpu.global.b32 {flag}, 1;")
        self.lines[reader].append(spin(flag=flag))
        self.follows[reader] |= self.follows[writer]

    def text(self):
        body = ["mov.u32 r0, %ctaid.x; shr.u32 r1, t, 5; mad.lo.u32 r0, r0, 2, r1;"]
        body += ["mov.u32 r1, %laneid; setp.eq.u32 p1, r1, 0;"]
        for index, warp in enumerate(self.WARPS):
            body += [f"setp.ne.u32 p0, r0, {index}; @p0 bra past{index};", *self.lines[warp]]
            body += [f"ret; past{index}:"]
        return source("\n".join(body))


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_random_programs_race_exactly_where_nothing_orders_them(first_seed):
    verdicts = set()
    for seed in range(first_seed, first_seed + 100):
        program = RandomProgram(seed)
        text, args = program.text(), [np.zeros(16, np.uint8), np.zeros(32, np.uint32), bytes(128)]
        result = Module(text).launch(3, 64, args, on_finding="collect")
        numbers = {tagged(text, f"//<{n}>")[0]: n for n in range(len(program.accesses))}
        pairs = {frozenset(numbers[n] for n in (x.line, *x.related_lines)) for x in result.findings}
        assert pairs <= program.races, seed
        assert bool(pairs) == bool(program.races), seed
        verdicts.add(bool(pairs))
    assert verdicts == {False, True}


def test_a_race_of_stores_names_the_same_byte_wherever_the_array_lies():
    """The CTAs store the same values in their first eight lanes."""
    text = source("""mov.u32 r0, %ctaid.x; shr.u32 r1, t, 3; mul.lo.u32 r1, r1, r0;
        mad.wide.u32 q0, t, 4, x; st.global.b32 [q0], r1;""")
    room = bytearray(3 * 4096)
    to_a_page = -np.frombuffer(room, np.uint8).ctypes.data % 4096
    for before_the_end in (16, 64, 2048):
        start = to_a_page + 4096 - before_the_end
        x = np.frombuffer(memoryview(room)[start : start + 128], np.uint32)
        [found] = launch(text, x, threads=32, grid=2)[0].findings
        assert "writes byte 32 of args[0]" in found.message


def test_a_result_lists_exactly_the_bytes_that_were_written():
    rng = np.random.default_rng(0)
    chosen = np.repeat(rng.random(400) < 0.5, rng.choice([1, 3, 64, 200], 400))[:12288]
    text = source("""mov.u32 r0, %ctaid.x; mad.lo.u32 r0, r0, 64, t; cvt.u64.u32 q0, r0;
        add.u64 q1, q0, x; ld.global.u8 r1, [q1]; setp.ne.u32 p0, r1, 0;
        add.u64 q1, q0, y; @p0 st.global.u8 [q1], r1;""")
    result, y = launch(text, chosen, grid=len(chosen) // 64)
    listed = np.zeros(y.nbytes, bool)
    for start, end in zip(result.written.starts, result.written.ends, strict=True):
        listed[start - y.ctypes.data : end - y.ctypes.data] = True
    assert np.flatnonzero(listed).tolist() == np.flatnonzero(chosen).tolist()
