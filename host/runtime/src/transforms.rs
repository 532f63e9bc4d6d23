//! One task's transforms, each under its predicate.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch, RecordBatchOptions};
use frazil_api::arrow_schema::SchemaRef;
use frazil_api::{Batch, Error, PerTask, Predicate, Rejects, Result, Stage, Transform};

use crate::rejects::Rejected;

/// The most schemas that are kept to be used again.
const MAX_SCHEMAS: usize = 256;

/// Several transforms may name one predicate.
pub(crate) type SharedPredicate = Arc<PerTask<dyn Predicate>>;

/// A configured transform.
pub(crate) struct Recipe {
    pub plugin: &'static str,
    pub transform: PerTask<dyn Transform>,
    /// With the answer for which the transform applies.
    pub condition: Option<(SharedPredicate, bool)>,
    pub needs_keys: bool,
}

pub(crate) struct Transforms {
    steps: Vec<Step>,
    /// The latest first.
    schemas: Vec<SchemaRef>,
}

struct Step {
    plugin: &'static str,
    transform: Box<dyn Transform>,
    condition: Option<(Box<dyn Predicate>, bool)>,
}

impl Transforms {
    pub(crate) fn new(recipes: &[Recipe]) -> Self {
        let steps = recipes.iter().map(|recipe| Step {
            plugin: recipe.plugin,
            transform: (recipe.transform)(),
            condition: recipe.condition.as_ref().map(|(make, wanted)| (make(), *wanted)),
        });
        Self { steps: steps.collect(), schemas: Vec::new() }
    }

    pub(crate) fn apply(
        &mut self,
        mut batches: Vec<Batch>,
        rejected: &mut Rejected,
    ) -> Result<Vec<Batch>> {
        if self.steps.is_empty() {
            return Ok(batches);
        }
        for step in &mut self.steps {
            let rejects = &mut rejected.by((Stage::Transform, step.plugin));
            let mut transformed = Vec::new();
            for batch in batches {
                transformed.extend(step.apply(batch, rejects)?);
            }
            transformed.retain(|batch| !batch.is_empty());
            batches = transformed;
        }
        batches.into_iter().map(|batch| self.with_known_schema(batch)).collect()
    }

    /// Sinks know a schema again by its address, and transforms need not care about that.
    fn with_known_schema(&mut self, batch: Batch) -> Result<Batch> {
        let values = batch.values();
        let Some(at) = self.schemas.iter().position(|known| known == values.schema_ref()) else {
            self.schemas.truncate(MAX_SCHEMAS - 1);
            self.schemas.insert(0, values.schema());
            return Ok(batch);
        };
        self.schemas[..=at].rotate_right(1);
        let schema = self.schemas[0].clone();
        let columns = values.columns().to_vec();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
        batch.with_values(RecordBatch::try_new_with_options(schema, columns, &options)?)
    }
}

impl Step {
    fn apply(&mut self, batch: Batch, rejects: &mut dyn Rejects) -> Result<Vec<Batch>> {
        if batch.is_tombstones() && !self.transform.takes_tombstones() {
            return Ok(vec![batch]);
        }
        let Some((predicate, wanted)) = &mut self.condition else {
            return self.transform.apply(batch, rejects);
        };
        let answers = predicate.test(&batch)?;
        if answers.len() != batch.len() {
            return Err(Error::fatal("a plugin made more or fewer answers than rows"));
        }
        let holds: Vec<bool> = answers.iter().map(|answer| answer == Some(true)).collect();
        let rows = |answer: bool| {
            let is_own: Vec<bool> = holds.iter().map(|&holds| holds == answer).collect();
            batch.filter(&BooleanArray::from(is_own))
        };
        match (holds.contains(wanted), holds.contains(&!*wanted)) {
            (false, _) => Ok(vec![batch]),
            (true, false) => self.transform.apply(batch, rejects),
            (true, true) => {
                let mut parts = self.transform.apply(rows(*wanted)?, rejects)?;
                parts.push(rows(!*wanted)?);
                Ok(parts)
            }
        }
    }
}
