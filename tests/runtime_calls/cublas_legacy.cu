// cuBLAS's first interface, which has no handles.
#include <cublas.h>

#include "show.h"

int main() {
    float host[6] = {1, 2, 3, 4, 5, 6}, *a, *c;
    VALUE(cublasInit());
    VALUE(cublasAlloc(6, sizeof(float), (void**)&a));
    VALUE(cublasAlloc(6, sizeof(float), (void**)&c));
    VALUE(cublasSetMatrix(2, 3, sizeof(float), host, 2, a, 2));
    VALUE(cublasSetKernelStream(0));
    cublasSgemm('n', 'T', 2, 2, 3, 2, a, 2, a, 2, 0, c, 2);
    VALUE(cublasGetError());
    VALUE(cublasGetVector(4, sizeof(float), c, 1, host, 1)), VALUE(host[0]), VALUE(host[1]), VALUE(host[3]);
    fflush(stdout);
    cublasSgemm('x', 'T', 2, 2, 3, 2, a, 2, a, 2, 0, c, 2);
    VALUE(cublasGetError());
    VALUE(cublasGetError());
    VALUE(cublasFree(a));
    VALUE(cublasShutdown());
}
