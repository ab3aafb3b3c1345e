// Pointwise chains, gathers, random numbers and writes to a region.
// With several sections this is the update kernel: each range of workgroups serves another parameter.

{% for section in sections %}
fn section{{ loop.index0 }}(group: u32, thread: u32) {
    {{ section.before }}
    for (var turn = 0u; turn < {{ section.turns }}u; turn++) {
        let outer = ((group * {{ section.turns }}u + turn) * {{ threads }}u + thread) * {{ section.lanes }}u;
        if outer >= {{ section.outer }} { return; }
        {{ section.code }}
    }
}
{% endfor %}

@compute @workgroup_size({{ threads }})
fn main(thread: Thread) {
    var group = unfold(thread.group, thread.grid);
{% for section in sections %}
{% if loop.last %}
    section{{ loop.index0 }}(group, thread.index);
{% else %}
    if group < {{ section.groups }} {
        section{{ loop.index0 }}(group, thread.index);
        return;
    }
    group -= {{ section.groups }};
{% endif %}
{% endfor %}
}
