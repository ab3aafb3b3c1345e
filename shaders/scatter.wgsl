// Scatters with no atomics. Each destination element has one owning thread, which applies its sources in order, so
// repeated indices give the same bits on every run. The parts of a line share out its index values.

{% include "line_parts.wgsl" %}

fn walk(outer: u32, part: u32) {
    {{ before }}
    for (var along = {{ first }}; along < {{ end }}; along++) {
        {{ index_code }}
        let slot = u32(clamp({{ index }}, 0, i32({{ bound }}) - 1));
        // The number of parts is a power of two.
        if (slot & ({{ parts }} - 1u)) == part {
            {{ source_code }}
            let at = {{ address }} + slot * {{ stride }};
{% if add %}
            write_{{ array }}(at, read_{{ array }}(at) + {{ source }});
{% else %}
            write_{{ array }}(at, {{ source }});
{% endif %}
        }
    }
}
