// Complex products in the orders that docs/cutlass.md and docs/kittens.md give.

__device__ unsigned tf32(float x, bool negate) {
  unsigned bits = __float_as_uint(x);
  return (bits & 0x7F800000 ? bits + 0x1000 : bits) ^ (negate ? 0x80000000 : 0);
}

// One pass: part p of A times part q of B, from the corners a and b of 32 x 40 and 40 x 24 matrices.
__device__ void pass(float* d, const float* a, int p, bool minus_a, const float* b, int q, bool minus_b) {
  int g = threadIdx.x / 4, t = threadIdx.x % 4;
  auto A = [&](int row, int k) { return tf32(a[2 * (row * 40 + k) + p], minus_a); };
  auto B = [&](int k) { return tf32(b[2 * (k * 24 + g) + q], minus_b); };
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
               "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(A(g, t)), "r"(A(g + 8, t)), "r"(A(g, t + 4)), "r"(A(g + 8, t + 4)),
                 "r"(B(t)), "r"(B(t + 4)));
}

__device__ void pass(double* d, const double* a, int p, bool minus_a, const double* b, int q, bool minus_b) {
  int g = threadIdx.x / 4, t = threadIdx.x % 4;
  double x = a[2 * (g * 40 + t) + p], y = b[2 * (t * 24 + g) + q];
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
               : "+d"(d[0]), "+d"(d[1]) : "d"(minus_a ? -x : x), "d"(minus_b ? -y : y));
}

template <class T, int M, int K>
__device__ void warp_product(const T* a, const T* b, T* c, bool conj_a, bool conj_b) {
  for (int i = 0; i < 32; i += M)
    for (int j = 0; j < 24; j += 8) {
      auto C = [&](int v) { return c + 2 * ((i + threadIdx.x / 4 + v / 2 * 8) * 24 + j + threadIdx.x % 4 * 2 + v % 2); };
      T re[M / 4], im[M / 4];
      for (int v = 0; v < M / 4; ++v) re[v] = C(v)[0], im[v] = C(v)[1];
      for (int k = 0; k < 40; k += K) {
        const T *x = a + 2 * (i * 40 + k), *y = b + 2 * (k * 24 + j);
        pass(re, x, 0, false, y, 0, false);
        pass(im, x, 0, false, y, 1, conj_b);
        pass(re, x, 1, !conj_a, y, 1, conj_b);
        pass(im, x, 1, conj_a, y, 0, false);
      }
      for (int v = 0; v < M / 4; ++v) C(v)[0] = re[v], C(v)[1] = im[v];
    }
}

extern "C" __global__ void complex64(float* a, float* b, float* c, int conj_a, int conj_b) {
  warp_product<float, 16, 8>(a, b, c, conj_a, conj_b);
}

extern "C" __global__ void complex128(double* a, double* b, double* c, int conj_a, int conj_b) {
  warp_product<double, 8, 4>(a, b, c, conj_a, conj_b);
}

// All of K: a K-major 64 x 64 A with the 128B swizzle, and an N-major 64 x 32 B with the 64B one.
template <int SIGN> __device__ __forceinline__ void chunks(float (&d)[16], unsigned a, unsigned b) {
#pragma unroll
  for (int k = 0; k < 4; ++k)
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, %16, %17, 1, 1, %18, 0, 1;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]),
                   "+f"(d[7]), "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]),
                   "+f"(d[13]), "+f"(d[14]), "+f"(d[15])
                 : "l"(0x4000004000010000 | (a + 32 * k) >> 4), "l"(0x8000002001000000 | (b + 1024 * k) >> 4),
                   "n"(SIGN)
                 : "memory");
}

extern "C" __global__ void warpgroup(unsigned short* a, unsigned short* b, float* c) {
  __shared__ __align__(1024) unsigned short tiles[3 * 4096];
  for (int i = threadIdx.x; i < 8192; i += 128) tiles[i ^ (i >> 6 & 7) << 3] = a[i];
  for (int i = threadIdx.x; i < 4096; i += 128) tiles[8192 + (i ^ (i >> 6 & 3) << 3)] = b[i];
  auto place = [](int v) {
    return (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + v / 2 % 2 * 8) * 32 + v / 4 * 8 + threadIdx.x % 4 * 2 + v % 2;
  };
  float re[16], im[16];
  for (int v = 0; v < 16; ++v) re[v] = c[place(v)], im[v] = c[2048 + place(v)];
  __syncthreads();
  unsigned a_re = __cvta_generic_to_shared(tiles), a_im = a_re + 8192, b_re = a_im + 8192, b_im = b_re + 4096;
  for (int v = 0; v < 16; ++v) asm volatile("" : "+f"(re[v]), "+f"(im[v]));
  asm volatile("wgmma.fence.sync.aligned; fence.proxy.async.shared::cta;" ::: "memory");
  chunks<1>(re, a_re, b_re);
  chunks<-1>(re, a_im, b_im);
  chunks<1>(im, a_re, b_im);
  chunks<1>(im, a_im, b_re);
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  for (int v = 0; v < 16; ++v) asm volatile("" : "+f"(re[v]), "+f"(im[v]));
  for (int v = 0; v < 16; ++v) c[place(v)] = re[v], c[2048 + place(v)] = im[v];
}
