"""Barriers, mbarriers, fences, and what the lanes of a warp do together."""

from tcsim.isa.errors import NotModelled
from tcsim.ptx import scalar
from tcsim.ptx.engine import barriers, lanes, mbarriers
from tcsim.ptx.engine.records import SHARED
from tcsim.ptx.lowering.builder import Builder, between, decoded, exactly
from tcsim.ptx.lowering.values import Operands
from tcsim.ptx.lowering.words import ORDERS, SCOPES, SHARED_SPACES, Words
from tcsim.ptx.text.tree import TYPE_BYTES, Operand

_SHARED_PROXIES = "shared::cta", "shared::cluster"
_RESTRICTIONS = "sync_restrict::shared::cta", "sync_restrict::shared::cluster"


def barrier(build: Builder, words: Words, operands: Operands) -> None:
    words.drop("cta", "aligned")
    if words.take("warp"):
        words.need("sync")
        build.emit(lanes.synchronise, (), [build.source(exactly(1, operands)[0])])
        return
    if words.take("cluster"):
        words.drop(*ORDERS)
        exactly(0, operands)
        waits = words.need("arrive", "wait") == "wait"
        build.emit(barriers.cluster_wait if waits else barriers.cluster_arrive)
        return
    mode, results, vote = words.need("sync", "arrive", "red"), [], build.constant(0)
    if mode == "red":
        mode, _ = words.need("popc", "and", "or"), words.need("u32", "pred")
        results = [build.result(between(3, 4, operands)[0])]
        vote, operands = build.source(operands[-1], "pred"), operands[1:-1]
    number, threads = between(1 + (mode == "arrive"), 2, operands)
    sources = [
        build.source(x) for x in (number, barriers.EVERY_THREAD if threads is None else threads)
    ]
    build.emit(barriers.named, results, [*sources, vote], mode=barriers.BARRIER_MODES.index(mode))


def fence(build: Builder, words: Words, operands: Operands) -> None:
    """Memory is coherent at once here, so only what the hazard rules ask about is kept."""
    words.drop("sc", "gl", *ORDERS, *SCOPES)
    if not words.take("proxy"):
        build.has_fence |= not words.take("mbarrier_init", *_RESTRICTIONS)
        return
    proxy = words.need("async", "async::generic", "alias", "tensormap::generic")
    words.drop(*_SHARED_PROXIES, *_RESTRICTIONS)
    if not words.take("global") and proxy.startswith("async"):
        build.emit(barriers.order, mode=barriers.PROXY_FENCE)


def mbarrier(build: Builder, words: Words, operands: Operands) -> None:
    action = words.need(
        "init", "inval", "arrive", "arrive_drop", "try_wait", "test_wait", "pending_count",
        *("expect_tx", "complete_tx") * ("arrive" not in "".join(words.left)),
    )  # fmt: skip
    words.need("b64")
    words.drop("noComplete", "parity", *ORDERS, *SCOPES)
    space = SHARED_SPACES.get(words.take(*SHARED_SPACES), SHARED)
    zero = build.constant(0)
    if action == "pending_count":
        target, state = exactly(2, operands)
        shift = build.constant(mbarriers.PENDING_SHIFT)
        build.compute("shr.b64", build.result(target), build.source(state), shift)
    elif action in ("init", "inval"):
        place, *count = exactly(1 + (action == "init"), operands)
        sources = [build.source(x) for x in count]
        build.emit(mbarriers.initialise, (), sources, [build.address(place, space)])
    elif action.endswith("wait"):
        target, place, phase, _ = between(3, 4, operands)
        addresses = [build.address(place, space)]
        build.emit(mbarriers.wait, [build.result(target)], [build.source(phase)], addresses)
    elif action.endswith("tx"):
        place, size = exactly(2, operands)
        mode = mbarriers.DELIVERS * (action == "complete_tx")
        sources = [zero, build.source(size)]
        build.emit(mbarriers.update, (), sources, [build.address(place, space)], mode=mode)
    else:
        expects = bool(words.take("expect_tx"))
        target, place, amount = between(2 + expects, 3, operands)
        given = build.source(1 if amount is None else amount)
        build.emit(
            mbarriers.update, [build.result(target)],
            [build.constant(1), given] if expects else [given, zero], [build.address(place, space)],
            mode=mbarriers.DROPS * (action == "arrive_drop"),
        )  # fmt: skip


def _two_results(build: Builder, operand: Operand) -> list[int]:
    rows = build.results(operand)
    return list(exactly(2, [*rows, build.sink] if len(rows) == 1 else rows, "result"))


def _require_sync(words: Words) -> None:
    if not words.take("sync"):
        raise NotModelled("Only the .sync form exists since sm_70.")


def shuffle(build: Builder, words: Words, operands: Operands) -> None:
    _require_sync(words)
    words.need("b32")
    target, *given = exactly(5, operands)
    mode = lanes.SHUFFLES.index(words.need(*lanes.SHUFFLES))
    sources = [build.source(x, "b32") for x in given]
    build.emit(lanes.shuffle, _two_results(build, target), sources, mode=mode)


def poll(build: Builder, words: Words, operands: Operands) -> None:
    """vote, match, elect and redux."""
    _require_sync(words)
    mode, type, kernel = words.first, "b32", None
    target, *given = exactly(2 if mode == "elect" else 3, operands)
    if mode == "vote":
        mode, type, _ = words.need("all", "any", "uni", "ballot"), "pred", words.need("pred", "b32")
    elif mode == "match":
        mode, type = f"match.{words.need('any', 'all')}", words.need("b32", "b64")
    elif mode == "redux":
        type = words.need("u32", "s32", "b32", "f32")
    sources = [build.source(given[0], type), build.source(given[-1])]
    if mode == "redux" and type == "f32":
        # Comparing a value with itself first makes a lone NaN the canonical one.
        opcode = ".".join(filter(None, (words.need("min", "max"), words.take("NaN"), type)))
        if words.take("abs"):
            sources[0] = build.compute("abs.f32", build.temporary(), sources[0])
        sources[0] = build.compute(opcode, build.temporary(), sources[0], sources[0])
        kernel = decoded(opcode, 1, 2)
    elif mode == "redux":
        operation = words.need("add", "min", "max", "and", "or", "xor")
        kernel = scalar.combining(operation, type, in_global=False)
    build.emit(
        lanes.poll, _two_results(build, target), sources, mode=lanes.POLLS.index(mode),
        size=TYPE_BYTES[type], target=kernel,
    )  # fmt: skip


def active_mask(build: Builder, words: Words, operands: Operands) -> None:
    words.need("b32")
    build.emit(lanes.active_mask, [build.result(exactly(1, operands)[0])])
