// Running sums within blocks: a thread walks one block of one line.

{% include "line_parts.wgsl" %}

fn walk(outer: u32, part: u32) {
    let end = min((part + 1u) * {{ part_length }}, {{ along }});
    {{ before }}
    var total = {{ scalar }}();
    for (var along = part * {{ part_length }}; along < end; along++) {
        {{ code }}
        total += {{ source }};
        {{ store }}
    }
}
