"""`Module`: a file of PTX, whose kernels can be launched."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tcsim.isa.errors import FileError, InvalidOperand, UnknownTarget, either, suggestion
from tcsim.isa.pasted import integer, require_progress
from tcsim.isa.targets import TARGETS, Target, find_target, require_runs_on
from tcsim.machine.causes import stopping_grades
from tcsim.machine.findings import Reporter
from tcsim.machine.sites import printable
from tcsim.numerics.arrays import Array
from tcsim.ptx.debugging import run_and_inspect
from tcsim.ptx.geometry import MAX_SM_COUNT, SM_COUNT, Geometry, shape_of
from tcsim.ptx.host.arguments import address_space_for, declared_unwritten
from tcsim.ptx.host.guarding import run_guarded
from tcsim.ptx.host.launch import Launch
from tcsim.ptx.host.parameter_names import argument_names
from tcsim.ptx.lowering.program import Program
from tcsim.ptx.lowering.variables import Variables
from tcsim.ptx.optimiser import as_ptxas_would
from tcsim.ptx.result import Result, Written
from tcsim.ptx.samples import Watch
from tcsim.ptx.structs import Placed
from tcsim.ptx.text.names import source_name, symbols_named
from tcsim.ptx.text.parser import parse
from tcsim.ptx.text.tree import Function, Variable

MAX_FILE_BYTES = 64 << 20
MAX_INSTRUCTIONS = 10_000_000  # the default limit on what one warp runs


def load(path: str | os.PathLike[str]) -> "Module":
    """Reads a file of PTX. For PTX that is text already, use `Module(text)`.

    Parameters
    ----------
    path
        The file, of at most 64 MiB. Relative paths of its source files count from its folder.

    Returns
    -------
    Module
        Its kernels and variables.

    Raises
    ------
    FileError
        If the file cannot be read or parsed, is too large, or has no kernel.
    """
    if not isinstance(path, str | os.PathLike) or "\n" in str(path) or "\0" in str(path):
        raise InvalidOperand("load takes the path of a file. For PTX as text, use Module(text).")
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise FileError(f"{path} has over {MAX_FILE_BYTES:,} bytes, the most that tcsim reads.")
    return Module(content, Path(path).name, folder=Path(path).parent)


class Module:
    """The kernels and variables of some PTX.

    As on a GPU, the variables keep their values from one launch to the next.

    Parameters
    ----------
    text
        The PTX, of at most 2**26 characters.
    name
        What messages call its file.
    folder
        Where to look for the source files that the PTX names by relative paths, so that
        findings can quote them. By default it is the current folder.
    place
        A function with which a front end keeps the .global variables in its own memory. It
        returns an address and zeroed bytes for each, which the front end must then pass in the
        `memory` of every launch.

    Attributes
    ----------
    kernels : dict
        The syntax tree of each `.entry`, by its symbol.

    Raises
    ------
    FileError
        If the text cannot be parsed, or has no kernel while `place` is not given.
    """

    def __init__(
        self,
        text: str,
        name: str = "kernel.ptx",
        *,
        folder: str | os.PathLike[str] = "",
        place: Callable[[Variable], Placed] | None = None,
    ) -> None:
        if not isinstance(text, str) or len(text) > MAX_FILE_BYTES:
            raise InvalidOperand(f"text must be a str of at most {MAX_FILE_BYTES:,} characters.")
        self._unit = parse(text.rstrip("\0"), name)  # NVRTC and cuobjdump leave a NUL
        self._unit.folder = Path(folder)
        self._variables = Variables(self._unit, place)
        self._programs: dict[tuple[str, Target, bool], Program] = {}
        self._parameter_names: dict[str, list[str]] = {}  # by the kernel's symbol
        functions = self._unit.functions.values()
        self.kernels = {x.name: x for x in functions if x.is_entry and x.body}
        if not self.kernels and place is None:  # a program's file may have only variables
            raise FileError(f"{name} ends at line {len(text.splitlines())} with no .entry.")

    def __repr__(self) -> str:
        return f"<Module {self._unit.name}: {', '.join(map(source_name, self.kernels))}>"

    @property
    def variables_changed(self) -> bool:
        """Whether any .global or .const variable differs from its initial value."""
        return self._variables.changed()

    @property
    def constant_bytes(self) -> int:
        """The number of bytes that the .const variables take, with the padding between them."""
        return len(self._variables.constants)

    def variable_bytes(self, symbol: str) -> Array | None:
        """Returns the bytes of a .global or .const variable, which can be changed in place.

        Parameters
        ----------
        symbol
            The variable's name, as the PTX spells it.

        Returns
        -------
        ndarray or None
            The bytes as uint8, or None if the module has no such variable.
        """
        contents = self._variables.contents
        return next((contents[x] for x in contents if x.name == symbol), None)

    def static_shared_bytes(self, kernel: str, target: Target, fmad: bool = True) -> int:
        """Returns the bytes of shared memory that a kernel takes before its dynamic ones.

        Parameters
        ----------
        kernel
            The kernel's symbol or name, as `find_kernel` takes it.
        target
            The GPU, as a `Target` and not as a name. What it reserves for itself is not counted.
        fmad
            The value that `launch` will be given, so that the kernel is prepared only once.
        """
        program = self._program(self.find_kernel(kernel), self._target(target), fmad)
        return program.dynamic_start - target.reserved_shared_bytes

    def argument_names(self, kernel: str) -> list[str]:
        """Returns what messages call each argument of a kernel, such as "args[1] (out)".

        Parameters
        ----------
        kernel
            The kernel's symbol or name, as `find_kernel` takes it.
        """
        return self._argument_names(self.find_kernel(kernel), None)

    def require_runs_on(self, target: Target) -> None:
        """Checks that a driver would load the module on a GPU.

        Parameters
        ----------
        target
            The GPU.

        Raises
        ------
        IllegalInstruction
            If PTX with the module's `.target` does not run on that GPU.
        UnknownTarget
            If the GPU is not NVIDIA's.
        """
        self._target(target)

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[Any],
        shared: int = 0,
        kernel: str | None = None,
        cluster: int | Sequence[int] | None = None,
        *,
        target: str | Target | None = None,
        on_finding: str = "raise",
        waive: Iterable[str] = (),
        strict: bool = False,
        max_instructions: int = MAX_INSTRUCTIONS,
        banks: bool = False,
        progress: Callable[[int, int], object] | None = None,
        fmad: bool = True,
        memory: Sequence[Any] = (),
        names: Sequence[str | None] | None = None,
        echo: bool = True,
        trace_nans: bool = False,
        watch: int | str | Watch | Sequence[int | str | Watch] | None = None,
        after: Result | None = None,
        unwritten: Sequence[Any] = (),
        sm_count: int = SM_COUNT,
        sample: int | None = None,
        on_stray: Callable[[int], str] | None = None,
    ) -> Result:
        """Runs a kernel, which writes its arrays in place, and checks it for hazards.

        Parameters
        ----------
        grid
            The number of CTAs, as one integer or up to three for x, y and z.
        block
            The number of threads in a CTA, in the same form.
        args
            A value for each of the kernel's parameters. An array or a CPU tensor is passed as
            its address, None as a null pointer, and a list of arrays as the address of a table
            of theirs. A number, bytes, a `Struct` or a pair (TensorMap, array) goes by value.
        shared
            The bytes of dynamic shared memory in each CTA.
        kernel
            The kernel's symbol or name, as `find_kernel` takes it. A module with only one
            kernel needs none.
        cluster
            The number of CTAs in a cluster, in the form of `grid`. By default it is what the
            kernel's `.reqnctapercluster` says, or else 1.
        target
            The GPU whose bits are wanted, such as "h100". By default it is the PTX's `.target`.
        on_finding
            With "raise", the first error ends the run and raises `FindingError`, and a warning
            issues `FindingWarning`. With "collect", findings only go into the result.
        waive
            The ids of rules whose findings go into `Result.waived` instead. "customary" stands
            for that whole class. A finding that ends a run cannot be waived.
        strict
            Whether warnings count as errors.
        max_instructions
            How many instructions one warp may run before it is taken to loop for ever.
        banks
            Whether to count the bank conflicts of shared memory, which is slower.
        progress
            A function that is called with the number of finished clusters and the number of all.
        fmad
            False keeps each `mul` apart from the `add` that follows, as `ptxas --fmad=false` does.
        memory
            More arrays, which the kernel can reach at their host addresses.
        names
            What messages call each argument. None keeps the parameter's own name.
        echo
            Whether what the kernel prints goes to `sys.stdout`, as well as into the result.
        trace_nans
            Whether to run the launch again, and report where the NaNs in its outputs came from.
        watch
            The lines whose values go into `Result.watched`: a line of the PTX such as 120, one
            of the source such as "kernel.py:17", a `Watch`, or a list of these.
        after
            The result of the launch that this one follows as a programmatic dependent. Touching
            that launch's output before `griddepcontrol.wait` is then a finding.
        unwritten
            Arrays that hold nothing yet, or `Unwritten` records of such arrays. Using a value
            that nothing has written is then a finding.
        sm_count
            The number of SMs, from 1 to 1,024. It is what `%nsmid` gives, and bounds how many
            CTAs start under cluster launch control.
        sample
            Run only about so many CTAs, spread over the grid, for their findings. The outputs
            are then incomplete. A kernel that reads flags in global memory still runs whole.
        on_stray
            A function that takes an address which is out of bounds, and returns advice to add
            to the finding.

        Returns
        -------
        Result
            The findings, and the instructions whose bits a GPU need not match.

        Raises
        ------
        FindingError
            If a finding is an error and `on_finding` is "raise". The arrays then hold what had
            been written until the run ended.
        InvalidOperand
            If the shape of the launch, an argument or an option does not suit the kernel.
        IllegalInstruction
            If the target could not run the PTX.
        NotModelled
            If the kernel uses something that tcsim does not simulate; docs/ptx.md has the list.

        Examples
        --------
        Each thread stores its number:

        >>> import numpy as np
        >>> from tcsim.ptx import Module
        >>> module = Module('''
        ... .version 8.0
        ... .target sm_90a
        ... .entry count(.param .u64 out) {
        ...   .reg .b32 thread; .reg .b64 address;
        ...   mov.u32 thread, %tid.x;
        ...   ld.param.u64 address, [out];
        ...   mad.wide.u32 address, thread, 4, address;
        ...   st.global.b32 [address], thread;
        ... }''')
        >>> out = np.zeros(4, np.int32)
        >>> module.launch(grid=1, block=4, args=[out]).ok
        True
        >>> out.tolist()
        [0, 1, 2, 3]

        A fifth thread overruns the array:

        >>> result = module.launch(grid=1, block=5, args=[out], on_finding="collect")
        >>> [finding.rule for finding in result.findings]
        ['out-of-bounds']
        """
        require_progress(progress)
        reporter, entry = Reporter(on_finding, waive, strict), self.find_kernel(kernel)
        program = self._program(entry, self._target(target), bool(fmad))
        shape = shape_of(entry, program.target, grid, block, cluster)
        dynamic_bytes = _dynamic_bytes(shared, entry, program)
        if not 1 <= (limit := integer(max_instructions, "max_instructions")) < 1 << 63:
            raise InvalidOperand(
                f"max_instructions = {limit}: it must be a positive 64-bit number."
            )
        if not 1 <= (sms := integer(sm_count, "sm_count")) <= MAX_SM_COUNT:
            raise InvalidOperand(f"sm_count = {sms}: it must be from 1 to {MAX_SM_COUNT:,}.")
        if sample is not None and integer(sample, "sample") < 1:
            raise InvalidOperand(f"sample = {sample}: it must be a positive number of CTAs.")
        shared_end = program.dynamic_start + dynamic_bytes
        called = self._argument_names(entry, names)
        address_space = address_space_for(self._variables, entry, args, memory, called)
        launch = Launch(
            program=program,
            geometry=Geometry(*shape, dynamic_bytes, shared_end, program.target, sms),
            address_space=address_space,
            mappings=address_space.seal(),
            stopping_grades=stopping_grades(reporter),
            instruction_limit=limit,
            counts_banks=bool(banks),
            echoes=bool(echo),
            earlier_output=_output_of(after),
            unwritten=declared_unwritten(unwritten),
            sample=None if sample is None else int(sample),
            on_stray=on_stray,
        )
        if trace_nans or watch is not None:
            return run_and_inspect(launch, reporter, progress, bool(trace_nans), watch)
        return run_guarded(launch, reporter, progress)

    def find_kernel(self, name: str | None) -> Function:
        """Returns the syntax tree of a kernel.

        Parameters
        ----------
        name
            The kernel's symbol, or its name in the source, such as "ops::matmul<128, float>".
            Outer namespaces and template arguments may be left out. None means the only kernel.

        Raises
        ------
        InvalidOperand
            If the name fits no kernel, or several.
        """
        if isinstance(name, str) and name in self.kernels:
            return self.kernels[name]
        found = symbols_named(name, self.kernels) if isinstance(name, str) else []
        if name is None and len(self.kernels) == 1:
            found = list(self.kernels)
        if len(found) == 1:
            return self.kernels[found[0]]
        choices = [self._shortest_name(symbol) for symbol in found or self.kernels]
        problem = "it fits several kernels, so " if found else ""
        hint = suggestion(str(name), choices) if len(choices) > 1 and not found else ""
        raise InvalidOperand(
            f"kernel = {name!r:.200}: {problem}it must be {either(choices)}, in {self._unit.name}."
            + hint
        )

    def _shortest_name(self, symbol: str) -> str:
        name = source_name(symbol)
        return name if symbols_named(name, self.kernels) == [symbol] else symbol

    def _argument_names(self, kernel: Function, given: Sequence[str | None] | None) -> list[str]:
        if kernel.name not in self._parameter_names:
            self._parameter_names[kernel.name] = argument_names(self._unit, kernel)
        own = self._parameter_names[kernel.name]
        if given is None:
            return own
        if not isinstance(given, list | tuple) or len(given) != len(own):
            raise InvalidOperand(
                f"names = {given!r:.60}: give a list with a name or None for each of the "
                f"kernel's {len(own)} parameters."
            )
        return [printable(str(name or default)) for name, default in zip(given, own, strict=True)]

    def _target(self, given: str | Target | None) -> Target:
        if given is None and self._unit.target not in TARGETS:
            raise UnknownTarget(
                f"{self._unit.name}, line {self._unit.target_line}: tcsim has no model of "
                f"{self._unit.target[:40]}. Name the GPU to run it on, as in target='h100'."
            )
        target = find_target(self._unit.target if given is None else given)
        require_runs_on(self._unit.target, target)
        return target

    def _program(self, kernel: Function, target: Target, fmad: bool = True) -> Program:
        key = kernel.name, target, fmad
        if key not in self._programs:
            unit = as_ptxas_would(self._unit, kernel, target, fmad)
            rewritten = unit.functions[kernel.name]
            self._programs[key] = Program(unit, rewritten, target, self._variables.scope)
        return self._programs[key]


def _output_of(earlier: Result | None) -> Written | None:
    if earlier is not None and not isinstance(earlier, Result):
        raise InvalidOperand(f"after is a {type(earlier).__name__}; it must be a launch's Result.")
    return earlier.written if earlier else None


def _dynamic_bytes(shared: int, kernel: Function, program: Program) -> int:
    """Returns the dynamic shared memory that a launch asks for, if the chip has room for it."""
    target = program.target
    room = target.max_shared_per_cta - (program.dynamic_start - target.reserved_shared_bytes)
    if room < 0:
        raise InvalidOperand(
            f"{program.name}, at line {kernel.line}, declares "
            f"{target.max_shared_per_cta - room:,} bytes of static shared memory, and a CTA on "
            f"{target} has {target.max_shared_per_cta:,}."
        )
    if not 0 <= (size := integer(shared, "shared")) <= room:
        raise InvalidOperand(
            f"shared = {size:,} bytes: beside the static ones of {program.name}, at line "
            f"{kernel.line}, {target} has room for {room:,}."
        )
    return size
