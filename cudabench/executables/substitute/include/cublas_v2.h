// cuBLAS's interface with handles, for a machine without NVIDIA's own header.
#pragma once
#pragma GCC system_header
#define CUBLAS_V2_H_

#include "cublas_api.h"

#define cublasCreate cublasCreate_v2
#define cublasDestroy cublasDestroy_v2
#define cublasGetVersion cublasGetVersion_v2
#define cublasSetWorkspace cublasSetWorkspace_v2
#define cublasSetStream cublasSetStream_v2
#define cublasGetStream cublasGetStream_v2
#define cublasSetPointerMode cublasSetPointerMode_v2
#define cublasGetPointerMode cublasGetPointerMode_v2
#define cublasSgemm cublasSgemm_v2
#define cublasDgemm cublasDgemm_v2
#define cublasCgemm cublasCgemm_v2
#define cublasZgemm cublasZgemm_v2
#define cublasSgemm_64 cublasSgemm_v2_64
#define cublasDgemm_64 cublasDgemm_v2_64
#define cublasCgemm_64 cublasCgemm_v2_64
#define cublasZgemm_64 cublasZgemm_v2_64

// The rest need a GPU. They are declared, with their parameters unchecked, so that a program that uses one
// compiles and is told so by name. All their arguments are integers or pointers, which `...` passes alike.
#define CUDABENCH_PLAIN(name) cublasStatus_t cublas##name(cublasHandle_t, ...);
#define CUDABENCH_V2(name) \
    CUDABENCH_PLAIN(name##_v2) cublasStatus_t cublas##name(cublasHandle_t, ...) __asm__("cublas" #name "_v2");
#define CUDABENCH_REAL(declare, name) declare(S##name) declare(D##name)
#define CUDABENCH_COMPLEX(declare, name) declare(C##name) declare(Z##name)
#define CUDABENCH_ANY(declare, name) CUDABENCH_REAL(declare, name) CUDABENCH_COMPLEX(declare, name)
#define CUDABENCH_SIX(types, declare, a, b, c, d, e, f) \
    types(declare, a) types(declare, b) types(declare, c) types(declare, d) types(declare, e) types(declare, f)

#ifdef __cplusplus
extern "C" {
#endif
CUDABENCH_SIX(CUDABENCH_ANY, CUDABENCH_V2, axpy, copy, scal, swap, rot, rotg)
CUDABENCH_SIX(CUDABENCH_ANY, CUDABENCH_V2, gemv, gbmv, symv, syr, syr2, symm)
CUDABENCH_SIX(CUDABENCH_ANY, CUDABENCH_V2, trmv, tbmv, tpmv, trsv, tbsv, tpsv)
CUDABENCH_ANY(CUDABENCH_V2, syrk) CUDABENCH_ANY(CUDABENCH_V2, syr2k)
CUDABENCH_ANY(CUDABENCH_V2, trmm) CUDABENCH_ANY(CUDABENCH_V2, trsm)
CUDABENCH_SIX(CUDABENCH_REAL, CUDABENCH_V2, asum, nrm2, dot, rotm, rotmg, ger)
CUDABENCH_REAL(CUDABENCH_V2, sbmv) CUDABENCH_REAL(CUDABENCH_V2, spmv)
CUDABENCH_REAL(CUDABENCH_V2, spr) CUDABENCH_REAL(CUDABENCH_V2, spr2)
CUDABENCH_SIX(CUDABENCH_COMPLEX, CUDABENCH_V2, dotu, dotc, geru, gerc, hemv, hbmv)
CUDABENCH_SIX(CUDABENCH_COMPLEX, CUDABENCH_V2, hpmv, her, her2, hpr, hpr2, hemm)
CUDABENCH_COMPLEX(CUDABENCH_V2, herk) CUDABENCH_COMPLEX(CUDABENCH_V2, her2k)
CUDABENCH_V2(Isamax) CUDABENCH_V2(Idamax) CUDABENCH_V2(Icamax) CUDABENCH_V2(Izamax)
CUDABENCH_V2(Isamin) CUDABENCH_V2(Idamin) CUDABENCH_V2(Icamin) CUDABENCH_V2(Izamin)
CUDABENCH_V2(Scasum) CUDABENCH_V2(Dzasum) CUDABENCH_V2(Scnrm2) CUDABENCH_V2(Dznrm2)
CUDABENCH_V2(Csscal) CUDABENCH_V2(Zdscal) CUDABENCH_V2(Csrot) CUDABENCH_V2(Zdrot)
CUDABENCH_SIX(CUDABENCH_ANY, CUDABENCH_PLAIN, geam, dgmm, syrkx, gemvBatched, trsmBatched, matinvBatched)
CUDABENCH_SIX(CUDABENCH_ANY, CUDABENCH_PLAIN, getrfBatched, getriBatched, getrsBatched, geqrfBatched, gelsBatched, tpttr)
CUDABENCH_PLAIN(AxpyEx) CUDABENCH_PLAIN(DotEx) CUDABENCH_PLAIN(Nrm2Ex) CUDABENCH_PLAIN(ScalEx)
CUDABENCH_REAL(CUDABENCH_PLAIN, gemmGroupedBatched) CUDABENCH_PLAIN(GemmGroupedBatchedEx)
#ifdef __cplusplus
}
#endif
