//! Decimals: big-endian two's complement, read as a number or written out as text.

use std::io::Write;
use std::iter::repeat_n;

use num_bigint::{BigInt, Sign};

use super::cursor::{Cursor, Fault};
use crate::schema::Decimal;

/// Room for the widest number that PostgreSQL stores. Writing digits takes quadratic time.
const MAX_WIDE_BYTES: usize = 64 << 10;
const MAX_WIDE_SCALE: u64 = 150_000;

const POWERS_OF_TEN: [u128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Reads an unscaled value of at most `precision` digits.
#[inline]
pub(super) fn unscaled(bytes: &[u8], precision: u8) -> Result<i128, Fault> {
    narrow(bytes)
        .filter(|value| value.unsigned_abs() < POWERS_OF_TEN[usize::from(precision)])
        .ok_or_else(|| Fault::new(format_args!("the decimal has more than {precision} digits")))
}

pub(super) fn write_fixed_scale(
    decimal: Decimal,
    cursor: &mut Cursor<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Fault> {
    let bytes = cursor.bytes_or_fixed(decimal.size)?;
    write_plain(bytes, decimal.scale.into(), cursor, out)
}

pub(super) fn write_variable_scale(
    cursor: &mut Cursor<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Fault> {
    let scale = cursor.int()?;
    let bytes = cursor.bytes()?;
    write_plain(bytes, scale.into(), cursor, out)
}

/// Writes the exact value with no exponent, keeping the zeros that its scale implies.
fn write_plain(
    bytes: &[u8],
    scale: i64,
    cursor: &mut Cursor<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Fault> {
    if bytes.len() > MAX_WIDE_BYTES || scale.unsigned_abs() > MAX_WIDE_SCALE {
        return Err(Fault::new(format_args!(
            "the decimal exceeds {MAX_WIDE_BYTES} bytes or a scale of {MAX_WIDE_SCALE}"
        )));
    }
    let places = scale.unsigned_abs() as usize;
    cursor.spend(3 * bytes.len() + places + 3)?;

    let start = out.len();
    // Writing to a vector cannot fail.
    let is_negative = match narrow(bytes) {
        Some(value) => {
            let _ = write!(out, "{value}");
            value < 0
        }
        None => {
            let value = BigInt::from_signed_bytes_be(bytes);
            let _ = write!(out, "{value}");
            value.sign() == Sign::Minus
        }
    };
    let first_digit = start + usize::from(is_negative);
    if scale > 0 {
        let missing = (places + 1).saturating_sub(out.len() - first_digit);
        out.splice(first_digit..first_digit, repeat_n(b'0', missing));
        out.insert(out.len() - places, b'.');
    } else if out[first_digit] != b'0' {
        out.extend(repeat_n(b'0', places));
    }
    Ok(())
}

/// The value, if it fits 128 bits.
#[inline]
fn narrow(bytes: &[u8]) -> Option<i128> {
    let sign = if bytes.first().is_some_and(|&byte| byte >= 0x80) { -1_i128 } else { 0 };
    let (padding, low) = bytes.split_at(bytes.len().saturating_sub(16));
    let value = low.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte));
    let fits = padding.iter().all(|&byte| byte == sign as u8) && (value < 0) == (sign < 0);
    fits.then_some(value)
}
