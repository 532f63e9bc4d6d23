//! Floats and decimals as text.

use std::fmt::{Display, UpperExp};
use std::str::FromStr;

use super::push;

/// Writes what `Double.toString` or `Float.toString` gives.
pub(crate) fn write_float<F: Copy + Display + UpperExp + Into<f64>>(out: &mut String, value: F) {
    let (start, wide): (usize, f64) = (out.len(), value.into());
    if wide.is_nan() {
        out.push_str("NaN");
    } else if wide.is_infinite() {
        out.push_str(if wide > 0.0 { "Infinity" } else { "-Infinity" });
    } else if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        push(out, value);
    } else {
        push(out, format_args!("{value:E}"));
    }
    if wide.is_finite() && !out[start..].contains('.') {
        let end = out[start..].find('E').map_or(out.len(), |at| start + at);
        out.insert_str(end, ".0");
    }
}

/// Writes what `BigDecimal.toString` gives.
pub(crate) fn write_decimal(out: &mut String, unscaled: i128, scale: i8) {
    if unscaled < 0 {
        out.push('-');
    }
    let start = out.len();
    push(out, unscaled.unsigned_abs());
    let digits = out.len() - start;
    let exponent = digits as i32 - 1 - i32::from(scale);
    if scale < 0 || exponent < -6 {
        if digits > 1 {
            out.insert(start + 1, '.');
        }
        push(out, format_args!("E{exponent:+}"));
    } else if exponent < 0 {
        out.insert_str(start, &"0.00000"[..(1 - exponent) as usize]);
    } else if scale > 0 {
        out.insert(start + digits - scale as usize, '.');
    }
}

/// Reads what `Double.parseDouble` does, except hexadecimal and numbers too large for `F`.
pub(crate) fn parse_float<F: Copy + FromStr + Into<f64>>(text: &str) -> Option<F> {
    let text = text.trim_matches(|letter: char| letter <= ' ');
    if matches!(text.strip_prefix(['+', '-']).unwrap_or(text), "NaN" | "Infinity") {
        return text.parse().ok();
    }
    let number: F = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse().ok()?;
    let wide: f64 = number.into();
    wide.is_finite().then_some(number)
}

/// The unscaled value of a number without an exponent, if the decimal type holds it exactly.
pub(crate) fn parse_decimal(text: &str, precision: u8, scale: i8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let scale = usize::try_from(scale).ok()?;
    let unscaled: i128 = format!("{whole}{fraction:0<scale$}").parse().ok()?;
    let limit = 10_u128.checked_pow(u32::from(precision))?;
    (fraction.len() <= scale && unscaled.unsigned_abs() < limit).then_some(unscaled)
}

/// A float without its fraction, if that is in range.
pub(crate) fn truncate(value: f64) -> Option<i64> {
    const LIMIT: f64 = -(i64::MIN as f64);
    (-LIMIT..LIMIT).contains(&value).then_some(value as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `write` adds to some text that looks like a number itself.
    fn written(write: impl FnOnce(&mut String)) -> String {
        let mut out = String::from("1.0E1");
        write(&mut out);
        out.split_off(5)
    }

    #[test]
    fn floats_have_a_fraction_and_an_exponent_only_when_small_or_large() {
        let cases: [(f64, &str); 9] = [
            (1.0, "1.0"),
            (-0.0, "-0.0"),
            (0.001, "0.001"),
            (0.00099, "9.9E-4"),
            (9_999_999.5, "9999999.5"),
            (1e7, "1.0E7"),
            (-1.25e300, "-1.25E300"),
            (f64::NAN, "NaN"),
            (f64::NEG_INFINITY, "-Infinity"),
        ];
        for (value, expected) in cases {
            assert_eq!(written(|out| write_float(out, value)), expected);
        }
        assert_eq!(written(|out| write_float(out, 0.1_f32)), "0.1");
    }

    #[test]
    fn decimals_keep_their_scale() {
        let cases = [
            (1250, 2, "12.50"),
            (-5, 2, "-0.05"),
            (7, 0, "7"),
            (0, 2, "0.00"),
            (1, 6, "0.000001"),
            (12, 8, "1.2E-7"),
            (0, 8, "0E-8"),
            (12, -2, "1.2E+3"),
        ];
        for (unscaled, scale, expected) in cases {
            assert_eq!(written(|out| write_decimal(out, unscaled, scale)), expected);
        }
    }

    #[test]
    fn floats_are_read_in_java_spellings_only() {
        assert_eq!(parse_float::<f64>(" 1.5e1d "), Some(15.0));
        assert_eq!(parse_float::<f64>("-Infinity"), Some(f64::NEG_INFINITY));
        for text in ["", "inf", "nan", "infinity", "1e39", "1,5"] {
            assert_eq!(parse_float::<f32>(text), None, "{text}");
        }
    }

    #[test]
    fn a_number_that_does_not_fit_is_not_altered() {
        assert_eq!(parse_decimal("-1.5", 4, 2), Some(-150));
        assert_eq!(parse_decimal("1.234", 4, 2), None);
        assert_eq!(parse_decimal("100", 4, 2), None);
        assert_eq!([-1.9, 1e19, f64::NAN].map(truncate), [Some(-1), None, None]);
    }
}
