"""Stand-ins for a GPU. They test the harness itself; only recordings test the model."""

import os
from dataclasses import dataclass

import numpy as np

from tcsim.hardware import GpuError, placement
from tcsim.hardware.device import Card
from tcsim.hardware.simulation import simulate

HOPPER = Card("Test card", 90, "none")


@dataclass
class Faithful:
    card: Card = HOPPER

    def run(self, batch):
        return simulate(batch, self.card.target)


class Troubled(Faithful):
    """ldmatrix x1 faults and spoils the process, as CUDA does; x2 kills it."""

    spoilt = False

    def run(self, batch):
        if ".x2." in batch.form.text:
            os._exit(7)
        self.spoilt = self.spoilt or ".x1." in batch.form.text
        if self.spoilt:
            raise GpuError("cuStreamSynchronize gave CUDA_ERROR_ILLEGAL_ADDRESS")
        return super().run(batch)


class FlushesSubnormals(Faithful):
    """Its adder takes a subnormal f16 of A for zero."""

    def run(self, batch):
        flushed, target = batch.select(range(len(batch))), self.card.target
        a = placement.read_matrices(batch, target)["a"]
        placement.write_matrices(flushed, {"a": np.where(a & 0x7C00, a, a & 0x8000)}, target)
        return super().run(flushed)


class SwapsLanes(Faithful):
    def run(self, batch):
        return super().run(batch)[:, np.arange(batch.form.threads) ^ 1]
