/* RESIZE. Each call computes all channels of one pixel of the result. */

typedef struct {
    int32_t input, output, unit, step, offset;
} scale_t;

typedef struct {
    scale_t height, width;
    int32_t channels;
} resize_t;

/* The two pixels around a position, and how far it lies past the first. */
typedef struct {
    int32_t before, after, rest;
} neighbors_t;

static inline neighbors_t neighbors_of(const scale_t *axis, int32_t result)
{
    const int32_t at = result * axis->step + axis->offset + axis->unit; /* Never negative. */
    const neighbors_t found = {
        clamp(at / axis->unit - 1, 0, axis->input - 1),
        clamp(at / axis->unit, 0, axis->input - 1),
        at % axis->unit,
    };
    return found;
}

static void resize_nearest_T(const resize_t *r, const in_t *x, int32_t pixel, in_t *out)
{
    const int32_t rows = pixel / r->width.output, batch = rows / r->height.output;
    const neighbors_t v = neighbors_of(&r->height, rows % r->height.output);
    const neighbors_t h = neighbors_of(&r->width, pixel % r->width.output);
    const int32_t row = batch * r->height.input + (2 * v.rest >= r->height.unit ? v.after : v.before);
    const int32_t column = 2 * h.rest >= r->width.unit ? h.after : h.before;
    memcpy(out, x + (row * r->width.input + column) * r->channels, r->channels * sizeof *out);
}

static inline out_t blend_T(out_t before, out_t after, int32_t rest, int32_t unit)
{
    return before * (unit - rest) + after * rest;
}

static inline float blend_float(float before, float after, int32_t rest, int32_t unit)
{
    return before * ((float)(unit - rest) / (float)unit) + after * ((float)rest / (float)unit);
}

static void resize_bilinear_T(const resize_t *r, const in_t *x, int32_t pixel, out_t *out)
{
    const int32_t rows = pixel / r->width.output, first = rows / r->height.output * r->height.input;
    const neighbors_t v = neighbors_of(&r->height, rows % r->height.output);
    const neighbors_t h = neighbors_of(&r->width, pixel % r->width.output);
    const in_t *upper = x + (first + v.before) * r->width.input * r->channels;
    const in_t *lower = x + (first + v.after) * r->width.input * r->channels;
    for (int32_t c = 0; c < r->channels; ++c) {
        const int32_t left = h.before * r->channels + c, right = h.after * r->channels + c;
        out[c] = blend_T(blend_T(upper[left], upper[right], h.rest, r->width.unit),
            blend_T(lower[left], lower[right], h.rest, r->width.unit), v.rest, r->height.unit);
    }
}
