// What the calls for arrays, textures and surfaces return for bad arguments.
#include <cstdio>

#define TRY(call) printf("%s: %s\n", #call, cudaGetErrorName(call))

cudaError_t array_of(cudaChannelFormatDesc format, cudaExtent extent, unsigned flags = 0) {
    cudaArray_t array;
    return cudaMalloc3DArray(&array, &format, extent, flags);
}

cudaResourceDesc over(cudaChannelFormatDesc format, unsigned flags = 0) {
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaMallocArray(&resource.res.array.array, &format, 8, 4, flags);
    return resource;
}

cudaResourceDesc linear(void* pointer, size_t size, cudaChannelFormatDesc format = cudaCreateChannelDesc<float>()) {
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {pointer, format, size};
    return resource;
}

cudaResourceDesc pitched(void* pointer, size_t width, size_t height, size_t pitch) {
    cudaResourceDesc resource = {cudaResourceTypePitch2D};
    resource.res.pitch2D = {pointer, cudaCreateChannelDesc<float>(), width, height, pitch};
    return resource;
}

cudaError_t texture_of(cudaResourceDesc resource, int filter = 0, int read = 0) {
    cudaTextureDesc sampling = {{}, cudaTextureFilterMode(filter), cudaTextureReadMode(read)};
    cudaTextureObject_t texture;
    return cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
}

cudaError_t surface_of(cudaResourceDesc resource) {
    cudaSurfaceObject_t surface;
    return cudaCreateSurfaceObject(&surface, &resource);
}

float host[64];

cudaError_t copy_3d(cudaArray_t array, cudaExtent extent, size_t pitch, void* also = nullptr) {
    cudaMemcpy3DParms copy = {nullptr, {}, {host, pitch, 8, 4}, array, {}, {also}, extent, cudaMemcpyHostToDevice};
    return cudaMemcpy3D(&copy);
}

