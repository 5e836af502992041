//! The benchmark. Run it with `tests/bench [PART...]`; docs/performance.md has the method and the figures.

mod agents;
mod autogrow;
mod enlarger;
mod fleet;
mod footprint;
#[allow(dead_code, unused_imports, reason = "the lab's tests use the rest")]
#[path = "../lab/harness/mod.rs"]
mod harness;
mod measure;
mod measuring;
mod mounts;
mod node;
mod publishing;
mod shared;
mod torrent;

const PARTS: [(&str, fn()); 18] = [
    ("disk", node::whole_disk),
    ("gpt", node::gpt),
    ("many", node::many_at_once),
    ("crowd", node::one_in_a_crowd),
    ("mounts", mounts::run),
    ("publish", publishing::run),
    ("idle", footprint::idle),
    ("measuring", measuring::idle),
    ("status", measuring::listing),
    ("leaks", footprint::leaks),
    ("fleet", fleet::run),
    ("autogrow", autogrow::run),
    ("torrent", torrent::run),
    ("shared", shared::writers),
    ("directories", shared::directories),
    ("members", shared::one_growth),
    ("enlarger", enlarger::run),
    ("host", enlarger::on_a_host),
];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if !arguments.iter().any(|argument| argument == "--run") {
        return println!("The benchmark needs root and loop devices: run tests/bench.");
    }
    let (wanted, names): (Vec<_>, _) = (
        arguments
            .iter()
            .filter(|word| !word.starts_with('-'))
            .collect(),
        PARTS.map(|(name, _)| name),
    );
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the parts are {names:?}"
    );
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|word| *word == name) {
            print!("\n{name}: ");
            run();
        }
    }
}
