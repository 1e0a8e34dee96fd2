"""python record.py FOLDER OUT.npz launches each case on the GPU; with --merge, stores the results.

Each case has its own process. It is first launched with a deadline on its mbarrier waits.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

LAUNCHES, SECONDS, PROCESSES = 10, 40, 8
DEADLINE = "{ .reg .u64 now; .reg .pred late; mov.u64 now, %clock64; sub.u64 now, now, started; "
DEADLINE += "setp.gt.u64 late, now, 2000000000; @late trap; }"


def with_deadline(ptx):
    ptx = re.sub(r"(?s)\.entry.*?\n\{", r"\g<0> .reg .u64 started; mov.u64 started, %clock64;", ptx)
    return re.sub(r"mbarrier\.(try|test)_wait[^;]*;", rf"\g<0> {DEADLINE}", ptx)


def record(folder, out):
    from cuda.bindings import driver as cu

    def call(name, *arguments):
        status, *values = getattr(cu, name)(*arguments)
        if status != cu.CUresult.CUDA_SUCCESS:
            sys.exit(f"{name} gave {status.name}")
        return values[0] if values else None

    def upload(array):
        address = int(call("cuMemAlloc", array.nbytes))
        call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
        return address

    def encode(fields):
        rank, swizzle = len(fields["dims"]), (0, 32, 64, 128).index(fields["swizzle"])
        return call(
            "cuTensorMapEncodeTiled",
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{fields['dtype'].upper()}"),
            rank,
            addresses[fields["buffer"]],
            [cu.cuuint64_t(x) for x in fields["dims"]],
            [cu.cuuint64_t(x) for x in fields["strides"] or [16]],  # the driver refuses NULL
            [cu.cuuint32_t(x) for x in fields["box"]],
            [cu.cuuint32_t(x) for x in fields.get("element_strides", [1] * rank)],
            cu.CUtensorMapInterleave(0),
            cu.CUtensorMapSwizzle(swizzle),
            cu.CUtensorMapL2promotion(0),
            cu.CUtensorMapFloatOOBfill(int(fields.get("oob_fill") == "nan")),
        )

    def parameter(arg):
        if "tensor_map" in arg:
            return encode(arg["tensor_map"])
        if "buffer" in arg:
            return np.array(addresses[arg["buffer"]], np.uint64)
        if "pointers" in arg:
            return np.array(upload(np.uint64([addresses[x] for x in arg["pointers"]])), np.uint64)
        if arg["type"] == "bytes":
            return np.frombuffer(bytes.fromhex(arg["value"]), np.uint8)
        return np.array(
            arg["value"], arg["type"][0].replace("s", "i") + str(int(arg["type"][1:]) // 8)
        )

    def run(ptx, times):
        module = call("cuModuleLoadData", ptx.encode() + b"\0")
        kernel = call("cuModuleGetFunction", module, launch["kernel"].encode())
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", kernel, limit, launch["shared"])
        for _ in range(times):
            for name, array in inputs.items():
                call("cuMemcpyHtoD", addresses[name], array.ctypes.data, array.nbytes)
            call("cuLaunchKernelEx", config, kernel, pointers.ctypes.data, 0)
            call("cuCtxSynchronize")
            outputs = {name: np.empty_like(inputs[name]) for name in launch["outputs"]}
            for name, array in outputs.items():
                call("cuMemcpyDtoH", array.ctypes.data, addresses[name], array.nbytes)
            yield outputs

    launch, data = json.loads((folder / "launch.json").read_text()), np.load(folder / "data.npz")
    call("cuInit", 0)
    call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0)))
    inputs = {name: data[f"in_{name}"] for name in launch["buffers"]}
    addresses = {name: upload(array) for name, array in inputs.items()}
    values = [parameter(arg) for arg in launch["args"]]
    pointers = np.uint64(
        [x.ctypes.data if isinstance(x, np.ndarray) else x.getPtr() for x in values]
    )
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch["grid"]
    config.blockDimX, config.blockDimY, config.blockDimZ = launch["block"]
    config.sharedMemBytes = launch["shared"]
    if "cluster" in launch:
        cluster = cu.CUlaunchAttribute()
        cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = cluster.value.clusterDim
        size.x, size.y, size.z = launch["cluster"]
        config.attrs, config.numAttrs = [cluster], 1

    ptx = (folder / "kernel.ptx").read_text()
    list(run(with_deadline(ptx), LAUNCHES))
    first, *others = run(ptx, LAUNCHES)
    if not all(np.array_equal(first[name], other[name]) for other in others for name in first):
        sys.exit("the launches disagree")
    np.savez(out, **first)


def record_all(root, out):
    def one(folder):
        start, part = time.monotonic(), Path(parts, f"{folder.name}.npz")
        command = ["timeout", "-sKILL", str(SECONDS), sys.executable, __file__, folder, part]
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.monotonic() - start
        print(
            folder.name, done.returncode, f"{seconds:.0f} s", done.stderr[-300:].strip(), flush=True
        )
        return (
            {} if done.returncode else {f"{folder.name}/{k}": v for k, v in np.load(part).items()}
        )

    folders = [x.parent for x in sorted(root.glob("*/launch.json")) if '"H100"' in x.read_text()]
    with tempfile.TemporaryDirectory() as parts, ThreadPoolExecutor(PROCESSES) as pool:
        np.savez_compressed(
            out, **{k: v for part in pool.map(one, folders) for k, v in part.items()}
        )


def merge(root, out):
    for key, array in np.load(out).items():
        case, name = key.split("/")
        path = root / case / "data.npz"
        np.savez_compressed(path, **dict(np.load(path)) | {f"out_{name}": array})


if __name__ == "__main__":
    source, destination = map(Path, sys.argv[1:3])
    if "--merge" in sys.argv:
        merge(source, destination)
    else:
        (record if (source / "launch.json").exists() else record_all)(source, destination)
