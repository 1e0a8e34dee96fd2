"""The command line. Each command is a library call and a printer, and imports what it needs."""

import atexit
import gc
import json
import sys
import warnings
from contextlib import suppress

import typer

from tcsim.cli import (
    cache,
    check,
    decode,
    demo,
    diff,
    execute,
    hardware,
    hardware_run,
    layout,
    listing,
    matmul,
    output,
    run,
)
from tcsim.isa.errors import Error, FileError
from tcsim.version import __version__

app = typer.Typer(
    help="A bit-accurate simulator of tensor-core MMA instructions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
# A negative decimal is a descriptor, not an option.
app.command(context_settings={"ignore_unknown_options": True})(decode.decode)
app.command()(layout.layout)
app.command()(check.check)
app.command(context_settings={"ignore_unknown_options": True})(check.banks)
app.command()(matmul.matmul)
app.command()(matmul.explain)
app.command()(diff.diff)
app.command()(run.run)
app.command("exec", context_settings=execute.SETTINGS)(execute.execute)
app.command("list")(listing.list_forms)
hardware.app.command()(hardware_run.run)
app.add_typer(hardware.app, name="hw")
app.add_typer(cache.app, name="cache")


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        output.emit(__version__)
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Runs the command line. It exits with 0 if all is well, 1 for a mismatch, 2 for bad input."""
    if arguments is None:  # so this is the whole process, which need not collect cycles as it ends
        arguments = sys.argv[1:]
        atexit.register(gc.freeze)
    output.warned.clear()
    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = output.show_warning
        try:
            app(arguments, prog_name="tcsim")
        except (Error, MemoryError, OSError) as error:
            kind, message = type(error).__name__, str(error) or "There is not enough memory."
            if isinstance(error, OSError) and error.strerror:
                place = "" if error.filename is None else f"{error.filename!s:.300}: "
                kind, message = FileError.__name__, f"{place}{error.strerror}."
            with suppress(OSError, FileError, typer.Exit):  # the streams may be what has failed
                print(f"error: {message}", file=sys.stderr)
                if "--json" in arguments:
                    output.emit(json.dumps({"error": kind, "message": message}))
            sys.exit(output.BAD_INPUT)
