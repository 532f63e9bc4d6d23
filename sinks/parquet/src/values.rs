//! The values of a page or of a dictionary, in one of Parquet's physical types.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_buffer::{ArrowNativeType, ToByteSlice};
use arrow_schema::DataType;
use parquet::basic::{Encoding, SortOrder, Type};
use parquet::schema::types::ColumnDescriptor;

use crate::bounds::{BOUND_LENGTH, Side, cut_bytes, cut_text};
use crate::packing;

/// Whether [`Values::visit`] can read a leaf of this type.
pub(crate) fn is_readable(leaf: &DataType) -> bool {
    use DataType::*;
    matches!(leaf, Boolean | Int32 | Int64 | Float32 | Float64 | Decimal128(..))
        || matches!(leaf, Date32 | Time64(_) | Timestamp(..) | Utf8 | Binary | FixedSizeBinary(_))
}

pub(crate) trait Values: Send + Sized + 'static {
    type Value: ?Sized;

    fn new(column: &ColumnDescriptor) -> Self;

    /// Calls `visit` for each picked value of an array that has the column's type.
    fn visit(
        column: &ColumnDescriptor,
        array: &dyn Array,
        picks: &[u32],
        visit: impl FnMut(&Self::Value),
    );

    /// As statistics have it. Equal values have equal bytes, and no others do.
    fn bytes_of(value: &Self::Value) -> &[u8];

    fn is_nan(_: &Self::Value) -> bool {
        false
    }

    fn is_less(&self, a: &Self::Value, b: &Self::Value) -> bool;

    fn len(&self) -> usize;

    fn get(&self, index: usize) -> &Self::Value;

    fn iter(&self) -> impl Iterator<Item = &Self::Value> {
        (0..self.len()).map(|index| self.get(index))
    }

    fn push(&mut self, value: &Self::Value);

    /// Adds what stands for a page's least or greatest value, and tells if that is the value itself.
    fn push_bound(&mut self, value: &Self::Value, side: Side) -> bool;

    fn clear(&mut self);

    /// No less than [`Self::put_plain`] would write.
    fn size(&self) -> usize;

    fn memory_size(&self) -> usize;

    fn put_plain(&self, out: &mut Vec<u8>);

    /// Writes them with deltas, or returns none if their type has no such encoding.
    fn put_deltas(&self, out: &mut Vec<u8>) -> Option<Encoding>;
}

/// A physical type of fixed width. A boolean is a `u8`.
pub(crate) trait Number: ArrowNativeType {
    fn visit(array: &dyn Array, picks: &[u32], visit: impl FnMut(&Self)) {
        visit_as_stored(array, picks, visit);
    }

    fn bound(self, _: Side) -> Self {
        self
    }

    fn put_plain(values: &[Self], out: &mut Vec<u8>) {
        const { assert!(cfg!(target_endian = "little")) };
        out.extend_from_slice(values.to_byte_slice());
    }

    fn put_deltas(_: &[Self], _: &mut Vec<u8>) -> Option<Encoding> {
        None
    }
}

fn visit_as_stored<T: Number>(array: &dyn Array, picks: &[u32], mut visit: impl FnMut(&T)) {
    let data = array.to_data();
    let values = data.buffer::<T>(0);
    picks.iter().for_each(|&pick| visit(&values[pick as usize]));
}

impl Number for u8 {
    fn visit(array: &dyn Array, picks: &[u32], mut visit: impl FnMut(&Self)) {
        let bits = array.as_boolean().values();
        picks.iter().for_each(|&pick| visit(&bits.value(pick as usize).into()));
    }

    fn put_plain(values: &[Self], out: &mut Vec<u8>) {
        packing::put_packed(values, 1, out);
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {
            fn visit(array: &dyn Array, picks: &[u32], mut visit: impl FnMut(&Self)) {
                let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() else {
                    return visit_as_stored(array, picks, visit);
                };
                picks.iter().for_each(|&pick| visit(&(decimals.value(pick as usize) as Self)));
            }

            fn put_deltas(values: &[Self], out: &mut Vec<u8>) -> Option<Encoding> {
                packing::put_deltas(values, Self::wrapping_sub, out);
                Some(Encoding::DELTA_BINARY_PACKED)
            }
        }
    )*};
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {
            /// Zeroes compare as equal, so a bound at one must cover the other.
            fn bound(self, side: Side) -> Self {
                match side {
                    _ if self != 0.0 => self,
                    Side::Lower => -0.0,
                    Side::Upper => 0.0,
                }
            }
        }
    )*};
}

integers!(i32, i64);
floats!(f32, f64);

pub(crate) struct Numbers<T>(Vec<T>);

