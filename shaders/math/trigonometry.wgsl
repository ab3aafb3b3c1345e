// The built-in `sin` and `cos` promise only 11 bits, and only between -pi and pi.

const HALF_PI = 1.57079633;

fn high_product(a: u32, b: u32) -> u32 {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let first = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}

// Word `index - 2` of the binary digits of 1 / (2 pi). An array would take lavapipe many times as long to compile.
fn turn_word(index: u32) -> u32 {
    return 0u
{% for word in ["28be60db", "9391054a", "7f09d5f4", "7d4d3770", "36d8a566", "4f10e410", "7f9458ea"] %}
        | select(0u, 0x{{ word }}u, index == {{ loop.index + 1 }}u)
{% endfor %}
    ;
}

// 32 of those digits, from the one `start - 63` places after the point.
fn turn_digits(start: u32) -> u32 {
    let shift = start % 32u;
    return (turn_word(start / 32u) << shift) | (turn_word(start / 32u + 1u) >> 1u >> (31u - shift));
}

// sin(|x| + quarters * pi / 2). The whole turns are removed in integers, so that any x keeps its precision.
fn shifted_sine(x: f32, quarters: u32) -> f32 {
    let mantissa = (magnitude(x) & 0x7fffffu) | 0x800000u;
    let start = max(magnitude(x) >> 23u, 126u) - 86u;
    let middle = turn_digits(start + 32u);
    let carried = high_product(mantissa, turn_digits(start + 64u));
    let low = mantissa * middle + carried;
    let high = mantissa * turn_digits(start) + high_product(mantissa, middle) + u32(low < carried);
    let nearest = (high + 0x20000000u) >> 30u;
    let rest = bitcast<i32>(((high - (nearest << 30u)) << 2u) | (low >> 30u));
    let reduced = (f32(rest) + f32(low << 2u) * 0x1p-32f) * (HALF_PI * 0x1p-32f);

    let small = abs(x) < 0.75;
    let r = select(reduced, abs(x), small);
    let quadrant = select(nearest, 0u, small) + quarters;
    let z = r * r;
    let sine = r - r * z * (1.0 / 6.0 - z * (1.0 / 120.0 - z * (1.0 / 5040.0 - z / 362880.0)));
    let cosine = 1.0 - z * (0.5 - z * (1.0 / 24.0 - z * (1.0 / 720.0 - z / 40320.0)));
    let value = select(sine, cosine, (quadrant & 1u) != 0u);
    return select_bits(nan(), select_bits(value, -value, (quadrant & 2u) != 0u), is_finite(x));
}

fn sin_f32(x: f32) -> f32 { return from_bits(bitcast<u32>(shifted_sine(x, 0u)) ^ sign_bit(x)); }
fn cos_f32(x: f32) -> f32 { return shifted_sine(x, 1u); }

fn atan2_f32(y: f32, x: f32) -> f32 {
    let steep = magnitude(y) > magnitude(x);
    let far = abs(select(x, y, steep));
    let near = abs(select(y, x, steep));
    let slope = select(select(near / far, 1.0, is_infinite(near)), 0.0, magnitude(far) == 0u);
    // Halving the angle twice leaves an argument under 0.2, where the series is short.
    let halved = slope / (1.0 + sqrt(1.0 + slope * slope));
    let t = halved / (1.0 + sqrt(1.0 + halved * halved));
    let z = t * t;
    let flat = 4.0 * t * (1.0 - z * (1.0 / 3.0 - z * (0.2 - z * (1.0 / 7.0 - z / 9.0))));
    let angle = select(flat, HALF_PI - flat, steep);
    let turned = select(angle, 2.0 * HALF_PI - angle, sign_bit(x) != 0u);
    return select_bits(with_sign(turned, sign_bit(y)), nan(), unordered(x, y));
}
