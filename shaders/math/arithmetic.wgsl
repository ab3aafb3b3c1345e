// Scalar primitives, named after the op and the type of its operands. A bool is an i32 that is 0 or 1.
//
// WGSL lets a driver assume that there is no NaN or infinity, so wherever they matter they are found by their bits.

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn nan() -> f32 { return from_bits(0x7fc00000u); }
fn infinity() -> f32 { return from_bits(0x7f800000u); }
fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }
fn sign_bit(x: f32) -> u32 { return bitcast<u32>(x) & 0x80000000u; }
fn with_sign(x: f32, sign: u32) -> f32 { return from_bits(magnitude(x) | sign); }
fn is_nan(x: f32) -> bool { return magnitude(x) > 0x7f800000u; }
fn is_infinite(x: f32) -> bool { return magnitude(x) == 0x7f800000u; }
fn is_finite(x: f32) -> bool { return magnitude(x) < 0x7f800000u; }
fn unordered(a: f32, b: f32) -> bool { return max(magnitude(a), magnitude(b)) > 0x7f800000u; }
// Fast math may fold a choice between floats, one of which is not finite, to the other.
fn select_bits(no: f32, yes: f32, which: bool) -> f32 { return from_bits(select(bitcast<u32>(no), bitcast<u32>(yes), which)); }
fn keep_nan(x: f32, result: f32) -> f32 { return select_bits(result, x, is_nan(x)); }

// Both of these give `bits`. `size` is a parameter from 1 to 2^31 - 1, which the driver cannot know.
//
// In `x * s - peak`, a fused multiply-add would skip the rounding that the peak went through, and a softmax of large
// numbers would overflow.
fn force_rounding(bits: u32, size: u32) -> u32 { return bits ^ (size >> 31u); }

// Mesa 22.3 follows every path from an address back to the parameters, which for a random index takes for ever.
// It stops at a loop.
fn hide_origin(bits: u32, size: u32) -> u32 {
    var result = 0u;
    for (var rest = size; rest > 0u; rest >>= 31u) { result = bits; }
    return result;
}

fn f32_to_i32(x: f32) -> i32 { return i32(x); }
fn f32_to_bool(x: f32) -> i32 { return i32(magnitude(x) != 0u); }
fn i32_to_f32(x: i32) -> f32 { return f32(x); }
fn i32_to_bool(x: i32) -> i32 { return i32(x != 0); }
fn f32_to_f32(x: f32) -> f32 { return x; }
fn i32_to_i32(x: i32) -> i32 { return x; }

{% for T in ["f32", "i32"] %}
fn neg_{{ T }}(x: {{ T }}) -> {{ T }} { return -x; }
fn abs_{{ T }}(x: {{ T }}) -> {{ T }} { return abs(x); }
fn add_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a + b; }
fn sub_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a - b; }
fn mul_{{ T }}(a: {{ T }}, b: {{ T }}) -> {{ T }} { return a * b; }
fn addproduct_{{ T }}(a: {{ T }}, b: {{ T }}, c: {{ T }}) -> {{ T }} { return a + b * c; }
fn select_{{ T }}(pick: i32, yes: {{ T }}, no: {{ T }}) -> {{ T }} { return select(no, yes, pick != 0); }
fn sign_{{ T }}(x: {{ T }}) -> {{ T }} { return {{ T }}(lt_{{ T }}({{ T }}(), x) - lt_{{ T }}(x, {{ T }}())); }
fn ne_{{ T }}(a: {{ T }}, b: {{ T }}) -> i32 { return 1 - eq_{{ T }}(a, b); }
{% endfor %}

{% for name, operator in [("eq", "=="), ("lt", "<"), ("le", "<=")] %}
fn {{ name }}_f32(a: f32, b: f32) -> i32 { return i32((a {{ operator }} b) & !unordered(a, b)); }
fn {{ name }}_i32(a: i32, b: i32) -> i32 { return i32(a {{ operator }} b); }
{% endfor %}

{% for name, builtin in [("maximum", "max"), ("minimum", "min")] %}
fn {{ name }}_f32(a: f32, b: f32) -> f32 { return select_bits({{ builtin }}(a, b), nan(), unordered(a, b)); }
fn {{ name }}_i32(a: i32, b: i32) -> i32 { return {{ builtin }}(a, b); }
{% endfor %}

// Drivers fold `x - x` to zero, which is wrong for NaN and infinity.
fn minus_itself_f32(x: f32) -> f32 { return select_bits(nan(), 0.0, is_finite(x)); }

fn isnan_f32(x: f32) -> i32 { return i32(is_nan(x)); }
fn floor_f32(x: f32) -> f32 { return floor(x); }
fn ceil_f32(x: f32) -> f32 { return ceil(x); }
fn round_f32(x: f32) -> f32 { return round(x); }
fn div_f32(a: f32, b: f32) -> f32 { return a / b; }
fn sqrt_f32(x: f32) -> f32 { return select_bits(sqrt(x), nan(), x < 0.0); }
fn rsqrt_f32(x: f32) -> f32 { return select_bits(inverseSqrt(x), nan(), x < 0.0); }
