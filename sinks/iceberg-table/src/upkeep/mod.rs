//! What keeps a table healthy. Deciding when, and committing, are left to the caller.
//!
//! | Task | Module |
//! |---|---|
//! | Which files and manifests to merge | [`plan`] |
//! | Merging data files | [`compact`] |
//! | The revision that puts the new ones in their place | [`replace`] |
//! | Which snapshots expire | [`expire`] |
//! | Which files no snapshot reaches | [`reach`] |
//! | Which files lie around | [`litter`] |

mod compact;
mod expire;
mod health;
mod litter;
mod plan;
mod reach;
mod replace;

pub use self::compact::{Compacted, Governor, compact};
pub use self::expire::{Expiry, Retention, may_delete};
pub use self::health::Health;
pub use self::litter::{old_files, old_metadata, orphans};
pub use self::plan::{Job, Limits, jobs, manifests_to_join};
pub use self::replace::{Replaced, replace};
