/* Leaky integrate-and-fire neurons in C, which log every step. c_driver.py builds and runs it. */
#include <gpulog.h>
#include <stddef.h>

enum { NEURONS = 1000 };

/* Returns NULL, or the reason why it stopped. */
const char* simulate(gpulog_handle* voltages, gpulog_handle* spikes, int steps, double dt) {
    double V[NEURONS] = {0};
    int32_t fired[NEURONS];
    for (int step = 0; step < steps; ++step) {
        int count = 0;
        for (int i = 0; i < NEURONS; ++i) {
            const double drive = 10 + 30.0 * i / (NEURONS - 1);
            V[i] += dt / 0.02 * (drive - V[i]);
            if (V[i] > 15) {
                V[i] = 0;
                fired[count++] = i;
            }
        }
        if (gpulog_append(voltages, V, sizeof V))
            return gpulog_error(voltages);
        if (gpulog_append_indices(spikes, fired, count))
            return gpulog_error(spikes);
    }
    return NULL;
}
