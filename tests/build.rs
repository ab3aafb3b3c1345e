//! Turns the corpus tests on where the corpus, which is not part of the project, lies beside it.

fn main() {
    let corpus = "../../shared/conformance";
    println!("cargo::rustc-check-cfg=cfg(has_corpus)");
    println!("cargo::rustc-env=CORPUS={}/{corpus}", env!("CARGO_MANIFEST_DIR"));
    // Cargo looks again on every build while the folder is missing.
    println!("cargo::rerun-if-changed={corpus}");
    if std::path::Path::new(corpus).is_dir() {
        println!("cargo::rustc-cfg=has_corpus");
    }
}
