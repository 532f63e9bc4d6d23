//! What one task knows about the tables that it has rows for in this round.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::SchemaRef;
use frazil_api::{ErrorKind, Result};
use frazil_iceberg_table::data::Layout;
use iceberg::TableIdent;

use crate::checkpoint::Checkpoint;
use crate::commit::Hold;
use crate::committer::Committer;
use crate::schema::Projection;
use crate::tables::Tables;

/// The most batch schemas for which one table's plans are kept.
const MAX_PLANS: usize = 256;
/// The most projections of one batch schema that are offered to other tables.
const MAX_SHARED: usize = 16;

/// Numbers the tables, so that rows are grouped without a look-up by name.
pub(super) struct Slots {
    pub tables: Arc<Tables>,
    pub list: Vec<Slot>,
    by_address: HashMap<usize, usize>,
}

impl Slots {
    pub(super) fn new(tables: &Arc<Tables>) -> Self {
        Self { tables: tables.clone(), list: Vec::new(), by_address: HashMap::new() }
    }

    /// Fails if a record for this table must be rejected.
    pub(super) fn find(&mut self, name: TableIdent, branch: Option<&str>) -> Result<usize> {
        let table = self.tables.find(name, branch)?;
        Ok(*self.by_address.entry(table.address()).or_insert_with(|| {
            self.list.push(Slot::new(table));
            self.list.len() - 1
        }))
    }
}

pub(super) struct Slot {
    pub table: Arc<Committer>,
    /// Whether it may have had records that gave it no rows.
    pub has_passed_records: bool,
    /// The layout that the plans are for.
    layout: Option<Arc<Layout>>,
    /// By the address of a batch schema. A rejection is kept too, so it costs no call per batch.
    plans: Vec<(SchemaRef, Result<Plan>)>,
}

#[derive(Clone)]
pub(super) struct Plan {
    pub layout: Arc<Layout>,
    pub projection: Arc<Projection>,
}

impl Slot {
    pub(super) fn new(table: Arc<Committer>) -> Self {
        Self { table, has_passed_records: false, layout: None, plans: Vec::new() }
    }

    /// The offsets below which the table has its records. It is created if need be.
    pub(super) fn claimed(&mut self, hold: &Hold, schema: &SchemaRef) -> Result<&Checkpoint> {
        if self.table.claimed().is_none() {
            self.cached(schema).transpose()?;
            let table = self.table.clone();
            let admitted = table.target.shared.context.block_on(table.admit(hold, schema));
            admitted.map(drop).or_else(|error| self.keep(schema, Err(error)).map(drop))?;
        }
        Ok(self.table.claimed().expect("it was admitted"))
    }

    /// Loads the table if this session has not yet, and admits it if it exists. It creates none.
    pub(super) fn meet(&mut self, hold: &Hold) -> Result<()> {
        let (table, target) = (&self.table, &self.table.target);
        if table.claimed().is_some() && target.layout().is_some() {
            return Ok(());
        }
        target.shared.context.block_on(table.meet(hold)).map_err(|error| target.blame(error))
    }

    /// How to write rows of this schema, after changing the table if need be. A projection in
    /// `shared` is used if it does the same, so that tables of one shape can share its work.
    pub(super) fn plan(
        &mut self,
        schema: &SchemaRef,
        shared: &mut Vec<Arc<Projection>>,
    ) -> Result<Plan> {
        if let Some(plan) = self.cached(schema) {
            return plan;
        }
        let target = &self.table.target;
        let plan =
            target.shared.context.block_on(target.fit(schema)).map(|(layout, projection)| {
                if let Some(like) = shared.iter().find(|other| other.is_like(&projection)) {
                    return Plan { layout, projection: like.clone() };
                }
                shared.truncate(MAX_SHARED - 1);
                shared.insert(0, projection.into());
                Plan { layout, projection: shared[0].clone() }
            });
        self.keep(schema, plan)
    }

    fn cached(&mut self, schema: &SchemaRef) -> Option<Result<Plan>> {
        self.follow(self.table.target.layout());
        let found = self.plans.iter().find(|(known, _)| Arc::ptr_eq(known, schema));
        found.map(|(_, plan)| plan.clone())
    }

    fn keep(&mut self, schema: &SchemaRef, plan: Result<Plan>) -> Result<Plan> {
        let plan = plan.map_err(|error| self.table.target.blame(error));
        match &plan {
            Ok(plan) => self.follow(Some(plan.layout.clone())),
            Err(error) if error.kind() == ErrorKind::Record => {
                self.follow(self.table.target.layout())
            }
            Err(error) if error.kind() == ErrorKind::Retry => {
                self.table.note_unready(schema);
                return plan;
            }
            Err(_) => return plan,
        }
        self.table.note_ready(schema);
        self.plans.truncate(MAX_PLANS - 1);
        self.plans.insert(0, (schema.clone(), plan.clone()));
        plan
    }

    fn follow(&mut self, layout: Option<Arc<Layout>>) {
        if layout.as_ref().map(Arc::as_ptr) != self.layout.as_ref().map(Arc::as_ptr) {
            self.layout = layout;
            self.plans.clear();
        }
    }
}
