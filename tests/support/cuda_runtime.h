// A stand-in for CUDA and for Iluvatar's primitives, so that a probe program runs on a CPU.
// Each lane runs twice: the first round collects the warp's registers, the second multiplies.
// Its adder is a chain of unfused steps, in pairs, which is not what tcsim assumes.
#include <cstdlib>
#include <cstring>
#define __global__
#define _Float16 unsigned short
#define __bf16 short
typedef int cudaError_t;
enum { cudaSuccess, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
struct dim3 { unsigned x; dim3(unsigned x = 0) : x(x) {} };
struct cudaDeviceProp { char name[16] = "Stand-in"; };
static dim3 blockIdx, threadIdx;
static bool collecting;

static const char* cudaGetErrorString(int) { return ""; }
static int cudaGetDeviceProperties(cudaDeviceProp*, int) { return 0; }
static int cudaDriverGetVersion(int* version) { *version = 10020; return 0; }
static int cudaMalloc(void** pointer, size_t size) { *pointer = std::aligned_alloc(64, size); return 0; }
static int cudaMemcpy(void* to, const void* from, size_t size, int) { std::memcpy(to, from, size); return 0; }
static int cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** given, int, int) {
  auto call = (void (*)(unsigned*, unsigned*, unsigned*))kernel;
  for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x)
    for (int round = 0; round < 2; ++round)
      for (collecting = !round, threadIdx.x = 0; threadIdx.x < block.x; ++threadIdx.x)
        call(*(unsigned**)given[0], *(unsigned**)given[1], *(unsigned**)given[2]);
  return 0;
}

static float value(unsigned short half) {
  int exponent = half >> 10 & 31, fraction = half & 1023;
  float size = exponent == 31 ? (fraction ? __builtin_nanf("") : __builtin_inff())
                              : __builtin_ldexpf(fraction + (exponent ? 1024 : 0), exponent + !exponent - 25);
  return half >> 15 ? -size : size;
}
template <class T> static T value(T number) { return number; }

template <class Inputs, class Sums> static Sums multiply(Inputs a, Inputs b, Sums c) {
  static Inputs all_a[64], all_b[64];
  const int lane = threadIdx.x, per = 4 / sizeof a[0];
  all_a[lane] = a, all_b[lane] = b;
  auto at = [&](Inputs* all, int row, int column) {
    return value(all[row / per % 4 * 16 + column % 16][row / (4 * per) * per + row % per]);
  };
  for (int q = 0; q < 4 && !collecting; ++q) {
    for (int k = 0, m = 4 * q + lane / 16, n = lane % 16; k < 16; k += 2) {
      decltype(+c[0]) pair = 0;
      for (int i = k; i < k + 2; ++i) pair += at(all_a, m, i) * at(all_b, i, n);
      c[q] += pair;
    }
    if (c[q] != c[q]) { unsigned nan = 0x7FFFFFFF; std::memcpy((char*)&c + 4 * q, &nan, 4); }
  }
  return c;
}
#define __ivcorex_matrix_mad_f32x4_f16x4 multiply
#define __ivcorex_matrix_mad_f32x4_f32x4 multiply
#define __ivcorex_matrix_mad_i32x4_i8x4 multiply
#define __ivcorex_matrix_mad_u32x4_u8x4 multiply
