"""A verdict follows from the program, and not from how it is spelt or from who runs first."""

import itertools

import pytest

from support import ptxas
from support.kernels import BULK_LOAD, WGMMA, descriptor, init, launch, source, tagged, wait
from tcsim.ptx.host.clusters import ClusterMemory

ARRIVE = "mbarrier.arrive.shared.b64 _, [bar];"
EXPECT = "mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;"
COMPLETIONS = {
    "an arrival": [ARRIVE],
    "a copy": [EXPECT, f"{BULK_LOAD} [s], [x], 16, [bar];"],
}


def with_a_predicate(*instructions):
    return " ".join(f"@p1 {instruction}" for instruction in instructions)


def with_a_branch(*instructions):
    return f"{{ @!p1 bra skip; {' '.join(instructions)} skip: }}"


def with_a_block_placed_last(*instructions):
    block = f"bra end; away: {' '.join(instructions)} bra back; end:"
    return f"{{ @p1 bra away; back: {block} }}"


SPELLINGS = pytest.mark.parametrize(
    "spelt", [with_a_predicate, with_a_branch, with_a_block_placed_last]
)


def phases(completion, thread, count=3, before_the_wait="", after_the_wait=""):
    """One thread completes phase after phase, and all threads wait for each."""
    return source(f"""{init(1)} bar.sync 0; setp.eq.u32 p1, t, {thread}; mov.b32 r0, 0;
        loop: {completion} //~
        {before_the_wait} and.b32 r1, r0, 1;
        {wait("r1")} //!
        {after_the_wait} add.u32 r0, r0, 1; setp.lt.u32 p0, r0, {count}; @p0 bra loop;
        st.global.b32 [out], r0;""")


def assert_only_the_missed_phase(text, threads, count=3):
    result, y = launch(text, threads=threads)
    [found] = result.findings
    assert (found.rule, found.severity, result.ok) == ("missed-phase", "warning", True)
    assert ([found.line], list(found.related_lines)) == (tagged(text, "//!"), tagged(text, "//~"))
    assert y[:threads].tolist() == [count] * threads


@SPELLINGS
@pytest.mark.parametrize("completion", COMPLETIONS)
@pytest.mark.parametrize(("threads", "thread"), [(64, 0), (64, 63), (128, 37)])
def test_a_waiter_that_may_be_lapped_gets_a_warning_and_a_result(
    spelt, completion, threads, thread
):
    text = phases(spelt(*COMPLETIONS[completion]), thread)
    assert_only_the_missed_phase(text, threads)
    assert ptxas.assemble(text, "sm_90a") is None


SLOW = "{ mov.b32 r2, 0; @low bra done; work: add.u32 r2, r2, 1; setp.lt.u32 p2, r2, 20000; "
SLOW += "@p2 bra work; done: }"
BUSY = "@!low mbarrier.arrive.shared.b64 _, [bar + 8];"


@SPELLINGS
@pytest.mark.parametrize("delay", [SLOW, BUSY], ids=["a long loop", "a phase of its own"])
def test_a_late_waiter_still_sees_every_phase(spelt, delay):
    text = phases(spelt(ARRIVE), 0, before_the_wait=delay)
    assert_only_the_missed_phase(
        text.replace("bar.sync 0;", f"{init(32, 'bar + 8')} bar.sync 0;"), 64
    )


@SPELLINGS
def test_a_barrier_after_the_wait_mends_it(spelt):
    result, _ = launch(phases(spelt(ARRIVE), 0, after_the_wait="bar.sync 0;"))
    assert (result.findings, result.completed) == ([], True)


@SPELLINGS
def test_a_finished_wgmma_vouches_for_the_waits_of_its_warps(spelt):
    """CUTLASS's consumers release a stage from one thread of the warpgroup."""
    product = f"""{descriptor("q0", 0x1000080000)} wgmma.fence.sync.aligned;
        {WGMMA} {{r4, r5, r6, r7}}, q0, q0, 0, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;"""
    text = phases(spelt(ARRIVE), 0, after_the_wait=product)
    result, _ = launch(text, threads=128, waive=["unwritten-read"])
    assert (result.findings, result.completed) == ([], True)


@SPELLINGS
def test_a_thread_that_laps_itself_is_a_deadlock(spelt):
    text = source(f"{init(1)} bar.sync 0; setp.eq.u32 p1, t, 0; {spelt(ARRIVE, ARRIVE)} {wait()}")
    result, _ = launch(text, threads=32)
    assert [found.rule for found in result.findings] == ["deadlock"]


