//! Deleted rows: which they are, whatever kind of file says so, and the files that delete more.
//!
//! All of it blocks. Positions are 32 bits wide, so a data file may have up to 2^32 rows.

mod read;
mod vector;
mod write;

pub use roaring::RoaringBitmap as Positions;

pub use self::read::deleted;
pub use self::write::NewDeletes;
