// Four CTAs pass data by multicast, st.async, a bulk copy between CTAs and remote loads.
#include <cooperative_groups.h>
#include "common.cuh"

KERNEL __cluster_dims__(4) exchange(const uint32_t* x, uint32_t* y) {
  __shared__ alignas(16) uint32_t all[256], sent[64], stored[64], copied[64];
  __shared__ uint64_t loaded, received;
  auto cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x, rank = cluster.block_rank();
  if (t == 0) {
    init(&loaded, 1);
    init(&received, 1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    expect(&loaded, sizeof all);
    expect(&received, sizeof stored + sizeof copied);
  }
  cluster.sync();
  if (t == 0)
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1], 256, [%2], %3;" ::"r"(address(all + 64 * rank)),
                 "l"(x + blockIdx.x / 4 * 256 + 64 * rank), "r"(address(&loaded)), "h"(uint16_t(15))
                 : "memory");
  wait(&loaded, 0);
  uint32_t mine = sent[t] = all[4 * t + rank] * 3 + all[255 - t];
  int next = (rank + 1) % 4, across = rank ^ 2;
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
               ::"r"(in_cta(stored + 63 - t, next)), "r"(mine + 1), "r"(in_cta(&received, next))
               : "memory");
  proxy_fence();
  __syncthreads();
  if (t == 0)
    asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes"
                 " [%0], [%1], 256, [%2];" ::"r"(in_cta(copied, across)), "r"(address(sent)),
                 "r"(in_cta(&received, across)) : "memory");
  wait(&received, 0);
  cluster.sync();
  y += blockIdx.x * 256 + t;
  y[0] = mine, y[64] = stored[t], y[128] = copied[t];
  y[192] = cluster.map_shared_rank(sent, t % 4)[t];
  cluster.sync();  // no CTA may exit while another reads its memory
}
