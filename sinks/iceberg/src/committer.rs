//! One table's side of a session: the offsets that it had, and the files that it is to get.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, UNIX_EPOCH};

use arrow_schema::{Schema, SchemaRef};
use frazil_api::{Error, ErrorKind, Offsets, Partition, Result, Survey, async_trait};
use frazil_iceberg_table::data::WrittenFile;
use frazil_iceberg_table::{Draft, Table};
use iceberg::spec::MAIN_BRANCH;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::checkpoint::Checkpoint;
use crate::commit::{Author, Hold, land, land_empty};
use crate::config::Routing;
use crate::notes::Notes;
use crate::offsets::takeover;
use crate::processing::{self, Evidence};
use crate::target::Target;
use crate::traffic::Traffic;
use crate::upsert::{Changes, Gaps, Recent, Upserts};
use crate::{admission, repartition};

/// How long one table that cannot be made ready for rows may hold up the others.
const PATIENCE: Duration = Duration::from_secs(3);
/// The most files that may wait behind a commit that fails.
const MAX_WAITING_FILES: usize = 1000;

pub(crate) struct Committer {
    pub target: Arc<Target>,
    /// What the writers have seen of its rows, and must agree on.
    pub traffic: Mutex<Traffic>,
    pub gaps: Gaps,
    pub recent: Recent,
    /// The table's checkpoint when the session met it. Records below it are in the table already.
    claimed: OnceCell<Checkpoint>,
    /// What the table must still store for our partitions, or else someone got there first.
    expected: Mutex<Checkpoint>,
    backlog: Mutex<Backlog>,
    /// What commit processors are to see with the backlog.
    pub evidence: Mutex<Evidence>,
    /// Whether the offsets must move even if there are no files.
    must_advance: AtomicBool,
    /// A commit that has not landed, or not for certain.
    pending: tokio::sync::Mutex<Option<Pending>>,
    /// A schema that an outage keeps the table from taking, and since when.
    unready: Mutex<Option<(SchemaRef, Instant)>>,
}

enum Backlog {
    /// All the table's rows since its last commit, up to the last flush.
    Files(Vec<WrittenFile>, Option<Changes>),
    /// The table lacks rows, so it takes no more in this session, and fails every round. That holds
    /// the floor, from which its records are read again once it can take rows of this schema.
    SetAside(Option<SchemaRef>),
}

struct Pending {
    draft: Draft,
    upserts: Option<Upserts>,
    evidence: Evidence,
    /// The offsets that it reaches.
    ends: Offsets,
}

/// The author of a round's snapshot.
struct Round<'a> {
    committer: &'a Committer,
    hold: &'a Hold,
    read: Range<&'a Offsets>,
    upserts: &'a mut Option<Upserts>,
    evidence: &'a Evidence,
    survey: Option<&'a Survey>,
}

impl Round<'_> {
    fn advance(&self, checkpoint: &mut Checkpoint) {
        if self.committer.has_dead_letters() {
            checkpoint.revisit(self.read.clone());
        }
        checkpoint.advance(self.read.clone(), &self.hold.topic_ids);
        repartition::sort_out(&self.committer.target, checkpoint, self.hold.repartition_partitions);
    }
}

#[async_trait]
impl Author for Round<'_> {
    async fn prepare(&mut self, table: &Table, draft: &mut Draft) -> Result<Option<Notes>> {
        let mut checkpoint = self.committer.compare(self.hold, table)?;
        self.advance(&mut checkpoint);
        let target = &*self.committer.target;
        let notes = match self.upserts {
            Some(upserts) => upserts.revise(target, table, draft).await?,
            None => Notes::default(),
        };
        let notes =
            if notes.summary.is_empty() { target.deleted_keys(table, false) } else { notes };
        // A survey vouches for idle partitions only against frontiers that are older than it is.
        let changed_at =
            UNIX_EPOCH + Duration::from_millis(table.metadata.last_updated_ms().unsigned_abs());
        let renewed = match self.survey {
            Some(survey) if survey.time <= changed_at => Some(target.shared.lookout.survey().await),
            _ => None,
        };
        let survey = renewed.as_ref().map_or(self.survey, Option::as_ref);
        let entries =
            self.evidence.entries(target, table, self.hold.epoch, self.read.end, survey)?;
        let notes = Notes { checkpoint: Some(checkpoint), ..notes };
        Ok(Some(processing::note(entries, &target.place.branch, notes)))
    }

    fn note_attempt(&self, took: Duration) {
        self.committer.target.shared.pacing.note_attempt(took);
    }

    fn note_conflicts(&self, in_a_row: u32) {
        self.committer.target.shared.pacing.note_conflicts(in_a_row);
    }
}

