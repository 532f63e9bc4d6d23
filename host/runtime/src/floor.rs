//! The floor: an offset below which every target of the sink has all its records.
//!
//! A sink with several targets cannot commit them at once, and a target that gets no records does
//! not move its offsets. So the source keeps the floor as a bookmark, and reading resumes there.
//! This module decides where to resume, and does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use frazil_api::internal::{Bookmark, Bounds};
use frazil_api::{Claim, Error, Partition, Progress, Result, TopicIds};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// What marks a bookmark as our floor, rather than an offset left by another consumer.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mark {
    /// The version of this format.
    frazil: u32,
    epoch: u64,
    topic_id: Option<String>,
    /// The highest offset that a target stored. If none does any more, the targets are gone.
    stored: Option<i64>,
    /// The sink's name for a target that stored one, if its config does not list them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    witness: Option<String>,
    /// Whether an operator has reset the offset, and the connector has not run since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_reset: bool,
    /// By the tag of a target, the offset above the floor before which its records are forwarded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    forwarded: Forwarded,
    /// The topic that they are in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    forwarded_to: Option<String>,
}

pub(crate) type Forwarded = BTreeMap<String, i64>;

impl Mark {
    fn of(bookmark: &Bookmark) -> Option<Self> {
        serde_json::from_str(&bookmark.note).ok()
    }

    fn at(&self, offset: i64) -> Bookmark {
        Bookmark::new(offset, serde_json::to_string(self).expect("a flat struct serializes"))
    }
}

/// The claim of these partitions, with the witnesses that their floors name.
///
/// Fails if a floor is of a newer version. Every use of floors starts here, so none overwrites it
/// or takes it for another consumer's offset.
pub(crate) fn claim(
    partitions: &BTreeSet<Partition>,
    topic_ids: &TopicIds,
    bookmarks: &BTreeMap<Partition, Bookmark>,
) -> Result<Claim> {
    for (partition, bookmark) in bookmarks {
        check_version(bookmark).map_err(|error| error.context(partition))?;
    }
    let mut claim = Claim::default();
    (claim.partitions, claim.topic_ids) = (partitions.clone(), topic_ids.clone());
    claim.witnesses = bookmarks.values().filter_map(witness).collect();
    let unmarked = partitions.iter().filter(|p| bookmarks.get(p).and_then(Mark::of).is_none());
    claim.inherited = unmarked.map(|p| (p.clone(), bookmarks.get(p).map(|b| b.offset))).collect();
    claim.forwarded = bookmarks.values().flat_map(|floor| forwarded(floor).into_keys()).collect();
    Ok(claim)
}

fn check_version(bookmark: &Bookmark) -> Result<()> {
    let note: serde_json::Value = serde_json::from_str(&bookmark.note).unwrap_or_default();
    if note["frazil"].as_u64().is_some_and(|version| version > VERSION.into()) {
        return Err(Error::fatal(
            "the group's offset was written by a newer Frazil; upgrade this one",
        ));
    }
    Ok(())
}

pub(crate) fn forwarded(floor: &Bookmark) -> Forwarded {
    Mark::of(floor).map(|mark| mark.forwarded).unwrap_or_default()
}

/// The same floor, once more records have been forwarded.
pub(crate) fn with_forwarded(floor: &Bookmark, more: Forwarded, topic: &str) -> Option<Bookmark> {
    let mut mark = Mark::of(floor)?;
    mark.forwarded.extend(more);
    mark.forwarded_to = Some(topic.to_owned());
    Some(mark.at(floor.offset))
}

/// Fails if a floor counts records as forwarded that lie in another topic than this.
pub(crate) fn check_forwarded_to(floor: &Bookmark, topic: &str) -> Result<()> {
    match Mark::of(floor).and_then(|mark| mark.forwarded_to).filter(|other| other != topic) {
        Some(other) => Err(Error::fatal(format!(
            "a round that was never committed has forwarded records to topic {other}; restore \
             repartition.topic and let the connector commit, then drain it with \
             repartition.drain=true, and then make the change"
        ))),
        None => Ok(()),
    }
}

/// The epoch and the offset of a bookmark that is a floor.
pub(crate) fn position(bookmark: &Bookmark) -> Option<(u64, i64)> {
    Some((Mark::of(bookmark)?.epoch, bookmark.offset))
}

fn witness(bookmark: &Bookmark) -> Option<String> {
    Mark::of(bookmark)?.witness
}

