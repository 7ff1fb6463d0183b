// Textures and surfaces over every kind of memory. Floats are printed exactly.
#include <cuda_fp16.h>

#include <vector>

#include "check.h"

#define SHOW(name, expression)                                                  \
    __global__ void name(cudaTextureObject_t t) {                               \
        printf(#name);                                                          \
        for (int i = -1; i < 6; i++) {                                          \
            [[maybe_unused]] float x = 0.37f * i;                               \
            printf(" %a", (double)(expression));                                \
        }                                                                       \
        printf("\n");                                                           \
    }
SHOW(fetch, tex1Dfetch<int2>(t, 3 * i).y)
SHOW(row, tex1D<float>(t, 3 * x))
SHOW(image, tex2D<float4>(t, x, 1 - x).z)
SHOW(pitched, tex2D<float>(t, 3 * x, 2 * x))
SHOW(gather, tex2Dgather<float4>(t, 3 * x, 1, 0).y)
SHOW(volume, tex3D<float>(t, 2 * x, x, 3 - x))
SHOW(layered, tex2DLayered<float>(t, 2 * x, x, i))
SHOW(cube, texCubemap<float>(t, x - 0.6f, 0.5f, 0.25f * i - 1))
SHOW(mipmap, tex2DLod<float>(t, x / 2, 0.3f, x))

__global__ void transpose(cudaSurfaceObject_t to, cudaSurfaceObject_t from) {
    int x = threadIdx.x, y = threadIdx.y;
    surf2Dwrite(surf2Dread<float>(from, 4 * x, y, cudaBoundaryModeZero), to, 4 * y, x);
}

template <class T> std::vector<T> numbers(int count) {
    std::vector<T> made(count);
    for (int i = 0; i < count; i++) made[i] = T(i * 37 % 101 + 1);
    return made;
}

cudaResourceDesc over(cudaArray_t array) {
    cudaResourceDesc resource = {cudaResourceTypeArray};
    resource.res.array.array = array;
    return resource;
}

void show(void (*kernel)(cudaTextureObject_t), cudaResourceDesc resource, cudaTextureDesc sampling) {
    cudaTextureObject_t texture;
    CHECK(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    kernel<<<1, 1>>>(texture);
    CHECK(cudaDeviceSynchronize());
    cudaResourceDesc same_resource;
    cudaTextureDesc same_sampling;
    CHECK(cudaGetTextureObjectResourceDesc(&same_resource, texture));
    CHECK(cudaGetTextureObjectTextureDesc(&same_sampling, texture));
    printf("  type %d, filter %d\n", same_resource.resType, same_sampling.filterMode);
    CHECK(cudaDestroyTextureObject(texture));
}

cudaArray_t filled(cudaExtent extent, unsigned flags) {
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaArray_t array;
    CHECK(cudaMalloc3DArray(&array, &format, extent, flags));
    std::vector<float> values = numbers<float>(extent.width * extent.height * extent.depth);
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = {values.data(), 4 * extent.width, extent.width, extent.height};
    copy.dstArray = array;
    copy.extent = extent;
    copy.kind = cudaMemcpyHostToDevice;
    CHECK(cudaMemcpy3D(&copy));
    CHECK(cudaArrayGetInfo(&format, &extent, &flags, array));
    printf("%zu x %zu x %zu, flags %u, %d bits of kind %d\n", extent.width, extent.height, extent.depth, flags, format.x, format.f);
    return array;
}

void print(const char* name, const std::vector<float>& values) {
    printf("%s", name);
    for (float each : values) printf(" %g", each);
    printf("\n");
}

int main() {
    cudaChannelFormatDesc floats = cudaCreateChannelDesc<float>(), bytes = cudaCreateChannelDesc<uchar4>();
    cudaTextureDesc point = {}, linear = {};
    linear.filterMode = cudaFilterModeLinear;
    std::vector<float> values = numbers<float>(64);

    cudaResourceDesc resource = {cudaResourceTypeLinear};
    CHECK(cudaMalloc(&resource.res.linear.devPtr, 96));
    CHECK(cudaMemcpy(resource.res.linear.devPtr, numbers<int>(24).data(), 96, cudaMemcpyHostToDevice));
    resource.res.linear.desc = cudaCreateChannelDesc<int2>();
    resource.res.linear.sizeInBytes = 96;
    show(fetch, resource, point);

    resource = {cudaResourceTypePitch2D};
    auto& rows = resource.res.pitch2D;
    CHECK(cudaMallocPitch(&rows.devPtr, &rows.pitchInBytes, 20, 3));
    CHECK(cudaMemcpy2D(rows.devPtr, rows.pitchInBytes, values.data(), 20, 20, 3, cudaMemcpyHostToDevice));
    rows.desc = floats, rows.width = 5, rows.height = 3;
    show(pitched, resource, linear);
    show(gather, resource, point);

    cudaArray_t array;
    cudaChannelFormatDesc halves = cudaCreateChannelDescHalf();
    CHECK(cudaMallocArray(&array, &halves, 5));
    CHECK(cudaMemcpy2DToArray(array, 0, 0, numbers<__half>(5).data(), 10, 10, 1, cudaMemcpyHostToDevice));
    show(row, over(array), linear);
    CHECK(cudaFreeArray(array));

    cudaTextureDesc mixed = linear;
    mixed.addressMode[0] = cudaAddressModeMirror, mixed.addressMode[1] = cudaAddressModeBorder;
    mixed.readMode = cudaReadModeNormalizedFloat, mixed.normalizedCoords = 1, mixed.borderColor[2] = 0.25f;
    CHECK(cudaMallocArray(&array, &bytes, 5, 3));
    CHECK(cudaMemcpyToArray(array, 0, 0, numbers<unsigned char>(60).data(), 60, cudaMemcpyHostToDevice));
    show(image, over(array), mixed);

    cudaArray_t block = filled({4, 3, 5}, 0);
    show(volume, over(block), linear);
    show(layered, over(filled({4, 3, 5}, cudaArrayLayered)), linear);
    show(cube, over(filled({4, 4, 6}, cudaArrayCubemap)), point);

    std::vector<float> part(8);
    cudaMemcpy3DParms copy = {block, {1, 1, 2}};
    copy.dstPtr = {part.data(), 8, 2, 2}, copy.extent = {2, 2, 2}, copy.kind = cudaMemcpyDeviceToHost;
    CHECK(cudaMemcpy3D(&copy));
    print("a part of the volume", part);

    resource = {cudaResourceTypeMipmappedArray};
    CHECK(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &floats, {8, 4, 0}, 3));
    for (int level = 0; level < 3; level++) {
        CHECK(cudaGetMipmappedArrayLevel(&array, resource.res.mipmap.mipmap, level));
        CHECK(cudaMemcpy2DToArray(array, 0, 0, &values[level], 32, 32 >> level, 4 >> level, cudaMemcpyDefault));
    }
    cudaTextureDesc trilinear = linear;
    trilinear.normalizedCoords = 1, trilinear.mipmapFilterMode = cudaFilterModeLinear, trilinear.maxMipmapLevelClamp = 2;
    show(mipmap, resource, trilinear);
    CHECK(cudaFreeMipmappedArray(resource.res.mipmap.mipmap));

    cudaArray_t arrays[2];
    cudaSurfaceObject_t surfaces[2];
    for (int i = 0; i < 2; i++) {
        CHECK(cudaMallocArray(&arrays[i], &floats, 4 - i, 4, cudaArraySurfaceLoadStore));
        resource = over(arrays[i]);
        CHECK(cudaCreateSurfaceObject(&surfaces[i], &resource));
    }
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMemcpy2DToArrayAsync(arrays[1], 0, 0, values.data(), 12, 12, 4, cudaMemcpyHostToDevice, stream));
    transpose<<<1, dim3(4, 4), 0, stream>>>(surfaces[0], surfaces[1]);
    std::vector<float> result(16);
    CHECK(cudaMemcpy2DFromArrayAsync(result.data(), 16, arrays[0], 0, 0, 16, 4, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));
    print("transposed", result);
    CHECK(cudaMemcpy2DArrayToArray(arrays[0], 8, 2, arrays[1], 0, 1, 8, 2));
    CHECK(cudaMemcpyArrayToArray(arrays[0], 0, 0, arrays[1], 4, 0, 20));
    CHECK(cudaMemcpyFromArray(part.data(), arrays[0], 4, 1, 32, cudaMemcpyDeviceToHost));
    print("from row to row", part);
    CHECK(cudaDestroySurfaceObject(surfaces[0]));
}
