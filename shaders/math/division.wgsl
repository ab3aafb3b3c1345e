// Quotients that round down, and their remainders.

// Division by 0 and `MIN / -1` are undefined in unchecked shaders. The recorder reports a zero divisor.
fn floordivide_i32(a: i32, b: i32) -> i32 {
    let divisor = select(b, 1, (b == 0) | (b == -1));
    let quotient = a / divisor;
    let rounds_up = (quotient * divisor != a) & ((a ^ divisor) < 0);
    return select(quotient - i32(rounds_up), -a, b == -1);
}

fn remainder_i32(a: i32, b: i32) -> i32 { return a - floordivide_i32(a, b) * b; }

// C's `fmod`, by long division of the mantissas. WGSL's `%` rounds the quotient, and so may be off by a whole divisor.
fn truncated_remainder(a: f32, b: f32) -> f32 {
    if !is_finite(a) | is_nan(b) | (magnitude(b) < 0x00800000u) { return nan(); }
    if magnitude(a) < magnitude(b) { return a; }
    let divisor = (magnitude(b) & 0x7fffffu) | 0x800000u;
    var rest = ((magnitude(a) & 0x7fffffu) | 0x800000u) % divisor;
    let shift = i32(magnitude(a) >> 23u) - i32(magnitude(b) >> 23u);
    // Unrolled, since a loop here would count against lavapipe's limit in every turn of the loops around it.
{% for done in range(0, 256, 8) %}
    if shift > {{ done }} { rest = (rest << u32(min(shift - {{ done }}, 8))) % divisor; }
{% endfor %}
    return with_sign(f32(rest) * 0x1p-23f * from_bits(magnitude(b) & 0x7f800000u), sign_bit(a));
}

fn wraps(rest: f32, b: f32) -> bool { return (magnitude(rest) != 0u) & (sign_bit(rest) != sign_bit(b)); }

fn remainder_f32(a: f32, b: f32) -> f32 {
    let rest = truncated_remainder(a, b);
    return select(rest, rest + b, wraps(rest, b));
}

fn floordivide_f32(a: f32, b: f32) -> f32 {
    let rest = truncated_remainder(a, b);
    return select(round((a - rest) / b) - f32(wraps(rest, b)), a / b, magnitude(b) < 0x00800000u);
}
