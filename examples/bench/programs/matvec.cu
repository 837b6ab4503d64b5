// The program of matvec.rs, in CUDA C++.
#include <warpmail.cuh>

using namespace warpmail;

constexpr size_t SIZE = 256;

using Vector = Array<float, SIZE>;

// Stored by columns, so that neighbouring threads read neighbouring words.
using Matrix = Array<Vector, SIZE>;

struct Algebra : Program {
    using State = Matrix;

    static __device__ void init(Matrix& matrix) {
        for (size_t column = 0; column < SIZE; column++) {
            for (size_t row = 0; row < SIZE; row++) {
                matrix[column][row] = (row * 7 + column * 13 + row * column) % 17 - 8.0f;
            }
        }
    }
};

__device__ Status multiply(Block<Algebra>& cx, const Vector& vector, Vector& product, Matrix& matrix) {
    cx.for_each(SIZE, [&](size_t row) {
        float sum = 0;
        for (size_t column = 0; column < SIZE; column++) sum += matrix[column][row] * vector[column];
        product[row] = sum;
    });
    return ok;
}

WARPMAIL_PROGRAM(Algebra, WARPMAIL_OPERATION(Multiply, multiply))
