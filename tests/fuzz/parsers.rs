//! One program for every parser, so that the crate is linked once. `VOLGROW_FUZZ_PARSER` chooses.
#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("VOLGROW_FUZZ_PARSER").expect("run tests/fuzz/run"));

libfuzzer_sys::fuzz_target!(|data: &[u8]| volgrow::fuzz::check(&PARSER, data));
