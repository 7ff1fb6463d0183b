// Device memory and an event that a second process opens. That is this program again, given the handles.
__global__ void add(int* data, int amount) { data[threadIdx.x] += amount; }

struct Handles {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
};

void in_child() {
    Handles handles, blank = {};
    int *data, *again;
    cudaEvent_t event;
    fread(&handles, sizeof handles, 1, stdin);
    CODE(cudaIpcOpenMemHandle((void**)&data, blank.memory, cudaIpcMemLazyEnablePeerAccess));
    CODE(cudaIpcOpenMemHandle((void**)&data, handles.memory, 8));
    CODE(cudaIpcOpenMemHandle((void**)&data, handles.memory, cudaIpcMemLazyEnablePeerAccess));
    CODE(cudaIpcOpenMemHandle((void**)&again, handles.memory, cudaIpcMemLazyEnablePeerAccess)), VALUE(again == data);
    CODE(cudaIpcOpenEventHandle(&event, handles.event));
    add<<<1, 4>>>(data, 7);
    CODE(cudaEventRecord(event));
    CODE(cudaEventSynchronize(event));
    CODE(cudaEventDestroy(event));
    CODE(cudaIpcCloseMemHandle(data));
    CODE(cudaIpcCloseMemHandle(data));
    CODE(cudaIpcCloseMemHandle(data));
    CODE(cudaDeviceReset());
}

void run(const char* program) {
    Handles handles;
    int host[4] = {1, 2, 3, 4}, *device, *managed, *out;
    cudaEvent_t plain, event;
    cudaMalloc(&device, 1 << 21), cudaMallocManaged(&managed, 16);
    cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice);
    cudaEventCreate(&plain), cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming);
    CODE(cudaIpcGetMemHandle(&handles.memory, host));
    CODE(cudaIpcGetMemHandle(&handles.memory, managed));
    CODE(cudaIpcGetMemHandle(&handles.memory, device));
    CODE(cudaIpcGetEventHandle(&handles.event, plain));
    CODE(cudaIpcGetEventHandle(&handles.event, event));
    CODE(cudaIpcOpenMemHandle((void**)&out, handles.memory, cudaIpcMemLazyEnablePeerAccess));
    CODE(cudaIpcOpenEventHandle(&plain, handles.event));

    setenv("PROGRAM", program, 1);
    FILE* child = popen("\"$PROGRAM\" child", "w");
    fwrite(&handles, sizeof handles, 1, child);
    VALUE(pclose(child));
    CODE(cudaEventSynchronize(event));
    CODE(cudaMemcpy(host, device, sizeof host, cudaMemcpyDeviceToHost)), VALUE(host[3]);
    CODE(cudaFree(device));
}
