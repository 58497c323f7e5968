// A block for each row, in plain CUDA. The second pass reads the row again, or with `stages_row`
// a copy that the first has left in shared memory.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

using T = spec::dtype;

struct alignas(sizeof(T) * spec::vector) Vector {
  T elements[spec::vector];
};

constexpr int kVectors = spec::width / spec::vector;
constexpr int kWarps = spec::threads / 32;

__device__ float block_sum(float value) {
  __shared__ float partials[kWarps];
  for (int mask = 16; mask > 0; mask /= 2) value += __shfl_xor_sync(0xffffffff, value, mask);
  if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = value;
  __syncthreads();
  float sum = 0;
  for (const float partial : partials) sum += partial;
  return sum;
}

__global__ void l2_normalize(const T* x, T* out, float* norm, float eps) {
  extern __shared__ Vector staged[];
  const long long start = static_cast<long long>(blockIdx.x) * kVectors;
  const Vector* row = reinterpret_cast<const Vector*>(x) + start;

  float squares = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < kVectors; i += blockDim.x) {
    const Vector vector = row[i];
    if (spec::stages_row) staged[i] = vector;
    for (const float element : vector.elements) squares += element * element;
  }
  const float length = sqrtf(block_sum(squares));
  if (threadIdx.x == 0) norm[blockIdx.x] = length;

  const float factor = 1 / fmaxf(length, eps);
#pragma unroll 4
  for (int i = threadIdx.x; i < kVectors; i += blockDim.x) {
    Vector vector = spec::stages_row ? staged[i] : row[i];
    for (T& element : vector.elements) element = static_cast<float>(element) * factor;
    reinterpret_cast<Vector*>(out)[start + i] = vector;
  }
}
