#include <cstdint>
#include <cuda.h>

#define KERNEL extern "C" __global__ void
#define TENSOR_MAP const __grid_constant__ CUtensorMap
#define INLINE __device__ __forceinline__

INLINE uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }

INLINE void init(uint64_t* barrier, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address(barrier)), "r"(count) : "memory");
}
INLINE void arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address(barrier)) : "memory");
}
INLINE void expect(uint64_t* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               ::"r"(address(barrier)), "r"(bytes) : "memory");
}
INLINE void wait(uint64_t* barrier, int parity) {
  uint32_t done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;"
                 " selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(address(barrier)), "r"(parity) : "memory");
  } while (!done);
}
INLINE void proxy_fence() { asm volatile("fence.proxy.async;" ::: "memory"); }
INLINE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
INLINE uint32_t in_cta(const void* shared, int rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address(shared)), "r"(rank));
  return mapped;
}
INLINE void finish_bulk_stores() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

// Of a K-major tile with the 128-byte swizzle.
INLINE uint64_t descriptor(const void* tile) {
  return 0x4000004000010000ull | (address(tile) & 0x3ffff) >> 4;
}
// Keeps the compiler from moving uses of the accumulators across wgmma's fences and waits.
template <int N> INLINE void pin(float (&d)[N]) {
  for (float& x : d) asm volatile("" : "+f"(x)::"memory");
}
#define EIGHT(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
                    "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
