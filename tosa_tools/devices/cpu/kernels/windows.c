/* Convolutions and pools. Each call computes all channels of one pixel of the result. */

typedef struct {
    int32_t input, output, kernel, stride, dilation, pad;
} axis_t;

typedef struct {
    axis_t depth, height, width;
    int32_t held_rows; /* Fewer than the height, if the input is computed as it is needed. */
    int32_t input_channels, output_channels, bias_step;
    int32_t input_zero, other_zero; /* The other is the weights', or a pool's result's. */
} window_t;

typedef struct {
    int32_t batch, depth, row, column;
} place_t;

static inline place_t place_of(const window_t *w, int32_t pixel)
{
    const int32_t rows = pixel / w->width.output, planes = rows / w->height.output;
    const place_t at = {
        planes / w->depth.output, planes % w->depth.output,
        rows % w->height.output, pixel % w->width.output,
    };
    return at;
}

/* Returns where a tap of the kernel lies in the input, or -1 in the padding. */
static inline int32_t tap_at(const axis_t *axis, int32_t result, int32_t tap)
{
    const int32_t at = result * axis->stride - axis->pad + tap * axis->dilation;
    return at >= 0 && at < axis->input ? at : -1;
}

/* Likewise for a transposed convolution, in which most taps fall between two pixels. */
static inline int32_t transposed_tap_at(const axis_t *axis, int32_t result, int32_t tap)
{
    const int32_t at = result - axis->pad - tap;
    return at >= 0 && at % axis->stride == 0 && at / axis->stride < axis->input
        ? at / axis->stride : -1;
}

static inline int32_t offset_of(const window_t *w, int32_t plane, int32_t row, int32_t column)
{
    return ((plane * w->held_rows + row % w->held_rows) * w->width.input + column) * w->input_channels;
}

/* Sums are unsigned, so that an overflow wraps. */
static inline out_t plus_T(out_t a, sum_t b)
{
    return (out_t)((sum_t)a + b);
}

static inline sum_t product_T(const window_t *w, in_t x, weight_t weight)
{
    return (sum_t)((x - w->input_zero) * (weight - w->other_zero));
}

static inline float product_float(const window_t *w, float x, float weight)
{
    (void)w;
    return x * weight;
}

static inline void start_from_bias_T(const window_t *w, const out_t *bias, out_t *out)
{
    for (int32_t c = 0; c < w->output_channels; ++c) out[c] = bias[c * w->bias_step];
}

static void add_tap_T(const window_t *w, const in_t *x, const weight_t *weights, out_t *out)
{
    const int32_t taps = w->depth.kernel * w->height.kernel * w->width.kernel;
    for (int32_t c = 0; c < w->output_channels; ++c) {
        const weight_t *row = weights + c * taps * w->input_channels;
        sum_t sum = 0;
        for (int32_t i = 0; i < w->input_channels; ++i) sum += product_T(w, x[i], row[i]);
        out[c] = plus_T(out[c], sum);
    }
}

static void convolve_T(const window_t *w, const in_t *x, const weight_t *weights,
    const out_t *bias, int32_t pixel, out_t *out)
{
    const place_t at = place_of(w, pixel);
    start_from_bias_T(w, bias, out);
    for (int32_t d = 0; d < w->depth.kernel; ++d)
        for (int32_t i = 0; i < w->height.kernel; ++i)
            for (int32_t j = 0; j < w->width.kernel; ++j, weights += w->input_channels) {
                const int32_t plane = tap_at(&w->depth, at.depth, d);
                const int32_t row = tap_at(&w->height, at.row, i);
                const int32_t column = tap_at(&w->width, at.column, j);
                if (plane < 0 || row < 0 || column < 0) continue;
                const int32_t offset = offset_of(w, at.batch * w->depth.input + plane, row, column);
                add_tap_T(w, x + offset, weights, out);
            }
}

static void convolve_transposed_T(const window_t *w, const in_t *x, const weight_t *weights,
    const out_t *bias, int32_t pixel, out_t *out)
{
    const place_t at = place_of(w, pixel);
    start_from_bias_T(w, bias, out);
    for (int32_t i = 0; i < w->height.kernel; ++i)
        for (int32_t j = 0; j < w->width.kernel; ++j, weights += w->input_channels) {
            const int32_t row = transposed_tap_at(&w->height, at.row, i);
            const int32_t column = transposed_tap_at(&w->width, at.column, j);
            if (row < 0 || column < 0) continue;
            add_tap_T(w, x + offset_of(w, at.batch, row, column), weights, out);
        }
}

