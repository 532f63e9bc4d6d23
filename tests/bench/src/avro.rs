//! Avro's binary encoding of single values, behind Confluent's frame.

const MAGIC: u8 = 0;

/// The branches of a `["null", T]` union.
const NULL_BRANCH: u8 = 0;
const VALUE_BRANCH: u8 = 2;

/// Writes one record.
pub(crate) struct Writer<'a>(&'a mut Vec<u8>);

impl<'a> Writer<'a> {
    /// Replaces what `payload` held with the frame.
    pub(crate) fn framed(payload: &'a mut Vec<u8>, schema_id: u32) -> Self {
        payload.clear();
        payload.push(MAGIC);
        payload.extend_from_slice(&schema_id.to_be_bytes());
        Self(payload)
    }

    /// Goes on after the fields that `payload` already holds.
    pub(crate) fn appending(payload: &'a mut Vec<u8>) -> Self {
        Self(payload)
    }

    /// Writes a long, an int or the index of an enum's symbol, which are encoded alike.
    pub(crate) fn long(&mut self, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    pub(crate) fn float(&mut self, value: f32) {
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub(crate) fn double(&mut self, value: f64) {
        self.0.extend_from_slice(&value.to_le_bytes());
    }

    pub(crate) fn boolean(&mut self, value: bool) {
        self.0.push(u8::from(value));
    }

    pub(crate) fn bytes(&mut self, value: &[u8]) {
        self.long(value.len() as i64);
        self.0.extend_from_slice(value);
    }

    /// Writes a decimal of type `bytes`, in the fewest bytes that leave room for the sign.
    pub(crate) fn decimal(&mut self, unscaled: i64) {
        let bits = i64::BITS - (unscaled ^ (unscaled >> 63)).leading_zeros();
        let length = bits as usize / 8 + 1;
        self.bytes(&unscaled.to_be_bytes()[8 - length..]);
    }

    pub(crate) fn string(&mut self, value: &str) {
        self.bytes(value.as_bytes());
    }

    /// Writes the string of `prefix` and then the last `width` digits of `number`.
    pub(crate) fn numbered<const RADIX: u128>(
        &mut self,
        prefix: &str,
        mut number: u128,
        width: usize,
    ) {
        self.long((prefix.len() + width) as i64);
        self.0.extend_from_slice(prefix.as_bytes());
        let start = self.0.len();
        self.0.resize(start + width, 0);
        for digit in self.0[start..].iter_mut().rev() {
            *digit = b"0123456789abcdef"[(number % RADIX) as usize];
            number /= RADIX;
        }
    }

    /// Starts a `["null", T]` union. If the value is present, it must come next.
    pub(crate) fn presence(&mut self, is_present: bool) {
        self.0.push(if is_present { VALUE_BRANCH } else { NULL_BRANCH });
    }

    /// Writes a whole `["null", T]` union.
    pub(crate) fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.presence(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    /// Writes an array or a map as one block. `write` is given the index of each entry.
    pub(crate) fn entries(&mut self, count: usize, mut write: impl FnMut(&mut Self, usize)) {
        if count > 0 {
            self.long(count as i64);
        }
        for index in 0..count {
            write(self, index);
        }
        self.long(0);
    }
}

/// Reads one record. Each method gives none if the bytes are cut short or malformed.
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Starts after the frame.
    pub(crate) fn framed(payload: &'a [u8]) -> Option<Self> {
        match payload {
            [MAGIC, _, _, _, _, datum @ ..] => Some(Self(datum)),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn long(&mut self) -> Option<i64> {
        let mut zigzag = 0_u64;
        for position in 0..10 {
            let byte = self.byte()?;
            zigzag |= u64::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    #[inline]
    pub(crate) fn int(&mut self) -> Option<i32> {
        i32::try_from(self.long()?).ok()
    }

    #[inline]
    pub(crate) fn double(&mut self) -> Option<f64> {
        let (bytes, rest) = self.0.split_first_chunk::<8>()?;
        self.0 = rest;
        Some(f64::from_le_bytes(*bytes))
    }

    #[inline]
    pub(crate) fn boolean(&mut self) -> Option<bool> {
        self.byte().filter(|&byte| byte <= 1).map(|byte| byte == 1)
    }

    /// Reads bytes, or a string without checking its UTF-8.
    #[inline]
    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        let (bytes, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(bytes)
    }

    /// Whether a `["null", T]` union holds a value, which then comes next.
    #[inline]
    pub(crate) fn presence(&mut self) -> Option<bool> {
        match self.byte()? {
            NULL_BRANCH => Some(false),
            VALUE_BRANCH => Some(true),
            _ => None,
        }
    }

    /// Gives none if bytes are left over.
    pub(crate) fn end(self) -> Option<()> {
        self.0.is_empty().then_some(())
    }

    #[inline]
    fn byte(&mut self) -> Option<u8> {
        let (&byte, rest) = self.0.split_first()?;
        self.0 = rest;
        Some(byte)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_encoded_as_the_specification_says() {
        let mut payload = Vec::new();
        let mut writer = Writer::framed(&mut payload, 258);
        writer.long(-64);
        writer.long(64);
        writer.numbered::<16>("x", 0xab, 3);
        assert_eq!(payload, b"\x00\x00\x00\x01\x02\x7f\x80\x01\x08x0ab");

        let mut reader = Reader::framed(&payload).unwrap();
        assert_eq!((reader.long(), reader.long()), (Some(-64), Some(64)));
        assert_eq!(reader.bytes(), Some(b"x0ab".as_slice()));
        assert_eq!(reader.end(), Some(()));
    }

    #[test]
    fn arrays_of_decimals_are_encoded_as_the_specification_says() {
        let mut payload = Vec::new();
        let mut writer = Writer::appending(&mut payload);
        let decimals = [0_i64, 127, 128, -128];
        writer.entries(decimals.len(), |writer, index| writer.decimal(decimals[index]));
        writer.entries(0, |_, _| {});
        assert_eq!(payload, b"\x08\x02\x00\x02\x7f\x04\x00\x80\x02\x80\x00\x00");
    }
}
