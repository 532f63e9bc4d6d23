//! The least and greatest values of a chunk's pages, and the statistics made from them.
//!
//! A bound that excludes a value hides its row from filtered scans.

use parquet::basic::{BoundaryOrder, Type};
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::ColumnIndexBuilder;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;

use crate::values::Values;

/// The most characters or bytes of a bound. Longer values of a fixed length get none.
pub(crate) const BOUND_LENGTH: usize = 64;

/// One of two bounds, and its place in a pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// No value is less.
    Lower = 0,
    /// No value is greater.
    Upper = 1,
}

/// A bound on a text, of at most `length` characters. There is no upper one if all are the highest.
pub fn cut_text(text: &str, length: usize, side: Side) -> Option<String> {
    cut(text.chars(), length, side, |last| (last..=char::MAX).nth(1)).map(String::from_iter)
}

/// The same for bytes.
pub fn cut_bytes(bytes: &[u8], length: usize, side: Side) -> Option<Vec<u8>> {
    cut(bytes.iter().copied(), length, side, |last| last.checked_add(1))
}

/// A cut upper bound ends at the last item that can be raised, so that it stays above the value.
fn cut<T>(
    mut items: impl Iterator<Item = T>,
    length: usize,
    side: Side,
    raise: impl Fn(T) -> Option<T>,
) -> Option<Vec<T>> {
    let mut kept: Vec<T> = items.by_ref().take(length).collect();
    if side == Side::Lower || items.next().is_none() {
        return Some(kept);
    }
    loop {
        if let Some(raised) = raise(kept.pop()?) {
            kept.push(raised);
            return Some(kept);
        }
    }
}

pub(crate) struct Bounds<V> {
    /// The lower and then the upper bound of each page that has any.
    values: V,
    /// For each, whether the page has that very value.
    are_exact: Vec<bool>,
    nulls: usize,
    is_too_long: bool,
    index: ColumnIndexBuilder,
}

impl<V: Values> Bounds<V> {
    pub(crate) fn new(column: &ColumnDescriptor) -> Self {
        let index = ColumnIndexBuilder::new(column.physical_type());
        let is_too_long = column.type_length() > BOUND_LENGTH as i32;
        Self { values: V::new(column), are_exact: Vec::new(), nulls: 0, is_too_long, index }
    }

    pub(crate) fn add_page<'a>(
        &mut self,
        values: impl Iterator<Item = &'a V::Value>,
        nulls: usize,
    ) {
        self.nulls += nulls;
        let mut values = values.peekable();
        if values.peek().is_none() {
            return self.index.append(true, Vec::new(), Vec::new(), nulls as i64);
        }
        let Some([least, greatest]) = self.extremes(values).filter(|_| !self.is_too_long) else {
            // An index has no way to tell of a page without bounds, such as one of NaNs.
            return self.index.to_invalid();
        };
        let [lower, upper] =
            [(least, Side::Lower), (greatest, Side::Upper)].map(|(value, side)| {
                self.are_exact.push(self.values.push_bound(value, side));
                V::bytes_of(self.values.get(self.values.len() - 1)).to_vec()
            });
        self.index.append(false, lower, upper, nulls as i64);
    }

    pub(crate) fn memory_size(&self) -> usize {
        2 * self.values.memory_size()
    }

    pub(crate) fn finish(
        mut self,
        column: &ColumnDescriptor,
    ) -> Result<(Statistics, Option<ColumnIndexMetaData>)> {
        let statistics = self.statistics(column);
        self.index.set_boundary_order(self.order());
        Ok((statistics, self.index.valid().then(|| self.index.build()).transpose()?))
    }

    fn extremes<'a>(
        &self,
        values: impl Iterator<Item = &'a V::Value>,
    ) -> Option<[&'a V::Value; 2]> {
        let mut values = values.filter(|value| !V::is_nan(value));
        let mut least = values.next()?;
        let mut greatest = least;
        for value in values {
            if self.values.is_less(value, least) {
                least = value;
            } else if self.values.is_less(greatest, value) {
                greatest = value;
            }
        }
        Some([least, greatest])
    }

    /// How the pages follow one another.
    fn order(&self) -> BoundaryOrder {
        let Self { values, .. } = self;
        let steps = || values.iter().zip(values.iter().skip(2));
        if !steps().any(|(earlier, later)| values.is_less(later, earlier)) {
            BoundaryOrder::ASCENDING
        } else if !steps().any(|(earlier, later)| values.is_less(earlier, later)) {
            BoundaryOrder::DESCENDING
        } else {
            BoundaryOrder::UNORDERED
        }
    }

    /// The bound of all pages, and whether some page has that very value.
    fn overall(&self, side: Side) -> Option<(&[u8], bool)> {
        let pages = self.values.iter().zip(self.are_exact.iter().copied());
        let of_side: Vec<_> = pages.skip(side as usize).step_by(2).collect();
        let bound = V::bytes_of(self.extremes(of_side.iter().map(|page| page.0))?[side as usize]);
        Some((bound, of_side.iter().any(|&(own, is_exact)| is_exact && V::bytes_of(own) == bound)))
    }

    fn statistics(&self, column: &ColumnDescriptor) -> Statistics {
        match column.physical_type() {
            Type::BOOLEAN => self.typed(column, |bytes| bytes == [1]).into(),
            Type::INT32 => self.typed(column, |bytes| i32::from_le_bytes(array(bytes))).into(),
            Type::INT64 => self.typed(column, |bytes| i64::from_le_bytes(array(bytes))).into(),
            Type::FLOAT => self.typed(column, |bytes| f32::from_le_bytes(array(bytes))).into(),
            Type::DOUBLE => self.typed(column, |bytes| f64::from_le_bytes(array(bytes))).into(),
            Type::BYTE_ARRAY => self.typed(column, |bytes| ByteArray::from(bytes.to_vec())).into(),
            _ => Statistics::FixedLenByteArray(self.typed(column, |bytes| bytes.to_vec().into())),
        }
    }

    fn typed<T>(&self, column: &ColumnDescriptor, read: impl Fn(&[u8]) -> T) -> ValueStatistics<T> {
        let (lower, is_lower_exact) = self.overall(Side::Lower).unzip();
        let (upper, is_upper_exact) = self.overall(Side::Upper).unzip();
        ValueStatistics::new(
            lower.map(&read),
            upper.map(&read),
            None,
            Some(self.nulls as u64),
            false,
        )
        .with_min_is_exact(is_lower_exact == Some(true))
        .with_max_is_exact(is_upper_exact == Some(true))
        .with_backwards_compatible_min_max(column.sort_order().is_signed())
    }
}

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.try_into().expect("a number has the width of its type")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_upper_bound_stays_above_the_value() {
        let upper = |text| cut_text(text, 2, Side::Upper).unwrap();
        assert_eq!(upper("ab"), "ab");
        assert_eq!(upper("aéz"), "aê");
        assert_eq!(upper("a\u{d7ff}z"), "a\u{e000}");
        assert_eq!(upper("a\u{10ffff}z"), "b");
        assert_eq!(cut_bytes(&[0xff; 3], 2, Side::Upper), None);
        assert_eq!(cut_bytes(&[0xff; 3], 2, Side::Lower), Some(vec![0xff; 2]));
    }
}
