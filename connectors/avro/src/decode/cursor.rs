//! Avro's primitive encodings, read with bounds checks.

use std::fmt;

/// The most memory that one record may take once decoded.
pub(super) const MAX_RECORD_BYTES: usize = 128 << 20;

/// When strings are checked to be UTF-8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Utf8Check {
    /// A whole column at a time, which is fast but cannot name the bad record.
    PerBatch,
    PerString,
}

/// Why a record cannot be decoded. Boxed, so that results stay in registers.
#[derive(Debug)]
pub(super) struct Fault(Box<(String, Vec<String>)>);

impl Fault {
    #[cold]
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new((cause.to_string(), Vec::new())))
    }

    /// Notes that the fault lies within the field `name`.
    #[cold]
    pub(super) fn within(mut self, name: &str) -> Self {
        self.0.1.insert(0, name.to_owned());
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            (cause, path) if path.is_empty() => f.write_str(cause),
            (cause, path) => write!(f, "field {}: {cause}", path.join(".")),
        }
    }
}

/// The unread part of one record.
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    spent: usize,
    utf8: Utf8Check,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8], utf8: Utf8Check) -> Self {
        Self { bytes, spent: 0, utf8 }
    }

    #[inline]
    pub(super) fn remaining(&self) -> usize {
        self.bytes.len()
    }

    /// The memory granted so far.
    #[inline]
    pub(super) fn spent(&self) -> usize {
        self.spent
    }

    /// Asks for memory before it is used, so that a few bytes cannot claim gigabytes.
    #[inline]
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        if bytes > MAX_RECORD_BYTES - self.spent {
            let limit = MAX_RECORD_BYTES >> 20;
            return Err(Fault::new(format_args!("the record decodes to more than {limit} MiB")));
        }
        self.spent += bytes;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn long(&mut self) -> Result<i64, Fault> {
        if let [byte @ ..0x80, rest @ ..] = self.bytes {
            self.bytes = rest;
            return Ok(signed((*byte).into()));
        }
        // Up to eight bytes are taken at once, with no branch on their number.
        let word = self.bytes.first_chunk().map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes));
        let last_bytes = !word & 0x8080_8080_8080_8080;
        if last_bytes == 0 {
            return self.long_byte_by_byte();
        }
        self.bytes = &self.bytes[last_bytes.trailing_zeros() as usize / 8 + 1..];
        let sevens = word & (last_bytes ^ (last_bytes - 1));
        let pairs = sevens & 0x007f_007f_007f_007f | (sevens & 0x7f00_7f00_7f00_7f00) >> 1;
        let fours = pairs & 0x0000_3fff_0000_3fff | (pairs & 0x3fff_0000_3fff_0000) >> 2;
        Ok(signed(fours & 0x0fff_ffff | (fours >> 32) << 28))
    }

    #[inline(never)]
    fn long_byte_by_byte(&mut self) -> Result<i64, Fault> {
        let mut zigzag = 0_u64;
        for (index, &byte) in self.bytes.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                if index == 9 && byte > 1 {
                    break;
                }
                self.bytes = &self.bytes[index + 1..];
                return Ok(signed(zigzag));
            }
        }
        Err(if self.bytes.len() < 10 {
            cut_short()
        } else {
            Fault::new("a number exceeds 64 bits")
        })
    }

    #[inline(always)]
    pub(super) fn int(&mut self) -> Result<i32, Fault> {
        let value = self.long()?;
        value.try_into().map_err(|_| Fault::new(format_args!("{value} does not fit an int")))
    }

    #[inline(always)]
    pub(super) fn boolean(&mut self) -> Result<bool, Fault> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            [byte] => Err(Fault::new(format_args!("{byte} is not a boolean"))),
        }
    }

    /// Reads which of `count` union branches or enum symbols follows.
    #[inline(always)]
    pub(super) fn choice(&mut self, count: usize) -> Result<usize, Fault> {
        let index = self.long()?;
        usize::try_from(index).ok().filter(|&index| index < count).ok_or_else(|| {
            Fault::new(format_args!("there is no branch or symbol {index} among {count}"))
        })
    }

    #[inline(always)]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (array, rest) = self.bytes.split_first_chunk().ok_or_else(cut_short)?;
        self.bytes = rest;
        Ok(*array)
    }

    #[inline(always)]
    pub(super) fn take(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        let (taken, rest) = self.bytes.split_at_checked(length).ok_or_else(cut_short)?;
        self.bytes = rest;
        Ok(taken)
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.long()?;
        let negative = |_| Fault::new(format_args!("{length} is not a length"));
        self.take(length.try_into().map_err(negative)?)
    }

    /// Reads a `fixed` of the given size, or `bytes` if there is none.
    #[inline]
    pub(super) fn bytes_or_fixed(&mut self, size: Option<usize>) -> Result<&'a [u8], Fault> {
        match size {
            Some(size) => self.take(size),
            None => self.bytes(),
        }
    }

    /// Reads a string whose UTF-8 check may be left to the end of the batch.
    #[inline(always)]
    pub(super) fn text(&mut self) -> Result<&'a [u8], Fault> {
        match self.utf8 {
            Utf8Check::PerBatch => self.bytes(),
            Utf8Check::PerString => Ok(self.str()?.as_bytes()),
        }
    }

    pub(super) fn str(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.bytes()?).map_err(|_| Fault::new("the string is not UTF-8"))
    }

    /// Reads the item count of the next block of an array or map, and pays `weight` for each item.
    /// Zero ends the array.
    #[inline]
    pub(super) fn block(&mut self, weight: usize) -> Result<usize, Fault> {
        let count = self.long()?;
        if count < 0 {
            // The block's size in bytes follows, for readers that skip.
            self.long()?;
        }
        let count = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        self.spend(count.saturating_mul(weight))?;
        Ok(count)
    }
}

#[inline(always)]
fn signed(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[cold]
fn cut_short() -> Fault {
    Fault::new("the record ends too early")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_of_any_length_is_read_alike_wherever_the_record_ends() {
        for number in
            (0..64).flat_map(|shift| [i64::MAX >> shift, i64::MIN >> shift, 0x5a << shift])
        {
            let alone = apache_avro::to_avro_datum(&apache_avro::Schema::Long, number).unwrap();
            for (filler, extra) in [(0, 0), (0, 12), (0xff, 3), (0xff, 12)] {
                let bytes = [alone.clone(), vec![filler; extra]].concat();
                let mut cursor = Cursor::new(&bytes, Utf8Check::PerBatch);
                assert_eq!((cursor.long().unwrap(), cursor.remaining()), (number, extra));
            }
        }
    }
}
