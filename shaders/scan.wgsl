// Running sums within blocks: a thread walks one block of one line.

@compute @workgroup_size({{ threads }})
fn main(thread: Thread) {
    let item = unfold(thread.group, thread.grid) * {{ threads }}u + thread.index;
    let outer = item % {{ outer }};
    let part = item / {{ outer }};
    if part >= {{ parts }} { return; }
    let end = min((part + 1u) * {{ part_length }}, {{ along }});
    {{ before }}
    var total = {{ scalar }}();
    for (var along = part * {{ part_length }}; along < end; along++) {
        {{ code }}
        total += {{ source }};
        {{ store }}
    }
}
