// Leaky integrate-and-fire neurons in CUDA, which log every step without waiting for the GPU.
// c_driver.py builds and runs it.
#include <cuda_runtime.h>
#include <gpulog.h>

constexpr int NEURONS = 1000;

struct State {
    double V[NEURONS];
    int32_t fired[NEURONS];
    unsigned count;
};

__global__ void step(State* state, double dt) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= NEURONS)
        return;
    const double drive = 10 + 30.0 * i / (NEURONS - 1);
    const double v = state->V[i] + dt / 0.02 * (drive - state->V[i]);
    state->V[i] = v > 15 ? 0 : v;
    if (v > 15)
        state->fired[atomicAdd(&state->count, 1u)] = i;
}

static const char* run(gpulog_handle* voltages, gpulog_handle* spikes, int steps, double dt,
                       State* state, cudaStream_t stream) {
    const dim3 grid{(NEURONS + 127) / 128, 1, 1}, block{128, 1, 1};
    const auto* count = reinterpret_cast<const int32_t*>(&state->count);
    void* arguments[] = {&state, &dt};
    cudaMemsetAsync(state, 0, sizeof *state, stream);
    for (int done = 0; done < steps; ++done) {
        cudaMemsetAsync(&state->count, 0, sizeof state->count, stream);
        if (cudaLaunchKernel(step, grid, block, arguments, 0, stream))
            return "the kernel could not be launched";
        if (gpulog_append_device(voltages, state->V, sizeof state->V, stream))
            return gpulog_error(voltages);
        if (gpulog_append_indices_device(spikes, state->fired, count, NEURONS, stream))
            return gpulog_error(spikes);
    }
    return nullptr;
}

// Returns null, or the reason why it stopped.
extern "C" const char* simulate(gpulog_handle* voltages, gpulog_handle* spikes, int steps,
                                double dt) {
    State* state;
    cudaStream_t stream;
    if (cudaMalloc(&state, sizeof *state) || cudaStreamCreate(&stream))
        return "CUDA could not start";
    const char* const failure = run(voltages, spikes, steps, dt, state, stream);
    cudaStreamSynchronize(stream);  // the logger's last reads of the state are queued there
    cudaStreamDestroy(stream);
    cudaFree(state);
    return failure;
}
