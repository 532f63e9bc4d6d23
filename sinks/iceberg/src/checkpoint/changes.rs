//! How a checkpoint changes other than by reading: on an operator's order, or between connectors.

use frazil_api::{Offsets, Partition, TopicIds};

use super::{Change, Checkpoint, Topic};

impl Topic {
    fn is_outdated(&self, name: &str, topic_ids: &TopicIds) -> bool {
        self.id.as_ref().zip(topic_ids.get(name)).is_some_and(|(then, now)| then != now)
    }

    fn start(&self, index: i32) -> i64 {
        self.start.get(&index).copied().unwrap_or(0)
    }

    /// Moves a partition, records that, and gives its offset so far.
    fn jump(&mut self, epoch: u64, partition: i32, to: i64) -> Option<i64> {
        let from = self.next.insert(partition, to);
        self.changes.push(Change { epoch, partition, from, to });
        from
    }
}

impl Checkpoint {
    pub(crate) fn topic_ids(&self) -> impl Iterator<Item = (&str, &str)> {
        self.topics.iter().filter_map(|(name, topic)| Some((name.as_str(), topic.id.as_deref()?)))
    }

    /// Whether the table had snapshots before the connector's first, as far as it numbers them.
    pub(crate) fn came_late(&self) -> bool {
        self.first.0 > 1
    }

    pub(crate) fn repartition_topic(&self) -> Option<&str> {
        self.topics.iter().find(|(_, topic)| topic.is_repartition).map(|(name, _)| name.as_str())
    }

    /// Notes that the table's rows come through this topic.
    pub(crate) fn repartition_through(&mut self, topic: &str, partitions: Option<usize>) {
        let topic = self.topics.entry(topic.to_owned()).or_default();
        (topic.is_repartition, topic.spread_over) = (true, topic.spread_over.or(partitions));
    }

    pub(crate) fn spread_over(&self) -> Option<usize> {
        self.topics.values().find_map(|topic| topic.spread_over)
    }

    pub(crate) fn forget(&mut self, topic: &str) {
        self.topics.remove(topic);
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.topics.is_empty()
    }

    pub(crate) fn knows(&self, topic: &str) -> bool {
        self.topics.contains_key(topic)
    }

    /// Whether other connectors have taken all its topics over.
    pub(crate) fn is_handed_over(&self) -> bool {
        self.topics.values().all(|topic| topic.successor.is_some() || topic.is_repartition)
            && self.topics.values().any(|topic| topic.successor.is_some())
    }

    /// The partitions that it has an offset for, but for those of a topic that has been recreated.
    pub(crate) fn partitions(&self, topic_ids: &TopicIds) -> impl Iterator<Item = Partition> {
        let current =
            self.topics.iter().filter(|(name, topic)| !topic.is_outdated(name, topic_ids));
        current.flat_map(|(name, topic)| {
            topic.next.keys().map(|&index| Partition::new(name.as_str(), index))
        })
    }

