// One pass of a stable merge sort. No thread waits for another, and no loop is longer than a binary search.
// The result holds `count` keys and then their indices.

@compute @workgroup_size({{ threads }})
fn main(thread: Thread) {
    let item = unfold(thread.group, thread.grid) * {{ threads }}u + thread.index;
    let line = item / {{ parts }};
    if line >= {{ count }} / {{ length }} { return; }
    sort(line * {{ length }}, item % {{ parts }});
}

{% if merges %}
// Writes one chunk of the merge of two runs.
fn sort(line: u32, part: u32) {
    let first = part * {{ chunk }}u;
    let start = line + first / {{ run }} / 2u * 2u * {{ run }};
    let line_end = line + {{ length }};
    let middle = start + min({{ run }}, line_end - start);
    let end = middle + min({{ run }}, line_end - middle);

    // How many of the elements before this chunk come from the left run, which wins ties.
    let before = line + first - start;
    var low = before - min(before, end - middle);
    var high = min(before, middle - start);
    while low < high {
        let guess = low + (high - low) / 2u;
        if read_a0(start + guess) <= read_a0(middle + before - guess - 1u) { low = guess + 1u; } else { high = guess; }
    }

    var left = start + low;
    var right = middle + before - low;
    for (var at = line + first; at < min(line + first + {{ chunk }}u, end); at++) {
        let left_key = read_a0(min(left, end - 1u));
        let right_key = read_a0(min(right, end - 1u));
        let takes_left = (left < middle) & ((right >= end) | (left_key <= right_key));
        write_a1(at, select(right_key, left_key, takes_left));
        write_a1({{ count }} + at, read_a0({{ count }} + select(right, left, takes_left)));
        left += u32(takes_left);
        right += u32(!takes_left);
    }
}
{% else %}
fn key(at: u32) -> i32 {
{% if float %}
    // Both zeros are equal, and so are all NaNs, which are the greatest.
    let element = read_a0(at);
    let size = i32(min(magnitude(element), 0x7f800001u));
    let ascending = select(size, -size, (sign_bit(element) != 0u) & !is_nan(element));
{% else %}
    let ascending = read_a0(at);
{% endif %}
    return ascending ^ -i32({{ descending }});
}

// Puts one element in its place within its run, by counting those that come before it.
fn sort(line: u32, index: u32) {
    let own = key(line + index);
    let first = index / {{ first_run }}u * {{ first_run }}u;
    var place = line + first;
    for (var other = first; other < min(first + {{ first_run }}u, {{ length }}); other++) {
        let rival = key(line + other);
        place += u32((rival < own) | ((rival == own) & (other < index)));
    }
    write_a1(place, own);
    write_a1({{ count }} + place, i32(index));
}
{% endif %}
