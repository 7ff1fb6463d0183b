// CUB's device algorithms, whose blocks wait for each other, in a graph with memory from a pool.
#include <cstdio>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_select.cuh>

template <class Algorithm> void with_scratch(cudaStream_t stream, Algorithm algorithm) {
    void* scratch = nullptr;
    size_t bytes;
    algorithm(scratch, bytes);
    cudaMallocAsync(&scratch, bytes, stream);
    if (cudaError_t error = algorithm(scratch, bytes)) puts(cudaGetErrorName(error));
    cudaFreeAsync(scratch, stream);
}

int main() {
    const int count = 20000;
    int *keys, *sorted, *distinct, *found;
    for (int** each : {&keys, &sorted, &distinct, &found}) cudaMallocManaged(each, count * sizeof(int));
    unsigned seed = 1;
    for (int i = 0; i < count; i++) keys[i] = (seed = seed * 1664525 + 1013904223) >> 18;

    cudaStream_t stream;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    with_scratch(stream, [&](void* scratch, size_t& bytes) {
        return cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, sorted, count, 0, 14, stream);
    });
    with_scratch(stream, [&](void* scratch, size_t& bytes) {
        return cub::DeviceSelect::Unique(scratch, bytes, sorted, distinct, found, count, stream);
    });
    with_scratch(stream, [&](void* scratch, size_t& bytes) {
        return cub::DeviceHistogram::HistogramEven(scratch, bytes, keys, found + 1, 4, 0, 15000, count, stream);
    });
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&executable, graph), cudaGraphLaunch(executable, stream);
    puts(cudaGetErrorName(cudaStreamSynchronize(stream)));
    printf("median %d, %d distinct, the thousandth %d\n", sorted[count / 2], found[0], distinct[999]);
    printf("bins %d %d %d\n", found[1], found[2], found[3]);
}
