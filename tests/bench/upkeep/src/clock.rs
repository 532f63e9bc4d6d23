//! The accelerated clock, which takes the place of the C library's for the whole process.
//!
//! Only the time of day jumps, so durations stay real. So do the modification times of files, which
//! makes files look older than they are.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::time::ClockId;

use crate::Result;

static IS_STARTED: AtomicBool = AtomicBool::new(false);
static SECONDS_AHEAD: AtomicI64 = AtomicI64::new(0);

// SAFETY: this has the signature and the contract of the function that it replaces. On 64-bit Linux
// `clockid_t` is an `int` and `Timespec` is laid out as `struct timespec`, and callers pass room
// for one. It cannot recurse, because there rustix asks the kernel and not the C library. It leaves
// `errno` unset for an unknown clock, but nothing in this program asks for one.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn clock_gettime(
    id: std::ffi::c_int,
    out: &mut std::mem::MaybeUninit<rustix::time::Timespec>,
) -> std::ffi::c_int {
    let Ok(id) = ClockId::try_from(id) else { return -1 };
    // mimalloc asks for the time while it sets itself up, and rustix's first call may allocate.
    let mut time =
        if IS_STARTED.load(SeqCst) { rustix::time::clock_gettime(id) } else { Default::default() };
    if id == ClockId::Realtime {
        time.tv_sec += SECONDS_AHEAD.load(SeqCst);
    }
    out.write(time);
    0
}

/// Starts the clocks, which read zero until then, and checks that the time of day can be moved.
pub(crate) fn start() -> Result<()> {
    let in_an_hour = real_now() + 3600;
    IS_STARTED.store(true, SeqCst);
    advance_to(in_an_hour);
    if now()? < in_an_hour {
        return Err("SystemTime does not follow the simulated clock; use 64-bit Linux".into());
    }
    Ok(())
}

/// The time as the sink sees it, in seconds since 1970.
pub(crate) fn now() -> Result<i64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().try_into()?)
}

/// Jumps to a time in seconds since 1970, unless that has passed. The clock runs on from there.
pub(crate) fn advance_to(time: i64) {
    SECONDS_AHEAD.fetch_max(time - real_now(), SeqCst);
}

fn real_now() -> i64 {
    rustix::time::clock_gettime(ClockId::Realtime).tv_sec
}
