//! A topic in which a cluster keeps its configs or statuses. It is slow, but never fails.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use frazil_api::internal::{Fetch, Journal, Reader};
use frazil_api::{Record, RecordsBuilder, Result, async_trait};

const NAME: &str = "journal";

/// A key and a value.
type Entry = (Vec<u8>, Option<Vec<u8>>);

#[derive(Clone, Default)]
pub(crate) struct SimJournal(Arc<(Mutex<Vec<Entry>>, Condvar)>);

struct Follower {
    journal: SimJournal,
    next: usize,
    fetched: Vec<Entry>,
}

#[async_trait]
impl Journal for SimJournal {
    fn name(&self) -> &str {
        NAME
    }

    async fn open(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Follower { journal: self.clone(), next: 0, fetched: Vec::new() }))
    }

    async fn end(&self) -> Result<i64> {
        super::travel().await;
        Ok(self.0.0.lock().expect("a panic ends the process").len() as i64)
    }

    async fn append(&self, key: &[u8], value: Option<&[u8]>) -> Result<i64> {
        super::travel().await;
        let offset = {
            let mut entries = self.0.0.lock().expect("a panic ends the process");
            entries.push((key.into(), value.map(Into::into)));
            entries.len() as i64 - 1
        };
        self.0.1.notify_all();
        super::travel().await;
        Ok(offset)
    }
}

impl Reader for Follower {
    fn poll(&mut self, timeout: Duration) -> Result<Fetch<'_>> {
        let (entries, news) = &*self.journal.0;
        let first = self.next;
        let entries = entries.lock().expect("a panic ends the process");
        let waited = news.wait_timeout_while(entries, timeout, |entries| entries.len() == first);
        self.fetched = waited.expect("a panic ends the process").0[first..].to_vec();
        self.next += self.fetched.len();

        let mut records = RecordsBuilder::new(NAME.into(), self.fetched.len());
        let mut fetch = Fetch::default();
        for ((key, value), offset) in self.fetched.iter().zip(first as i64..) {
            let mut record = Record::new(0, offset, value.as_deref());
            record.key = Some(key);
            records.push(record, []);
        }
        fetch.records.extend(Some(records.finish()).filter(|records| !records.is_empty()));
        Ok(fetch)
    }
}