int main() {
    const cudaChannelFormatKind real = cudaChannelFormatKindFloat, whole = cudaChannelFormatKindSigned;
    const cudaChannelFormatDesc floats = {32, 0, 0, 0, real}, ints = {32, 0, 0, 0, whole};
    const cudaChannelFormatDesc chars = {8, 0, 0, 0, whole}, halves = {16, 0, 0, 0, real};
    const cudaMemcpyKind in = cudaMemcpyHostToDevice, out = cudaMemcpyDeviceToHost;
    TRY(array_of({32, 32, 32, 0, real}, {4, 4, 0}));
    TRY(array_of({64, 0, 0, 0, real}, {4, 4, 0}));
    TRY(array_of({8, 0, 0, 0, real}, {4, 4, 0}));
    TRY(array_of({8, 16, 0, 0, whole}, {4, 4, 0}));
    TRY(array_of(cudaCreateChannelDesc<double>(), {4, 4, 0}));
    TRY(array_of(floats, {0, 4, 0}));
    TRY(array_of(floats, {4, 0, 4}));
    TRY(array_of(floats, {4, 0, 4}, cudaArrayLayered));
    TRY(array_of(floats, {4, 4, 0}, cudaArrayLayered));
    TRY(array_of(floats, {4, 4, 2049}, cudaArrayLayered));
    TRY(array_of(floats, {4, 5, 6}, cudaArrayCubemap));
    TRY(array_of(floats, {4, 4, 12}, cudaArrayCubemap));
    TRY(array_of(floats, {4, 4, 12}, cudaArrayCubemap | cudaArrayLayered));
    TRY(array_of(floats, {4, 4, 4}, cudaArrayTextureGather));
    TRY(array_of(floats, {131072, 0, 0}));
    TRY(array_of(floats, {131073, 0, 0}));
    TRY(array_of(floats, {32769, 0, 0}, cudaArraySurfaceLoadStore));
    TRY(array_of(floats, {4, 65537, 0}));
    TRY(array_of(floats, {4, 4, 16385}));
    TRY(array_of(floats, {4, 4, 0}, 1 << 20));
    TRY(cudaFreeArray(nullptr));

    char* device;
    cudaMalloc(&device, 4096);
    TRY(texture_of(over(ints), 1));
    TRY(texture_of(over(chars), 1));
    TRY(texture_of(over(chars), 1, 1));
    TRY(texture_of(over(ints), 0, 1));
    TRY(texture_of(over(floats), 0, 1));
    TRY(texture_of(over(halves), 0, 1));
    TRY(texture_of(over(floats), 7));
    TRY(texture_of({cudaResourceTypeArray}));
    TRY(texture_of({cudaResourceType(9)}));
    TRY(texture_of(linear(device + 512, 64)));
    TRY(texture_of(linear(device + 256, 64)));
    TRY(texture_of(linear(device + 16, 64)));
    TRY(texture_of(linear(device + 4, 64)));
    TRY(texture_of(linear(device, 0)));
    TRY(texture_of(linear(device, 8192)));
    TRY(texture_of(linear(device, 64, ints), 1));
    TRY(texture_of(linear(device, 64, {32, 32, 32, 0, real})));
    TRY(texture_of(linear(nullptr, 64)));
    TRY(texture_of(pitched(device, 5, 3, 32)));
    TRY(texture_of(pitched(device, 5, 3, 20)));
    TRY(texture_of(pitched(device, 9, 3, 32)));
    TRY(texture_of(pitched(device + 32, 5, 3, 32)));
    TRY(texture_of(pitched(device + 256, 5, 3, 32)));
    TRY(surface_of(over(floats, cudaArraySurfaceLoadStore)));
    TRY(surface_of(over(floats)));
    TRY(surface_of(linear(device, 64)));
    TRY(cudaDestroyTextureObject(0));
    TRY(cudaDestroySurfaceObject(0));

    cudaArray_t array = over(floats).res.array.array;
    TRY(cudaMemcpy2DToArray(array, 0, 0, host, 32, 36, 4, in));
    TRY(cudaMemcpy2DToArray(array, 0, 0, host, 36, 36, 4, in));
    TRY(cudaMemcpy2DToArray(array, 0, 1, host, 32, 32, 4, in));
    TRY(cudaMemcpy2DToArray(array, 0, 0, host, 16, 32, 4, in));
    TRY(cudaMemcpy2DToArray(array, 0, 0, host, 0, 32, 1, in));
    TRY(cudaMemcpy2DToArray(array, 0, 0, host, 32, 6, 4, in));
    TRY(cudaMemcpy2DToArray(array, 2, 0, host, 32, 8, 4, in));
    TRY(cudaMemcpy2DToArray(array, 0, 0, host, 32, 32, 0, in));
    TRY(cudaMemcpy2DToArray(array, 0, 0, host, 32, 32, 4, out));
    TRY(cudaMemcpy2DToArray(nullptr, 0, 0, host, 32, 32, 4, in));
    TRY(cudaMemcpy2DFromArray(host, 32, array, 0, 0, 32, 4, in));
    TRY(cudaMemcpyToArray(array, 0, 0, host, 132, in));
    TRY(cudaMemcpyToArray(array, 4, 1, host, 92, in));
    TRY(copy_3d(array, {8, 4, 1}, 32));
    TRY(copy_3d(array, {32, 4, 1}, 128));
    TRY(copy_3d(array, {8, 4, 1}, 8));
    TRY(copy_3d(array, {8, 4, 2}, 32));
    TRY(copy_3d(array, {8, 4, 0}, 32));
    TRY(copy_3d(array, {8, 4, 1}, 32, device));

    cudaMipmappedArray_t mipmap;
    TRY(cudaMallocMipmappedArray(&mipmap, &floats, {8, 4, 0}, 9));
    TRY(cudaGetMipmappedArrayLevel(&array, mipmap, 3));
    TRY(cudaGetMipmappedArrayLevel(&array, mipmap, 4));
    TRY(cudaGetChannelDesc(nullptr, array));
}
