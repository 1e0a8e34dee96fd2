// Divergent loops, a jump table, local arrays, calls, module data and a struct, in two entries.
struct Options { short bias; signed char shift; float scale; long long big; int table[3]; };
struct Pair { int steps; float peak; };

__constant__ short primes[8] = {2, 3, 5, 7, 11, 13, 17, -19};
__device__ int squares[6] = {0, 1, 4, 9, 16, 25};
__device__ const int* upper_squares = squares + 3;

__device__ __noinline__ Pair collatz(int n, float scale) {
  Pair found = {0, 0};
  for (; n != 1; found.steps++) {
    n = n & 1 ? 3 * n + 1 : n / 2;
    found.peak = fmaxf(found.peak, n * scale);
    if (found.steps > 60) break;
  }
  return found;
}

__device__ __noinline__ void sort(int* values, int count) {
  for (int i = 1; i < count; i++)
    for (int j = i; j > 0 && values[j - 1] > values[j]; j--) {
      int moved = values[j];
      values[j] = values[j - 1], values[j - 1] = moved;
    }
}

__device__ int thread() { return ((blockIdx.x * 2 + threadIdx.z) * 3 + threadIdx.y) * 10 + threadIdx.x; }

extern "C" __global__ void warps(const int* x, int4* y, Options options) {
  int i = thread(), n = x[i], lane = i % 60 % 32;
  unsigned present = i % 60 < 32 ? ~0u : 0xfffffff, odd = __ballot_sync(present, n & 1);
  int4 out = {0, 0, int(odd), options.bias};
  if (n & 1) {
    out.x = __shfl_sync(odd, n, __ffs(odd) - 1) + __reduce_max_sync(odd, n);
    out.y = __popc(odd & (1u << lane) - 1);
  } else {
    out.x = __match_any_sync(present & ~odd, n % 3);
    out.y = collatz(n, options.scale).steps + __all_sync(present & ~odd, n > 20);
  }
  out.w += __syncthreads_count(n > 250);
  y[i] = out;
}

extern "C" __global__ void branches(const int* x, int4* y, Options options) {
  int i = thread(), n = x[i], values[9], mixed = n;
  if (n % 17 == 0) return;
#pragma unroll 1
  for (int j = 0; j < 9; j++) values[j] = n * primes[(n + j) % 8] % 101;
  sort(values, 3 + n % 7);
#pragma unroll 1
  for (int j = 0; j < n % 5 + 1; j++) {
    switch (unsigned(mixed + j) % 12) {
      case 0: mixed += options.table[unsigned(mixed) % 3]; break;
      case 1: mixed ^= options.big >> (n & 31); break;
      case 2: mixed = __brev(mixed) >> options.shift; continue;
      case 3: mixed = __byte_perm(mixed, n, 0x4127); break;
      case 4: mixed -= upper_squares[n % 3];
      case 5: mixed = __clz(mixed) * options.bias; break;
      case 6: mixed = __mulhi(mixed, 0x55555556); break;
      case 7: mixed = __funnelshift_l(mixed, n, 13); break;
      case 8: mixed = options.big % (n + 1); break;
      case 9: mixed = __dp4a(mixed, 0x01ff0203, squares[j]); break;
      case 10: mixed /= n; break;
    }
    mixed ^= 0x35;
  }
  Pair found = collatz(n, options.scale);
  y[i] = {values[n % 9], mixed, found.steps, __float_as_int(found.peak)};
}
