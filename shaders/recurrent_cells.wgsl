// The cells of recurrent.wgsl, and their gradients.
//
//        slots forward          slots backward
// Elman  h                      gate
// GRU    h, r, z, n, hidden n   r, z, hidden n, carry to h, and r, z, n for the tokens
// LSTM   h, c, i, f, g, o       i, f, g, o, carry to c
//
// In the rows of step 0, the gradient's first slot is that of h0 and its carry that of c0.

{% for name, scalar in [("sigmoid4", "sigmoid_f32(x[{}])"), ("tanh4", "tanh_f32(x[{}])"), ("relu4", "maximum_f32(x[{}], 0.0)")] %}
fn {{ name }}(x: vec4<f32>) -> vec4<f32> {
    return vec4({% for lane in range(4) %}{{ scalar | replace("{}", lane | string) }}, {% endfor %});
}
{% endfor %}

{% if not backward %}
fn finish(row: u32, earlier: u32, column: u32, hidden: array<vec4<f32>, {{ gates }}>) {
    if {{ step }} == 0u {
        store(row, 0u, column, read_a{{ operands[3] }}(row * {{ units }} + column));
{% if cell == "lstm" %}
        store(row, 1u, column, read_a{{ operands[4] }}(row * {{ units }} + column));
{% endif %}
        return;
    }
{% for gate in range(gates) %}
    let x{{ gate }} = read_a{{ operands[2] }}(((row - {{ batch }}) * {{ gates }}u + {{ gate }}u) * {{ units }} + column);
{% endfor %}
{% if cell == "lstm" %}
    let i = sigmoid4(x0 + hidden[0]);
    let f = sigmoid4(x1 + hidden[1]);
    let g = tanh4(x2 + hidden[2]);
    let o = sigmoid4(x3 + hidden[3]);
    let c = f * stored(earlier, 1u, column) + i * g;
    let slots = array(o * tanh4(c), c, i, f, g, o);
{% elif cell == "gru" %}
    let r = sigmoid4(x0 + hidden[0]);
    let z = sigmoid4(x1 + hidden[1]);
    let hidden_n = hidden[2] + read_a{{ operands[4] }}(column);
    let n = tanh4(x2 + r * hidden_n);
    let slots = array(n + z * (stored(earlier, 0u, column) - n), r, z, n, hidden_n);
{% else %}
    let slots = array({{ cell }}4(x0 + hidden[0]));
{% endif %}
{% else %}
fn kept(row: u32, slot: u32, column: u32) -> vec4<f32> {
    return read_a{{ operands[2] }}(slot * {{ plane }} + row * {{ units }} + column);
}

fn finish(row: u32, earlier: u32, later: u32, goes_on: bool, column: u32, product: vec4<f32>) {
    var dh = read_a{{ operands[3] }}(row * {{ units }} + column) + select(vec4<f32>(), product, goes_on);
{% if cell == "lstm" %}
    var dc = read_a{{ operands[4] }}(row * {{ units }} + column);
    if goes_on { dc += stored(later, 4u, column); }
{% elif cell == "gru" %}
    if goes_on { dh += stored(later, 3u, column); }
{% endif %}
    if {{ step }} == 0u {
        store(row, 0u, column, dh);
{% if cell == "lstm" %}
        store(row, 4u, column, dc);
{% endif %}
        return;
    }
{% if cell == "lstm" %}
    let squashed = tanh4(kept(row, 1u, column));
    let i = kept(row, 2u, column);
    let f = kept(row, 3u, column);
    let g = kept(row, 4u, column);
    let o = kept(row, 5u, column);
    dc += dh * o * (1.0 - squashed * squashed);
    let df = dc * kept(earlier, 1u, column) * f * (1.0 - f);
    let slots = array(dc * g * i * (1.0 - i), df, dc * i * (1.0 - g * g), dh * squashed * o * (1.0 - o), dc * f);
{% elif cell == "gru" %}
    let r = kept(row, 1u, column);
    let z = kept(row, 2u, column);
    let n = kept(row, 3u, column);
    let dn = dh * (1.0 - z) * (1.0 - n * n);
    let dr = dn * kept(row, 4u, column) * r * (1.0 - r);
    let dz = dh * (kept(earlier, 0u, column) - n) * z * (1.0 - z);
    let slots = array(dr, dz, dn * r, dh * z, dr, dz, dn);
{% elif cell == "tanh" %}
    let h = kept(row, 0u, column);
    let slots = array(dh * (1.0 - h * h));
{% else %}
    let slots = array(select(dh, vec4<f32>(), kept(row, 0u, column) <= vec4<f32>()));
{% endif %}
{% endif %}
{% for slot in range(slots) %}
    store(row, {{ slot }}u, column, slots[{{ slot }}]);
{% endfor %}
}
