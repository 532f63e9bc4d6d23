//! Random tables go through the writer, and the `parquet` crate reads them back.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::properties::WriterProperties;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;

fn usual() -> Options {
    Options {
        compression: Compression::ZSTD(Default::default()),
        has_v2_pages: false,
        page_bytes: 1 << 20,
        page_rows: 20_000,
        dictionary_bytes: 1 << 20,
        bloom_filters: BTreeMap::new(),
    }
}

fn write(rows: &RecordBatch, options: Options, batch_rows: usize) -> Bytes {
    let schema = ArrowSchemaConverter::new().convert(rows.schema_ref()).unwrap();
    let fields = rows.schema_ref().fields().clone();
    let mut writer = Writer::new(Vec::new(), fields, &schema, options).unwrap();
    for start in (0..rows.num_rows()).step_by(batch_rows) {
        writer.write(&rows.slice(start, batch_rows.min(rows.num_rows() - start))).unwrap();
    }
    writer.finish().unwrap();
    writer.out().clone().into()
}

fn open(file: &Bytes, like: &RecordBatch) -> ParquetRecordBatchReaderBuilder<Bytes> {
    let options = ArrowReaderOptions::new()
        .with_schema(like.schema())
        .with_page_index_policy(PageIndexPolicy::Optional);
    ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options).unwrap()
}

fn read(reader: ParquetRecordBatchReaderBuilder<Bytes>) -> RecordBatch {
    let schema = reader.schema().clone();
    let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
    concat_batches(&schema, &batches).unwrap()
}

fn footer(rows: &RecordBatch, options: Options) -> Arc<ParquetMetaData> {
    open(&write(rows, options, 700), rows).metadata().clone()
}

fn one_column(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("x", Arc::new(array) as ArrayRef)]).unwrap()
}

fn draw_field(dice: &mut StdRng, name: &str, depth: usize) -> Field {
    let kind = dice.random_range(0..if depth < 3 { 18 } else { 12 });
    let mut member = |name| draw_field(dice, name, depth + 1);
    let data_type = match kind {
        0 => DataType::Boolean,
        1 => DataType::Int32,
        2 => DataType::Int64,
        3 => DataType::Float32,
        4 => DataType::Float64,
        5 => DataType::Utf8,
        6 => DataType::Binary,
        7 => DataType::FixedSizeBinary(3),
        8 => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        9 => DataType::Decimal128(7, 2),
        10 => DataType::Decimal128(18, 2),
        11 => DataType::Decimal128(*[19, 38].choose(dice).unwrap(), 2),
        12 | 13 => DataType::Struct(vec![member("a"), member("b")].into()),
        14..=16 => DataType::List(member("element").into()),
        _ => {
            let members = vec![Field::new("key", DataType::Utf8, false), member("value")];
            DataType::Map(Field::new_struct("key_value", members, false).into(), false)
        }
    };
    Field::new(name, data_type, dice.random())
}

/// Numbers of any width, with many repeats or few, alone or in runs.
fn draw_numbers(dice: &mut StdRng, count: usize) -> Vec<i64> {
    let shift = *[0, 0, 63, 62, dice.random_range(0..64)].choose(dice).unwrap();
    let change = *[1.0, 1.0, 0.1, 0.01, 0.0].choose(dice).unwrap();
    let mut last = dice.random::<i64>() >> shift;
    let next = |_| {
        if dice.random_bool(change) {
            last = dice.random::<i64>() >> shift;
        }
        last
    };
    (0..count).map(next).collect()
}

