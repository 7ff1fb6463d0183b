// Allocating, registering and freeing memory, and asking about it.

__device__ int variable;
__managed__ int shared_variable;
__global__ void add_index(int* data) { data[threadIdx.x] += threadIdx.x; }

void describe(const char* name, const void* pointer) {
    cudaPointerAttributes found;
    memset(&found, 0x55, sizeof found);
    cudaError_t code = cudaPointerGetAttributes(&found, pointer);
    auto relation = [&](void* other) { return !other ? "null" : other == pointer ? "same" : "other"; };
    printf("%s: %s, type %d, device %d, device pointer %s, host pointer %s\n", name, cudaGetErrorName(code),
           found.type, found.device, relation(found.devicePointer), relation(found.hostPointer));
}
#define DESCRIBE(pointer) describe(#pointer, pointer)

void run() {
    int stack[8], *device, *pinned, *managed, *out;
    size_t pitch = 7, total;
    unsigned flags = 77;
    cudaPitchedPtr volume;
    CODE(cudaMalloc(&(out = stack), 0)), VALUE(out == nullptr);
    CODE(cudaMallocHost(&(out = stack), 0)), VALUE(out == nullptr);
    CODE(cudaHostAlloc(&(out = stack), 0, 0)), VALUE(out == nullptr);
    CODE(cudaMallocManaged(&(out = stack), 0)), VALUE(out == nullptr);
    CODE(cudaMalloc(&(out = stack), 1ull << 50)), VALUE(out == nullptr);
    CODE(cudaMalloc(&out, -4));
    CODE(cudaMallocManaged(&out, 4, 0));
    CODE(cudaMallocManaged(&out, 4, cudaMemAttachHost));
    CODE(cudaMallocManaged(&out, 4, cudaMemAttachSingle));
    CODE(cudaHostAlloc(&out, 4, 8));
    CODE(cudaHostAlloc(&out, 4, 99));
    CODE(cudaMallocPitch(&(out = stack), &pitch, 0, 4)), VALUE(out == nullptr), VALUE(pitch);
    CODE(cudaMallocPitch(&(out = stack), &pitch, 4, 0)), VALUE(out == nullptr), VALUE(pitch);
    CODE(cudaMallocPitch(&out, &pitch, 513, 2)), VALUE(pitch);
    CODE(cudaMallocPitch(&out, &pitch, 1 << 30, 1 << 20));
    CODE(cudaMalloc3D(&volume, make_cudaExtent(100, 3, 2))), VALUE(volume.pitch), VALUE(volume.xsize), VALUE(volume.ysize);
    CODE(cudaMalloc3D(&volume, make_cudaExtent(100, 3, 0))), VALUE(volume.ptr == nullptr);

    cudaMalloc(&device, 1024), cudaMallocHost(&pinned, 1024), cudaMallocManaged(&managed, 1024);
    VALUE((size_t)device % 256), VALUE((size_t)pinned % 256), VALUE((size_t)managed % 256);
    DESCRIBE(device), DESCRIBE(device + 5), DESCRIBE(pinned), DESCRIBE(pinned + 5), DESCRIBE(managed + 5);
    DESCRIBE(stack), DESCRIBE(nullptr), DESCRIBE(&variable), DESCRIBE(&shared_variable);
    cudaGetSymbolAddress((void**)&out, variable);
    DESCRIBE(out);
    CODE(cudaFree(out));
    CODE(cudaFree(&shared_variable));

    CODE(cudaHostGetFlags(&flags, pinned)), VALUE(flags);
    CODE(cudaHostGetFlags(&flags, pinned + 5)), VALUE(flags);
    for (unsigned given : {1, 2, 4, 7}) {
        cudaHostAlloc(&out, 64, given), cudaHostGetFlags(&flags, out);
        printf("cudaHostAlloc with %u has flags %u\n", given, flags);
    }
    CODE(cudaHostGetFlags(&flags, stack));
    CODE(cudaHostGetFlags(&flags, device));
    CODE(cudaHostGetFlags(&flags, managed));
    CODE(cudaHostGetDevicePointer(&out, pinned + 5, 0)), VALUE(out == pinned + 5);
    CODE(cudaHostGetDevicePointer(&out, pinned, 1));
    CODE(cudaHostGetDevicePointer(&(out = stack), stack, 0)), VALUE(out == nullptr);
    CODE(cudaHostGetDevicePointer(&out, device, 0));
    CODE(cudaHostGetDevicePointer(&out, managed, 0));

    int* own = (int*)aligned_alloc(4096, 4 * 4096);
    for (int i = 0; i < 4096; i++) own[i] = 100;
    CODE(cudaHostUnregister(own));
    CODE(cudaHostRegister(own, 0, 0));
    CODE(cudaHostRegister(nullptr, 64, 0));
    CODE(cudaHostRegister(own, 64, 0x100));
    CODE(cudaHostRegister(pinned, 64, 0));
    CODE(cudaHostRegister(device, 64, 0));
    CODE(cudaHostRegister(managed, 64, 0));
    CODE(cudaHostRegister(own + 3, 5000, cudaHostRegisterMapped));
    CODE(cudaHostRegister(own + 3, 5000, 0));
    CODE(cudaHostRegister(own + 100, 8, 0));
    CODE(cudaHostRegister(own, 16, 0));
    CODE(cudaHostRegister(own + 1500, 16, cudaHostRegisterPortable));
    DESCRIBE(own), DESCRIBE(own + 3), DESCRIBE(own + 1000), DESCRIBE(own + 1400), DESCRIBE(own + 3000);
    CODE(cudaHostGetFlags(&flags, own + 3)), VALUE(flags);
    CODE(cudaHostGetFlags(&flags, own + 1500)), VALUE(flags);
    CODE(cudaHostGetDevicePointer(&out, own + 10, 0)), VALUE(out == own + 10);
    own[12] = 200;
    add_index<<<1, 4>>>(out);
    CODE(cudaDeviceSynchronize()), VALUE(own[9]), VALUE(own[11]), VALUE(own[12]), VALUE(own[14]);
    CODE(cudaMemset(own + 20, 0, 8)), VALUE(own[21]), VALUE(own[22]);
    CODE(cudaMemcpy(device, own + 1200, 1024, cudaMemcpyHostToDevice));
    CODE(cudaMemcpy(device, own, 1024, cudaMemcpyHostToDevice));
    CODE(cudaFreeHost(own + 3));
    CODE(cudaFree(own + 3));
    CODE(cudaHostUnregister(own + 4));
    CODE(cudaHostUnregister(own + 1500));
    CODE(cudaHostUnregister(own + 3)), VALUE(own[12]);
    CODE(cudaHostUnregister(own + 3));
    CODE(cudaHostUnregister(pinned));
    CODE(cudaHostUnregister(device));
    CODE(cudaHostUnregister(nullptr));
    DESCRIBE(own + 3);

    CODE(cudaFree(nullptr));
    CODE(cudaFreeHost(nullptr));
    CODE(cudaFree(stack));
    CODE(cudaFree(device + 1));
    CODE(cudaFree(managed + 1));
    CODE(cudaFree(pinned));
    CODE(cudaFreeHost(stack));
    CODE(cudaFreeHost(device));
    CODE(cudaFreeHost(managed));
    CODE(cudaFreeHost(pinned + 1));
    CODE(cudaFreeHost(pinned));
    CODE(cudaFreeHost(pinned));
    CODE(cudaFree(managed));
    CODE(cudaFree(device));
    CODE(cudaFree(device));
    DESCRIBE(device);

    size_t before, after;
    cudaMemGetInfo(&before, &total);
    cudaMalloc(&device, 64 << 20);
    cudaMemGetInfo(&after, &total);
    VALUE((before - after) >> 20);
    cudaFree(device);
    cudaMemGetInfo(&after, &total);
    VALUE(before == after);

    CODE(cudaMalloc((void**)nullptr, 4));
    CODE(cudaMallocHost((void**)nullptr, 4));
    CODE(cudaMallocManaged((void**)nullptr, 4));
    CODE(cudaMallocPitch(&out, nullptr, 4, 4));
    CODE(cudaMalloc3D(nullptr, make_cudaExtent(1, 1, 1)));
    CODE(cudaPointerGetAttributes(nullptr, stack));
    CODE(cudaMemGetInfo(nullptr, &total));
    CODE(cudaMemGetInfo(&total, nullptr));
}
