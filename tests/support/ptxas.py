"""NVIDIA's assembler as an oracle. Operand lists are worked out from the text, not by tcsim."""

import re
import subprocess
import tempfile
from functools import cache
from importlib.metadata import files
from pathlib import Path

BITS = {"f64": 64, "f32": 32, "tf32": 32, "s32": 32, "f16": 16, "bf16": 16, "b16": 16, "b8": 8}
BITS |= {"e4m3": 8, "e5m2": 8, "e3m2": 8, "e2m3": 8, "e2m1": 8, "s8": 8, "u8": 8}
BITS |= {"s4": 4, "u4": 4, "b1": 1}

PROLOGUE = """.version {version}
.target {target}
.address_size 64
.visible .entry sweep() {{
.reg .b32 r<200>; .reg .b64 x<40>; .reg .b16 h; .reg .pred p;
"""
KEEP_RESULT = "st.volatile.global.b32 [x39], r0; st.volatile.global.b64 [x39], x0;"


@cache
def executable(target):
    package = "nvidia-cuda-nvcc-cu12" if target == "sm_70" else "nvidia-cuda-nvcc"
    return next(path.locate() for path in files(package) if path.name == "ptxas")


def assemble(ptx, target):
    """The messages of ptxas if it fails, else None."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(ptx)
        command = [executable(target), f"-arch={target}", "-O1", "k.ptx", "-o", "k.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return (done.stderr or f"exit status {done.returncode}") if done.returncode else None


def accepted(mnemonics, target):
    """The mnemonics that assemble."""
    # A kernel has one CTA group. A syntax error ends a run, so runs are kept short.
    groups = [
        [text for text in mnemonics if ("::2" in text.replace("::2X", "")) == pair]
        for pair in (0, 1)
    ]
    batches = (
        texts[start : start + 400] for texts in groups for start in range(0, len(texts), 400)
    )
    return {text for batch in batches for text in survivors(batch, target)}


def survivors(texts, target):
    prologue = PROLOGUE.format(version="8.8" if target == "sm_70" else "9.1", target=target)
    while texts:
        body = "".join(f"{text} {operands(text)}; {KEEP_RESULT}\n" for text in texts)
        errors = assemble(f"{prologue}{body}ret;\n}}\n", target)
        if errors is None:
            break
        lines = re.findall(r"k.ptx, line (\d+); (?:error|fatal)", errors)
        refused = {int(line) - prologue.count("\n") - 1 for line in lines} & set(range(len(texts)))
        if not refused:  # the error names no line of ours
            half = len(texts) // 2
            return survivors(texts[:half], target) + survivors(texts[half:], target) if half else []
        texts = [text for index, text in enumerate(texts) if index not in refused]
    return texts


def vector(elements, element_type, threads=32, first=0):
    bits = BITS[element_type]
    count = min(max(1, elements * bits // threads // max(32, bits)), 128)
    name, first = ("x", first // 8) if bits == 64 else ("r", first)
    return "{" + ", ".join(f"{name}{first + index}" for index in range(count)) + "}"


def operands(text):
    words = text.split(".")
    if words[0].endswith("matrix"):
        return move_operands(words)
    if words[0] == "tcgen05" and words[1:]:
        return tcgen05_operands(text, words)
    shape = re.search(r"m(\d+)n(\d+)k(\d+)", text)
    m, n, k = map(int, shape.groups()) if shape else (16, 8, 16)
    types = [word for word in words if word in BITS]
    sparse = any(word.partition("::")[0] == "sp" for word in words)
    if words[0] == "wgmma":
        return wgmma_operands(n, types + ["f16"] * 3, sparse)
    if words[0] == "wmma":
        return wmma_operands(words, m, n, k, types)
    d, a, b, c = (types + ["f32"] * 4)[:4]
    if "mxf4" in text:
        a = b = "s4"
    threads = 8 if (m, k) == (8, 4) and a != "f64" else 32
    listed = [vector(m * n, d, threads), vector(m * k >> sparse, a, threads)]
    listed += [vector(k * n, b, threads), vector(m * n, c, threads)]
    listed += ["r0, 0"] * sparse + ["r0, {0, 0}, r1, {0, 0}"] * ("block_scale" in words)
    return ", ".join(listed)


def move_operands(words):
    if words[0] == "movmatrix":
        return "r0, r1"
    count = next((int(word[1:]) for word in words if re.fullmatch(r"x\d+", word)), 1)
    registers = vector(32 * count * (2 if "m16n16" in words else 1), "f32")
    return f"{registers}, [x0]" if words[0] == "ldmatrix" else f"[x0], {registers}"


def tcgen05_operands(text, words):
    if words[1] == "mma":
        scales = "[r3], [r4], " * ("block_scale" in words)
        a = "[r1]" if "ashift" in words else "x0"
        return f"[r0], {a}, x1, {'[r2], ' * ('sp' in words)}r5, {scales}p"
    if words[1] in ("ld", "st"):
        count = next((int(word[1:]) for word in words if re.fullmatch(r"x\d+", word)), 1)
        registers = vector(
            32 * count * (2 * ("16x128b" in words) + 4 * ("16x256b" in words) or 1), "f32"
        )
        address = "[r199]" + ", 2" * ("16x32bx2" in words)
        reduced = "r198, " * ("red" in words)
        return f"{registers}, {reduced}{address}" if words[1] == "ld" else f"{address}, {registers}"
    commit = "[x0]" + ", h" * ("multicast" in text)
    fixed = {
        "alloc": "[x0], 32",
        "dealloc": "r0, 32",
        "cp": "[r0], x0",
        "shift": "[r0]",
        "commit": commit,
    }
    return fixed.get(words[1], "")


def wgmma_operands(n, types, sparse):
    d, a = types[:2]
    immediates = ", 1, 1" * (d != "s32") + ", 0, 0" * (BITS[a] == 16)
    return f"{vector(64 * n, d, 128)}, x0, x1, {'r199, 0, ' * sparse}p{immediates}"


def wmma_operands(words, m, n, k, types):
    def multiplicand(elements, element_type):
        return vector(512 if element_type == "f16" else elements, element_type)

    if words[1] == "mma":
        d, a, b, c = (
            (types + ["f32"] * 4)[:4] if len(types) != 2 else (types[0], "f16", "f16", types[1])
        )
        listed = vector(m * n, d), multiplicand(m * k, a), multiplicand(k * n, b), vector(m * n, c)
        return ", ".join(listed)
    element_type = [*types, "f32"][0]
    if words[2] in ("a", "b"):
        registers = multiplicand(m * k if words[2] == "a" else k * n, element_type)
    else:
        registers = vector(m * n, element_type)
    return f"{registers}, [x0]" if words[1] == "load" else f"[x0], {registers}"