fn draw_array(dice: &mut StdRng, field: &Field, count: usize) -> ArrayRef {
    let density = *[0.0, 0.02, 0.5, 0.98, 1.0].choose(dice).unwrap();
    let nulls: Option<NullBuffer> =
        field.is_nullable().then(|| (0..count).map(|_| dice.random_bool(density)).collect());
    let numbers = draw_numbers(dice, count).into_iter();
    let mut offsets = || OffsetBuffer::from_lengths((0..count).map(|_| dice.random_range(0..4)));
    let array: ArrayRef = match field.data_type() {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(numbers.map(|n| Some(n % 2 == 0)))),
        DataType::Int32 => Arc::new(Int32Array::from_iter_values(numbers.map(|n| n as i32))),
        DataType::Int64 => Arc::new(Int64Array::from_iter_values(numbers)),
        DataType::Float32 => {
            Arc::new(Float32Array::from_iter_values(numbers.map(|n| f32::from_bits(n as u32))))
        }
        DataType::Float64 => {
            Arc::new(Float64Array::from_iter_values(numbers.map(|n| f64::from_bits(n as u64))))
        }
        DataType::Utf8 => Arc::new(StringArray::from_iter_values(
            numbers.map(|n| format!("é{n:x}").repeat(n as usize % 3)),
        )),
        DataType::Binary => Arc::new(BinaryArray::from_iter_values(
            numbers.map(|n| n.to_le_bytes()[..n as usize % 9].to_vec()),
        )),
        DataType::FixedSizeBinary(size) => {
            let bytes: Vec<u8> = numbers.flat_map(|n| [n as u8, (n >> 8) as u8, 7]).collect();
            Arc::new(FixedSizeBinaryArray::new(*size, bytes.into(), None))
        }
        DataType::Timestamp(..) => {
            Arc::new(TimestampMicrosecondArray::from_iter_values(numbers).with_timezone("+00:00"))
        }
        DataType::Decimal128(precision, _) => {
            let limit = 10_i128.pow((*precision).into());
            let values = numbers.map(|n| i128::from(n) * i128::from(i64::MAX) % limit);
            let array = Decimal128Array::from_iter_values(values);
            Arc::new(array.with_data_type(field.data_type().clone()))
        }
        DataType::Struct(members) => {
            let arrays = members.iter().map(|member| draw_array(dice, member, count)).collect();
            Arc::new(StructArray::new(members.clone(), arrays, None))
        }
        DataType::List(item) => {
            let offsets = offsets();
            let items = draw_array(dice, item, offsets[count] as usize);
            Arc::new(ListArray::new(item.clone(), offsets, items, None))
        }
        DataType::Map(entry, _) => {
            let offsets = offsets();
            let entries = draw_array(dice, entry, offsets[count] as usize).as_struct().clone();
            Arc::new(MapArray::new(entry.clone(), offsets, entries, None, false))
        }
        other => unreachable!("{other} is not drawn"),
    };
    make_array(array.to_data().into_builder().nulls(nulls).build().unwrap())
}

fn draw_table(dice: &mut StdRng) -> (RecordBatch, Options) {
    let fields = ["x", "y"].map(|name| draw_field(dice, name, 0));
    let count = *[1, 9, 130, 2500].choose(dice).unwrap();
    let columns = fields.iter().map(|field| draw_array(dice, field, count)).collect();
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::ZSTD(Default::default()),
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::SNAPPY,
        Compression::LZ4_RAW,
    ];
    let options = Options {
        compression: *codecs.choose(dice).unwrap(),
        has_v2_pages: dice.random(),
        page_bytes: *[300, 1 << 20].choose(dice).unwrap(),
        page_rows: *[count.div_ceil(7), 20_000].choose(dice).unwrap(),
        dictionary_bytes: *[100, 5000, 1 << 20].choose(dice).unwrap(),
        ..usual()
    };
    (RecordBatch::try_new(Schema::new(fields.to_vec()).into(), columns).unwrap(), options)
}

/// What the `parquet` crate's own writer makes of the same rows.
fn reference(rows: &RecordBatch, page_rows: usize) -> Arc<ParquetMetaData> {
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_write_batch_size(page_rows)
        .set_data_page_row_count_limit(page_rows);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    open(&writer.into_inner().unwrap().into(), rows).metadata().clone()
}

