//! Arms the failpoints that tests ask for through the environment.
//!
//! `FAILPOINTS` has the syntax of the `fail` crate. `FRAZIL_STOP_AT=<name>[@n]` freezes the whole
//! process at the nth passing of a point, for the test to kill it there or let it go on later.

use std::sync::atomic::{AtomicUsize, Ordering};

use signal_hook::consts::SIGSTOP;

use crate::Failure;

pub(crate) fn arm() -> Result<(), Failure> {
    // Dropping the scenario would disarm the points.
    std::mem::forget(fail::FailScenario::setup());
    let Ok(order) = std::env::var("FRAZIL_STOP_AT") else { return Ok(()) };
    let (name, passing) = order.split_once('@').unwrap_or((&order, "1"));
    let passing: usize = passing.parse()?;
    let passed = AtomicUsize::new(0);
    fail::cfg_callback(name, move || {
        if passed.fetch_add(1, Ordering::Relaxed) + 1 == passing {
            let _ = signal_hook::low_level::raise(SIGSTOP);
        }
    })?;
    Ok(())
}
