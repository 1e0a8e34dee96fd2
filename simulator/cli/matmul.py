"""tcsim matmul"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tcsim.cli import output
from tcsim.isa.errors import InvalidOperand

_OPERANDS = "a", "b", "c", "metadata", "block_scale_a", "block_scale_b"
_File = Annotated[str | None, typer.Option(metavar="FILE")]
_Type = Annotated[
    str | None, typer.Option(metavar="TYPE", help="Read raw bits as this type, such as e4m3.")
]


def matmul(
    files: Annotated[
        list[str],
        typer.Argument(
            help="A B [C], each FILE or FILE:NAME; or one file whose arrays are named a, b, c, "
            "metadata, block_scale_a and block_scale_b."
        ),
    ],
    target: Annotated[str | None, typer.Option(help=output.TARGET_HELP)] = None,
    fit: Annotated[
        Path | None, typer.Option(help="In place of a target, the arithmetic of this recording.")
    ] = None,
    instruction: Annotated[
        str | None, typer.Option(help="A mnemonic, or wmma, mma, wgmma or tcgen05.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Save the result, as d.")] = None,
    expect: Annotated[
        str | None, typer.Option(metavar="FILE", help="Compare every bit with this result.")
    ] = None,
    out_dtype: Annotated[str | None, typer.Option(help="The accumulator's type.")] = None,
    chunk_k: Annotated[int | None, typer.Option(help="A fresh chain every so many K.")] = None,
    tf32: Annotated[
        str | None, typer.Option(help="truncate, nearest_even, nearest_away or half_ulp.")
    ] = None,
    saturate: Annotated[bool, typer.Option("--saturate", help="Clamp integer sums.")] = False,
    metadata: _File = None,
    block_scale_a: _File = None,
    block_scale_b: _File = None,
    block_size: Annotated[int | None, typer.Option(help="Elements that share a scale.")] = None,
    a_type: _Type = None,
    b_type: _Type = None,
    scale_type: _Type = None,
    as_json: output.Json = False,
) -> None:
    """Multiply matrices from .npy, .npz or .safetensors files with a tensor core's bits."""
    import tcsim
    from tcsim.cli.operand_files import OperandFiles, count_differences
    from tcsim.files.arrays import require_array_output, write_array
    from tcsim.numerics import threads

    if (target is None) == (fit is None):
        raise InvalidOperand("Give either --target, such as h100, or --fit with a recording.")
    if len(files) > 3:
        raise InvalidOperand(f"Got {len(files)} files. Give A B [C], or one file with all of them.")
    reader = OperandFiles()
    if len(files) == 1:
        sources = {
            name: files[0] for name in _OPERANDS if name in "ab" or reader.has(files[0], name)
        }
    else:
        sources = dict(zip(_OPERANDS, files, strict=False))
    options = zip(_OPERANDS[3:], (metadata, block_scale_a, block_scale_b), strict=True)
    sources |= {name: source for name, source in options if source is not None}
    types = {"a": a_type, "b": b_type, "block_scale_a": scale_type, "block_scale_b": scale_type}
    operands: dict[str, Any] = {
        name: reader.read(
            source, name, types.get(name), by_name=len(files) == 1 and source in files
        )
        for name, source in sources.items()
    }
    expected = None if expect is None else reader.read(expect, "d", None)
    if out is not None:
        require_array_output(out)
        reader.require_not_read(out)

    chip = target if fit is None else tcsim.hardware.fit(fit)
    assert chip is not None
    with output.progress_bar("Multiplying") as advance_to:
        shares: list[float] = [0]

        def advance(share: float) -> None:
            shares[0] += share
            advance_to(shares[0], 1)

        threads.progress.set(advance)
        d = tcsim.matmul(
            **operands, target=chip, instruction=instruction, out_dtype=out_dtype, chunk_k=chunk_k,
            tf32=tf32, saturate=saturate, block_size=block_size,
        )  # fmt: skip
        threads.progress.set(None)

    data: dict[str, Any] = {"shape": d.shape, "dtype": d.dtype.name}
    lines = [f"d is {d.dtype} {d.shape}."]
    if out is not None:
        write_array(out, "d", d)
        data["out"] = str(out)
        lines.append(f"Saved to {out}.")
    elif expected is None:
        data["bits"] = d.view(f"u{d.itemsize}").tolist()
        lines.append(str(d))
    if expected is not None:
        data["mismatches"], verdict = count_differences(d, expected)
        lines.append(verdict)
    output.finish(as_json, data, lines, ok=not data.get("mismatches"))