@pytest.mark.parametrize(
    ("spelt", "afterwards"),
    list(itertools.product([with_a_predicate, with_a_branch], ["ret;", "bar.sync 0;"])),
)
def test_an_aligned_instruction_that_some_lanes_skip(spelt, afterwards):
    load = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [s];"
    text = source(f"setp.lt.u32 p1, t, 16;\n{spelt(load)} //!\n{afterwards}")
    [found] = launch(text)[0].findings
    assert (found.rule, [found.line]) == ("illegal-operand", tagged(text, "//!"))
    assert "only in lanes 0x0000ffff" in found.message


def test_a_phase_completes_while_another_warp_stores_for_ever():
    body = f"""{init(1)} bar.sync 0; @low bra signal;
        again: st.shared.b32 [own], t; mbarrier.test_wait.parity.shared.b64 p0, [bar], 0;
        @!p0 bra again; ret;
        signal: @leader {ARRIVE}"""
    assert launch(source(body))[0].ok


@pytest.mark.parametrize(
    "loop", ["@!p3 bra again;", "@p3 bra done; bra again; done:"], ids=["one branch", "two"]
)
def test_the_laps_of_a_bare_spin_are_counted_though_they_do_not_run(loop):
    """A lap with an `add` in it does run, and has one more instruction."""

    def run(extra):
        text = source(f"""{init(1)} bar.sync 0; mov.b32 r1, 0; @low bra work;
            again: {extra} mbarrier.try_wait.parity.shared.b64 p3, [bar], 0; {loop}
            st.global.b32 [out], r1; ret;
            work: add.u32 r1, r1, 1; setp.lt.u32 p0, r1, 9000; @p0 bra work;
            @leader mbarrier.arrive.shared.b64 _, [bar];""")
        result, y = launch(text)
        assert result.findings == []
        return result.instructions, int(y[32])

    (bare, _), (counted, laps) = run(""), run("add.u32 r1, r1, 1;")
    assert laps > 10
    assert counted - bare == laps


@pytest.mark.parametrize(("pending", "rules"), [(0, []), (1, ["early-accumulator-read"])])
def test_an_accumulator_is_pending_until_the_last_wgmma_of_its_chain(pending, rules):
    step = f"{WGMMA} {{r0, r1, r2, r3}}, q0, q0, 0, 1, 1, 0, 0; wgmma.commit_group.sync.aligned;"
    text = source(f"""st.shared.v4.b32 [own], {{0, 0, 0, 0}}; fence.proxy.async; bar.sync 0;
        {descriptor("q0", 8 << 16 | 16 << 32)} wgmma.fence.sync.aligned;
        {step}
        {step}
        {step} //~
        wgmma.wait_group.sync.aligned {pending}; st.global.b32 [out], r2;""")
    findings = launch(text, threads=128)[0].findings
    assert [found.rule for found in findings] == rules
    assert all(list(found.related_lines) == tagged(text, "//~") for found in findings)


PING_PONG = f"""{init(2)} bar.sync 0; mov.b32 r0, 0; setp.eq.or.u32 p0, t, 40, leader;
    loop: elect.sync _|p2, -1; and.b32 r1, r0, 1; @!p0 bra skip; {ARRIVE} {wait("r1")}
    skip: add.u32 r0, r0, 1; setp.lt.u32 p1, r0, 5; @p1 bra loop;
    mov.u32 r2, %clock; st.global.b32 [out], r2;"""
# In each, one lane of a warp spins or is held back, while others wait for it or for one another.
WAITING = {
    "two warps take turns": PING_PONG,
    "the others go on in the same turn": f"""{init(1)} bar.sync 0; @!low ret; @!leader bra others;
        {wait()} st.global.b32 [out], 7; ret;
        others: setp.ge.u32 p1, t, 16; @p1 bra gone; bar.warp.sync 0xfffffffe;
        setp.eq.u32 p2, t, 1; @p2 {ARRIVE} ret;
        gone: ret;""",
    "the others have a finding in each turn": f"""{init(1)} bar.sync 0; @!low bra helper;
        @leader bra waiter; setp.eq.u32 p1, r20, 0; @p1 bar.warp.sync -1; ret;
        waiter: {wait()} bar.warp.sync -1; ret;
        helper: setp.eq.u32 p2, t, 32; @p2 {ARRIVE}""",
}


@pytest.mark.parametrize("name", WAITING)
def test_turns_that_are_skipped_count_as_those_that_a_replay_runs(name, monkeypatch):
    result, y = launch(source(WAITING[name]))
    serve = ClusterMemory.serve

    def serve_as_a_replay(memory, *given):
        serve(memory, *given)
        memory.cluster.is_replayed = True

    monkeypatch.setattr(ClusterMemory, "serve", serve_as_a_replay)
    replayed, replayed_y = launch(source(WAITING[name]))
    assert result.completed
    assert (result, y.tolist()) == (replayed, replayed_y.tolist())
