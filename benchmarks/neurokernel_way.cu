// The baseline: two launches a step, forward Euler at 0.01 ms, and all state in global memory.
constexpr int SUBSTEPS = 10;
constexpr double H = 1e-5;  // s

__device__ double hill(double x, double k, double n) { return pow(x, n) / (pow(x, n) + pow(k, n)); }

__global__ void transduce(int size, double odour, const double* binding_rate, double* state, double* I_drive) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    double* s = state + 13 * size_t(i);
    for (int substep = 0; substep < SUBSTEPS; ++substep) {
        const double bLR = s[0], aG = s[1], cAMP = s[2], Ca = s[3], CaCaM = s[4], aCaMK = s[5], IX = s[6], V = s[12];
        const double J = 2.162 * Ca / (1 + pow(IX / 0.7037, 3.705));
        s[7] = 1 + 0.396 * hill(CaCaM, 0.8951, 1.112);
        s[8] = 1.277 * hill(cAMP, s[7] * 1.23, 1.639) * (0.002655 - V);
        s[9] = 1.013 * hill(Ca, 2.604, 2.276) * (-11.16 - V);
        s[10] = 0.04071 * J;
        s[11] = 4.575 * (-69.67 - V);
        I_drive[i] = s[8] + s[9] + s[10];
        s[0] += H * (0.02351 * binding_rate[i] * odour * (1 - bLR) - 6.911 * bLR);
        s[1] += H * (9.915 * bLR * (1 - aG) - 4.055 * aG);
        s[2] += H * (aG * 91.09 / (1 + pow(aCaMK / 0.3901, 1.372)) - 10.88 * cAMP);
        s[3] += H * (1.26 * s[8] - J - 1.224 * Ca + 22.89 * CaCaM);
        s[4] += H * (1.224 * Ca - 22.89 * CaCaM);
        s[5] += H * (12.72 * CaCaM - 0.5564 * aCaMK);
        s[6] += H * (1.171 * Ca - 16.12 * IX);
        s[12] += H * (I_drive[i] + s[11]) / 4.299e-3;
    }
}

__global__ void fire(int size, const double* I_drive, double* V, double* n, double* m, double* h, int* spiked) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    spiked[i] = 0;
    for (int substep = 0; substep < SUBSTEPS; ++substep) {
        const double v = V[i], ms = 1e3 * H, n2 = n[i] * n[i];
        const double ionic = 120 * m[i] * m[i] * m[i] * h[i] * (v - 115) + 36 * n2 * n2 * (v + 12) + 0.3 * (v - 10.613);
        V[i] += ms * (I_drive[i] + 10 - ionic);
        n[i] += ms * (0.01 * (10 - v) / expm1((10 - v) / 10) * (1 - n[i]) - 0.125 * exp(-v / 80) * n[i]);
        m[i] += ms * (0.1 * (25 - v) / expm1((25 - v) / 10) * (1 - m[i]) - 4 * exp(-v / 18) * m[i]);
        h[i] += ms * (0.07 * exp(-v / 20) * (1 - h[i]) - h[i] / (exp((30 - v) / 10) + 1));
        spiked[i] |= v < 25 && V[i] >= 25;
    }
}

// A driver's own kernel, which `work` makes as slow as is wanted.
__global__ void own_step(int size, int work, double* I, double* V) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    double current = I[i];
    for (int k = 0; k < work; ++k) current = 0.999 * current + 1e-3 * i;
    I[i] = current;
    V[i] += 1;
}
