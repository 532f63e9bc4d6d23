//! Numbers as they were written, and the types that hold them exactly.

use std::borrow::Cow;

use num_bigint::{BigInt, Sign};

use crate::fault::{Checked, Fault};

/// The most digits that a decimal column has.
pub(crate) const MAX_PRECISION: u8 = 38;
/// Room for the widest number that PostgreSQL stores. Writing digits takes quadratic time.
const MAX_WIDE_BYTES: usize = 64 << 10;
const MAX_WIDE_SCALE: u32 = 150_000;
/// No double has more significant digits, even if it is written out in full.
const MAX_DOUBLE_DIGITS: usize = 767;

/// The narrowest type that holds a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Int,
    /// A long that a double holds too.
    SmallLong,
    Long,
    Decimal,
    Double,
    Text,
}

impl Class {
    pub(crate) fn of(text: &str) -> Self {
        if text.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
            return if is_double(text) { Self::Double } else { Self::Text };
        }
        let digits = text.trim_start_matches('-').len();
        match text.parse::<i64>() {
            Ok(value) if i32::try_from(value).is_ok() => Self::Int,
            Ok(value) if value.unsigned_abs() <= (1 << f64::MANTISSA_DIGITS) => Self::SmallLong,
            Ok(_) => Self::Long,
            Err(_) if digits <= usize::from(MAX_PRECISION) => Self::Decimal,
            Err(_) => Self::Text,
        }
    }

    /// The narrowest that holds the numbers of both.
    pub(crate) fn with(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Long | Self::Decimal, Self::Double) => Self::Text,
            (_, wider) => wider,
        }
    }
}

/// Whether the nearest double gives back every digit that was written.
fn is_double(text: &str) -> bool {
    let digits = Digits::of(text);
    let count = digits.count();
    if count <= f64::DIGITS as usize && digits.exponent.abs() < 290 {
        return true;
    }
    let Ok(value) = text.parse::<f64>() else { return false };
    let places = count.saturating_sub(1);
    let gives_back = |written: String| Digits::of(&written).is_like(&digits);
    value.is_finite()
        && count <= MAX_DOUBLE_DIGITS
        && (gives_back(format!("{value:e}")) || gives_back(format!("{value:.places$e}")))
}

pub(crate) fn is_zero(text: &str) -> bool {
    Digits::of(text).count() == 0
}

/// The number, if it is whole and fits, however it was written.
pub(crate) fn whole(text: &str) -> Option<i64> {
    text.parse::<i64>().ok().or_else(|| i64::try_from(unscaled(text, 0)?).ok())
}

/// The number times ten to the power of `scale`, if that is whole and fits.
pub(crate) fn unscaled(text: &str, scale: u8) -> Option<i128> {
    let digits = Digits::of(text);
    let zeros = u32::try_from(digits.exponent + i64::from(scale)).ok()?;
    let mut value = 0_i128;
    for digit in digits.each() {
        value = value.checked_mul(10)?.checked_add(i128::from(digit - b'0'))?;
    }
    let value = value.checked_mul(10_i128.checked_pow(zeros)?)?;
    Some(if text.starts_with('-') { -value } else { value })
}

/// Big-endian two's complement as a number, if it fits.
pub(crate) fn from_bytes(bytes: &[u8]) -> Option<i128> {
    if bytes.len() > size_of::<i128>() {
        return i128::try_from(BigInt::from_signed_bytes_be(bytes)).ok();
    }
    let sign = if *bytes.first()? >= 0x80 { -1_i128 } else { 0 };
    Some(bytes.iter().fold(sign, |value, &byte| (value << 8) | i128::from(byte)))
}

/// Big-endian two's complement as a decimal with every digit and no exponent.
pub(crate) fn plain(bytes: &[u8], scale: i32) -> Checked<String> {
    if bytes.is_empty() || bytes.len() > MAX_WIDE_BYTES || scale.unsigned_abs() > MAX_WIDE_SCALE {
        return Err(Fault::new(format_args!(
            "the decimal is empty, or exceeds {MAX_WIDE_BYTES} bytes or a scale of {MAX_WIDE_SCALE}"
        )));
    }
    let value = BigInt::from_signed_bytes_be(bytes);
    let places = scale.unsigned_abs() as usize;
    let mut text = value.magnitude().to_string();
    if scale > 0 {
        text.insert_str(0, &"0".repeat((places + 1).saturating_sub(text.len())));
        text.insert(text.len() - places, '.');
    } else if value.sign() != Sign::NoSign {
        text.push_str(&"0".repeat(places));
    }
    if value.sign() == Sign::Minus {
        text.insert(0, '-');
    }
    Ok(text)
}

