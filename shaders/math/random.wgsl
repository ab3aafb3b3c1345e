// Counter-based random numbers: Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011).
// It needs only 32-bit adds, rotations and xors, and an element's number depends on its index, not on the launch.

fn mix_round(x: vec2<u32>, turn: u32) -> vec2<u32> {
    let sum = x.x + x.y;
    return vec2(sum, ((x.y << turn) | (x.y >> (32u - turn))) ^ sum);
}

fn threefry(counter: i32, low: i32, high: i32) -> vec2<u32> {
    let key = bitcast<vec3<u32>>(vec3(low, high, low ^ high ^ 0x1bd11bda));
    var x = vec2(bitcast<u32>(counter), 0u) + key.xy;
{% for group in range(1, 6) %}
{% for turn in ([13, 15, 26, 6] if group is odd else [17, 29, 16, 24]) %}
    x = mix_round(x, {{ turn }}u);
{% endfor %}
    x += vec2(key[{{ group % 3 }}], key[{{ (group + 1) % 3 }}] + {{ group }}u);
{% endfor %}
    return x;
}

fn unit_interval(bits: u32) -> f32 { return f32(bits >> 8u) * 0x1p-24f; }

fn randombits_i32(counter: i32, low: i32, high: i32) -> i32 { return i32(threefry(counter, low, high).x >> 1u); }
fn uniform_i32(counter: i32, low: i32, high: i32) -> f32 { return unit_interval(threefry(counter, low, high).x); }

// Box-Muller. The angle stays between -pi and pi, where the built-in cosine is good enough for noise.
fn normal_i32(counter: i32, low: i32, high: i32) -> f32 {
    let bits = threefry(counter, low, high);
    return sqrt(-2.0 * log_f32(1.0 - unit_interval(bits.x))) * cos(6.2831853 * (unit_interval(bits.y) - 0.5));
}
