// The functions of `Unary` in primitives.py, in its order. Vulkan's own may be inexact or overflow, so most are
// built from exp and log, with a series near zero.

const int IDENTITY = 0, RELU = 1, LEAKY_RELU = 2, CLIP = 3, SIGMOID = 4, MISH = 5, HARD_SWISH = 6, HARD_SIGMOID = 7,
          SWISH = 8, GELU = 9, GELU_TANH = 10, TANH = 11, ERF = 12, ELU = 13, SELU = 14, SOFTPLUS = 15, SHRINK = 16,
          THRESHOLD = 17, POWER = 18, ABS = 19, FLOOR = 20, CEIL = 21, ROUND = 22, TRUNC = 23, SIGN = 24, SQUARE = 25,
          SQRT = 26, RSQRT = 27, RECIPROCAL = 28, EXP = 29, EXPM1 = 30, LOG = 31, LOG1P = 32, SIN = 33, COS = 34,
          TAN = 35, ASIN = 36, ACOS = 37, ATAN = 38, SINH = 39, COSH = 40, ASINH = 41, ACOSH = 42, ATANH = 43;
const float PI = 3.14159265358979, LN2 = 0.693147180559945;

vec4 if_below(vec4 x, float limit, vec4 then, vec4 otherwise) { return mix(otherwise, then, lessThan(x, vec4(limit))); }
vec4 if_above(vec4 x, float limit, vec4 then, vec4 otherwise) { return if_below(-x, -limit, then, otherwise); }
vec4 if_equal(vec4 x, float value, vec4 then, vec4 otherwise) { return mix(otherwise, then, equal(x, vec4(value))); }
vec4 with_sign(vec4 magnitude, vec4 of) {
    return uintBitsToFloat(floatBitsToUint(abs(magnitude)) | (floatBitsToUint(of) & 0x80000000u));
}

// Unlike clamp, this keeps a NaN and allows infinite bounds.
vec4 clip(vec4 x, float low, float high) {
    x = if_below(x, low, vec4(low), x);
    return if_above(x, high, vec4(high), x);
}

vec4 logarithm(vec4 x) { return if_below(x, 0.0, vec4(NOT_A_NUMBER), if_equal(x, 0.0, vec4(-INFINITY), log(x))); }
vec4 root(vec4 x) { return if_below(x, 0.0, vec4(NOT_A_NUMBER), sqrt(x)); }
vec4 sigmoid(vec4 x) { return 1.0 / (1.0 + exp(-clip(x, -87.0, 87.0))); }

vec4 expm1(vec4 x) {
    vec4 series = x + x * x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720)))));
    return if_below(abs(x), 0.25, series, exp(x) - 1.0);
}

vec4 log1p(vec4 x) {
    vec4 s = x / (2.0 + x), s2 = s * s;
    return if_below(abs(x), 0.3, 2.0 * s * (1.0 + s2 * (1.0 / 3 + s2 * (1.0 / 5 + s2 / 7))), logarithm(1.0 + x));
}

vec4 hyperbolic_tangent(vec4 x) {
    vec4 e = expm1(2.0 * clip(x, -10.0, 10.0));
    return e / (e + 2.0);
}

vec4 mish(vec4 x) {
    vec4 e = exp(clip(x, -87.0, 20.0)), n = e * (e + 2.0);
    return x * (n / (n + 2.0));
}

vec4 softplus(vec4 x) { return if_below(x, 0.0, vec4(0), x) + log1p(exp(-abs(x))); }

// 1 − erf(x) for x ≥ 0, within 1.5e-7 (Abramowitz and Stegun, 7.1.26).
vec4 erf_tail(vec4 x) {
    vec4 t = 1.0 / (1.0 + 0.3275911 * x);
    vec4 sum = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return sum * exp(-x * x);
}

vec4 erf(vec4 x) {
    vec4 x2 = x * x, series = 1.128379167 * x * (1.0 + x2 * (-1.0 / 3 + x2 * (1.0 / 10 - x2 / 42)));
    return if_below(abs(x), 0.25, series, with_sign(1.0 - erf_tail(abs(x)), x));
}

vec4 gelu(vec4 x) {
    vec4 tail = 0.5 * erf_tail(abs(x) * 0.7071067812);
    return x * if_below(x, 0.0, tail, 1.0 - tail);
}

vec4 power(vec4 x, vec4 y) {
    vec4 magnitude = if_equal(abs(x), 1.0, vec4(1), exp2(y * log2(abs(x))));
    magnitude = if_equal(x, 0.0, if_below(y, 0.0, vec4(INFINITY), vec4(0)), magnitude);
    vec4 whole = if_equal(fract(y * 0.5), 0.5, with_sign(magnitude, x), magnitude);
    vec4 result = mix(if_below(x, 0.0, vec4(NOT_A_NUMBER), magnitude), whole, equal(y, floor(y)));
    return if_equal(y, 0.0, vec4(1), if_equal(y, 2.0, x * x, result));
}

// The sine of x + quarters·π/2. π/2 is subtracted in three parts, which keeps large angles exact.
vec4 sine(vec4 x, int quarters) {
    vec4 turns = roundEven(x * (2.0 / PI));
    precise vec4 r = ((x - turns * 1.5703125) - turns * 4.837512969970703e-4) - turns * 7.549789954891882e-8;
    vec4 r2 = r * r;
    vec4 s = r + r * r2 * (-1.0 / 6 + r2 * (1.0 / 120 + r2 * (-1.0 / 5040 + r2 / 362880)));
    vec4 c = 1.0 + r2 * (-1.0 / 2 + r2 * (1.0 / 24 + r2 * (-1.0 / 720 + r2 / 40320)));
    ivec4 quadrant = ivec4(turns) + quarters;
    vec4 result = mix(s, c, bvec4(quadrant & 1));
    return mix(result, -result, bvec4(quadrant & 2));
}

