// Where the hardware puts shared variables, and how it numbers another CTA's.
#include "common.cuh"

#define SPECIAL(name) ({ uint32_t x; asm volatile("mov.u32 %0, %%" name ";" : "=r"(x)); x; })

KERNEL addresses(uint32_t* y) {
  __shared__ char bytes[5];
  __shared__ alignas(128) float aligned[9];
  __shared__ uint64_t word;
  extern __shared__ __align__(16) char dynamic[];
  if (threadIdx.x) return;
  uint32_t rank;
  asm("getctarank.shared::cluster.u32 %0, %1;" : "=r"(rank) : "r"(in_cta(bytes, 1)));
  uint32_t values[] = {
      address(bytes), address(aligned), address(&word), address(dynamic),
      in_cta(bytes, 0), in_cta(bytes, 1), in_cta(dynamic + 8, 1), rank,
      SPECIAL("dynamic_smem_size"), SPECIAL("total_smem_size"), SPECIAL("aggr_smem_size"),
      SPECIAL("cluster_ctarank"), SPECIAL("cluster_nctarank"), SPECIAL("nclusterid.x"),
  };
  for (int i = 0; i < 14; i++) y[16 * blockIdx.x + i] = values[i];
}
