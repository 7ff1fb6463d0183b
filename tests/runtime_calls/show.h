#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>

// Prints what a call returns, and the last error where that is something else.
inline void show_code(const char* call, cudaError_t code) {
    cudaError_t last = cudaGetLastError();
    printf("%s: %s", call, cudaGetErrorName(code));
    if (last != code) printf(", last error %s", cudaGetErrorName(last));
    printf("\n");
    fflush(stdout);
}

#define CODE(...) show_code(#__VA_ARGS__, (__VA_ARGS__))
#define VALUE(...) printf("%s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))
