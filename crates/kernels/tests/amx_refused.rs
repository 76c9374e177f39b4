//! Where Linux refuses AMX, the next back end takes over. The permission belongs to the whole
//! process, so this test has one of its own.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::io::Write;

use siamlda_kernels::{Backend, Products, View};

/// Room for the registers of AVX-512, but not for AMX's 8 KiB of tiles beside them.
const SMALL_STACK_BYTES: usize = 8 << 10;

#[test]
#[allow(unsafe_code)]
fn a_small_signal_stack_leaves_amx_out() {
    let cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    if !cpu.contains("amx_bf16") {
        // The test harness would swallow `eprintln!`.
        let _ = writeln!(std::io::stderr(), "skipped: this CPU has no AMX to refuse");
        return;
    }
    let stack = libc::stack_t {
        ss_sp: vec![0_u8; SMALL_STACK_BYTES].leak().as_mut_ptr().cast(),
        ss_flags: 0,
        ss_size: SMALL_STACK_BYTES,
    };
    // SAFETY: the memory is never freed.
    let status = unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    assert_eq!(status, 0);

    let fastest = Backend::available().next().unwrap();
    assert_ne!(fastest.name(), "amx-bf16");
    let row = View::new(&[3.0, 4.0], 1, 2);
    let mut square = [0.0];
    let mut kernels = fastest.kernels();
    kernels.matmul(row, row.transpose(), Products::Fastest, &mut square);
    assert_eq!(square, [25.0]);
}
