// What the PTX ISA leaves open, or says in passing.
#include "common.cuh"

// A store, and a reduction of subnormals, whose rows end inside 16 bytes.
KERNEL tma_edges(TENSOR_MAP ragged, TENSOR_MAP floats, const uint32_t* x) {
  __shared__ alignas(128) uint32_t tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  proxy_fence();
  __syncthreads();
  if (threadIdx.x) return;
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];"
               ::"l"(&ragged), "r"(address(tile)) : "memory");
  asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {0, 0}], [%1];"
               ::"l"(&floats), "r"(address(tile)) : "memory");
  finish_bulk_stores();
}

KERNEL barrier_edges(uint32_t* y) {
  __shared__ uint64_t barrier;
  __shared__ uint32_t swapped[96];
  const uint32_t t = threadIdx.x;
  uint32_t *out = y + 8 * t, value;
  if (t % 3) {  // one shuffle, vote and warp barrier, from two branches
    asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1;" : "=r"(value) : "r"(t * 7));
    out[1] = __ballot_sync(~0u, t & 4);
    swapped[t] = value;
    __syncwarp();
    out[2] = swapped[t ^ 2];
  } else {
    swapped[t] = t;
    asm volatile("shfl.sync.bfly.b32 %0, %1, 5, 31, -1; // other" : "=r"(value) : "r"(t + 1000));
    out[2] = __ballot_sync(~0u, t & 1);
    __syncwarp();
    out[1] = swapped[t ^ 1] + 1;
  }
  out[0] = value;
  if (t == 0) {
    uint64_t state;
    const uint32_t at = address(&barrier);
    init(&barrier, 5);
    asm volatile("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 2;" : "=l"(state) : "r"(at) : "memory");
    asm volatile("mbarrier.pending_count.b64 %0, %1;" : "=r"(out[3]) : "l"(state));
    for (int i = 4; i < 7; ++i) {  // three drops complete the phase, and the next expects two
      asm volatile("mbarrier.arrive_drop.shared.b64 _, [%0];" ::"r"(at) : "memory");
      asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(out[i]) : "r"(at), "l"(state) : "memory");
    }
    asm volatile("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 1;" : "=l"(state) : "r"(at) : "memory");
    asm volatile("mbarrier.pending_count.b64 %0, %1;" : "=r"(out[11]) : "l"(state));
  }
  if (t >= 50) return;  // a barrier of all threads stops waiting for these
  out[7] = __syncthreads_count(t % 5 == 0) * 2 + __syncthreads_and(t < 50);
}

KERNEL reserved_bits(const uint4* x, float* y, uint64_t bits) {
  __shared__ alignas(1024) uint4 tile[512];
  for (int i = threadIdx.x; i < 512; i += 128) tile[i] = x[i];
  proxy_fence();
  __syncthreads();
  float d[4] = {};
  pin(d);
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 0, 1, 1, 0, 0;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "l"(descriptor(tile) | bits), "l"(descriptor(tile + 64) | bits) : "memory");
  for (int i = 0; i < 4; ++i) y[4 * threadIdx.x + i] = d[i];
}

// Loads, stores and adds through maps of the types that round or flush.
KERNEL tma_types(TENSOR_MAP in, TENSOR_MAP out, TENSOR_MAP sums, const uint32_t* x, uint32_t* image) {
  __shared__ alignas(128) uint32_t loaded[256], plain[256];
  __shared__ uint64_t barrier;
  plain[threadIdx.x] = x[threadIdx.x];
  if (threadIdx.x == 0) init(&barrier, 1);
  proxy_fence();
  __syncthreads();
  if (threadIdx.x == 0) {
    expect(&barrier, sizeof loaded);
    asm volatile("cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0}], [%2];"
                 ::"r"(address(loaded)), "l"(&in), "r"(address(&barrier)) : "memory");
    asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {0}], [%1];"
                 ::"l"(&out), "r"(address(plain)) : "memory");
    asm volatile("cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%0, {0}], [%1];"
                 ::"l"(&sums), "r"(address(plain)) : "memory");
    finish_bulk_stores();
  }
  wait(&barrier, 0);
  image[threadIdx.x] = loaded[threadIdx.x];
}
