// TMA in 3 to 5 dimensions: boxes over the edge, NaN fill, element strides, a store and a reduction.
#include "common.cuh"

#define LOAD(rank) "cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes "

KERNEL ranks(TENSOR_MAP x3, TENSOR_MAP x4, TENSOR_MAP x5, TENSOR_MAP y3, TENSOR_MAP y4, uint32_t* image) {
  __shared__ alignas(1024) uint32_t tiles[640];
  __shared__ uint64_t barrier;
  uint32_t t3 = address(tiles), t5 = t3 + 1024, t4 = t3 + 2048, b = address(&barrier);
  if (threadIdx.x == 0) {
    init(&barrier, 1);
    proxy_fence();
    expect(&barrier, sizeof tiles);
    asm volatile(LOAD("3d") "[%0], [%1, {12, -2, 1}], [%2];" ::"r"(t3), "l"(&x3), "r"(b) : "memory");
    asm volatile(LOAD("4d") "[%0], [%1, {8, 3, 1, 0}], [%2];" ::"r"(t4), "l"(&x4), "r"(b) : "memory");
    asm volatile(LOAD("5d") "[%0], [%1, {32, 2, 0, 1, -1}], [%2];" ::"r"(t5), "l"(&x5), "r"(b) : "memory");
  }
  __syncthreads();
  wait(&barrier, 0);
  for (int i = threadIdx.x; i < 640; i += 128) image[i] = tiles[i];
  if (threadIdx.x == 0) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {8, 1, 2}], [%1];"
                 ::"l"(&y3), "r"(t3) : "memory");
    asm volatile("cp.reduce.async.bulk.tensor.4d.global.shared::cta.xor.bulk_group"
                 " [%0, {4, 2, 1, 0}], [%1];" ::"l"(&y4), "r"(t5) : "memory");
    finish_bulk_stores();
  }
}
