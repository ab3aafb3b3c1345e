// What every kernel has: its parameters, its buffers and the scalar functions.
// Shaders run without bounds checks, so each family guards its own edges.

{% if uses_f16 %}
enable f16;
{% endif %}
{% if cooperative %}
enable wgpu_cooperative_matrix;
// naga takes a loop's counter for something that may differ between threads.
diagnostic(off, derivative_uniformity);
{% endif %}

struct Parameters {
{% for word in range(words) %}
    w{{ word }}: u32,
{% endfor %}
}
{% if immediate %}
var<immediate> p: Parameters;
{% else %}
@group(0) @binding({{ bindings }}) var<uniform> p: Parameters;
{% endif %}

{% if guarded %}
// For tests: any access outside a tensor's own elements is reported.
@group(0) @binding({{ bindings - 1 }}) var<storage, read_write> alarm: vec4<u32>;
fn guard(i: u32, items: u32) {
    if i >= items { alarm = vec4(p.w{{ words - 1 }} + 1u, i, items, 0u); }
}
{% endif %}

// An array that is larger than a binding is bound as several pages.
{% for array in arrays %}
{% set name = "a" ~ loop.index0 %}
{% set item = "vec4<" ~ array.scalar ~ ">" if array.vector else array.scalar %}
{% set stored = item | replace("f32", "f16") if array.half else item %}
{% set page = array.page_items ~ "u" %}
{% set guard = "guard(i, p.w" ~ (words - 1 - loop.revindex) ~ ");" if guarded else "" %}
{% for n in range(array.pages) %}
@group(0) @binding({{ array.binding + n }})
var<storage, {{ "read_write" if array.writable else "read" }}> {{ name }}_{{ n }}: array<{{ stored }}>;
{% endfor %}
fn read_{{ name }}(i: u32) -> {{ item }} { {{- guard }}
{% for n in range(array.pages - 1, 0, -1) %}
    if i >= {{ n }}u * {{ page }} { return {{ item }}({{ name }}_{{ n }}[i % {{ page }}]); }
{% endfor %}
    return {{ item }}({{ name }}_0[i]);
}
fn read_{{ name }}_if(i: u32, inside: bool) -> {{ item }} {
    return select({{ item }}(), read_{{ name }}(select(0u, i, inside)), inside);
}
{% if array.writable %}
fn write_{{ name }}(i: u32, value: {{ item }}) { {{- guard }}
{% for n in range(array.pages - 1, 0, -1) %}
    if i >= {{ n }}u * {{ page }} { {{ name }}_{{ n }}[i % {{ page }}] = {{ stored }}(value); return; }
{% endfor %}
    {{ name }}_0[i] = {{ stored }}(value);
}
{% endif %}
{% endfor %}

struct Thread {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
}

// An axis of a grid ends at 65535, so long grids are folded and may hold spare workgroups.
// A kernel that would run long is cut into several dispatches.
fn unfold(group: vec3<u32>, grid: vec3<u32>) -> u32 {
    return group.y * grid.x + group.x{{ " + " ~ first_group if first_group is defined else "" }};
}

{% for library in libraries %}
{% include library %}
{% endfor %}

{% include family %}
