// The variant for software adapters, where a workgroup is one SIMD vector and a barrier is a coroutine switch.
// The threads sit side by side and share their rows of A. A load costs as much as hundreds of multiplications there, so
// where subgroups exist, each thread loads other rows and they pass them round.

{% set down, across = tile.blocks %}
{% macro block(operand, x) -%}
mat4x4({% for j in range(4) %}fetch_{{ operand.name }}(tile.outer, {{ x }} + {{ j if operand.along_k else 0 }}u, k + {{ 0 if operand.along_k else j }}u), {% endfor %})
{%- endmacro %}

@compute @workgroup_size({{ tile.threads[1] }})
fn main(thread: Thread{{ ", @builtin(subgroup_invocation_id) lane: u32" if tile.sharers > 1 else "" }}) {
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
{% if tile.sharers == 1 %}
        let a{{ i }} = {{ block(a, "tile.row + " ~ i * 4 ~ "u") }};
{% else %}
{% if i % tile.sharers == 0 %}
        let own{{ i }} = {{ block(a, "tile.row + lane * 4u + " ~ i * 4 ~ "u") }};
{% endif %}
        let a{{ i }} = mat4x4({% for j in range(4) %}subgroupShuffle(own{{ i - i % tile.sharers }}[{{ j }}], {{ i % tile.sharers }}u), {% endfor %});
{% endif %}
{% for j in range(across) %}
        sum{{ i }}_{{ j }} = accumulate(sum{{ i }}_{{ j }}, a{{ i }}, b{{ j }});
{% endfor %}
{% endfor %}
    }

    // One copy of the epilogue, in loops that pick its sums with `select`. With an array of the sums, LLVM
    // takes many times as long to compile it.
    for (var block = 0u; block < (min(TILE_ROWS, {{ a.extent }} - tile.row) + 3u) / 4u * {{ across }}u; block++) {
{% for row in range(4) %}
        let row{{ row }}_0 = sum0_0[{{ row }}];
{% for n in range(1, down * across) %}
        let row{{ row }}_{{ n }} = select(row{{ row }}_{{ n - 1 }}, sum{{ n // across }}_{{ n % across }}[{{ row }}], block == {{ n }}u);
{% endfor %}
{% endfor %}
{% set last = down * across - 1 %}
        for (var row = 0u; row < 4u; row++) {
            let odd = row % 2u == 1u;
            let sums = select(select(row0_{{ last }}, row1_{{ last }}, odd), select(row2_{{ last }}, row3_{{ last }}, odd), row >= 2u);
            finish(tile.outer, tile.part, tile.row + block / {{ across }}u * 4u + row, column + block % {{ across }}u * 4u, sums);
        }
    }
}
