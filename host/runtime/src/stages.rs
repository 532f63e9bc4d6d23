//! The stages before the sink: the converters and the transforms.

use std::ops::Range;

use frazil_api::{Batch, Converted, Converter, Error, Records, Rejects, Result, Stage};

use crate::keys::{self, Keys};
use crate::pipeline::Pipeline;
use crate::rejects::Rejected;
use crate::transforms::Transforms;

pub(crate) struct Stages {
    /// With the name of its plugin.
    converter: (&'static str, Box<dyn Converter>),
    /// Missing if no stage needs keys.
    key_converter: Option<Box<dyn Converter>>,
    /// Whether the sink gets them.
    pub has_tombstones: bool,
    transforms: Transforms,
}

/// What has become of some records.
pub(crate) struct Prepared {
    pub batches: Vec<Batch>,
    /// The index after the last of them.
    pub end: usize,
    /// Those that have lost their values on the way, and that the sink has no use for.
    pub emptied: usize,
}

impl Stages {
    pub(crate) fn new(pipeline: &Pipeline) -> Self {
        Self {
            converter: (pipeline.converter.0, pipeline.converter.1()),
            key_converter: pipeline.key_converter.as_ref().map(|make| make()),
            has_tombstones: pipeline.sink.needs_keys(),
            transforms: Transforms::new(&pipeline.transforms),
        }
    }

    /// Makes the sink's batches of the records from the start of `range`.
    pub(crate) fn prepare(
        &mut self,
        records: &Records<'_>,
        range: Range<usize>,
        rejected: &mut Rejected,
    ) -> Result<Prepared> {
        let (name, converter) = &mut self.converter;
        let culprit = (Stage::ValueConverter, *name);
        let Converted { mut batches, end, .. } =
            convert(&mut **converter, records, range.clone(), &mut rejected.by(culprit))?;
        if self.has_tombstones {
            batches.extend(keys::tombstones(records, range.start..end)?);
        }
        if let Some(converter) = &mut self.key_converter {
            let keys = Keys::decode(&mut **converter, records, range.start..end)?;
            let parts = batches.into_iter().map(|batch| keys.attach(batch));
            batches = parts.collect::<Result<Vec<_>>>()?.concat();
        }
        let mut batches = self.transforms.apply(batches, rejected)?;
        let unwanted = batches.extract_if(.., |b| b.is_tombstones() && !self.has_tombstones);
        let emptied = unwanted.map(|batch| batch.len()).sum();
        Ok(Prepared { batches, end, emptied })
    }
}

/// Calls a converter, and makes sure that it has moved on.
pub(crate) fn convert(
    converter: &mut dyn Converter,
    records: &Records<'_>,
    range: Range<usize>,
    rejects: &mut dyn Rejects,
) -> Result<Converted> {
    let converted = converter.convert(records, range.clone(), rejects)?;
    if converted.end <= range.start || converted.end > range.end {
        return Err(Error::fatal("the converter lost its place, which is a bug"));
    }
    Ok(converted)
}
