//! The WGSL source of tenure's kernels, as [MiniJinja](https://docs.rs/minijinja) templates.
//!
//! `kernel.wgsl` declares bindings and parameters and includes one family. A family lays out threads and loops, and
//! `tenure-compile` fills it with the fused statements of one kernel.

macro_rules! templates {
    ($($name:literal),* $(,)?) => {
        /// The file name and text of every template.
        pub const TEMPLATES: &[(&str, &str)] = &[$(($name, include_str!(concat!("../", $name)))),*];
    };
}

templates![
    "kernel.wgsl",
    "map.wgsl",
    "reduce.wgsl",
    "line_parts.wgsl",
    "scan.wgsl",
    "scatter.wgsl",
    "sort.wgsl",
    "recurrent.wgsl",
    "recurrent_cells.wgsl",
    "matmul.wgsl",
    "matmul_registers.wgsl",
    "matmul_shared.wgsl",
    "matmul_cooperative.wgsl",
    "math/arithmetic.wgsl",
    "math/half.wgsl",
    "math/division.wgsl",
    "math/exponential.wgsl",
    "math/trigonometry.wgsl",
    "math/random.wgsl",
];