static void convolve_depthwise_T(const window_t *w, const in_t *x, const weight_t *weights,
    const out_t *bias, int32_t pixel, out_t *out)
{
    const place_t at = place_of(w, pixel);
    const int32_t multiplier = w->output_channels / w->input_channels;
    start_from_bias_T(w, bias, out);
    for (int32_t i = 0; i < w->height.kernel; ++i)
        for (int32_t j = 0; j < w->width.kernel; ++j, weights += w->output_channels) {
            const int32_t row = tap_at(&w->height, at.row, i);
            const int32_t column = tap_at(&w->width, at.column, j);
            if (row < 0 || column < 0) continue;
            const in_t *tap = x + offset_of(w, at.batch, row, column);
            for (int32_t m = 0; m < multiplier; ++m)
                for (int32_t c = 0, k = m; c < w->input_channels; ++c, k += multiplier)
                    out[k] = plus_T(out[k], product_T(w, tap[c], weights[k]));
        }
}

/* A matrix product: the height counts the rows, and the input's channels the terms of a sum. */
static void multiply_row_T(const window_t *w, const in_t *a, const in_t *b, int32_t row, out_t *out)
{
    a += row * w->input_channels;
    b += row / w->height.input * w->input_channels * w->output_channels;
    for (int32_t c = 0; c < w->output_channels; ++c) out[c] = 0;
    for (int32_t i = 0; i < w->input_channels; ++i, b += w->output_channels)
        for (int32_t c = 0; c < w->output_channels; ++c)
            out[c] = plus_T(out[c], (sum_t)(centered_T(a[i], w->input_zero) * centered_T(b[c], w->other_zero)));
}

static inline int32_t centered_T(in_t x, int32_t zero)
{
    return x - zero;
}

static inline float centered_float(float x, int32_t zero)
{
    (void)zero;
    return x;
}

/* The part of a pool's window that is no padding. */
typedef struct {
    int32_t batch, top, bottom, left, right;
} area_t;

static inline area_t area_of(const window_t *w, int32_t pixel)
{
    const place_t at = place_of(w, pixel);
    const int32_t top = at.row * w->height.stride - w->height.pad;
    const int32_t left = at.column * w->width.stride - w->width.pad;
    const area_t area = {
        at.batch,
        clamp(top, 0, w->height.input), clamp(top + w->height.kernel, 0, w->height.input),
        clamp(left, 0, w->width.input), clamp(left + w->width.kernel, 0, w->width.input),
    };
    return area;
}

static void pool_maximum_T(const window_t *w, const in_t *x, int32_t pixel, in_t *out)
{
    const area_t area = area_of(w, pixel);
    memcpy(out, x + offset_of(w, area.batch, area.top, area.left), w->input_channels * sizeof *out);
    for (int32_t row = area.top; row < area.bottom; ++row)
        for (int32_t column = area.left; column < area.right; ++column) {
            const in_t *tap = x + offset_of(w, area.batch, row, column);
            for (int32_t c = 0; c < w->input_channels; ++c) out[c] = larger_T(out[c], tap[c]);
        }
}

static void pool_maximum_ignoring_nan(const window_t *w, const float *x, int32_t pixel, float *out)
{
    const area_t area = area_of(w, pixel);
    for (int32_t c = 0; c < w->input_channels; ++c) out[c] = NAN;
    for (int32_t row = area.top; row < area.bottom; ++row)
        for (int32_t column = area.left; column < area.right; ++column) {
            const float *tap = x + offset_of(w, area.batch, row, column);
            for (int32_t c = 0; c < w->input_channels; ++c) out[c] = fmaxf(out[c], tap[c]);
        }
}

static inline in_t mean_T(const window_t *w, sum_t sum, int32_t count)
{
    const int bits = 32 - leading_zeros(count - 1);
    const int32_t multiplier = (int32_t)((((int64_t)1 << 30) + 1) * ((int64_t)1 << bits) / count);
    const int32_t highest = sizeof(in_t) == 1 ? INT8_MAX : INT16_MAX;
    const int64_t mean = scale((int32_t)sum, multiplier, 30 + bits);
    return (in_t)saturate(mean + w->other_zero, -highest - 1, highest);
}

static inline float mean_float(const window_t *w, float sum, int32_t count)
{
    (void)w;
    return sum / (float)count;
}

static void pool_average_T(const window_t *w, const in_t *x, int32_t pixel, in_t *out)
{
    const area_t area = area_of(w, pixel);
    for (int32_t c = 0; c < w->input_channels; ++c) {
        sum_t sum = 0;
        for (int32_t row = area.top; row < area.bottom; ++row) {
            const in_t *taps = x + offset_of(w, area.batch, row, 0) + c;
            for (int32_t column = area.left; column < area.right; ++column)
                sum += (sum_t)centered_T(taps[column * w->input_channels], w->input_zero);
        }
        out[c] = mean_T(w, sum, (area.bottom - area.top) * (area.right - area.left));
    }
}
