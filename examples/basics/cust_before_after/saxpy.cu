// The kernel that the program launches before it moves to the mailbox.

extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned len) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < len) y[index] += a * x[index];
}
