//! Holds the watermark back while rows are under way in the repartition topic.
//!
//! Frontiers move when rows are forwarded. The commit that moves them also stores where the topic
//! ends, and the time that they allow counts only once the table has been written up to there.

use std::collections::BTreeMap;

use frazil_api::{Commit, Error, Result};
use serde::{Deserialize, Serialize};

/// By partition of the topic, an offset that the table has yet to reach.
type Ends = BTreeMap<i32, i64>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Transit {
    /// The time through which all rows have arrived.
    pub arrived: Option<i64>,
    /// The time that this is to become, once these ends are reached. They stay put, or a steady
    /// stream would never reach them.
    next: Option<i64>,
    awaited: Ends,
    /// The ends behind the rows that have been forwarded since.
    later: Ends,
}

impl Transit {
    /// The same rows, once the times no longer hold.
    pub(super) fn without_times(self) -> Self {
        Self { arrived: None, next: None, ..self }
    }

    /// What is under way after a commit, if anything. `marks` are the times that the frontiers
    /// allow before and after it.
    pub(super) fn after(
        before: Option<&Self>,
        commit: &Commit<'_>,
        has_forwarded: bool,
        marks: [Option<i64>; 2],
    ) -> Result<Option<Self>> {
        let Some(topic) = commit.repartition_topic else { return Ok(None) };
        let mut now = before.cloned().unwrap_or(Self { arrived: marks[0], ..Self::default() });
        let surveyed = commit.survey.and_then(|survey| survey.topics.get(topic));
        if has_forwarded {
            let ends: Option<Vec<i64>> =
                surveyed.and_then(|own| own.ends.iter().copied().collect());
            let ends = ends.ok_or_else(|| {
                Error::retry(format!("Kafka does not say where topic {topic} ends"))
            })?;
            for (index, end) in (0..).zip(ends).filter(|(_, end)| *end > 0) {
                let known = now.later.entry(index).or_default();
                *known = end.max(*known);
            }
        }
        let own = commit.positions.iter().filter(|(partition, _)| *partition.topic == *topic);
        let own = own.map(|(partition, position)| (partition.index, position.next));
        // A worker that has had no record for the table may not know of it.
        for (index, next) in own.chain(surveyed.iter().flat_map(|topic| topic.floors.clone())) {
            for ends in [&mut now.awaited, &mut now.later] {
                if ends.get(&index).is_some_and(|end| *end <= next) {
                    ends.remove(&index);
                }
            }
        }
        if now.awaited.is_empty() {
            now.arrived = now.arrived.max(now.next);
            (now.next, now.awaited) = (marks[1], std::mem::take(&mut now.later));
        }
        Ok((!now.awaited.is_empty()).then_some(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_unchanged() {
        let sample = r#"{"arrived":5,"next":9,"awaited":{"0":40},"later":{"0":50,"1":7}}"#;
        let transit: Transit = serde_json::from_str(sample).unwrap();
        assert_eq!((transit.arrived, transit.awaited[&0]), (Some(5), 40));
        assert_eq!(serde_json::to_string(&transit).unwrap(), sample);
    }
}
