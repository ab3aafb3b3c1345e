// The variant for GPUs. A workgroup stages a slab of each operand in workgroup memory, and fetches the next slab
// into registers while it multiplies this one.

{% set down, across = tile.blocks %}
{% set threads = tile.threads[0] * tile.threads[1] %}
const THREADS = {{ threads }}u;
const DEPTH = {{ tile.depth }}u;

// A slab holds vector j of block (k / 4, x / 4) at ((k / 4) * 4 + j) * PITCH + x / 4, so neighbouring threads read
// neighbouring vectors. The spare vector in the pitch spreads the writes over the banks.
{% for operand in [a, b] %}
{% set name, width = operand.name, tile.threads[loop.index0] * tile.blocks[loop.index0] %}
const PITCH_{{ name }} = {{ width + 1 }}u;
var<workgroup> slab_{{ name }}: array<vec4<f32>, DEPTH * PITCH_{{ name }}>;

// For the nth vector of a slab in the order of memory: its x, its k and its place in the slab.
fn place_{{ name }}(n: u32) -> vec3<u32> {
{% if operand.along_k %}
    let x = n / (DEPTH / 4u);
    let k = n % (DEPTH / 4u) * 4u;
    return vec3(x, k, (k + x % 4u) * PITCH_{{ name }} + x / 4u);
{% else %}
    let x = n % {{ width }}u * 4u;
    let k = n / {{ width }}u;
    return vec3(x, k, k * PITCH_{{ name }} + x / 4u);
{% endif %}
}

fn block_{{ name }}(k: u32, block: u32) -> mat4x4<f32> {
    return mat4x4({% for j in range(4) %}slab_{{ name }}[(k + {{ j }}u) * PITCH_{{ name }} + block], {% endfor %});
}
{% endfor %}

{% set shares = [
    (a.name, "tile.row", tile.threads[0] * down * tile.depth // threads),
    (b.name, "tile.column", tile.threads[1] * across * tile.depth // threads),
] %}

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let tile = locate(unfold(thread.group, thread.grid));
    if tile.outer >= {{ outer }} { return; }
    let y = thread.index / {{ tile.threads[1] }}u;
    let x = thread.index % {{ tile.threads[1] }}u;

{% for name, origin, count in shares %}{% for n in range(count) %}
    let at_{{ name }}{{ n }} = place_{{ name }}(thread.index + {{ n }}u * THREADS);
    var next_{{ name }}{{ n }} = fetch_{{ name }}(tile.outer, {{ origin }} + at_{{ name }}{{ n }}.x, tile.first + at_{{ name }}{{ n }}.y);
{% endfor %}{% endfor %}
{% for i in range(down) %}{% for j in range(across) %}
    var sum{{ i }}_{{ j }} = mat4x4<f32>();
{% endfor %}{% endfor %}

    for (var k = tile.first; k < tile.end; k += DEPTH) {
{% for name, origin, count in shares %}{% for n in range(count) %}
        slab_{{ name }}[at_{{ name }}{{ n }}.z] = next_{{ name }}{{ n }};
{% endfor %}{% endfor %}
        workgroupBarrier();
        if k + DEPTH < tile.end {
{% for name, origin, count in shares %}{% for n in range(count) %}
            next_{{ name }}{{ n }} = fetch_{{ name }}(tile.outer, {{ origin }} + at_{{ name }}{{ n }}.x, k + DEPTH + at_{{ name }}{{ n }}.y);
{% endfor %}{% endfor %}
        }
{% for step in range(0, tile.depth, 4) %}
        {
{% for i in range(down) %}
            let a{{ i }} = block_a({{ step }}u, y + {{ i * tile.threads[0] }}u);
{% endfor %}
{% for j in range(across) %}
            let b{{ j }} = block_b({{ step }}u, x + {{ j * tile.threads[1] }}u);
{% for i in range(down) %}
            sum{{ i }}_{{ j }} = accumulate(sum{{ i }}_{{ j }}, a{{ i }}, b{{ j }});
{% endfor %}
{% endfor %}
        }
{% endfor %}
        workgroupBarrier();
    }

{% for i in range(down) %}{% for row in range(4) %}{% for j in range(across) %}
    finish(tile.outer, tile.part, tile.row + y * 4u + {{ i * tile.threads[0] * 4 + row }}u, tile.column + x * 4u + {{ j * tile.threads[1] * 4 }}u, sum{{ i }}_{{ j }}[{{ row }}]);
{% endfor %}{% endfor %}{% endfor %}
}
