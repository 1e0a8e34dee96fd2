"""A place for one cluster to run. It is used again for the next."""

import ctypes
from collections.abc import Generator
from typing import TYPE_CHECKING

import numpy as np

from tcsim.isa.errors import Error, NotModelled
from tcsim.isa.targets import WARP_SIZE
from tcsim.machine import allocation, state
from tcsim.machine.core import Core
from tcsim.machine.findings import FindingError
from tcsim.numerics.bundles import Bundle
from tcsim.numerics.kernels.workspace import workspace
from tcsim.ptx.engine import interpreter, matrix, records, registers, shared
from tcsim.ptx.engine.calls import REQUEST_WORDS, Ask, code_of
from tcsim.ptx.host import exits
from tcsim.ptx.host.answers import Answers
from tcsim.ptx.host.geometry import PER_CLUSTER, reserved_bytes
from tcsim.ptx.text.tokens import as_signed

if TYPE_CHECKING:
    from tcsim.ptx.host.launch import Launch

_PREPARED, _FLAGS = 4096, 1 << 14  # powers of two
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class Cluster:
    def __init__(self, launch: "Launch") -> None:
        self.launch, self.program, self.index = launch, launch.program, 0
        program, shape = launch.program, launch.geometry
        ctas, warps, rows = shape.ctas, shape.ctas * shape.warps, len(program.names)
        self.core = Core(program.target, ctas, launch.reporter, program.sites)
        self.core.shared_bytes = shape.shared_bytes
        self.prepared: list[Bundle] = []
        self.registers = state.untouched((warps, rows, WARP_SIZE), np.int64)
        self._local = state.untouched((warps, WARP_SIZE * program.local_bytes), np.uint8)
        self._failure: BaseException | None = None
        self._server = self._serve()
        next(self._server)
        self._callback = _CALLBACK(self._server.send)
        self._first_slot = records.CTA_SLOTS + ctas * records.SLOTS_PER_CTA
        self.run = records.Run(
            state=self.core.state, ops=launch.ops, warps=np.zeros(warps, records.WARP),
            warps_per_cta=shape.warps, segments=launch.memory.segments,
            uses=np.zeros((warps, rows * bool(program.watched)), records.USE),
            shared_bytes=shape.shared_bytes, local_bytes=program.local_bytes,
            barriers=np.zeros((ctas, records.NAMED_BARRIERS), records.BARRIER),
            mbarriers=state.untouched((len(self.core.state.mbarriers),), records.MBARRIER),
            slot_of=np.zeros((ctas, shape.shared_bytes // 8 + 1), np.int16),
            flags=np.zeros(_FLAGS, records.FLAG), shared_start=reserved_bytes(program.target),
            deliveries=np.zeros(ctas, np.int64), limit=launch.limit,
            counts_banks=launch.counts_banks, touch=code_of(shared.touch),
            watch=code_of(registers.watch) if program.watched else 0,
            callback=ctypes.cast(self._callback, ctypes.c_void_p).value,
            request=np.zeros(REQUEST_WORDS, np.int64),
            prepared=np.zeros(_PREPARED, records.PREPARED),
            addresses=np.zeros((3, WARP_SIZE), np.int64), rows=np.zeros((4, WARP_SIZE), np.int64),
            row_offsets=np.array([0, 0, 1, 2], np.int32) * np.int32(records.ROW_BYTES),
            lines=np.zeros((records.STAGING_BYTES // state.LINE_BYTES + 1, 2), np.int32),
            staging=np.zeros(records.STAGING_BYTES, np.uint8),
            void=np.zeros(records.STAGING_BYTES, np.uint8),
            matrices=state.untouched((matrix.MATRICES, matrix.MATRIX_BYTES), np.uint8),
            workspace=workspace(),
        )  # fmt: skip
        self._by_cta = self.registers.reshape(ctas, shape.warps, rows, WARP_SIZE)
        self._fresh_warps = self._warps()
        self._fill_constants()

    def _warps(self) -> np.ndarray:
        shape, warps = self.launch.geometry, np.zeros_like(self.run.warps)
        index = warps["index"] = np.arange(len(warps))
        cta, number = warps["cta"], warps["number"] = np.divmod(index, shape.warps)
        warps["agent"] = cta * state.AGENTS_PER_CTA + number
        for name, array in (("registers", self.registers), ("local", self._local)):
            warps[name] = array.ctypes.data + index * array[0].nbytes
        lanes = np.minimum(shape.threads - number * WARP_SIZE, WARP_SIZE)
        warps["live"] = warps["present"] = (1 << lanes) - 1
        return warps

    def _fill_constants(self) -> None:
        program, shape = self.program, self.launch.geometry
        values = np.array(list(program.constants.values()), np.int64)
        self.registers[:, list(program.constants)] = values[:, None]
        rank = np.arange(shape.ctas)[:, None, None] << records.RANK_SHIFT
        for row, address in program.shared_addresses.items():
            self._by_cta[:, :, row] = rank + as_signed(address)
        for name, row in program.specials.items():
            self._by_cta[:, :, row] = shape.special(name, 0)

    def start(self, index: int) -> None:
        run, shape = self.run, self.launch.geometry
        if run.slots:
            state.clear(run.state, self.core.target, run.shared_bytes, shape.warps, run.slots)
            self.core.forget()
            for array in (run.uses, run.barriers, run.slot_of, run.deliveries):
                array.view(np.uint8).fill(0)
        if run.published:
            run.flags.view(np.uint8).fill(0)
            run.published = 0
        self.index, run.slots, run.idle = index, self._first_slot, 0
        run.warps[:] = self._fresh_warps
        for name, row in self.program.specials.items():
            if name.startswith(PER_CLUSTER):
                self._by_cta[:, :, row] = shape.special(name, index)

    def advance(self) -> int:
        if len(self.prepared) > _PREPARED:
            self.prepared.clear()
            self.run.prepared["address"] = 0
        self.run.polls = 0
        status = interpreter.advance(self.run)
        if status == interpreter.STOPPED:
            raise self._failure or KeyboardInterrupt
        if status == interpreter.FINISHED:
            exits.report_unawaited(self.core)
            allocation.report_leaks(self.core)
        return status

    def _serve(self) -> Generator[int, int]:
        """A generator, because Ctrl-C is raised where Python resumes, which must be in the try."""
        try:
            while True:
                self._answer(Ask((yield 0)))
        except GeneratorExit:
            return
        except BaseException as error:  # it cannot pass through compiled code
            self._failure = error
        yield 0

    def _answer(self, ask: Ask) -> None:
        index, *numbers = self.run.request[:4].tolist()
        answers = Answers(self, index)
        try:
            self.run.answer = getattr(answers, ask.name.lower())(*numbers) or 0
        except FindingError:
            raise
        except NotModelled as error:
            raise NotModelled(f"{answers.draft.site}: {error}") from None
        except Error as error:
            answers.stop("illegal-operand", f"cannot run. {error}")
        self.run.stopped = 0

    def close(self) -> None:
        """Frees its memory now, where the collector would in its own time."""
        self._server.close()
        vars(self).clear()

    def cta_name(self, rank: int) -> str:
        return f"CTA {self.launch.geometry.cta_id(self.index, rank)}"

    def thread_name(self, warp: int, lane: int) -> str:
        rank, number = divmod(warp, self.launch.geometry.warps)
        return f"{number * WARP_SIZE + lane} of {self.cta_name(rank)}"
