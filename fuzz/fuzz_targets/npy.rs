#![no_main]

libfuzzer_sys::fuzz_target!(
    init: siamlda_fuzz::allow_caught_panics(),
    |bytes: &[u8]| drop(siamlda_fuzz::readers::npy(bytes))
);
