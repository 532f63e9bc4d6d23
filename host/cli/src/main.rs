//! The `frazil` binary.

use std::process::ExitCode;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Much more often, and a busy worker would pay for getting the same pages back.
const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(5);

// SAFETY: this is mimalloc's own signature, and the function may be called at any time.
#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

fn main() -> ExitCode {
    std::thread::spawn(return_free_memory);
    frazil::run(frazil::plugins())
}

/// mimalloc gives free memory back to the system only in the course of other work, so a worker
/// that has gone idle would keep most of its peak.
fn return_free_memory() {
    // A thread takes part in collection only once it has allocated.
    drop(std::hint::black_box(Box::new(0_u8)));
    loop {
        std::thread::sleep(RETURN_MEMORY_EVERY);
        mi_collect(true);
    }
}
