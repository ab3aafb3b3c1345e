// Matrix products with fused loaders and epilogues: what the variants share.
//
// Everything moves in 4x4 blocks. An operand is fetched as vectors along whichever of its axes is contiguous, and a
// block is turned in registers if need be, so a transposed operand costs no memory traffic.

{% for operand in [a, b] %}
{% set name, free = operand.name, operand.free %}
fn load_{{ name }}(outer: u32, {{ free }}: u32, along: u32) -> {{ "vec4<f32>" if operand.vector else "f32" }} {
    {{ operand.code }}
    return {{ operand.value }};
}

// Four elements from (x, k) on, along the contiguous axis. Past the edge of the result they are junk that is never
// stored. Past the end of the sum they are zero in both operands, since zero times a stray NaN would be NaN.
fn fetch_{{ name }}(outer: u32, x: u32, k: u32) -> vec4<f32> {
{% if operand.vector %}
    let last_x = {{ operand.extent }} - {{ 1 if operand.along_k else 4 }}u;
    let last_k = {{ along }} - {{ 4 if operand.along_k else 1 }}u;
{% if ragged %}
    return select(vec4<f32>(), load_{{ name }}(outer, min(x, last_x), min(k, last_k)), k <= last_k);
{% else %}
    return load_{{ name }}(outer, min(x, last_x), k);
{% endif %}
{% else %}
    let xs = min(x + {{ "vec4<u32>()" if operand.along_k else "vec4(0u, 1u, 2u, 3u)" }}, vec4({{ operand.extent }} - 1u));
    let ks = k + {{ "vec4(0u, 1u, 2u, 3u)" if operand.along_k else "vec4<u32>()" }};
    let inside = min(ks, vec4({{ along }} - 1u));
    let values = vec4(
{% for lane in range(4) %}
        load_{{ name }}(outer, xs[{{ lane }}], inside[{{ lane }}]),
{% endfor %}
    );
    return select(vec4<f32>(), values, ks == inside);
{% endif %}
}
{% endfor %}

// `sum[i]` is row i of a block of the result.
fn accumulate(sum: mat4x4<f32>, a_fetched: mat4x4<f32>, b_fetched: mat4x4<f32>) -> mat4x4<f32> {
    let a = {{ "a_fetched" if a.along_k else "transpose(a_fetched)" }};
    let b = {{ "transpose(b_fetched)" if b.along_k else "b_fetched" }};
    return mat4x4(
{% for i in range(4) %}
        fma(b[3], vec4(a[{{ i }}].w), fma(b[2], vec4(a[{{ i }}].z), fma(b[1], vec4(a[{{ i }}].y), fma(b[0], vec4(a[{{ i }}].x), sum[{{ i }}])))),
{% endfor %}
    );
}

fn epilogue(outer: u32, part: u32, row: u32, column: u32, total: {{ "vec4<f32>" if vector else "f32" }}) {
    {{ epilogue }}
}

fn finish(outer: u32, part: u32, row: u32, column: u32, products: vec4<f32>) {
    if row >= {{ a.extent }} || column >= {{ b.extent }} { return; }
{% if vector %}
    epilogue(outer, part, row, column, products);
{% else %}
    for (var lane = 0u; lane < min(4u, {{ b.extent }} - column); lane++) {
        epilogue(outer, part, row, column + lane, products[lane]);
    }
{% endif %}
}

// The share of the product that one workgroup computes.
struct Tile {
    outer: u32,
    part: u32,
    row: u32,
    column: u32,
    first: u32,
    end: u32,
}

const TILE_ROWS = {{ extents[0] }}u;
const TILE_COLUMNS = {{ extents[1] }}u;

fn locate(group: u32) -> Tile {
    let across = ({{ b.extent }} + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    let down = ({{ a.extent }} + TILE_ROWS - 1u) / TILE_ROWS;
    let matrix = group / (across * down);
    let part = matrix % {{ parts }};
    let first = part * {{ part_length }};
    let end = min(first + {{ part_length }}, {{ along }});
    return Tile(matrix / {{ parts }}, part, group / across % down * TILE_ROWS, group % across * TILE_COLUMNS, first, end);
}

{% include "matmul_" ~ ("cooperative" if cooperative else "shared" if tile.shared else "registers") ~ ".wgsl" %}
