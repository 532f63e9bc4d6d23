//! Has the allocator give free memory back to the system.

use std::time::Duration;

use mimalloc as _;

/// Much more often, and a busy worker would pay for getting the same pages back.
const RETURN_MEMORY_EVERY: Duration = Duration::from_secs(5);

// SAFETY: this is mimalloc's own signature, and the function may be called at any time.
#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

pub(crate) fn return_free_memory() {
    mi_collect(true);
}

/// mimalloc does that only in the course of other work, so a worker that has gone idle would keep
/// most of its peak.
pub(crate) fn keep_returning_free_memory() {
    // A thread takes part in collection only once it has allocated.
    drop(std::hint::black_box(Box::new(0_u8)));
    loop {
        std::thread::sleep(RETURN_MEMORY_EVERY);
        return_free_memory();
    }
}
