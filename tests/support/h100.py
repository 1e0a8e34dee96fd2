"""Runs the single-instruction recordings of tests/data/h100 through `Machine.execute`."""

import json

import numpy as np

import tcsim


def run_mma(entry, arrays, images):
    operands = {name: arrays[name] for name in ("a", "b", "c", "metadata") if name in arrays}
    machine = tcsim.Machine("sm_90a")
    yield machine.execute(entry["instruction"], **operands, **entry["immediates"]), arrays["d"]


def machines(entry, images):
    for key in entry["smem"]:
        machine = tcsim.Machine("sm_90a")
        machine.smem[: images[key].size] = images[key]
        yield machine


def run_wgmma(entry, arrays, images):
    for case, machine in enumerate(machines(entry, images)):
        operands = {name: values[case] for name, values in arrays.items() if name != "d"}
        d = machine.execute(entry["instruction"], **operands, **entry["immediates"])
        yield d, arrays["d"][case]


def run_ldmatrix(entry, arrays, images):
    for case, machine in enumerate(machines(entry, images)):
        yield (
            machine.execute(entry["instruction"], address=arrays["address"][case]),
            arrays["d"][case],
        )


def run_wmma(entry, arrays, images):
    machine = tcsim.Machine("sm_90a")
    for case in range(len(arrays["d"])):
        for name, stride in zip("abc", entry["strides"], strict=True):
            memory = arrays[f"memory_{name}"][case]
            loaded = machine.execute(entry[f"load_{name}"], memory=memory, stride=stride)
            yield loaded, arrays[name][case]
        d = machine.execute(entry["instruction"], **{name: arrays[name][case] for name in "abc"})
        yield d, arrays["d"][case]
        memory = np.zeros_like(arrays["memory_d"][case])
        machine.execute(entry["store_d"], memory=memory, d=d, stride=entry["strides"][2])
        yield memory, arrays["memory_d"][case]


RUNNERS = {"mma": run_mma, "wgmma": run_wgmma, "ldmatrix": run_ldmatrix, "wmma": run_wmma}


def differing(folder, family):
    """How many forms of that family the folder has, and those with any wrong bit."""
    entries = json.loads((folder / "instructions.json").read_text())
    with np.load(folder / "instructions.npz") as file:
        everything = dict(file)
    count, wrong = 0, []
    for index, entry in enumerate(entries):
        if entry["family"] == family:
            prefix = f"{index}/"
            arrays = {
                key.removeprefix(prefix): values
                for key, values in everything.items()
                if key.startswith(prefix)
            }
            pairs = list(RUNNERS[family](entry, arrays, everything))
            count += 1
            if not pairs or not all(x.dtype == y.dtype and np.array_equal(x, y) for x, y in pairs):
                wrong.append(entry["instruction"])
    return count, wrong
