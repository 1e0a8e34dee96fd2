// With -G nothing is inlined, addresses are generic, and variables live on the stack.
struct Range {
  int low, high;
  __device__ int clamp(int x) const { return x < low ? low : x > high ? high : x; }
};

__device__ int gcd(int a, int b) {
  for (int rest; b; a = b, b = rest) rest = a % b;
  return a;
}

extern "C" __global__ void reverse(const int* x, int* y, int count) {
  __shared__ int tile[64];
  Range range = {20, 400};
  tile[threadIdx.x] = range.clamp(x[threadIdx.x]);
  __syncthreads();
  if (threadIdx.x < count) y[threadIdx.x] = gcd(tile[63 - threadIdx.x], 360);
}
