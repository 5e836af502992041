//! The product as a process, on real devices and a real control plane. Run these with `tests/run`.

mod cluster;
mod compatibility;
mod faults;
mod harness;
mod kubelet;
mod node;
mod usage;

/// Declares tests that plain `cargo test` leaves out, saying why.
#[macro_export]
macro_rules! lab_tests {
    ($(fn $name:ident() $body:block)*) => {
        $(
            #[test]
            #[ignore = "needs root and real devices: run tests/run"]
            fn $name() $body
        )*
    };
}
