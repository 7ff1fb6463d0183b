#include <iomanip>
#include <iostream>
#include <numeric>
#include <vector>

template <class T, int THREADS, class Join> __global__ void reduce(const T* in, T* out, int n, Join join) {
    extern __shared__ unsigned char raw[];
    T* part = reinterpret_cast<T*>(raw);
    T mine = in[threadIdx.x];
    for (int i = threadIdx.x + THREADS; i < n; i += THREADS) mine = join(mine, in[i]);
    part[threadIdx.x] = mine;
    for (int half = THREADS / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) part[threadIdx.x] = join(part[threadIdx.x], part[threadIdx.x + half]);
    }
    if (!threadIdx.x) *out = part[0];
}

struct Plus { template <class T> __device__ T operator()(T a, T b) const { return a + b; } };

template <class T> T total(T first) {
    std::vector<T> values(1000);
    std::iota(values.begin(), values.end(), first);
    T *data, result;
    cudaMalloc(&data, 1001 * sizeof(T));
    cudaMemcpy(data, values.data(), 1000 * sizeof(T), cudaMemcpyHostToDevice);
    reduce<T, 128><<<1, 128, 128 * sizeof(T)>>>(data, data + 1000, 1000, Plus());
    cudaMemcpy(&result, data + 1000, sizeof(T), cudaMemcpyDeviceToHost);
    cudaFree(data);
    return result;
}

int main() { std::cout << total(1) << ' ' << std::fixed << std::setprecision(2) << total(0.25) << '\n'; }
