"""Small kernels written by hand. A comment at a line's end tags it:

//!  a finding is at this line     //~  it is related to this one
//+  the line mends the mistake    //-  the line is the mistake
"""

import numpy as np

from tcsim.ptx import Module

TEMPLATE = """\
.version 8.8
.target {target}
.address_size 64
{outside}
.entry k(.param .u64 first, .param .u64 second, .param .align 64 .b8 tensor_map[128])
{{
.reg .b32 r<32>, t, s, own, bar; .reg .b64 x, y, map, q<8>, mine, out; .reg .pred p<4>, leader, low;
.shared .align 1024 .b8 tile[{shared}];
ld.param.u64 x, [first]; ld.param.u64 y, [second]; cvta.param.u64 map, tensor_map;
mov.u32 t, %tid.x; mov.u32 s, tile; add.u32 bar, s, {shared} - 64; mad.lo.u32 own, t, 16, s;
mad.wide.u32 mine, t, 16, x; mad.wide.u32 out, t, 4, y;
setp.eq.u32 leader, t, 0; setp.lt.u32 low, t, 32;
{body}
}}
"""
WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
TMA_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
BULK_LOAD = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
CLUSTER_SYNC = "barrier.cluster.arrive; barrier.cluster.wait;"


def source(body, target="sm_90a", outside="", shared=16384):
    """x and y are the arrays; `mine` is 16 bytes of x and `own` of the tile, and `out` 4 of y."""
    return TEMPLATE.format(body=body, target=target, outside=outside, shared=shared)


def init(count, at="bar"):
    return f"@leader mbarrier.init.shared.b64 [{at}], {count};"


def wait(parity=0, at="bar"):
    return f"{{ again: mbarrier.try_wait.parity.shared.b64 p3, [{at}], {parity}; @!p3 bra again; }}"


def descriptor(register, bits, offset=0):
    start = f"add.u32 r31, s, {offset}; bfe.u32 r31, r31, 4, 14; cvt.u64.u32 {register}, r31;"
    return f"{start} or.b64 {register}, {register}, {bits:#x};"


def variant(text, mended):
    dropped = "//-" if mended else "//+"
    return "\n".join("" if dropped in line else line for line in text.split("\n"))


def tagged(text, tag):
    return [number for number, line in enumerate(text.split("\n"), 1) if tag in line]


def launch(text, x=None, threads=64, grid=1, tensor_map=None, **options):
    """The result, and y."""
    x = np.arange(1, 1 + 2**15, dtype=np.uint32) if x is None else x
    y = np.zeros(4096, np.uint32)
    args = [x, y, (tensor_map, x) if tensor_map else bytes(128)]
    return Module(text).launch(grid, threads, args, **{"on_finding": "collect"} | options), y
