// A producer feeds two warpgroups, which take turns at the tensor core through named barriers.
#include "common.cuh"

constexpr int STAGES = 3, A_BYTES = 64 * 128, STAGE_BYTES = A_BYTES + 32 * 128;

INLINE void load(void* tile, const CUtensorMap* map, int x, int y, uint64_t* barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3}], [%4];" ::"r"(address(tile)), "l"(map), "r"(x), "r"(y),
               "r"(address(barrier)) : "memory");
}

KERNEL __launch_bounds__(384) ping_pong(TENSOR_MAP a, TENSOR_MAP b, float* c, int tiles, int steps) {
  extern __shared__ __align__(1024) char stages[];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  int group = threadIdx.x / 128 - 1, t = threadIdx.x % 128;
  if (threadIdx.x < STAGES) init(full + t, 1), init(empty + t, 128);
  proxy_fence();
  __syncthreads();
  if (group < 0) {
#pragma unroll 1
    for (int i = 0; t == 0 && i < tiles * steps; i++) {
      int s = i % STAGES;
      wait(empty + s, i / STAGES % 2 ^ 1);
      expect(full + s, STAGE_BYTES);
      load(stages + s * STAGE_BYTES, &a, i % steps * 64, i / steps * 64, full + s);
      load(stages + s * STAGE_BYTES + A_BYTES, &b, i % steps * 64, 0, full + s);
    }
    return;
  }
#pragma unroll 1
  for (int tile = group; tile < tiles; tile += 2) {
    float d[16] = {};
    if (tile > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
#pragma unroll 1
    for (int i = tile * steps; i < (tile + 1) * steps; i++) {
      char* stage = stages + i % STAGES * STAGE_BYTES;
      wait(full + i % STAGES, i / STAGES % 2);
      pin(d);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      for (int k = 0; k < 128; k += 32)
        asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5,"
                     " %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, 1, 1, 1, 0, 0;"
                     : EIGHT(d, 0), EIGHT(d, 8)
                     : "l"(descriptor(stage + k)), "l"(descriptor(stage + A_BYTES + k)));
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
      pin(d);
      arrive(empty + i % STAGES);
    }
    if (tile + 1 < tiles) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
    float* row = c + (tile * 64 + t / 32 * 16 + t % 32 / 4) * 32 + t % 4 * 2;
    for (int i = 0; i < 16; i += 2) *(float2*)(row + i / 4 * 8 + i % 4 * 128) = {d[i], d[i + 1]};
  }
}
