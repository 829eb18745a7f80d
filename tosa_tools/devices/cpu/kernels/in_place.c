/* Kernels that change a whole tensor in place. */

static void scatter_T(in_t *values, const int32_t *indices, const in_t *updates,
    int32_t batches, int32_t rows, int32_t count, int32_t channels)
{
    for (int32_t i = 0; i < batches * count; ++i) {
        const int32_t row = i / count * rows + index_below(indices[i], rows);
        memcpy(values + row * channels, updates + i * channels, channels * sizeof *values);
    }
}

/* Transforms one line by Cooley and Tukey's method. `turns` holds the cosine and the sine of
   each multiple of a whole turn divided by `longest`. */
static void transform_line(float *real, float *imaginary, int32_t size, int32_t step,
    const float *turns, int32_t longest)
{
    for (int32_t i = 1, j = 0; i < size; ++i) {
        int32_t bit = size / 2;
        for (; j & bit; bit /= 2) j ^= bit;
        j |= bit;
        if (i < j) {
            const float a = real[i * step], b = imaginary[i * step];
            real[i * step] = real[j * step];
            imaginary[i * step] = imaginary[j * step];
            real[j * step] = a;
            imaginary[j * step] = b;
        }
    }
    for (int32_t half = 1; half < size; half *= 2)
        for (int32_t k = 0; k < half; ++k) {
            const float *turn = turns + k * (longest / half);
            for (int32_t i = k * step; i < size * step; i += 2 * half * step) {
                const int32_t j = i + half * step;
                const float a = real[j] * turn[0] - imaginary[j] * turn[1];
                const float b = real[j] * turn[1] + imaginary[j] * turn[0];
                real[j] = real[i] - a;
                imaginary[j] = imaginary[i] - b;
                real[i] += a;
                imaginary[i] += b;
            }
        }
}

static void transform(float *real, float *imaginary, const float *turns,
    int32_t batches, int32_t height, int32_t width)
{
    const int32_t longest = height > width ? height : width;
    for (int32_t row = 0; row < batches * height; ++row)
        transform_line(real + row * width, imaginary + row * width, width, 1, turns, longest);
    for (int32_t column = 0; column < batches * width && height > 1; ++column) {
        const int32_t start = column / width * height * width + column % width;
        transform_line(real + start, imaginary + start, height, width, turns, longest);
    }
}