    /// The partitions whose records it answers for, each from its start up to where its rows reach.
    /// Those of a topic that has been recreated since are left out.
    pub(crate) fn holdings<'a>(
        &'a self,
        topic_ids: &'a TopicIds,
    ) -> impl Iterator<Item = (Partition, std::ops::Range<i64>)> + 'a {
        let live = self.topics.iter().filter(|(name, topic)| {
            topic.successor.is_none()
                && !topic.is_repartition
                && !topic.is_outdated(name, topic_ids)
        });
        live.flat_map(|(name, topic)| {
            let ranges = topic.next.iter().map(|(&index, &next)| {
                let end = topic.repeat_until.get(&index).map_or(next, |until| next.max(*until));
                (Partition::new(name.as_str(), index), topic.start(index)..end)
            });
            ranges.filter(|(_, range)| !range.is_empty())
        })
    }

    /// The same as before the table's first record.
    pub(crate) fn at_start(mut self) -> Self {
        self.topics.values_mut().for_each(|topic| topic.next.clone_from(&topic.start));
        self
    }

    /// The offsets of a partition that it has moved over without reading, forwards or back.
    pub(crate) fn jumps(&self, partition: &Partition) -> Vec<std::ops::Range<i64>> {
        let Some(topic) = self.topics.get(&*partition.topic) else { return Vec::new() };
        let own = topic.changes.iter().filter(|change| change.partition == partition.index);
        let ends =
            own.map(|change| (change.from.unwrap_or(topic.start(partition.index)), change.to));
        ends.map(|(from, to)| from.min(to)..from.max(to)).collect()
    }

    /// The time of the connector's first snapshot.
    pub(crate) fn first_ms(&self) -> i64 {
        self.first.1
    }

    /// Moves partitions to where an operator ordered, and records that.
    pub(crate) fn follow_order(&mut self, epoch: u64, starts: &Offsets, topic_ids: &TopicIds) {
        self.epoch = epoch;
        self.topics.retain(|name, topic| !topic.is_outdated(name, topic_ids));
        for (partition, &to) in starts {
            let index = partition.index;
            let topic = self.topic_mut(partition, topic_ids);
            let from = topic.jump(epoch, index, to);
            let start = from.map_or(to, |_| topic.start(index).min(to));
            topic.start.insert(index, start);
            topic.start.retain(|_, start| *start > 0);
            let reached = from.max(topic.repeat_until.remove(&index));
            topic.repeat_until.extend(reached.filter(|end| *end > to).map(|end| (index, end)));
            topic.successor = None;
            topic.replay_until.remove(&index);
        }
    }

    /// Notes that the table has been emptied, and so begins at its next offsets.
    pub(crate) fn begin_anew(&mut self) {
        for topic in self.topics.values_mut() {
            topic.repeat_until.clear();
            topic.start.clone_from(&topic.next);
            topic.start.retain(|_, start| *start > 0);
        }
    }

    /// Has an empty table read partitions from `earliest`, wherever the connector stands.
    pub(crate) fn refill(&mut self, earliest: &Offsets, ends: &Offsets, topic_ids: &TopicIds) {
        for (partition, &from) in earliest {
            let epoch = self.epoch;
            let topic = self.topic_mut(partition, topic_ids);
            topic.jump(epoch, partition.index, from);
            topic.replay_until.extend(ends.get(partition).map(|&end| (partition.index, end)));
            topic.end_finished_replays();
        }
        self.begin_anew();
    }

    /// Takes a topic's offsets from the connector that has written it so far.
    pub(crate) fn inherit(&mut self, topic: &str, predecessor: &Self) {
        let Some(mut theirs) = predecessor.topics.get(topic).cloned() else { return };
        for (index, next) in std::mem::take(&mut theirs.next) {
            theirs.jump(self.epoch, index, next);
        }
        self.topics.insert(topic.to_owned(), theirs);
    }

    pub(crate) fn hand_over(&mut self, topic: &str, successor: &str) {
        if let Some(topic) = self.topics.get_mut(topic) {
            topic.successor = Some(successor.to_owned());
        }
    }

    /// Moves up to the offsets through which another sink has written. Returns whether any moved.
    pub(crate) fn catch_up(&mut self, ends: &Offsets, topic_ids: &TopicIds) -> bool {
        let is_behind =
            |(partition, end): &(&Partition, &i64)| self.next(partition).unwrap_or(0) < **end;
        let behind: Vec<_> = ends.iter().filter(is_behind).collect();
        for &(partition, &to) in &behind {
            let epoch = self.epoch;
            let topic = self.topic_mut(partition, topic_ids);
            topic.jump(epoch, partition.index, to);
            topic.end_finished_replays();
        }
        !behind.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HANDED_OVER_V1: &str = r#"{"v":1,"epoch":0,"topics":{"t":{"id":"A","next":{"0":15},"successor":"new"}},"sequence-number":9,"timestamp-ms":900,"first":[3,300]}"#;

    #[test]
    fn a_topic_that_was_handed_over_stops_its_old_connector_until_an_order() {
        let mut old = Checkpoint::parse(HANDED_OVER_V1).unwrap();
        let ids = [("t".into(), "A".into())].into();
        assert_eq!(serde_json::to_string(&old).unwrap(), HANDED_OVER_V1);
        assert!(old.check_topics(&ids).unwrap_err().to_string().contains("new has taken over"));
        assert_eq!((old.is_handed_over(), old.holdings(&ids).count()), (true, 0));

        old.follow_order(1, &[(Partition::new("t", 0), 20)].into(), &ids);
        assert_eq!(old.holdings(&ids).collect::<Vec<_>>(), [(Partition::new("t", 0), 0..20)]);
    }

    #[test]
    fn rows_are_held_through_a_rewind_until_the_table_is_emptied() {
        let partition = Partition::new("t", 0);
        let ids = TopicIds::new();
        let at = |offset| Offsets::from([(partition.clone(), offset)]);
        let held = |own: &Checkpoint| own.holdings(&ids).map(|(_, held)| held).next();
        let mut own = Checkpoint::empty(0);
        own.advance(&at(5)..&at(20), &ids);

        own.follow_order(1, &at(0), &ids);
        own.advance(&at(0)..&at(3), &ids);
        assert_eq!(held(&own), Some(0..20));
        assert!(serde_json::to_string(&own).unwrap().contains(r#""repeat-until":{"0":20}"#));

        own.follow_order(2, &at(0), &ids);
        own.begin_anew();
        assert_eq!(held(&own), None);
    }

    #[test]
    fn a_rollback_to_before_a_takeover_or_an_adoption_is_not_replayed() {
        let ends = Offsets::from([(Partition::new("t", 0), 20)]);
        let ids = TopicIds::new();
        let mut taken = Checkpoint::empty(0);
        let mut adopted = Checkpoint::empty(0);
        assert!(taken.catch_up(&ends, &ids));
        adopted.inherit("t", &Checkpoint::parse(HANDED_OVER_V1).unwrap());

        for later in [taken, adopted] {
            assert!(!later.clone().rolled_back_from(later.clone()).undoes_change);
            assert!(Checkpoint::empty(0).rolled_back_from(later).undoes_change);
        }
    }
}
