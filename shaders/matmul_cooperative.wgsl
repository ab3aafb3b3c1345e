// The variant for f16 operands on cooperative matrices, which sums in f32. A workgroup stages a slab of each operand as
// it lies in memory, and each of its subgroups holds a grid of fragments of the result.
//
// Fragments have no elements that code can reach, so the epilogue gets them through workgroup memory, a strip at a time.
// Each has a variable of its own, and each index a `let`: naga can translate neither an array of them nor an expression.

{% set F = tile.fragments.size %}
{% set down, across = tile.blocks %}
{% set pack = 4 if tile.fragments.vectors else 1 %}
const THREADS = {{ threads }}u;
const DEPTH = {{ tile.depth }}u;
const SUBGROUPS = {{ tile.threads[0] * tile.threads[1] }}u;
const STRIP_WIDTH = {{ across * F }}u;
const STRIP = {{ F }}u * STRIP_WIDTH;

var<workgroup> strips: array<f32, SUBGROUPS * STRIP>;

{% for operand in [a, b] %}
{% set name, width = operand.name, tile.threads[loop.index0] * tile.blocks[loop.index0] * F %}
{% set lines, length = (width, tile.depth) if operand.along_k else (tile.depth, width) %}
// Eight spare halves spread the lines over the banks.
const PITCH_{{ name }} = {{ (length + 8) // pack }}u;
var<workgroup> slab_{{ name }}: array<{{ "vec4<f16>" if pack == 4 else "f16" }}, {{ lines }}u * PITCH_{{ name }}>;

// The nth vector of the slab at `k`.
fn next_{{ name }}(tile: Tile, k: u32, n: u32) -> vec4<f16> {
    let line = n / {{ length // 4 }}u;
    let start = n % {{ length // 4 }}u * 4u;
    return vec4<f16>(fetch_{{ name }}(tile.outer, tile.{{ operand.free }} + {{ "line, k + start" if operand.along_k else "start, k + line" }}));
}

fn stage_{{ name }}(n: u32, halves: vec4<f16>) {
    let at = n / {{ length // 4 }}u * PITCH_{{ name }} + n % {{ length // 4 }}u * {{ 4 // pack }}u;
{% for lane in range(4 // pack) %}
    slab_{{ name }}[at + {{ lane }}u] = halves{{ "" if pack == 4 else "[" ~ lane ~ "]" }};
{% endfor %}
}

fn corner_{{ name }}(x: u32, k: u32) -> u32 {
    return {{ "x" if operand.along_k else "k" }} * PITCH_{{ name }} + {{ "k" if operand.along_k else "x" }} / {{ pack }}u;
}
{% endfor %}

{% set shares = [
    (a.name, tile.threads[0] * down * F * tile.depth // 4 // threads),
    (b.name, tile.threads[1] * across * F * tile.depth // 4 // threads),
] %}

@compute @workgroup_size(THREADS)
fn main(thread: Thread, @builtin(subgroup_id) subgroup_id: u32) {
    let tile = locate(unfold(thread.group, thread.grid));
    if tile.outer >= {{ outer }} { return; }
    // Where subgroups may be smaller than planned, the spare ones repeat the work of others.
    let subgroup = subgroup_id % SUBGROUPS;
    let top = subgroup / {{ tile.threads[1] }}u * {{ down * F }}u;
    let left = subgroup % {{ tile.threads[1] }}u * STRIP_WIDTH;

{% for name, count in shares %}{% for n in range(count) %}
    var held_{{ name }}{{ n }} = next_{{ name }}(tile, tile.first, thread.index + {{ n }}u * THREADS);
{% endfor %}{% endfor %}
{% for i in range(down) %}{% for j in range(across) %}
    var sum{{ i }}_{{ j }} = coop_mat{{ F }}x{{ F }}<f32, C>();
{% endfor %}{% endfor %}

    for (var k = tile.first; k < tile.end; k += DEPTH) {
{% for name, count in shares %}{% for n in range(count) %}
        stage_{{ name }}(thread.index + {{ n }}u * THREADS, held_{{ name }}{{ n }});
{% endfor %}{% endfor %}
        workgroupBarrier();
        if k + DEPTH < tile.end {
{% for name, count in shares %}{% for n in range(count) %}
            held_{{ name }}{{ n }} = next_{{ name }}(tile, k + DEPTH, thread.index + {{ n }}u * THREADS);
{% endfor %}{% endfor %}
        }
{% for step in range(0, tile.depth, F) %}
        {
{% for i in range(down) %}
            let at_a{{ i }} = corner_a(top + {{ i * F }}u, {{ step }}u);
            let a{{ i }} = coopLoad{{ "T" if a.along_k else "" }}<coop_mat{{ F }}x{{ F }}<f16, A>>(&slab_a[at_a{{ i }}], PITCH_a);
{% endfor %}
{% for j in range(across) %}
            let at_b{{ j }} = corner_b(left + {{ j * F }}u, {{ step }}u);
            let b{{ j }} = coopLoad{{ "" if b.along_k else "T" }}<coop_mat{{ F }}x{{ F }}<f16, B>>(&slab_b[at_b{{ j }}], PITCH_b);
{% for i in range(down) %}
            sum{{ i }}_{{ j }} = coopMultiplyAdd(a{{ i }}, b{{ j }}, sum{{ i }}_{{ j }});
{% endfor %}
{% endfor %}
        }
{% endfor %}
        workgroupBarrier();
    }

    let pitch = STRIP_WIDTH;
{% for j in range(across) %}
    let place{{ j }} = subgroup * STRIP + {{ j * F }}u;
{% endfor %}
{% for i in range(down) %}
{% for j in range(across) %}
    let done{{ i }}_{{ j }} = sum{{ i }}_{{ j }};
    coopStoreT(done{{ i }}_{{ j }}, &strips[place{{ j }}], pitch);
{% endfor %}
    workgroupBarrier();
    for (var n = thread.index * 4u; n < SUBGROUPS * STRIP; n += THREADS * 4u) {
        let owner = n / STRIP;
        let row = owner / {{ tile.threads[1] }}u * {{ down * F }}u + {{ i * F }}u + n % STRIP / STRIP_WIDTH;
        let column = owner % {{ tile.threads[1] }}u * STRIP_WIDTH + n % STRIP_WIDTH;
        let sums = vec4(strips[n], strips[n + 1u], strips[n + 2u], strips[n + 3u]);
        finish(tile.outer, tile.part, tile.row + row, tile.column + column, sums);
    }
    workgroupBarrier();
{% endfor %}
}
