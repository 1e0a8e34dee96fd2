import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tcsim
from support.bits import bits
from tcsim import explain, testing

WGMMA = "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16"
RNG = np.random.default_rng(0)
A, B = (RNG.standard_normal(shape).astype(np.float16) for shape in ((64, 128), (128, 64)))
C = RNG.standard_normal((64, 64), np.float32)
ROW, COLUMN = np.indices((64, 64))


@pytest.fixture(scope="module")
def d():
    return tcsim.matmul(A, B, C, target="h100")


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(
    ("move", "kind", "words"),
    [
        (lambda d: d.T, "transposed", "The result is transposed"),
        (lambda d: d[ROW ^ 8, COLUMN], "rows-permuted", "row XOR 8"),
        (
            lambda d: d[:, [0, 5, 2, 3, 4, 1, *range(6, 64)]],
            "columns-permuted",
            "1 and 5 are swapped",
        ),
        (lambda d: d.reshape(8, 8, 8, 8).swapaxes(1, 3), "transposed", "Each 8 x 8 block"),
        (
            lambda d: d.reshape(2, 32, 2, 32).swapaxes(0, 2),
            "blocks-permuted",
            "2 blocks of 32 x 32",
        ),
    ],
)
def test_parts_in_other_places(d, move, kind, words, noise):
    """With noise, the expected values come from another arithmetic."""
    found = explain.diff(move(d).reshape(64, 64), (bits(d) + noise).view(np.float32))
    assert found.kind == kind
    assert words in found.message


@pytest.mark.parametrize(
    ("ks", "c", "words"),
    [
        (np.r_[:112], C, "k = 112-127 are missing."),
        (
            np.r_[:16, :16, 32:128],
            C,
            "k = 16-31 are missing. The products of k = 0-15 are added twice",
        ),
        (np.r_[:128], None, "C is missing."),
    ],
)
def test_steps_of_k(d, ks, c, words):
    found = explain.diff(tcsim.matmul(A[:, ks], B[ks], c, target="h100"), d, a=A, b=B, c=C)
    assert found.kind == "k-steps"
    assert words in found.message


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (ROW // 16 == 2, "warps 2"),
        ((ROW % 8 == 1) & (COLUMN % 8 // 2 == 3), "lanes 7"),
        ((ROW % 16 >= 8) & (COLUMN == COLUMN % 8 // 2 * 2 + 9), "registers 7"),
    ],
)
def test_errors_that_keep_to_part_of_the_hardware(d, mask, words):
    found = explain.diff(np.where(mask, d + 100, d), d, instruction=WGMMA)
    assert found.kind == "confined"
    assert words in found.message


def test_rounding_names_the_arithmetic(d):
    got = tcsim.matmul(A, B, C, target="a100")
    found = explain.diff(got, d, a=A, b=B, c=C)
    assert found.kind == "rounding"
    assert found.max_ulps == np.abs(got.view(np.int32) - d.view(np.int32)).max()
    assert "sm_80" in found.matches[0]
    assert "sm_90" not in found.message
    assert explain.diff(np.nextafter(d, 0), d, a=A, b=B, c=C).matches == ()


def test_nothing_but_equal_bits_passes(d):
    testing.assert_bits_equal(bits(d), d)
    testing.assert_bits_equal(np.float32([np.nan]), np.float32([np.nan]))
    for got, expected in (([0.0], [-0.0]), ([np.nan], [-np.nan]), ([np.inf], [1.0]), (1.0, 2.0)):
        with pytest.raises(AssertionError, match="1 of 1 elements differ"):
            testing.assert_bits_equal(np.float32(got), np.float32(expected))
    assert explain.diff(RNG.standard_normal((64, 64), np.float32), d).kind == "unexplained"
    for other in (d[1:], d.astype(np.float64)):
        with pytest.raises(tcsim.InvalidOperand):
            testing.assert_bits_equal(other, d)


@pytest.mark.filterwarnings("ignore::tcsim.UnverifiedWarning")
@settings(max_examples=60)
@given(data=st.data(), target=st.sampled_from(["sm_70", "sm_80", "sm_89", "sm_90a", "sm_120a"]))
def test_an_explanation_has_matmuls_bits_and_adds_up(data, target):
    form = data.draw(testing.instructions(target, "mma.s").filter(lambda x: x.m < 64))
    operands = data.draw(testing.operands(form))
    at = data.draw(st.tuples(st.integers(0, form.m - 1), st.integers(0, form.n - 1)))
    found = explain.element(**operands, at=at, target=target, instruction=form)
    assert found.bits == bits(tcsim.matmul(**operands, target=target, instruction=form))[at]
    assert f"result {found.bits:#x}" in str(found)


@pytest.mark.parametrize("chunk_k", [None, 32])
def test_what_is_dropped_accounts_for_the_whole_error(chunk_k):
    found = explain.element(A, B, C, at=(3, 5), target="h100", chunk_k=chunk_k)
    result = tcsim.matmul(A, B, C, target="h100", chunk_k=chunk_k)[3, 5]
    products = (Fraction(float(x)) * Fraction(float(y)) for x, y in zip(A[3], B[:, 5], strict=True))
    assert found.exact == sum(products) + Fraction(float(C[3, 5]))
    lost = sum(step.rounded_off + sum(x.dropped for x in step.terms) for step in found.steps)
    assert lost == found.exact - Fraction(float(result)) != 0


def test_the_commands(cli, d, tmp_path):
    np.savez("run.npz", a=A, b=B, c=C, d=d, gpu=tcsim.matmul(A[:, 16:], B[16:], C, target="h100"))
    assert cli("diff", "run.npz", "run.npz:d")[0] == 0
    status, printed, _ = cli(
        "diff", "run.npz:gpu", "run.npz", "--inputs", "run.npz", "--json", "--svg", "map.svg"
    )
    assert (status, json.loads(printed)["kind"]) == (1, "k-steps")
    assert (tmp_path / "map.svg").read_text().count(">X<") == d.size
    assert cli("diff", "run.npz:gpu", "run.npz", "--html", "run.npz")[0] == 2
    printed = cli("explain", "run.npz", "--element", "3,5", "--target", "h100")[1]
    assert f"result {bits(d)[3, 5]:#x}" in printed


def test_the_last_rounding_of_chunks_to_f16_is_shown():
    options = {"target": "h100", "chunk_k": 32, "out_dtype": np.float16}
    found = explain.element(A, B, at=(3, 5), **options)
    result = Fraction(float(tcsim.matmul(A, B, **options)[3, 5]))
    assert found.steps[-1].result == result != found.steps[-2].result
    lost = sum(step.rounded_off + sum(x.dropped for x in step.terms) for step in found.steps)
    assert lost == found.exact - result
    assert "rounded to the type of D" in str(found)


def test_what_tf32_drops_of_the_inputs_is_shown():
    a, b = np.float32([[1 + 2**-12, 1]]), np.float32([[2], [1]])
    found = explain.element(a, b, at=(0, 0), target="h100", tf32="truncate")
    assert "1 of 4 factors change, and the sum loses 0.00048828125" in str(found)
    assert explain.element(b.T, b, at=(0, 0), target="h100").notes == ()


@pytest.mark.filterwarnings("ignore::tcsim.UnverifiedWarning")
@pytest.mark.parametrize("c", [0, np.inf])
def test_a_sum_beyond_the_largest_float(c):
    a, c = np.full((1, 4), 1e300), np.full((1, 1), c, np.float64)
    found = explain.element(a, a.T, c, at=(0, 0), target="h100")
    assert found.bits == 0x7FF0 << 48
    assert "huge" in str(found)
