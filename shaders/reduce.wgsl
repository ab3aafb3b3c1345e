// Rows and columns: chains of reductions and broadcasts over one set of axes.
// A team of threads shares each line. Every pass walks the line once and may use what earlier passes folded.
// A long line is cut into parts, whose results another dispatch folds.

const THREADS = {{ threads }}u;
const TEAM = {{ team }}u;
const TEAMS = THREADS / TEAM;
// Neighbouring threads touch neighbouring memory: within a team for rows, across teams for columns.
const MEMBER_STEP = {{ "1u" if rows else "TEAMS" }};
const TEAM_STEP = {{ "TEAM" if rows else "1u" }};

{% if team > 1 %}
var<workgroup> partial: array<u32, THREADS * {{ outer_lanes }}u>;
{% endif %}

@compute @workgroup_size(THREADS)
fn main(thread: Thread) {
    let group = unfold(thread.group, thread.grid);
    let member = thread.index / MEMBER_STEP % TEAM;
    let part = group % {{ parts }};
    let line = (group / {{ parts }} * TEAMS + thread.index / TEAM_STEP % TEAMS) * {{ outer_lanes }}u;
    // A spare team must still meet the barriers, so it walks an empty stretch of the first line.
    let spare = line >= {{ outer }};
    let outer = select(line, 0u, spare);
    let first = part * {{ part_length }} + member * {{ along_lanes }}u;
    let end = select(min((part + 1u) * {{ part_length }}, {{ along }}), 0u, spare);

{% for pass in passes %}
    {{ pass.before }}
{% for fold in pass.folds %}
{% for lane in range(lanes) %}
    var {{ fold.name }}_{{ lane }} = {{ fold.identity }};
{% endfor %}
{% endfor %}
    for (var along = first; along < end; along += TEAM * {{ along_lanes }}u) {
        {{ pass.code }}
{% for fold in pass.folds %}
{% for term in fold.terms %}
        {{ fold.name }}_{{ loop.index0 }} = {{ fold.combine }}({{ fold.name }}_{{ loop.index0 }}, {{ term }});
{% endfor %}
{% endfor %}
    }
{% for fold in pass.folds %}
{% set name, combine = fold.name, fold.combine %}
{% if along_lanes == 4 %}
    {{ name }}_0 = {{ combine }}({{ combine }}({{ name }}_0, {{ name }}_1), {{ combine }}({{ name }}_2, {{ name }}_3));
{% endif %}
{% if team > 1 %}
{% for lane in range(outer_lanes) %}
    partial[{{ lane }}u * THREADS + thread.index] = bitcast<u32>({{ name }}_{{ lane }});
{% endfor %}
    workgroupBarrier();
    for (var half = TEAM / 2u; half > 0u; half /= 2u) {
        if member < half {
{% for lane in range(outer_lanes) %}
            {
                let mine = {{ lane }}u * THREADS + thread.index;
                let other = bitcast<{{ fold.scalar }}>(partial[mine + half * MEMBER_STEP]);
                {{ name }}_{{ lane }} = {{ combine }}({{ name }}_{{ lane }}, other);
                partial[mine] = bitcast<u32>({{ name }}_{{ lane }});
            }
{% endfor %}
        }
        workgroupBarrier();
    }
{% for lane in range(outer_lanes) %}
    {{ name }}_{{ lane }} = bitcast<{{ fold.scalar }}>(partial[{{ lane }}u * THREADS + thread.index - member * MEMBER_STEP]);
{% endfor %}
    workgroupBarrier();
{% endif %}
{% endfor %}
{% endfor %}

    if member == 0u && !spare {
        {{ finish }}
    }
}
