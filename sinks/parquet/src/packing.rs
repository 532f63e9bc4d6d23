//! Parquet's ways to pack integers: in runs, and as deltas.

/// Other writers put no more than 504 values into a packed run.
const MAX_PACKED: usize = 480;
const BLOCK: usize = 128;
const MINIBLOCK: usize = 32;

/// The bits that a number takes.
pub(crate) fn width(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// The hybrid of repeated and packed runs, which levels and dictionary indexes have.
pub(crate) fn put_runs<T: Copy + Eq + Into<u64>>(mut values: &[T], width: u32, out: &mut Vec<u8>) {
    // A shorter run would not pay for its header. Both lengths are whole groups of eight.
    let shortest = if width <= 2 { 32 } else { 8 };
    while let [first, ..] = values {
        let repeats = values.iter().take_while(|&value| value == first).count();
        if repeats >= shortest {
            put_varint((repeats as u64) << 1, out);
            out.extend_from_slice(&(*first).into().to_le_bytes()[..width.div_ceil(8) as usize]);
            values = &values[repeats..];
            continue;
        }
        let ahead = &values[..values.len().min(MAX_PACKED)];
        let is_run =
            |part: &[T]| part.iter().fold(true, |is_run, &value| is_run & (value == part[0]));
        let run = ahead.chunks_exact(shortest).position(is_run);
        let (packed, rest) = values.split_at(run.map_or(ahead.len(), |run| run * shortest));
        put_varint((packed.len().div_ceil(8) as u64) << 1 | 1, out);
        put_packed(packed, width, out);
        values = rest;
    }
}

/// `DELTA_BINARY_PACKED`. Differences must wrap around at the width of `T`.
pub(crate) fn put_deltas<T: Copy + Into<i64>>(
    values: &[T],
    subtract: impl Fn(T, T) -> T,
    out: &mut Vec<u8>,
) {
    for number in [BLOCK, BLOCK / MINIBLOCK, values.len()] {
        put_varint(number as u64, out);
    }
    put_zigzag(values.first().map_or(0, |&first| first.into()), out);
    let deltas = values.windows(2).map(|pair| subtract(pair[1], pair[0]).into());
    for block in deltas.collect::<Vec<i64>>().chunks(BLOCK) {
        let least = block.iter().copied().min().unwrap_or_default();
        put_zigzag(least, out);
        let mut excesses = [0; BLOCK];
        for (excess, delta) in excesses.iter_mut().zip(block) {
            *excess = delta.abs_diff(least);
        }
        let miniblocks = excesses.chunks(MINIBLOCK);
        let miniblocks =
            miniblocks.map(|own| (own, width(own.iter().fold(0, |all, one| all | one))));
        out.extend(miniblocks.clone().map(|(_, width)| width as u8));
        miniblocks.for_each(|(own, width)| put_packed(own, width, out));
    }
}

/// Each value in `width` bits, from the lowest bit on, with zeroes to fill the last group of eight.
pub(crate) fn put_packed<T: Copy + Into<u64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let end = out.len() + values.len().div_ceil(8) * width as usize;
    if width <= 8 {
        let join = |group: &[T]| group.iter().rfold(0, |word, &value| word << width | value.into());
        let (groups, rest) = values.as_chunks::<8>();
        put_words(groups.iter().map(|group| join(group)).chain([join(rest)]), 8 * width, out);
    } else {
        put_words(values.iter().map(|&value| value.into()), width, out);
    }
    out.resize(end, 0);
}

/// It may add bytes of zero beyond the last word.
fn put_words(words: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    let (mut held, mut bits) = (0_u128, 0);
    words.for_each(|word| {
        held |= u128::from(word) << bits;
        bits += width;
        if bits >= u64::BITS {
            out.extend_from_slice(&(held as u64).to_le_bytes());
            held >>= u64::BITS;
            bits -= u64::BITS;
        }
    });
    out.extend_from_slice(&(held as u64).to_le_bytes());
}

fn put_zigzag(number: i64, out: &mut Vec<u8>) {
    put_varint((number << 1 ^ number >> 63).cast_unsigned(), out);
}

fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