impl Committer {
    /// Without a checkpoint, the table must be [admitted](Self::admit) before it gets rows.
    pub(crate) fn new(target: Target, claimed: Option<Checkpoint>) -> Self {
        Self {
            target: target.into(),
            traffic: Mutex::default(),
            gaps: Gaps::default(),
            recent: Recent::default(),
            expected: claimed.clone().unwrap_or_default().into(),
            claimed: OnceCell::new_with(claimed),
            backlog: Backlog::Files(Vec::new(), None).into(),
            evidence: Mutex::default(),
            must_advance: false.into(),
            pending: None.into(),
            unready: None.into(),
        }
    }

    pub(crate) fn claimed(&self) -> Option<&Checkpoint> {
        self.claimed.get()
    }

    pub(crate) fn next(&self, partition: &Partition) -> Option<i64> {
        self.expected.lock().next(partition)
    }

    /// Loads or creates a table that a record has named for the first time.
    pub(crate) async fn admit(&self, hold: &Hold, writer: &SchemaRef) -> Result<&Checkpoint> {
        let target = &self.target;
        let admit = async || {
            let table = target.load_or_create(writer).await?;
            if target.shared.is_audit {
                return Ok(target.place.read(&table)?.unwrap_or_default().at_start());
            }
            let mut table = takeover::meet_named(target, table, hold).await?;
            let branch = &target.place.branch;
            let is_missing = |table: &Table| table.metadata.snapshot_for_ref(branch).is_none();
            if branch != MAIN_BRANCH && is_missing(&table) {
                // It takes the offsets of `main`, so it must start before those pass its records.
                table = land_empty(target, |table| {
                    let stored = target.place.read(table)?;
                    Ok(is_missing(table).then(|| stored.unwrap_or(Checkpoint::empty(hold.epoch))))
                })
                .await?;
            }
            let checkpoint = admission::accept(target, Some(table), hold).await?;
            if hold.partitions.iter().any(|p| checkpoint.replay_until(p).is_some()) {
                *self.backlog.lock() = Backlog::SetAside(None);
            }
            self.expected.lock().clone_from(&checkpoint);
            Ok(checkpoint)
        };
        self.claimed.get_or_try_init(admit).await
    }

    /// Loads the table, and admits it if it exists. It creates none.
    pub(crate) async fn meet(&self, hold: &Hold) -> Result<()> {
        if self.target.load().await?.is_some() {
            self.admit(hold, &Schema::empty().into()).await?;
        }
        Ok(())
    }

    pub(crate) fn is_set_aside(&self) -> bool {
        matches!(*self.backlog.lock(), Backlog::SetAside(_))
    }

    pub(crate) fn is_unready(&self) -> bool {
        self.unready.lock().is_some()
    }

    pub(crate) fn note_ready(&self, writer: &SchemaRef) {
        self.unready.lock().take_if(|(waiting, _)| waiting == writer);
    }

    /// Notes that an outage keeps the table from taking rows of this schema, and sets it aside if
    /// that has lasted and others are waiting. An audit would never get the rows that were passed.
    pub(crate) fn note_unready(&self, writer: &SchemaRef) {
        let since = self.unready.lock().get_or_insert_with(|| (writer.clone(), Instant::now())).1;
        let may_lack_branch = self.claimed().is_none() && self.target.place.branch != MAIN_BRANCH;
        let must_wait = may_lack_branch || self.target.shared.is_audit;
        if since.elapsed() >= PATIENCE && !must_wait && self.has_rivals() {
            *self.backlog.lock() = Backlog::SetAside(Some(writer.clone()));
        }
    }

    /// Takes a writer's files, with the changes that their rows are of if the table has keys.
    pub(crate) fn add(&self, mut files: Vec<WrittenFile>, changes: Option<Changes>) -> Result<()> {
        let Backlog::Files(backlog, earlier) = &mut *self.backlog.lock() else { return Ok(()) };
        backlog.append(&mut files);
        match (earlier, changes) {
            (Some(earlier), Some(more)) if earlier.key.identity != more.key.identity => {
                return Err(self.target.blame(Error::reread("its key has changed")));
            }
            (Some(earlier), Some(more)) => earlier.append(more),
            (none @ None, first) => *none = first,
            (Some(_), None) => {}
        }
        Ok(())
    }

    /// A key for maps. It is unique only while the map keeps the `Arc` too.
    pub(crate) fn address(self: &Arc<Self>) -> usize {
        Arc::as_ptr(self).addr()
    }

    /// Notes at a flush that the table has passed records by. Where every record goes to every
    /// table, its offsets must then keep up with the others', or it would be taken to lack rows.
    pub(crate) fn note_passed_records(&self) {
        let is_owed_all = matches!(self.target.shared.config.routing, Routing::Everywhere(_));
        if is_owed_all && self.has_rivals() && self.target.uuid().is_some() {
            self.must_advance.store(true, Relaxed);
        }
    }

    /// Notes at a flush that records for the table have been forwarded.
    pub(crate) fn note_forwards(&self) {
        self.must_advance.store(true, Relaxed);
    }

