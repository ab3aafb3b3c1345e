// One time step of a recurrent layer, or of its gradient: a product with the neighbouring step, then the cell.
//
// A *row* is one sequence at one step. Step 0 holds the initial states, and the steps after it hold the packed tokens.
// Everything moves as vectors of four units, of which a row has `units`.
//
//            operands                                                result
// forward    starts, transposed weight, projected tokens, h0, extra  a plane of all rows for each slot
// backward   starts, weight, forward result, gradients of h and c    for each row, its slots side by side
//
// `starts` has the first row of each step, then the number of rows twice. `extra` is an LSTM's c0 or a GRU's hidden
// bias for n. recurrent_cells.wgsl names the slots.

{% set result = "a" ~ operands[-1] %}
{% set sums = 1 if backward else gates %}
const ROWS = {{ tile.rows }}u;
const COLUMNS = {{ tile.columns }}u;
const TEAM = {{ tile.team }}u;

fn start(step: u32) -> u32 { return u32(read_a{{ operands[0] }}(step)); }

fn place(row: u32, slot: u32, column: u32) -> u32 {
{% if backward %}
    return (row * {{ slots }}u + slot) * {{ units }} + column;
{% else %}
    return slot * {{ plane }} + row * {{ units }} + column;
{% endif %}
}

fn stored(row: u32, slot: u32, column: u32) -> vec4<f32> { return read_{{ result }}(place(row, slot, column)); }
fn store(row: u32, slot: u32, column: u32, value: vec4<f32>) { write_{{ result }}(place(row, slot, column), value); }

{% include "recurrent_cells.wgsl" %}

{% if tile.team > 1 %}
var<workgroup> partial: array<vec4<f32>, ROWS * COLUMNS * TEAM>;
{% endif %}

@compute @workgroup_size(COLUMNS * TEAM)
fn main(thread: Thread) {
    let group = unfold(thread.group, thread.grid);
    let across = ({{ units }} + COLUMNS - 1u) / COLUMNS;
    let first = group / across * ROWS;
    let own_start = start({{ step }});
    let count = start({{ step }} + 1u) - own_start;
    if first >= count { return; }
    let member = thread.index / COLUMNS;
    let wanted_column = group % across * COLUMNS + thread.index % COLUMNS;
    let column = min(wanted_column, {{ units }} - 1u);

    let earlier_start = start(max({{ step }}, 1u) - 1u);
{% if backward %}
    let other_start = own_start + count;
    let others = start({{ step }} + 2u) - other_start;
{% else %}
    let other_start = earlier_start;
    let others = own_start - earlier_start;
{% endif %}

{% for row in range(tile.rows) %}
    let source{{ row }} = place(other_start + min(first + {{ row }}u, others - 1u), 0u, 0u);
{% for sum in range(sums) %}
    var sum{{ row }}_{{ sum }} = vec4<f32>();
{% endfor %}
{% endfor %}
    let depth = select(0u, {{ gates if backward else 1 }}u * {{ units }}, first < others);
    for (var k = member; k < depth; k += TEAM) {
{% for row in range(tile.rows) %}
        let x{{ row }} = read_{{ result }}(source{{ row }} + k);
{% endfor %}
{% for sum in range(sums) %}
        let weights{{ sum }} = mat4x4({% for j in range(4) %}read_a{{ operands[1] }}(((k * 4u + {{ j }}u) * {{ sums }}u + {{ sum }}u) * {{ units }} + column), {% endfor %});
{% for row in range(tile.rows) %}
        sum{{ row }}_{{ sum }} += weights{{ sum }} * x{{ row }};
{% endfor %}
{% endfor %}
    }

    var totals = array<vec4<f32>, {{ sums }}>();
{% if tile.team > 1 %}
    // Member n of a team finishes row n.
{% for sum in range(sums) %}
{% for row in range(tile.rows) %}
    partial[{{ row }}u * COLUMNS * TEAM + thread.index] = sum{{ row }}_{{ sum }};
{% endfor %}
    workgroupBarrier();
    if member < ROWS {
        for (var other = 0u; other < TEAM; other++) {
            totals[{{ sum }}] += partial[(member * TEAM + other) * COLUMNS + thread.index % COLUMNS];
        }
    }
    workgroupBarrier();
{% endfor %}
{% endif %}
    if wanted_column >= {{ units }} { return; }
    for (var row = member; row < min(ROWS, count - first); row += TEAM) {
{% if tile.team == 1 %}
{% for sum in range(sums) %}{% for row in range(tile.rows) %}
        totals[{{ sum }}] = select(totals[{{ sum }}], sum{{ row }}_{{ sum }}, row == {{ row }}u);
{% endfor %}{% endfor %}
{% endif %}
        let sequence = first + row;
{% if backward %}
        finish(own_start + sequence, earlier_start + sequence, other_start + sequence, sequence < others, column, totals[0]);
{% else %}
        finish(own_start + sequence, earlier_start + sequence, column, totals);
{% endif %}
    }
}
