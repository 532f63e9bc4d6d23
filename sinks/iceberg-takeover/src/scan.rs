//! Reads a stretch of the control topic.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use frazil_api::internal::Log;
use frazil_api::{Error, Offsets, Part, Result};

use crate::event::Decoder;
use crate::{WAIVER, Waiting};

const READER_BYTES: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// The group's last announcement for each table and partition, from `positions` up to `ends`. Blocks.
pub(crate) fn waiting(
    log: &dyn Log,
    mut positions: Offsets,
    ends: &Offsets,
    group: &str,
) -> Result<Vec<Waiting>> {
    let mut reader = log.reader(&positions, READER_BYTES)?;
    let mut decoder = Decoder::default();
    let mut last = BTreeMap::new();
    let mut moved_at = Instant::now();
    while let Some(unread) = ends.keys().find(|p| positions[p] < ends[p]) {
        if moved_at.elapsed() > PATIENCE {
            return Err(Error::retry(format!(
                "{unread} cannot be read to its end; a task that was killed may have left a \
                 transaction open there, which Kafka will abort"
            )));
        }
        let fetch = reader.poll(Duration::from_millis(100))?;
        let before = positions.clone();
        for records in &fetch.records {
            for (index, value) in records.payloads(Part::Value).iter().enumerate() {
                let partition = records.origins().partition(index);
                let offset = records.origins().offsets()[index];
                let table =
                    decoder.announced_table(value.unwrap_or_default(), group).map_err(|why| {
                        Error::fatal(format!(
                            "{partition} offset {offset} is no control event ({why}); {WAIVER}"
                        ))
                    })?;
                last.extend(table.map(|table| ((table, partition.index), offset)));
                positions.insert(partition, offset + 1);
            }
        }
        for (partition, end) in fetch.ends {
            positions.entry(partition).and_modify(|position| *position = end.max(*position));
        }
        if positions != before {
            moved_at = Instant::now();
        }
    }
    let all =
        last.into_iter().map(|((table, partition), offset)| Waiting { table, partition, offset });
    Ok(all.collect())
}