impl<T: Number> Values for Numbers<T> {
    type Value = T;

    fn new(_: &ColumnDescriptor) -> Self {
        Self(Vec::new())
    }

    fn visit(_: &ColumnDescriptor, array: &dyn Array, picks: &[u32], visit: impl FnMut(&T)) {
        T::visit(array, picks, visit);
    }

    fn bytes_of(value: &T) -> &[u8] {
        value.to_byte_slice()
    }

    fn is_nan(value: &T) -> bool {
        value.partial_cmp(value).is_none()
    }

    fn is_less(&self, a: &T, b: &T) -> bool {
        a < b
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> &T {
        &self.0[index]
    }

    fn push(&mut self, value: &T) {
        self.0.push(*value);
    }

    fn push_bound(&mut self, value: &T, side: Side) -> bool {
        self.0.push(value.bound(side));
        true
    }

    fn clear(&mut self) {
        self.0.clear();
    }

    fn size(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    fn memory_size(&self) -> usize {
        self.0.capacity() * size_of::<T>()
    }

    fn put_plain(&self, out: &mut Vec<u8>) {
        T::put_plain(&self.0, out);
    }

    fn put_deltas(&self, out: &mut Vec<u8>) -> Option<Encoding> {
        T::put_deltas(&self.0, out)
    }
}

/// Byte arrays, kept as a plain page has them: each after its length, unless that is fixed.
pub(crate) struct Strings {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    is_fixed: bool,
    /// Whether they are decimals, whose first bit is the sign.
    is_signed: bool,
}

impl Values for Strings {
    type Value = [u8];

    fn new(column: &ColumnDescriptor) -> Self {
        Self {
            bytes: Vec::new(),
            spans: Vec::new(),
            is_fixed: column.physical_type() == Type::FIXED_LEN_BYTE_ARRAY,
            is_signed: column.sort_order() == SortOrder::SIGNED,
        }
    }

    fn visit(
        column: &ColumnDescriptor,
        array: &dyn Array,
        picks: &[u32],
        mut visit: impl FnMut(&[u8]),
    ) {
        let picks = picks.iter().map(|&pick| pick as usize);
        match array.data_type() {
            DataType::Decimal128(..) => {
                let decimals = array.as_primitive::<Decimal128Type>();
                let unused = size_of::<i128>() - column.type_length() as usize;
                picks.for_each(|pick| visit(&decimals.value(pick).to_be_bytes()[unused..]));
            }
            DataType::FixedSizeBinary(_) => {
                let values = array.as_fixed_size_binary();
                picks.for_each(|pick| visit(values.value(pick)));
            }
            _ => {
                let data = array.to_data();
                let (ends, bytes) = (data.buffer::<i32>(0), data.buffers()[1].as_slice());
                picks.for_each(|pick| visit(&bytes[ends[pick] as usize..ends[pick + 1] as usize]));
            }
        }
    }

    fn bytes_of(value: &[u8]) -> &[u8] {
        value
    }

    #[inline]
    fn is_less(&self, a: &[u8], b: &[u8]) -> bool {
        match (a, b) {
            ([x, ..], [y, ..]) if self.is_signed && x != y => x.cast_signed() < y.cast_signed(),
            _ => a < b,
        }
    }

    fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }

    #[inline]
    fn push(&mut self, value: &[u8]) {
        if !self.is_fixed {
            self.bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
        }
        self.spans.push(self.bytes.len()..self.bytes.len() + value.len());
        self.bytes.extend_from_slice(value);
    }

    fn push_bound(&mut self, value: &[u8], side: Side) -> bool {
        // The bound of a text must be one too. A binary value that looks like one may be cut alike.
        let cut = match str::from_utf8(value) {
            _ if self.is_fixed => None,
            Ok(text) => cut_text(text, BOUND_LENGTH, side).map(String::into_bytes),
            Err(_) => cut_bytes(value, BOUND_LENGTH, side),
        };
        let bound = cut.as_deref().unwrap_or(value);
        self.push(bound);
        bound == value
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn memory_size(&self) -> usize {
        self.bytes.capacity() + self.spans.capacity() * size_of::<Range<usize>>()
    }

    fn put_plain(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes);
    }

    fn put_deltas(&self, out: &mut Vec<u8>) -> Option<Encoding> {
        if self.is_fixed {
            return None;
        }
        let lengths: Vec<i32> = self.spans.iter().map(|span| span.len() as i32).collect();
        packing::put_deltas(&lengths, i32::wrapping_sub, out);
        self.iter().for_each(|value| out.extend_from_slice(value));
        Some(Encoding::DELTA_LENGTH_BYTE_ARRAY)
    }
}