pub(crate) fn topic_id(bookmark: &Bookmark) -> Option<String> {
    Mark::of(bookmark)?.topic_id
}

/// All that is known about one partition.
pub(crate) struct Facts<'a> {
    pub partition: &'a Partition,
    pub topic_id: Option<&'a String>,
    pub epoch: u64,
    pub progress: Progress,
}

impl Facts<'_> {
    /// The bookmark that moves the floor from `old` to `offset`.
    pub(crate) fn floor(
        &self,
        old: Option<&Bookmark>,
        offset: i64,
        witness: Option<String>,
    ) -> Bookmark {
        let topic_id = self.topic_id.cloned();
        let old = old.and_then(Mark::of).filter(|old| old.epoch == self.epoch);
        let (mut forwarded, to) =
            old.map(|old| (old.forwarded, old.forwarded_to)).unwrap_or_default();
        forwarded.retain(|_, next| *next > offset);
        let mark = Mark {
            frazil: VERSION,
            epoch: self.epoch,
            topic_id,
            stored: self.progress.highest,
            witness,
            is_reset: false,
            forwarded_to: to.filter(|_| !forwarded.is_empty()),
            forwarded,
        };
        mark.at(offset)
    }

    /// The floor at which an operator has ordered the partition to go on.
    pub(crate) fn ordered(&self, old: Option<&Bookmark>, offset: i64, is_reset: bool) -> Bookmark {
        let topic_id = self.topic_id.cloned();
        let witness = old.and_then(witness);
        let epoch = self.epoch;
        let (stored, forwarded, forwarded_to) = Default::default();
        Mark {
            frazil: VERSION,
            epoch,
            topic_id,
            stored,
            witness,
            is_reset,
            forwarded,
            forwarded_to,
        }
        .at(offset)
    }

    /// The floor of a partition that the order has left alone, if it was valid before.
    pub(crate) fn renewed(&self, old: &Bookmark) -> Option<Bookmark> {
        let mark = Mark::of(old).filter(|mark| mark.epoch.checked_add(1) == Some(self.epoch))?;
        Some(Mark { epoch: self.epoch, ..mark }.at(old.offset))
    }

    /// The offset before which the sink has all that it is to get, if anything tells.
    pub(crate) fn reached(&self, bookmark: Option<&Bookmark>) -> Option<i64> {
        let Progress { lowest, incomplete, replay_from, .. } = self.progress;
        let common = lowest.filter(|_| !incomplete);
        let offset = bookmark.map(|b| b.offset);
        let reached = match bookmark.and_then(Mark::of).filter(|mark| mark.epoch == self.epoch) {
            Some(mark) if mark.is_reset && common <= offset => return None,
            // The floor was pinned, and no record has come since.
            Some(_) if lowest.is_none() && offset == Some(0) => return None,
            Some(_) => offset.max(common),
            None => common.or(lowest.into_iter().chain(offset).min()),
        };
        reached.into_iter().chain(replay_from).min()
    }

    /// The offset to read from. Fails rather than skip or repeat anything.
    pub(crate) fn resume_at(&self, bookmark: Option<&Bookmark>, bounds: Bounds) -> Result<i64> {
        self.decide(bookmark, bounds).map_err(|error| error.context(self.partition))
    }

    fn decide(&self, bookmark: Option<&Bookmark>, bounds: Bounds) -> Result<i64> {
        let Progress { lowest, highest, incomplete, replay_from, .. } = self.progress;
        let common = lowest.filter(|_| !incomplete);
        let resume = match bookmark {
            // A floor may lag behind the targets. If all of them are past the gap, none has one.
            Some(floor) if self.is_our_floor(floor)? => match common {
                Some(common) if floor.offset < bounds.earliest => common.max(floor.offset),
                _ => floor.offset,
            },
            _ => {
                let start = bookmark.map_or(bounds.start, |foreign| foreign.offset);
                let resume = common.unwrap_or(lowest.map_or(start, |lowest| lowest.min(start)));
                if self.progress.is_purged { resume.max(bounds.earliest) } else { resume }
            }
        };
        let resume = replay_from.map_or(resume, |from| from.min(resume));

        let Bounds { earliest, end, .. } = bounds;
        let furthest = highest.map_or(resume, |highest| highest.max(resume));
        if resume < earliest {
            return Err(Error::discontinuity(format!(
                "reading must resume at offset {resume}, but retention has deleted everything \
                 before {earliest}"
            )));
        }
        if furthest > end {
            return Err(Error::discontinuity(format!(
                "offset {furthest} was reached, but the log now ends at {end}, so it was truncated \
                 or recreated"
            )));
        }
        Ok(resume)
    }

    /// Fails if the bookmark is our floor, but cannot be true of this topic and these targets.
    fn is_our_floor(&self, bookmark: &Bookmark) -> Result<bool> {
        let Some(mark) = Mark::of(bookmark) else { return Ok(false) };
        if mark.epoch < self.epoch {
            return Ok(false);
        }
        if let (Some(then), Some(now)) = (&mark.topic_id, self.topic_id)
            && then != now
        {
            return Err(Error::discontinuity(format!(
                "the topic was recreated: its id is {now}, not {then}"
            )));
        }
        let Progress { highest, is_routed, has_retired_targets, .. } = self.progress;
        let is_excused = has_retired_targets || (is_routed && highest.is_some());
        let is_unaccounted = mark.stored > highest && !is_excused;
        if mark.epoch > self.epoch || is_unaccounted {
            return Err(Error::fatal(format!(
                "this connector has committed up to offset {}, but no table that it names holds \
                 those records, so a volume was lost or the target changed; restore the table, or \
                 stop the connector, reset its offsets and resume it",
                bookmark.offset
            )));
        }
        if self.progress.lowest_forwarded.is_some_and(|lowest| Some(lowest) < mark.stored) {
            return Err(Error::fatal(
                "a table that gets its rows through the repartition topic is behind the others, as \
                 after a restore, and cannot tell which records it lacks; stop the connector, and \
                 reset its offsets with existing_rows=replace",
            ));
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE_V1: &str = r#"{"frazil":1,"epoch":1,"topic-id":"A","stored":50}"#;

    struct Case {
        bookmark: Option<Bookmark>,
        targets: &'static [Option<i64>],
        replay_from: Option<i64>,
        earliest: i64,
        epoch: u64,
        topic_id: &'static str,
    }

    fn at_floor(offset: i64, targets: &'static [Option<i64>]) -> Case {
        let bookmark = Some(Bookmark::new(offset, SAMPLE_V1));
        Case { bookmark, targets, replay_from: None, earliest: 5, epoch: 1, topic_id: "A" }
    }

    fn no_floor(group_offset: Option<i64>, targets: &'static [Option<i64>]) -> Case {
        Case {
            bookmark: group_offset.map(|offset| Bookmark::new(offset, "")),
            ..at_floor(0, targets)
        }
    }

    #[track_caller]
    fn check(case: Case, expected: Result<i64, &str>) {
        let mut progress = Progress::default();
        case.targets.iter().for_each(|&next| progress.add_target(next));
        case.replay_from.into_iter().for_each(|from| progress.add_replay(from, 50));
        let partition = &Partition::new("t", 0);
        let topic_id = case.topic_id.to_owned();
        let facts = Facts { partition, topic_id: Some(&topic_id), epoch: case.epoch, progress };
        let bounds = Bounds::new(case.earliest, 100, case.earliest);
        match (facts.resume_at(case.bookmark.as_ref(), bounds), expected) {
            (Err(error), Err(cause)) => assert!(error.to_string().contains(cause), "{error}"),
            (resume, expected) => assert_eq!(resume.ok(), expected.ok()),
        }
    }

    #[test]
    fn reading_resumes_at_our_floor_unless_a_target_needs_a_replay() {
        check(at_floor(40, &[Some(10), Some(60), None]), Ok(40));
        check(Case { replay_from: Some(20), ..at_floor(50, &[Some(20)]) }, Ok(20));
        check(Case { earliest: 45, ..at_floor(40, &[Some(50), Some(60)]) }, Ok(50));
    }

    #[test]
    fn without_a_floor_the_target_furthest_behind_decides() {
        check(no_floor(Some(90), &[Some(30), Some(60)]), Ok(30));
        check(no_floor(Some(20), &[Some(30), None]), Ok(20));
        check(no_floor(Some(90), &[None]), Ok(90));
        check(no_floor(None, &[Some(30), None]), Ok(5));
        check(Case { epoch: 2, ..at_floor(50, &[Some(10)]) }, Ok(10));
    }

    #[test]
    fn it_stops_rather_than_guess() {
        check(Case { topic_id: "B", ..at_floor(50, &[Some(50)]) }, Err("recreated"));
        check(at_floor(50, &[None]), Err("no table that it names"));
        check(at_floor(50, &[Some(49)]), Err("no table that it names"));
        check(Case { earliest: 51, ..at_floor(50, &[Some(50)]) }, Err("retention"));
        check(Case { earliest: 45, ..at_floor(40, &[Some(50), None]) }, Err("retention"));
        check(no_floor(None, &[Some(101)]), Err("truncated"));
    }

    #[test]
    fn a_newer_floor_cannot_be_claimed() {
        let partition = Partition::new("t", 0);
        let claim_at = |note: &str| {
            let bookmarks = BTreeMap::from([(partition.clone(), Bookmark::new(1, note))]);
            claim(&BTreeSet::from([partition.clone()]), &TopicIds::new(), &bookmarks).map(drop)
        };
        assert!(claim_at(SAMPLE_V1).is_ok() && claim_at("another consumer's").is_ok());
        for newer in [r#"{"frazil":2}"#, r#"{"frazil":2,"epoch":1,"topic-id":"A","stored":50}"#] {
            assert!(claim_at(newer).unwrap_err().to_string().contains("by a newer Frazil"));
        }
    }

    #[test]
    fn the_offset_shown_is_the_furthest_that_all_targets_are_known_to_have() {
        let partition = &Partition::new("t", 0);
        let reached = |case: Case| {
            let mut progress = Progress::default();
            case.targets.iter().for_each(|&next| progress.add_target(next));
            case.replay_from.into_iter().for_each(|from| progress.add_replay(from, 50));
            Facts { partition, topic_id: None, epoch: 1, progress }.reached(case.bookmark.as_ref())
        };
        assert_eq!(reached(at_floor(40, &[Some(50)])), Some(50));
        assert_eq!(reached(at_floor(40, &[Some(10), Some(50)])), Some(40));
        assert_eq!(reached(Case { replay_from: Some(20), ..at_floor(50, &[Some(20)]) }), Some(20));
        assert_eq!(reached(no_floor(Some(90), &[Some(30)])), Some(30));
        assert_eq!(reached(no_floor(None, &[None])), None);

        let facts = Facts { partition, topic_id: None, epoch: 1, progress: Progress::default() };
        let reset = facts.ordered(None, 5, true);
        assert_eq!(
            reset.note,
            r#"{"frazil":1,"epoch":1,"topic-id":null,"stored":null,"is-reset":true}"#
        );
        assert_eq!(reached(Case { bookmark: Some(reset), ..at_floor(0, &[Some(5)]) }), None);
    }

    #[test]
    fn version_1_is_written_unchanged() {
        let mut progress = Progress::default();
        progress.add_target(Some(50));
        let partition = &Partition::new("t", 0);
        let facts = Facts { partition, topic_id: Some(&"A".to_owned()), epoch: 1, progress };
        assert_eq!(facts.floor(None, 7, None), Bookmark::new(7, SAMPLE_V1));
        let witnessed = facts.floor(None, 7, Some("a.b@main".into()));
        assert_eq!(witnessed.note, SAMPLE_V1.replace('}', r#","witness":"a.b@main"}"#));
        assert_eq!(witness(&witnessed).unwrap(), "a.b@main");
    }

    #[test]
    fn what_was_forwarded_is_kept_until_the_floor_passes_it() {
        const SAMPLE: &str = r#"{"frazil":1,"epoch":1,"topic-id":null,"stored":null,"forwarded":{"a":60,"b":70},"forwarded-to":"hop"}"#;
        let partition = &Partition::new("t", 0);
        let facts = Facts { partition, topic_id: None, epoch: 1, progress: Progress::default() };
        let marks = [("a".into(), 60), ("b".into(), 70)].into();
        let old = with_forwarded(&facts.floor(None, 50, None), marks, "hop").unwrap();
        assert_eq!(old, Bookmark::new(50, SAMPLE));
        assert!(
            check_forwarded_to(&old, "hop").is_ok() && check_forwarded_to(&old, "new").is_err()
        );

        assert_eq!(forwarded(&facts.floor(Some(&old), 60, None)), [("b".into(), 70)].into());
        assert_eq!(facts.floor(Some(&old), 70, None), facts.floor(None, 70, None));
    }
}