#[test]
fn any_rows_come_back_with_the_statistics_that_the_crate_gives_them() {
    for seed in 0..400 {
        let dice = &mut StdRng::seed_from_u64(seed);
        let (rows, options) = draw_table(dice);
        let count = rows.num_rows();
        let file = write(&rows, options, dice.random_range(count.div_ceil(5)..=count));
        assert!(read(open(&file, &rows)) == rows, "seed {seed}");

        // This goes by the index of the pages' offsets.
        let tail = RowSelection::from_consecutive_ranges(std::iter::once(count / 2..count), count);
        let found = read(open(&file, &rows).with_row_selection(tail));
        assert!(found == rows.slice(count / 2, count - count / 2), "seed {seed}");

        let [own, theirs] = [open(&file, &rows).metadata().clone(), reference(&rows, count)];
        for (own, theirs) in own.row_group(0).columns().iter().zip(theirs.row_group(0).columns()) {
            assert_eq!(own.num_values(), theirs.num_values(), "seed {seed}");
            assert_eq!(own.statistics(), theirs.statistics(), "seed {seed}");
        }
    }
}

#[test]
fn pages_have_the_bounds_that_the_crate_gives_them() {
    let bounds = |footer: &ParquetMetaData| {
        let index = &footer
            .column_index()
            .filter(|_| footer.row_group(0).column(0).column_index_offset().is_some())?[0][0];
        let pages = (0..index.num_pages() as usize).map(|page| {
            let values = match index {
                _ if index.is_null_page(page) => String::new(),
                ColumnIndexMetaData::BOOLEAN(own) => {
                    format!("{:?}", [own.min_value(page), own.max_value(page)])
                }
                ColumnIndexMetaData::INT32(own) => {
                    format!("{:?}", [own.min_value(page), own.max_value(page)])
                }
                ColumnIndexMetaData::INT64(own) => {
                    format!("{:?}", [own.min_value(page), own.max_value(page)])
                }
                ColumnIndexMetaData::FLOAT(own) => {
                    format!("{:?}", [own.min_value(page), own.max_value(page)])
                }
                ColumnIndexMetaData::DOUBLE(own) => {
                    format!("{:?}", [own.min_value(page), own.max_value(page)])
                }
                ColumnIndexMetaData::BYTE_ARRAY(own)
                | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(own) => {
                    format!("{:?}", [own.min_value(page), own.max_value(page)])
                }
                _ => unreachable!("no other type is drawn"),
            };
            (values, index.null_count(page))
        });
        Some((pages.collect::<Vec<_>>(), index.get_boundary_order()))
    };
    for seed in 0..200 {
        let dice = &mut StdRng::seed_from_u64(seed);
        let field = draw_field(dice, "x", 3);
        let column = draw_array(dice, &field, 120);
        let rows =
            RecordBatch::try_new(Schema::new([Arc::new(field)]).into(), vec![column]).unwrap();
        let own = footer(&rows, Options { page_rows: 50, ..usual() });
        assert_eq!(bounds(&own), bounds(&reference(&rows, 50)), "seed {seed}");
    }
}

#[test]
fn zeroes_and_nans_keep_their_bits_in_a_dictionary() {
    let values = [0.0, -0.0, f64::NAN, -f64::NAN].repeat(50);
    let rows = one_column(Float64Array::from(values.clone()));
    let found = read(open(&write(&rows, usual(), 200), &rows));
    let found = found.column(0).as_primitive::<Float64Type>().values().iter();
    assert!(found.map(|value| value.to_bits()).eq(values.into_iter().map(f64::to_bits)));

    let zeroes = footer(&one_column(PrimitiveArray::<Float32Type>::from(vec![0.0])), usual());
    let statistics = zeroes.row_group(0).column(0).statistics().unwrap();
    assert_eq!(statistics.min_bytes_opt().unwrap(), (-0.0_f32).to_le_bytes());
}

#[test]
fn the_bounds_of_long_texts_are_short_texts_that_say_so() {
    let rows = one_column(StringArray::from(vec!["a".repeat(99), "é".repeat(99)]));
    let footer = footer(&rows, usual());
    let statistics = footer.row_group(0).column(0).statistics().unwrap();
    assert_eq!(statistics.min_bytes_opt().unwrap(), "a".repeat(64).as_bytes());
    assert_eq!(statistics.max_bytes_opt().unwrap(), ("é".repeat(63) + "ê").as_bytes());
    assert!(!statistics.min_is_exact() && !statistics.max_is_exact());
}

