// The variant for software adapters, where a workgroup is one SIMD vector and a barrier is a coroutine switch.
// The threads sit side by side and share their rows of A, whose addresses then depend on the workgroup alone.

{% set down, across = tile.blocks %}
{% macro block(operand, x) -%}
mat4x4({% for j in range(4) %}fetch_{{ operand.name }}(tile.outer, {{ x }} + {{ j if operand.along_k else 0 }}u, k + {{ 0 if operand.along_k else j }}u), {% endfor %})
{%- endmacro %}

@compute @workgroup_size({{ tile.threads[1] }})
fn main(thread: Thread) {
    let tile = locate(unfold(thread.group, thread.grid));
    if tile.outer >= {{ outer }} { return; }
    let column = tile.column + thread.index * {{ across * 4 }}u;

{% for i in range(down) %}{% for j in range(across) %}
    var sum{{ i }}_{{ j }} = mat4x4<f32>();
{% endfor %}{% endfor %}
    for (var k = tile.first; k < tile.end; k += 4u) {
{% for j in range(across) %}
        let b{{ j }} = {{ block(b, "column + " ~ j * 4 ~ "u") }};
{% endfor %}
{% for i in range(down) %}
        let a{{ i }} = {{ block(a, "tile.row + " ~ i * 4 ~ "u") }};
{% for j in range(across) %}
        sum{{ i }}_{{ j }} = accumulate(sum{{ i }}_{{ j }}, a{{ i }}, b{{ j }});
{% endfor %}
{% endfor %}
    }

    // One copy of the epilogue in a loop: LLVM's compile time grows fast with unrolled stores.
    var sums = array(
{% for i in range(down) %}{% for row in range(4) %}
        {% for j in range(across) %}sum{{ i }}_{{ j }}[{{ row }}], {% endfor %}

{% endfor %}{% endfor %}
    );
    for (var i = 0u; i < min(TILE_ROWS, {{ a.extent }} - tile.row) * {{ across }}u; i++) {
        finish(tile.outer, tile.part, tile.row + i / {{ across }}u, column + i % {{ across }}u * 4u, sums[i]);
    }
}
