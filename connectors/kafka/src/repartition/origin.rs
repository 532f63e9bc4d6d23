//! The header that says where a forwarded record came from, and what it is for.
//!
//! Its text is `1 <partition> <offset> <topic> <group>`, a line feed and the target. A producer can
//! write neither a time of 0 nor none at all, so the offset is then followed by `@0` or `@`.
//! If a record is sent once for each of several hashes, `#` and its hash in hex come next.

use std::io::Write;

use frazil_api::internal::{Arrival, Forward};
use frazil_api::{Error, Origins, Partition, Record, Records, RecordsBuilder, Result};

pub(super) const HEADER: &str = "__frazil.origin";

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Replaces `text` with the header of one record.
pub(super) fn write(text: &mut Vec<u8>, origins: &Origins, forward: &Forward, group: &str) {
    let index = forward.index as usize;
    let target = &forward.target;
    let part = if forward.is_divisible { format!("#{:x}", forward.hash) } else { String::new() };
    let partition = origins.partitions()[index];
    let offset = origins.offsets()[index];
    let time = match origins.timestamps()[index] {
        None => "@",
        Some(0) => "@0",
        Some(_) => "",
    };
    text.clear();
    let _ =
        write!(text, "1 {partition} {offset}{time}{part} {} {group}\n{target}", origins.topic());
}

/// Gives a record its place at the source back, and returns its hash and the rest of the header.
fn restore<'h>(
    record: &mut Record<'_>,
    (name, text): Header<'h>,
) -> Option<(Option<u64>, &'h str)> {
    let text = str::from_utf8(text.filter(|_| name == HEADER.as_bytes())?).ok()?;
    let mut parts = text.strip_prefix("1 ")?.splitn(3, ' ');
    record.partition = parts.next()?.parse().ok()?;
    let (mut offset, mut hash) = (parts.next()?, None);
    if let Some((before, hex)) = offset.split_once('#') {
        (offset, hash) = (before, Some(u64::from_str_radix(hex, 16).ok()?));
    }
    if let Some((before, time)) = offset.split_once('@') {
        (offset, record.timestamp) = (before, time.parse().ok());
    }
    record.offset = offset.parse().ok()?;
    Some((hash, parts.next()?))
}

/// Whether a header is ours, and of a version above 1.
fn is_newer((name, text): Header<'_>) -> bool {
    let first_word = text.and_then(|text| text.split(|&byte| byte == b' ').next());
    let version = first_word.and_then(|word| str::from_utf8(word).ok()?.parse::<u32>().ok());
    name == HEADER.as_bytes() && version > Some(1)
}

/// The forwarded records of one fetch, as they were at their source.
pub(crate) struct Arrivals<'a> {
    group: &'a str,
    runs: Vec<Run<'a>>,
    headers: Vec<Header<'a>>,
}

/// Neighbours in one partition, from one topic and for one target.
struct Run<'a> {
    address: &'a str,
    arrival: Arrival,
    records: RecordsBuilder<'a>,
}

impl<'a> Arrivals<'a> {
    pub(crate) fn new(group: &'a str) -> Self {
        Self { group, runs: Vec::new(), headers: Vec::new() }
    }

    pub(crate) fn push(
        &mut self,
        partition: &Partition,
        mut record: Record<'a>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Result<()> {
        let (offset, group) = (record.offset, self.group);
        let foreign = || {
            Error::fatal(format!(
                "{partition} offset {offset} was not forwarded by this connector; \
                 repartition.topic must name a topic that nothing else writes"
            ))
        };
        self.headers.extend(headers);
        let last = self.headers.pop();
        let Some((hash, address)) = last.and_then(|last| restore(&mut record, last)) else {
            return Err(match last.is_some_and(is_newer) {
                true => Error::fatal(format!(
                    "{partition} offset {offset} was forwarded by a newer Frazil; upgrade this one"
                )),
                false => foreign(),
            });
        };
        let run = match self.runs.last_mut() {
            Some(run)
                if run.address == address && run.arrival.partition.index == partition.index =>
            {
                run
            }
            _ => {
                let (topic, rest) = address.split_once(' ').ok_or_else(foreign)?;
                let target = rest.strip_prefix(group).and_then(|rest| rest.strip_prefix('\n'));
                self.runs.push_mut(Run {
                    address,
                    arrival: Arrival::new(target.ok_or_else(foreign)?.into(), partition.clone()),
                    records: RecordsBuilder::new(topic.into(), 64),
                })
            }
        };
        run.records.push(record, self.headers.drain(..));
        run.arrival.parts.extend(hash.map(|hash| (run.arrival.offsets.len(), hash)));
        run.arrival.offsets.push(offset);
        Ok(())
    }

    /// In the order in which they were read.
    pub(crate) fn finish(self) -> impl Iterator<Item = Records<'a>> {
        self.runs.into_iter().map(|run| run.records.arrive(run.arrival))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES_V1: [&str; 3] = [
        "1 3 70 orders my group\nshop.orders@main",
        "1 3 71@0 orders my group\nshop.orders@main",
        "1 3 72@#ff orders my group\nshop.orders@main",
    ];

    fn arrive<'a>(group: &'a str, texts: &[&'a str]) -> Result<Vec<Records<'a>>> {
        let mut arrivals = Arrivals::new(group);
        for (offset, text) in (10..).zip(texts) {
            let mut record = Record::new(0, offset, Some(b"value"));
            record.timestamp = Some(5);
            let headers = [(&b"own"[..], None), (HEADER.as_bytes(), Some(text.as_bytes()))];
            arrivals.push(&Partition::new("hop", 0), record, headers.into_iter())?;
        }
        Ok(arrivals.finish().collect())
    }

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let records = arrive("my group", &SAMPLES_V1).unwrap();
        let origins = records[0].origins();
        let mut text = Vec::new();
        let arrival = origins.arrival().unwrap();
        assert_eq!((origins.offsets(), &*arrival.offsets), (&[70, 71, 72][..], &[10, 11, 12][..]));
        assert_eq!(origins.timestamps(), [Some(5), Some(0), None]);
        assert_eq!(origins.headers(0).count(), 1);
        for (index, sample) in SAMPLES_V1.into_iter().enumerate() {
            let mut forward = Forward::new(arrival.target.clone(), index as u32, 255);
            forward.is_divisible = arrival.parts.get(&index) == Some(&255);
            write(&mut text, origins, &forward, "my group");
            assert_eq!(text, sample.as_bytes());
        }
    }

    #[test]
    fn a_record_of_another_group_or_version_is_refused() {
        let cases = [
            ("my", SAMPLES_V1[0], "not forwarded by this connector"),
            ("g", "1 x", "not forwarded by this connector"),
            ("g", "2 3 70 orders g\nt", "by a newer Frazil; upgrade"),
        ];
        for (group, text, cause) in cases {
            assert!(arrive(group, &[text]).unwrap_err().to_string().contains(cause));
        }
    }
}
