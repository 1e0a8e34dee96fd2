// One mma.sync of each of several kinds, on registers as they lie in memory.
#include "common.cuh"

#define D4(c, d) "+" c(d[0]), "+" c(d[1]), "+" c(d[2]), "+" c(d[3])
#define R2(x) "r"((x)[0]), "r"((x)[1])
#define R4(x) R2(x), R2(x + 2)
#define A4_B2 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
#define A4_B4_SPARSE " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12"

KERNEL shapes(const uint32_t* h, const uint32_t* n, const double* f, uint4* y) {
  int lane = threadIdx.x;
  h += 8 * lane, n += 8 * lane, f += 4 * lane;
  uint32_t metadata = 0x4e9d8c4e << lane % 7 * 4 | 0x4e9d8c4 >> 28 - lane % 7 * 4;
  float d[4] = {1, -2, 0.5f, 0};
  uint32_t s[4] = {n[0], n[7], 5, 0x7fffff00}, packed[4] = {h[6], h[7]};
  double wide[2] = {f[2], f[3]};
  auto store = [&](const void* registers) {
    uint4 bits;
    memcpy(&bits, registers, sizeof bits);
    y[lane] = bits, y += 32;
  };

  asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
      : "+r"(packed[0]), "+r"(packed[1]) : R2(h), "r"(h[2]));
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(packed[2]) : "r"(packed[0]));
  store(packed);
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32" A4_B2 : D4("f", d) : R4(h), R2(h + 4));
  store(d);
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32" A4_B2 : D4("f", d) : R4(h + 2), R2(h));
  store(d);
  d[0] = d[1] = d[2] = d[3] = 0.25f;
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32" A4_B4_SPARSE ", 1;"
      : D4("f", d) : R4(h), R4(h + 4), "r"(metadata));
  store(d);
  asm("mma.sync.aligned.m16n8k32.row.col.satfinite.s32.s8.u8.s32" A4_B2 : D4("r", s) : R4(n), R2(n + 4));
  store(s);
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.s32.u8.s8.s32" A4_B4_SPARSE ", 0;"
      : D4("r", s) : R4(n), R4(n + 4), "r"(metadata));
  store(s);
  asm("mma.sync.aligned.m16n8k64.row.col.s32.s4.u4.s32" A4_B2 : D4("r", s) : R4(n + 4), R2(n));
  store(s);
  asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc" A4_B2 : D4("r", s) : R4(n), R2(n + 6));
  store(s);
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+r"(s[0]), "+r"(s[1]) : R2(n + 1));
  store(s);
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+d"(wide[0]), "+d"(wide[1]) : "d"(f[0]), "d"(f[1]));
  store(wide);
}
