// Exponentials and logarithms. The built-ins promise only absolute error near their zeros, and nothing at the ends of
// their ranges; these keep relative error and give PyTorch's special values.

fn exp_f32(x: f32) -> f32 {
    // Some drivers clamp the exponent at 127, so the top of the range is reached with one more factor.
    let high = x > 80.0;
    let power = exp(x - select(0.0, 16.0, high)) * select(1.0, 8886110.5, high);
    return keep_nan(x, select_bits(select_bits(power, 0.0, x < -87.34), infinity(), x > 88.722835));
}

fn expm1_f32(x: f32) -> f32 {
    let tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x * (1.0 / 40320.0))));
    let series = x + x * x * (0.5 + x * (1.0 / 6.0 + x * tail));
    return select(exp_f32(x) - 1.0, series, abs(x) < 0.5);
}

// log(1 + x) for x from sqrt(1/2) - 1 to sqrt(2) - 1, as 2 atanh(x / (2 + x)).
fn log1p_series(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let z = s * s;
    return 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (0.2 + z * (1.0 / 7.0 + z * (1.0 / 9.0)))));
}

// The logarithm to the base in which 2 and e have the given logarithms.
fn logarithm(x: f32, of_two: f32, of_e: f32) -> f32 {
    let root_half = 0x3f3504f3u;
    let shifted = magnitude(x) - root_half;
    let mantissa = from_bits((shifted & 0x7fffffu) + root_half);
    let ordinary = f32(bitcast<i32>(shifted) >> 23u) * of_two + log1p_series(mantissa - 1.0) * of_e;
    let signed = select_bits(select_bits(x, ordinary, is_finite(x)), nan(), sign_bit(x) != 0u);
    return select(signed, from_bits(0xff800000u), magnitude(x) < 0x00800000u);
}

fn log_f32(x: f32) -> f32 { return logarithm(x, 0.69314718, 1.0); }
fn log2_f32(x: f32) -> f32 { return logarithm(x, 1.0, 1.44269504); }

fn log1p_f32(x: f32) -> f32 {
    return select(log_f32(1.0 + x), log1p_series(x), (x > -0.29) & (x < 0.41));
}

fn tanh_f32(x: f32) -> f32 {
    let grown = expm1_f32(2.0 * min(abs(x), 10.0));
    return keep_nan(x, with_sign(select(grown / (grown + 2.0), 1.0, abs(x) >= 10.0), sign_bit(x)));
}

fn sigmoid_f32(x: f32) -> f32 {
    let small = exp_f32(-abs(x));
    return keep_nan(x, select(1.0, small, x < 0.0) / (1.0 + small));
}

// Near zero the Maclaurin series; elsewhere formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
fn erf_f32(x: f32) -> f32 {
    let z = x * x;
    let series = 1.1283792 * x * (1.0 - z * (1.0 / 3.0 - z * (0.1 - z * (1.0 / 42.0 - z * (1.0 / 216.0 - z / 1320.0)))));
    let t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 10.0));
    let weight = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return keep_nan(x, select(with_sign(1.0 - weight * exp_f32(-z), sign_bit(x)), series, abs(x) < 0.5));
}

fn pow_f32(base: f32, power: f32) -> f32 {
    let whole = floor(power) == power;
    let odd = whole & (floor(power * 0.5) != power * 0.5);
    let size = select(exp_f32(power * log_f32(abs(base))), 1.0, magnitude(base) == 0x3f800000u);
    let signed = with_sign(size, select(0u, sign_bit(base), odd));
    let undefined = unordered(base, power) | ((base < 0.0) & is_finite(base) & !whole);
    let one = (magnitude(power) == 0u) | (bitcast<u32>(base) == 0x3f800000u);
    return select_bits(select_bits(signed, nan(), undefined), 1.0, one);
}
