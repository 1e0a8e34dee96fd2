import numpy as np
import pytest

import tcsim
from support import blackwell as bw

MMA = "tcgen05.mma.cta_group::1.kind::f16"
LOAD, STORE = (f"tcgen05.{name}.sync.aligned.32x32b.x1.b32" for name in ("ld", "st"))
ALLOC, DEALLOC = (f"tcgen05.{name}.cta_group::1.sync.aligned.b32" for name in ("alloc", "dealloc"))
OPERANDS = {"d": 0, "a": bw.tile(), "b": bw.tile(), "idesc": bw.idesc()}
MBARRIER = 0x1_0000
STEPS = {
    "mma": (MMA, OPERANDS | {"enable_input_d": False}),
    "add": (MMA, OPERANDS),
    "add4": (MMA, OPERANDS | {"warp": 4}),
    "cp": ("tcgen05.cp.cta_group::1.128x256b", {"address": 0, "descriptor": bw.tile()}),
    "cp1": ("tcgen05.cp.cta_group::1.128x256b", {"address": 0, "descriptor": bw.tile(), "warp": 1}),
    "refill": ("tcgen05.cp.cta_group::1.4x256b", {"address": 31 << 16, "descriptor": bw.tile()}),
    "shift": ("tcgen05.shift.cta_group::1.down", {"address": 0}),
    "over_a": (MMA, OPERANDS | {"a": None, "a_tmem": 8}),
    "ld": (LOAD, {"address": 0}),
    "ld1": (LOAD, {"address": 32 << 16, "warp": 1}),
    "st": (STORE, {"address": 0, "d": np.zeros(32, np.uint32)}),
    "commit": ("tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64", {"address": MBARRIER}),
    "wait": ("mbarrier.try_wait.parity.shared::cta.b64", {"address": MBARRIER, "parity": 0}),
    "wait_ld": ("tcgen05.wait::ld.sync.aligned", {}),
    "wait_st": ("tcgen05.wait::st.sync.aligned", {}),
    "before": ("tcgen05.fence::before_thread_sync", {}),
    "after": ("tcgen05.fence::after_thread_sync", {}),
    "bar": ("bar.sync", {}),
    "free": (DEALLOC, {"address": 0, "columns": 512}),
}


def rules(machine):
    return list(dict.fromkeys(finding.rule for finding in machine.findings))


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("mma add commit wait after ld ld1 wait_ld bar free", []),
        ("mma ld", ["race"]),
        ("mma add add commit wait after ld wait_ld", []),
        ("mma add add commit add wait after ld", ["race"]),
        ("mma commit bar after ld1", ["race"]),
        ("mma commit wait ld1", ["missing-tcgen05-fence"]),
        ("mma commit add wait after ld", ["race"]),
        ("mma rewrite", ["pending-operand-rewritten"]),
        ("mma commit wait rewrite", []),
        ("mma commit wait after ld mma", ["pending-operand-rewritten"]),
        ("mma commit wait after ld wait_ld mma", []),
        ("mma commit wait after ld1 wait_ld mma", ["race"]),
        ("mma commit wait after ld1 wait_ld bar after mma", ["missing-tcgen05-fence"]),
        ("mma commit wait after ld1 wait_ld before bar after mma", []),
        ("st ld", ["race"]),
        ("st wait_st ld", []),
        ("cp mma", []),
        ("mma cp", ["unordered-tcgen05"]),
        ("mma before bar after add4", []),
        ("mma add4", ["race"]),
        ("mma bar add4", ["missing-tcgen05-fence"]),
        ("mma before bar add4", ["missing-tcgen05-fence"]),
        ("mma before bar after ld", ["race"]),
        ("cp cp", ["unordered-tcgen05"]),
        ("mma shift refill", []),
        ("cp1 before bar after add commit wait after rewrite ld", ["unwritten-read"]),
        ("over_a", ["unwritten-read", "race"]),
        ("clobber commit", ["race"]),
        ("mma free", ["race"]),
        ("rewrite mma", ["missing-proxy-fence"]),
        ("ld", ["unwritten-read"]),
        ("add", ["unwritten-read"]),
        ("free mma", ["unallocated-tmem"]),
        ("wait wait", ["deadlock"]),
        ("wait mma commit wait", []),
    ],
)
@pytest.mark.filterwarnings("ignore::tcsim.UnverifiedWarning")
def test_ordering(program, expected):
    machine = bw.allocated(on_finding="collect")
    machine.smem[:] = 0
    machine.execute("mbarrier.init.shared::cta.b64", address=MBARRIER, count=1)
    for step in program.split():
        if step in ("rewrite", "clobber"):
            machine.write(MBARRIER * (step == "clobber"), b"\0")
        else:
            machine.issue(STEPS[step][0], **STEPS[step][1])
    assert rules(machine) == expected


