#include "check.h"

struct Matrix { int height; char scale; double** rows; };

__global__ void sum_rows(Matrix matrix, double* sums) {
    int row = threadIdx.x;
    sums[row] = 0;
    for (int k = 0; k <= row; ++k) sums[row] += matrix.scale * matrix.rows[row][k];
}

int main() {
    double values[] = {0.5, 1.5, 2.5}, *rows[3], *sums;
    Matrix matrix = {3, 2};
    for (int row = 0; row < 3; ++row) {
        CHECK(cudaMalloc(&rows[row], 8 * (row + 1)));
        CHECK(cudaMemcpy(rows[row], values, 8 * (row + 1), cudaMemcpyHostToDevice));
    }
    CHECK(cudaMalloc(&matrix.rows, sizeof rows));
    CHECK(cudaMalloc(&sums, sizeof values));
    CHECK(cudaMemcpy(matrix.rows, rows, sizeof rows, cudaMemcpyHostToDevice));
    void* arguments[] = {&matrix, &sums};
    CHECK(cudaLaunchKernel((void*)sum_rows, 1, 3, arguments));
    CHECK(cudaMemcpy(values, sums, sizeof values, cudaMemcpyDeviceToHost));
    cudaPointerAttributes where;
    CHECK(cudaPointerGetAttributes(&where, sums));
    printf("%g %g %g, on the device: %d\n", values[0], values[1], values[2], where.type == cudaMemoryTypeDevice);
}