    pub(crate) fn is_idle(&self) -> bool {
        !self.must_advance.load(Relaxed)
            && self.pending.try_lock().is_ok_and(|pending| pending.is_none())
            && matches!(&*self.backlog.lock(), Backlog::Files(files, None) if files.is_empty())
    }

    pub(crate) async fn commit(
        &self,
        hold: &Hold,
        read: Range<&Offsets>,
        survey: Option<&Survey>,
    ) -> Result<()> {
        let committed = async {
            if self.is_idle() {
                self.check(hold, read.end, survey).await?;
            }
            self.commit_backlog(hold, read, survey).await
        };
        let committed = committed.await;
        let mut backlog = self.backlog.lock();
        let room = self.target.shared.context.memory().limit() / 8;
        if let Backlog::Files(files, changes) = &*backlog
            && (files.len() > MAX_WAITING_FILES
                || changes.as_ref().is_some_and(|c| c.bytes() > room))
            && self.has_rivals()
        {
            *backlog = Backlog::SetAside(None);
        }
        committed.map_err(|error| self.target.blame(error))
    }

    /// No data makes no snapshot, unless a commit processor asks for one. But a rollback or a drop
    /// should not wait for data.
    async fn check(&self, hold: &Hold, ends: &Offsets, survey: Option<&Survey>) -> Result<()> {
        let Some(table) = self.target.load().await? else { return Ok(()) };
        let stored = self.compare(hold, &table)?;
        // A table that a record has only just named has its first rows in the next round.
        if self.target.shared.config.routing.is_open() && stored.offsets().is_empty() {
            return Ok(());
        }
        let mut evidence = self.evidence.lock();
        let entries = evidence.entries(&self.target, &table, hold.epoch, ends, survey)?;
        match entries.iter().any(|entries| entries.is_due) {
            true => self.must_advance.store(true, Relaxed),
            false => evidence.withhold(entries),
        }
        Ok(())
    }

    async fn commit_backlog(
        &self,
        hold: &Hold,
        read: Range<&Offsets>,
        survey: Option<&Survey>,
    ) -> Result<()> {
        let mut pending = self.pending.lock().await;
        loop {
            if let Some(unlanded) = &mut *pending {
                self.land(hold, unlanded, read.start, survey).await?;
                *pending = None;
            }
            let taken = match &mut *self.backlog.lock() {
                Backlog::Files(files, changes) => Ok((std::mem::take(files), changes.take())),
                Backlog::SetAside(writer) => Err(writer.clone()),
            };
            let must_advance = self.must_advance.swap(false, Relaxed);
            match taken {
                Ok((files, None)) if files.is_empty() && !must_advance => return Ok(()),
                Ok((files, changes)) => {
                    let draft = Draft::new(&self.target.place.branch, files);
                    let upserts = changes.map(Upserts::new);
                    let ends = read.end.clone();
                    let evidence = std::mem::take(&mut *self.evidence.lock());
                    *pending = Some(Pending { draft, upserts, evidence, ends });
                }
                Err(writer) => return Err(self.try_to_recover(hold, writer).await),
            }
        }
    }

    async fn land(
        &self,
        hold: &Hold,
        pending: &mut Pending,
        start: &Offsets,
        survey: Option<&Survey>,
    ) -> Result<()> {
        let Pending { draft, upserts, evidence, ends } = pending;
        let (target, began) = (&*self.target, Instant::now());
        let mut round =
            Round { committer: self, hold, read: start..ends, upserts, evidence, survey };
        let table = land(target, draft, &mut round).await?;
        round.advance(&mut self.expected.lock());
        processing::announce(target, &table, draft.snapshot_id());
        if let Some(upserts) = upserts.take() {
            self.recent.note_committed(upserts.finish(target, &table, draft.snapshot_id()).await);
        }
        target.shared.reports.note_commit(&target.config, draft.files(), began.elapsed());
        let rows: u64 = draft.files().iter().map(WrittenFile::rows).sum();
        tracing::info!(table = %target.config.name, rows, files = draft.files().len(), "committed");
        Ok(())
    }

    async fn try_to_recover(&self, hold: &Hold, writer: Option<SchemaRef>) -> Error {
        let prepare = async {
            let Some(writer) = writer else { return Ok(()) };
            self.admit(hold, &writer).await?;
            self.target.fit(&writer).await.map(drop)
        };
        match prepare.await {
            Err(error) if error.kind() != ErrorKind::Record => error,
            _ => Error::reread("it has records to catch up on"),
        }
    }

    fn compare(&self, hold: &Hold, table: &Table) -> Result<Checkpoint> {
        hold.compare(self.target.place.read(table)?, &self.expected.lock())
    }

    /// Whether other tables could go on without this one. None can without the dead letters.
    fn has_rivals(&self) -> bool {
        self.target.shared.config.routing.has_several_tables() && !self.has_dead_letters()
    }

    fn has_dead_letters(&self) -> bool {
        self.target.shared.config.dead_letter_table.as_ref() == Some(&self.target.config.name)
    }
}
