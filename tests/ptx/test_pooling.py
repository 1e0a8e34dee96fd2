"""Registers that share rows must behave as if each had its own."""

import random

import numpy as np
import pytest

from support.kernels import launch, source

THREADS, BLOCKS, LENGTH = 64, 4, 24
OPERATIONS = {
    "add.u32": np.add,
    "xor.b32": np.bitwise_xor,
    "mul.lo.u32": np.multiply,
    "max.u32": np.maximum,
}


def random_block(rng, values, runs):
    """Lines that mostly make new registers. `values` follows them, in the threads that run them."""
    lines, threads = [], np.arange(THREADS, dtype=np.uint32)
    for _ in range(LENGTH):
        names = list(values)
        a, b = rng.choices(names[-6:] if rng.random() < 0.8 else names, k=2)
        result = rng.choice(names[1:]) if rng.random() < 0.2 else f"v{len(values)}"
        operation, is_guarded = rng.choice(list(OPERATIONS)), rng.random() < 0.15
        chosen = runs & (threads < 32) if is_guarded else runs
        old = values.get(result, np.zeros(THREADS, np.uint32))
        values[result] = np.where(chosen, OPERATIONS[operation](values[a], values[b]), old)
        lines.append(f"{'@low ' * is_guarded}{operation} {result}, {a}, {b};")
    return lines


@pytest.mark.parametrize("seed", range(20))
def test_random_arithmetic_in_lanes_that_part(seed):
    rng, threads = random.Random(seed), np.arange(THREADS, dtype=np.uint32)
    values, lines = {"t": threads, "v1": threads * 7 + 3}, ["mad.lo.u32 v1, t, 7, 3;"]
    for block in range(BLOCKS):
        bit = rng.choice([0, 1, 4, 32])
        lines += [f"and.b32 r1, t, {bit}; setp.ne.u32 p1, r1, 0; @p1 bra after{block};"]
        lines += [*random_block(rng, values, threads & bit == 0), f"after{block}:"]
    kept = rng.sample(list(values), 12)
    lines += [f"st.global.b32 [out + {4 * THREADS * x}], {name};" for x, name in enumerate(kept)]
    # A register that nothing has written holds zero.
    _, y = launch(source("\n".join([f".reg .b32 v<{BLOCKS * LENGTH + 2}>;", *lines])))
    assert y[: THREADS * len(kept)].tolist() == np.concatenate([values[x] for x in kept]).tolist()


@pytest.mark.parametrize(("bound", "rules"), [(64, []), (63, ["unwritten-read"])])
def test_a_pooled_predicate_chooses_between_a_value_and_none(bound, rules):
    body = f"""setp.eq.u32 p0, t, 99; selp.u32 r1, 1, 2, p0;
        setp.lt.u32 p1, t, {bound}; selp.u32 r2, r1, r9, p1; st.global.b32 [out], r2;"""
    result, _ = launch(source(body))
    assert [finding.rule for finding in result.findings] == rules