vec4 arctangent(vec4 y, vec4 x) {
    vec4 larger = max(abs(x), abs(y)), t = if_equal(larger, 0.0, vec4(0), min(abs(x), abs(y)) / larger);
    vec4 u = if_above(t, 0.41421356, (t - 1.0) / (t + 1.0), t), u2 = u * u, series = vec4(0);
    [[unroll]] for (int n = 15; n > 0; n -= 2) series = 1.0 / n - u2 * series;
    vec4 angle = u * series + if_above(t, 0.41421356, vec4(PI / 4), vec4(0));
    angle = mix(angle, PI / 2 - angle, greaterThan(abs(y), abs(x)));
    angle = mix(angle, PI - angle, lessThan(floatBitsToInt(x), ivec4(0)));
    return mix(mix(with_sign(angle, y), x, isnan(x)), y, isnan(y));
}

vec4 area_sine(vec4 x) {
    vec4 m = abs(x);
    return with_sign(if_above(m, 1e9, log(m) + LN2, log1p(m + m * m / (1.0 + sqrt(1.0 + m * m)))), x);
}

vec4 area_cosine(vec4 x) {
    vec4 near = log1p(x - 1.0 + sqrt((x - 1.0) * (x + 1.0)));
    return if_below(x, 1.0, vec4(NOT_A_NUMBER), if_above(x, 1e9, log(x) + LN2, near));
}

vec4 hyperbolic_sine(vec4 x) {
    vec4 e = expm1(abs(x));
    return with_sign(if_above(abs(x), 10.0, exp(abs(x) - LN2), 0.5 * (e + e / (e + 1.0))), x);
}

#define ACTIVATION_CASES(a, b)                                                                                         \
    case RELU: return if_below(x, 0.0, vec4(0), x);                                                                    \
    case LEAKY_RELU: return if_below(x, 0.0, a * x, x);                                                                \
    case CLIP: return clip(x, a, b);                                                                                   \
    case SIGMOID: return sigmoid(x);                                                                                   \
    case MISH: return mish(x);                                                                                         \
    case HARD_SWISH: return x * clip(a * x + b, 0.0, 1.0);                                                             \
    case HARD_SIGMOID: return clip(a * x + b, 0.0, 1.0);                                                               \
    case SWISH: return x * sigmoid(x);                                                                                 \
    case GELU: return gelu(x);                                                                                         \
    case GELU_TANH: return x * sigmoid(1.595769122 * (x + 0.044715 * x * x * x));                                      \
    case TANH: return hyperbolic_tangent(x);

#define ALL_CASES(a, b)                                                                                                \
    ACTIVATION_CASES(a, b)                                                                                             \
    case ERF: return erf(x);                                                                                           \
    case ELU: return if_below(x, 0.0, a * expm1(b * x), x);                                                            \
    case SELU: return b * if_below(x, 0.0, a * expm1(x), x);                                                           \
    case SOFTPLUS: return softplus(x);                                                                                 \
    case SHRINK: return if_below(x, -b, x + a, if_above(x, b, x - a, vec4(0)));                                        \
    case THRESHOLD: return if_above(x, a, vec4(1), vec4(0));                                                           \
    case POWER: return power(x, vec4(a));                                                                              \
    case ABS: return abs(x);                                                                                           \
    case FLOOR: return floor(x);                                                                                       \
    case CEIL: return ceil(x);                                                                                         \
    case ROUND: return roundEven(x);                                                                                   \
    case TRUNC: return trunc(x);                                                                                       \
    case SIGN: return sign(x);                                                                                         \
    case SQUARE: return x * x;                                                                                         \
    case SQRT: return root(x);                                                                                         \
    case RSQRT: return 1.0 / root(x);                                                                                  \
    case RECIPROCAL: return 1.0 / x;                                                                                   \
    case EXP: return exp(x);                                                                                           \
    case EXPM1: return expm1(x);                                                                                       \
    case LOG: return logarithm(x);                                                                                     \
    case LOG1P: return log1p(x);                                                                                       \
    case SIN: return sine(x, 0);                                                                                       \
    case COS: return sine(x, 1);                                                                                       \
    case TAN: return sine(x, 0) / sine(x, 1);                                                                          \
    case ASIN: return arctangent(x, root((1.0 - x) * (1.0 + x)));                                                      \
    case ACOS: return arctangent(root((1.0 - x) * (1.0 + x)), x);                                                      \
    case ATAN: return arctangent(x, vec4(1));                                                                          \
    case SINH: return hyperbolic_sine(x);                                                                              \
    case COSH: return exp(x - LN2) + exp(-x - LN2);                                                                    \
    case ASINH: return area_sine(x);                                                                                   \
    case ACOSH: return area_cosine(x);                                                                                 \
    case ATANH: return 0.5 * (log1p(x) - log1p(-x));

// Declares `vec4 name(vec4)`, which the host chooses. It takes three ids.
#define FUNCTION(id, name, CASES)                                                                                      \
    CHOICE(id, JOIN(name, KIND));                                                                                      \
    FLOAT_PARAMETER(id + 1, JOIN(name, a));                                                                            \
    FLOAT_PARAMETER(id + 2, JOIN(name, b));                                                                            \
    vec4 name(vec4 x) {                                                                                                \
        switch (JOIN(name, KIND)) { CASES(JOIN(name, a), JOIN(name, b)) }                                              \
        return x;                                                                                                      \
    }