/// A double as Java writes it. Any other number stays as it is.
pub(crate) fn respelled(text: &str) -> Cow<'_, str> {
    let Some(value) = text.parse::<f64>().ok().filter(|_| Class::of(text) == Class::Double) else {
        return Cow::Borrowed(text);
    };
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        return Cow::Owned(format!("{value:?}"));
    }
    let scientific = format!("{value:E}");
    Cow::Owned(if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") })
}

/// A number's magnitude, as its significant digits times a power of ten.
struct Digits<'a> {
    before_point: &'a str,
    after_point: &'a str,
    exponent: i64,
}

impl<'a> Digits<'a> {
    fn of(text: &'a str) -> Self {
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let mantissa = mantissa.trim_start_matches('-');
        let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut before = before.trim_start_matches('0');
        let mut after = after.trim_end_matches('0');
        // No type holds a number whose exponent overflows, whichever its sign.
        let mut exponent = i64::from(power.parse::<i32>().unwrap_or(i32::MAX)) - after.len() as i64;
        if after.is_empty() {
            let significant = before.trim_end_matches('0');
            exponent += (before.len() - significant.len()) as i64;
            before = significant;
        }
        if before.is_empty() {
            after = after.trim_start_matches('0');
        }
        if before.is_empty() && after.is_empty() {
            exponent = 0;
        }
        Self { before_point: before, after_point: after, exponent }
    }

    fn count(&self) -> usize {
        self.before_point.len() + self.after_point.len()
    }

    fn each(&self) -> impl Iterator<Item = u8> {
        self.before_point.bytes().chain(self.after_point.bytes())
    }

    fn is_like(&self, other: &Digits<'_>) -> bool {
        self.exponent == other.exponent && self.each().eq(other.each())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_gets_the_narrowest_class_that_keeps_its_digits() {
        let cases = [
            ("-2147483648", Class::Int),
            ("9007199254740992", Class::SmallLong),
            ("9007199254740993", Class::Long),
            ("9223372036854775808", Class::Decimal),
            ("100000000000000000000000000000000000000", Class::Text),
            ("0.1", Class::Double),
            ("0e999999999999", Class::Double),
            ("0.30000000000000004", Class::Double),
            ("0.10000000000000001", Class::Double),
            ("1.7976931348623157e308", Class::Double),
            ("4.9E-324", Class::Double),
            ("9007199254740993.0", Class::Text),
            ("0.12345678901234567890123", Class::Text),
            ("1e999", Class::Text),
            ("1e-999999999999", Class::Text),
        ];
        for (text, class) in cases {
            assert_eq!(Class::of(text), class, "{text}");
        }
    }

    #[test]
    fn scaling_is_exact_or_fails() {
        assert_eq!(unscaled("-12.50", 1), Some(-125));
        assert_eq!(unscaled("1.2E+3", 2), Some(120_000));
        assert_eq!(unscaled("0.005", 3), Some(5));
        assert_eq!(unscaled("0.000", 38), Some(0));
        assert_eq!(unscaled("0.005", 2), None);
        assert_eq!(unscaled("1e39", 0), None);
        assert_eq!((whole("100.0"), whole("100.5")), (Some(100), None));
    }

    #[test]
    fn bytes_are_twos_complement() {
        assert_eq!(from_bytes(&[0xff, 0x00]), Some(-256));
        assert_eq!(from_bytes(&[0xff; 20]), Some(-1));
        assert_eq!((from_bytes(&[1; 20]), from_bytes(&[])), (None, None));
        assert_eq!(plain(&[0xfb], 3).unwrap(), "-0.005");
        assert_eq!(plain(&[12], -2).unwrap(), "1200");
        assert!(plain(&[1], i32::MIN).is_err());
    }

    #[test]
    fn doubles_are_spelled_as_in_java() {
        let cases = [("1.50", "1.5"), ("1e3", "1000.0"), ("1e7", "1.0E7"), ("0.00012", "1.2E-4")];
        for (text, java) in cases.into_iter().chain([("7", "7"), ("1e999", "1e999")]) {
            assert_eq!(respelled(text), java);
        }
    }
}