def test_a_pair_signals_both_ctas():
    machine = bw.allocated(2, on_finding="collect")
    for cta in (0, 1):
        machine.ctas[cta].smem[:] = 0
        machine.execute("mbarrier.init.b64", address=MBARRIER, count=1, cta=cta)
    machine.issue(MMA.replace("::1", "::2"), **OPERANDS, enable_input_d=0)
    commit = "tcgen05.commit.cta_group::2.mbarrier::arrive::one.multicast::cluster.b64"
    machine.issue(commit, address=MBARRIER, cta_mask=3)
    assert machine.issue(STEPS["wait"][0], **STEPS["wait"][1], cta=1)
    for cta in (1, 0):  # the first has not waited
        machine.issue(STEPS["after"][0], cta=cta)
        machine.issue(LOAD, address=0, cta=cta)
        assert rules(machine) == ["race"] * (cta == 0)


def test_both_ctas_may_run_the_pairs_allocation():
    with tcsim.Machine("sm_100a", ctas=2) as machine:
        alloc, dealloc = (text.replace("::1", "::2") for text in (ALLOC, DEALLOC))
        assert [machine.execute(alloc, columns=256, cta=cta) for cta in (0, 1, 1, 0)] == [
            0,
            0,
            256,
            256,
        ]
        for address, cta in ((0, 0), (0, 1), (256, 1)):
            machine.execute(dealloc, address=address, columns=256, cta=cta)
        assert machine.execute(alloc, columns=256, cta=1, address=16) == 0
        assert machine.read(16, 4, cta=0).tolist() == [0] * 4
        machine.execute(dealloc, address=0, columns=256, cta=1)
    assert machine.findings == []


def test_alloc_stores_its_address():
    machine = tcsim.Machine("sm_100a")
    machine.execute(ALLOC, columns=64)
    assert (
        machine.execute(ALLOC, columns=32, address=16) == 64 == machine.read(16, 4).view(np.uint32)
    )


@pytest.mark.parametrize(
    ("text", "operands", "rule"),
    [
        (ALLOC, {"columns": 512}, "bad-allocation.*must not grow"),
        (DEALLOC, {"address": 0, "columns": 32}, "bad-allocation.*256 at 0x0"),
        (LOAD, {"address": 256}, "unallocated-tmem.*column 256"),
        (LOAD, {"address": 0, "warp": 1}, "wrong-tmem-lanes.*32 to 63.*0x200000"),
        (LOAD, {"address": 16 << 16}, "wrong-tmem-lanes"),
        (ALLOC.replace("::1", "::2"), {"columns": 32}, "mixed-cta-group"),
        (f"{MMA}.collector::a::use", OPERANDS, "collector-misuse"),
    ],
)
def test_errors(text, operands, rule):
    machine = tcsim.Machine("sm_100a", ctas=2)
    machine.smem[:] = machine.tmem[:] = 0
    machine.execute(ALLOC, columns=256)
    with pytest.raises(tcsim.FindingError, match=rule):
        machine.execute(text, **operands)


def test_allocations_that_hang_or_leak():
    machine = bw.allocated()
    with pytest.raises(tcsim.FindingError, match=r"deadlock.*holds 512"):
        machine.execute(ALLOC, columns=32)
    with pytest.raises(tcsim.FindingError, match="tmem-leak"), machine:
        machine.execute("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned")
    with pytest.raises(tcsim.FindingError, match=r"bad-allocation.*relinquish"):
        machine.execute(ALLOC, columns=32)


@pytest.mark.parametrize(
    ("program", "misused"),
    [
        ("fill use use lastuse", False),
        ("fill lastuse use", True),
        ("fill discard lastuse", True),
        ("fill change use", True),
        ("fill move use", True),
    ],
)
def test_collectors(program, misused):
    machine, operands = bw.allocated(on_finding="collect"), dict(OPERANDS)
    machine.smem[:] = machine.tmem[:] = 0
    for step in program.split():
        if step == "change":
            machine.smem[1] = 1
        elif step == "move":
            operands["a"] = bw.tile(1024)
        else:
            machine.execute(f"{MMA}.collector::a::{step}", **operands)
    assert rules(machine) == ["collector-misuse"] * misused


@pytest.mark.filterwarnings("ignore::tcsim.UnverifiedWarning")
def test_a_collector_holds_a_as_it_was_before_d_replaced_it():
    machine = bw.allocated(on_finding="collect")
    ones = np.full((128, 16), 1, np.float16)
    bw.put_tile(machine.smem, 0, bw.row_bytes(ones))
    machine.ctas[0].tmem[:, :8] = ones.view(np.uint32)
    for use in ("fill", "use"):
        over_a = OPERANDS | {"a": None, "a_tmem": 0, "enable_input_d": False}
        machine.execute(f"{MMA}.collector::a::{use}", **over_a)
    assert "collector-misuse" in rules(machine)


def test_a_chain_of_mmas_is_known_by_its_last():
    machine = bw.allocated(on_finding="collect")
    machine.smem[:] = 0
    machine.issue(MMA, **OPERANDS, enable_input_d=False)
    machine.issue(MMA, **OPERANDS)
    machine.issue(f"{MMA}.collector::a::fill", **OPERANDS)
    machine.issue(LOAD, address=0)
    [race] = machine.findings
    assert race.sites[1].operation.endswith("fill")
