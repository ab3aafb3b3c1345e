// The launch of scans and scatters: one thread for each part of each line.

@compute @workgroup_size({{ threads }})
fn main(thread: Thread) {
    let item = unfold(thread.group, thread.grid) * {{ threads }}u + thread.index;
    let outer = item % {{ outer }};
    let part = item / {{ outer }};
    if part >= {{ parts }} { return; }
    walk(outer, part);
}