#[test]
fn a_column_has_a_dictionary_only_where_that_pays() {
    let has_dictionary = |count: usize, distinct: usize| {
        let dice = &mut StdRng::seed_from_u64(1);
        let texts = (0..count).map(|_| format!("{:20}", dice.random_range(0..distinct)));
        let footer = footer(&one_column(StringArray::from_iter_values(texts)), usual());
        footer.row_group(0).column(0).dictionary_page_offset().is_some()
    };
    assert!(has_dictionary(2000, 300) && has_dictionary(50_000, 10_000));
    assert!(!has_dictionary(2000, 10_000) && !has_dictionary(50_000, 1_000_000));
}

#[test]
fn a_dictionary_is_kept_if_its_few_repeats_are_long() {
    let long = "x".repeat(5000);
    let texts = (0..3000).map(|n| if n % 100 == 0 { long.clone() } else { n.to_string() });
    let footer = footer(&one_column(StringArray::from_iter_values(texts)), usual());
    assert!(footer.row_group(0).column(0).uncompressed_size() < 40_000);
}

#[test]
fn long_values_of_a_fixed_length_have_no_bounds() {
    let footer = footer(&one_column(FixedSizeBinaryArray::from(vec![&[7; 65]])), usual());
    let chunk = footer.row_group(0).column(0);
    assert_eq!(
        (chunk.statistics().unwrap().min_bytes_opt(), chunk.column_index_offset()),
        (None, None)
    );
}

#[test]
fn a_page_of_nulls_has_no_deltas() {
    let footer =
        footer(&one_column(StringArray::new_null(9)), Options { has_v2_pages: true, ..usual() });
    let encodings: Vec<_> = footer.row_group(0).column(0).encodings().collect();
    assert_eq!(encodings, [Encoding::PLAIN, Encoding::RLE]);
}

#[test]
fn ordered_numbers_become_deltas_only_in_pages_of_the_second_kind() {
    let rows = one_column(Int64Array::from_iter_values(0..5000));
    let has_deltas = |has_v2_pages| {
        let footer = footer(&rows, Options { has_v2_pages, ..usual() });
        footer.row_group(0).column(0).encodings().any(|own| own == Encoding::DELTA_BINARY_PACKED)
    };
    assert_eq!([false, true].map(has_deltas), [false, true]);
}

#[test]
fn a_bloom_filter_has_every_value() {
    let rows = one_column(Int64Array::from_iter_values(0..3000));
    let file = write(&rows, Options { bloom_filters: [("x".into(), 0.01)].into(), ..usual() }, 700);
    let filter = open(&file, &rows).get_row_group_column_bloom_filter(0, 0).unwrap().unwrap();
    assert!((0..3000_i64).all(|value| filter.check(&value)));
    assert!((3000..6000_i64).filter(|value| filter.check(value)).count() < 100);
}

#[test]
fn a_row_group_ends_at_its_limit_in_the_middle_of_a_batch() {
    let rows = one_column(BooleanArray::from(vec![true; (1 << 20) + 5]));
    let footer = footer(&rows, usual());
    let sizes: Vec<i64> = footer.row_groups().iter().map(|group| group.num_rows()).collect();
    assert_eq!(sizes, [1 << 20, 5]);
}

#[test]
fn rows_of_another_schema_are_refused() {
    let rows = one_column(Int64Array::from(vec![1]));
    let schema = ArrowSchemaConverter::new().convert(rows.schema_ref()).unwrap();
    let fields = rows.schema_ref().fields().clone();
    let mut writer = Writer::new(Vec::new(), fields, &schema, usual()).unwrap();
    assert!(writer.write(&one_column(Int32Array::from(vec![1]))).is_err());
    assert!(writer.write(&one_column(Int64Array::from(vec![None]))).is_err());
    let large = vec![Field::new("x", DataType::LargeUtf8, false)];
    assert!(Writer::new(Vec::new(), large.into(), &schema, usual()).is_err());
}
