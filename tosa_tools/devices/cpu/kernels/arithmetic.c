/* Scalar arithmetic. Where TOSA defines no result, these give any, but C's behaviour stays defined.
   A name that ends in _T is written once for each type, as library.py describes. */

static inline int64_t saturate(int64_t x, int64_t low, int64_t high)
{
    return x < low ? low : x > high ? high : x;
}

static inline int32_t clamp(int32_t x, int32_t low, int32_t high)
{
    return x < low ? low : x > high ? high : x;
}

static inline int32_t index_below(int32_t index, int32_t count)
{
    return (uint32_t)index < (uint32_t)count ? index : 0;
}

static inline int32_t negate(int32_t x)
{
    return (int32_t)(0u - (uint32_t)x);
}

static inline int32_t divide(int32_t a, int32_t b)
{
    return b == 0 ? 0 : b == -1 ? negate(a) : a / b;
}

static inline int32_t multiply_and_shift(int32_t a, int32_t b, int shift)
{
    return (int32_t)(((((int64_t)a * b) >> (shift - 1)) + 1) >> 1);
}

static inline int32_t shift_and_round(int32_t x, int shift)
{
    return shift ? (x >> shift) + ((x >> (shift - 1)) & 1) : x;
}

static inline int32_t leading_zeros(int32_t x)
{
    uint32_t bits = (uint32_t)x;
    int32_t count = 32;
    for (int half = 16; half; half /= 2)
        if (bits >> half) {
            bits >>= half;
            count -= half;
        }
    return count - (int32_t)bits;
}

static inline int32_t scale(int32_t x, int32_t multiplier, int shift)
{
    return (int32_t)(((int64_t)x * multiplier + ((int64_t)1 << (shift - 1))) >> shift);
}

static inline int32_t scale_rounding_twice(int32_t x, int32_t multiplier, int shift)
{
    const int64_t nudge = shift <= 31 ? 0 : x >= 0 ? 1 << 30 : -(1 << 30);
    return (int32_t)(((int64_t)x * multiplier + ((int64_t)1 << (shift - 1)) + nudge) >> shift);
}

static inline int32_t scale_int48(int64_t x, int32_t multiplier, int shift)
{
    const uint64_t rounded = (uint64_t)x * (uint64_t)multiplier + ((uint64_t)1 << (shift - 1));
    return (int32_t)((int64_t)rounded >> shift);
}

static inline int32_t interpolate(int32_t before, int32_t after, int32_t x)
{
    return before * 128 + (after - before) * (x & 127);
}

/* Rounds half to even, and saturates. */
static inline int32_t nearest(float x, int32_t low, int32_t high)
{
    return x >= (float)high ? high : x > (float)low ? (int32_t)rintf(x) : low;
}

static inline in_t larger_T(in_t a, in_t b)
{
    return a > b ? a : b;
}

static inline float larger_float(float a, float b)
{
    return a > b || isnan(a) ? a : b;
}

static inline in_t smaller_T(in_t a, in_t b)
{
    return a < b ? a : b;
}

static inline float smaller_float(float a, float b)
{
    return a < b || isnan(a) ? a : b;
}
