//! The patterns of `SimpleDateFormat`, in UTC, in English and with the weeks of the United States.

mod read;

use chrono::{DateTime, Datelike, Days, NaiveDateTime, Timelike, Utc};

use super::push;

/// In milliseconds.
pub(crate) const DAY: i64 = 86_400_000;

const LETTERS: &str = "GyYMLwWdDFEuaHkKhmsSzZX";
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// A pattern such as `yyyy-MM-dd'T'HH:mm`.
#[derive(Clone)]
pub(crate) struct DatePattern {
    parts: Vec<Part>,
    /// The first of the hundred years that two digits can mean.
    first_year: i32,
}

#[derive(Clone, Copy)]
enum Part {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

/// The time that is so many milliseconds after 1970, if a pattern can write its year.
pub(crate) fn moment(millis: i64) -> Option<NaiveDateTime> {
    let moment = DateTime::from_timestamp_millis(millis)?.naive_utc();
    (1..=99_999).contains(&moment.year()).then_some(moment)
}

/// Writes a time as Connect does without a pattern, where the value chooses the form, not the type.
///
/// Connect also leaves out every date before 1970. That would lose it, so it is written here.
pub(crate) fn write_iso(out: &mut String, millis: i64) {
    let Some(moment) = moment(millis) else {
        push(out, millis);
        return;
    };
    let (date, time) = (moment.date(), moment.time());
    let hour = time.hour();
    let minute = time.minute();
    let second = time.second();
    let has_date = !(0..DAY).contains(&millis);
    if has_date {
        push(out, format_args!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day()));
    }
    if !has_date || millis % DAY != 0 {
        let joint = if has_date { "T" } else { "" };
        let milli = millis.rem_euclid(1000);
        push(out, format_args!("{joint}{hour:02}:{minute:02}:{second:02}.{milli:03}Z"));
    }
}

impl DatePattern {
    pub(crate) fn parse(pattern: &str) -> Result<Self, String> {
        let (mut parts, mut is_quoted) = (Vec::new(), false);
        let mut letters = pattern.chars().peekable();
        while let Some(letter) = letters.next() {
            if letter == '\'' && letters.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if is_quoted || !letter.is_ascii_alphabetic() {
                parts.push(Part::Literal(letter));
            } else {
                let count = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
                if !LETTERS.contains(letter) || (letter == 'X' && count > 3) {
                    let field = letter.to_string().repeat(count);
                    return Err(format!("`{field}` is not supported; quote it, or use {LETTERS}"));
                }
                parts.push(Part::Field(letter, count));
            }
        }
        if is_quoted {
            return Err("a quote is not closed; write '' for the sign itself".into());
        }
        Ok(Self { parts, first_year: Utc::now().year() - 80 })
    }

    /// A number of milliseconds between whose multiples the text stays the same.
    pub(crate) fn grain(&self) -> i64 {
        let grains = self.parts.iter().map(|part| match part {
            Part::Field('S', _) => 1,
            Part::Field('s', _) => 1000,
            Part::Field('m', _) => 60_000,
            Part::Field('a' | 'H' | 'k' | 'K' | 'h', _) => 3_600_000,
            _ => DAY,
        });
        grains.min().unwrap_or(DAY)
    }

    pub(crate) fn write(&self, out: &mut String, moment: NaiveDateTime) {
        for part in &self.parts {
            match *part {
                Part::Literal(letter) => out.push(letter),
                Part::Field(letter, count) => match word(letter, count, moment) {
                    Some(word) => out.push_str(word),
                    None => write_padded(out, number(letter, count, moment), count),
                },
            }
        }
    }
}

/// A field that is not written as a number.
fn word(letter: char, count: usize, moment: NaiveDateTime) -> Option<&'static str> {
    let shortened = |name: &'static str| if count > 3 { name } else { &name[..3] };
    Some(match letter {
        'M' | 'L' if count > 2 => shortened(MONTHS[moment.month0() as usize]),
        'E' => shortened(WEEKDAYS[moment.weekday().num_days_from_monday() as usize]),
        'G' if count > 3 => "Anno Domini",
        'G' => "AD",
        'a' if moment.hour() < 12 => "AM",
        'a' => "PM",
        'z' if count > 3 => "Coordinated Universal Time",
        'z' => "UTC",
        'Z' => "+0000",
        'X' => "Z",
        _ => return None,
    })
}

fn number(letter: char, count: usize, moment: NaiveDateTime) -> u32 {
    let year = |year: i32| if count == 2 { year.unsigned_abs() % 100 } else { year.unsigned_abs() };
    // A week belongs to the year in which it ends.
    let saturday = || moment + Days::new(u64::from(6 - moment.weekday().num_days_from_sunday()));
    match letter {
        'y' => year(moment.year()),
        'Y' => year(saturday().year()),
        'M' | 'L' => moment.month(),
        'w' => saturday().ordinal0() / 7 + 1,
        'W' => (moment.day0() + 6 - moment.weekday().num_days_from_sunday()) / 7 + 1,
        'F' => moment.day0() / 7 + 1,
        'd' => moment.day(),
        'D' => moment.ordinal(),
        'u' => moment.weekday().number_from_monday(),
        'H' => moment.hour(),
        'k' => (moment.hour() + 23) % 24 + 1,
        'K' => moment.hour() % 12,
        'h' => moment.hour12().1,
        'm' => moment.minute(),
        's' => moment.second(),
        _ => moment.nanosecond() / 1_000_000,
    }
}

/// Several times faster than `{:0width$}`.
fn write_padded(out: &mut String, number: u32, width: usize) {
    let mut digits = [b'0'; 10];
    let mut start = 10;
    let mut left = number;
    while left > 0 {
        start -= 1;
        digits[start] += (left % 10) as u8;
        left /= 10;
    }
    for _ in digits.len() - start..width {
        out.push('0');
    }
    for &digit in &digits[start..] {
        out.push(char::from(digit));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2024-12-31T01:05:05.007Z, a Tuesday.
    const NEW_YEARS_EVE: i64 = 1_735_607_105_007;

    #[test]
    fn each_letter_is_written_as_java_writes_it() {
        let cases = [
            ("y yy yyyyy Y YY w", "2024 24 02024 2025 25 1"),
            ("M MM MMM MMMM L D d E EEEE u", "12 12 Dec December 12 366 31 Tue Tuesday 2"),
            ("a H kk K h m ss S SSSSSS", "AM 1 01 1 1 5 05 7 000007"),
            ("G W F", "AD 5 5"),
            ("z Z X XXX", "UTC +0000 Z Z"),
            ("''h 'o''clock' 'T'", "'1 o'clock T"),
        ];
        for (pattern, expected) in cases {
            let mut out = String::new();
            DatePattern::parse(pattern).unwrap().write(&mut out, moment(NEW_YEARS_EVE).unwrap());
            assert_eq!(out, expected);
        }
    }

    #[test]
    fn other_letters_and_open_quotes_are_refused() {
        for pattern in ["yyyy-MM-ddTHH", "q", "XXXX", "'at"] {
            assert!(DatePattern::parse(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn without_a_pattern_the_value_chooses_the_form() {
        let cases = [
            (0, "00:00:00.000Z"),
            (DAY, "1970-01-02"),
            (NEW_YEARS_EVE, "2024-12-31T01:05:05.007Z"),
            (-1, "1969-12-31T23:59:59.999Z"),
            (i64::MAX, "9223372036854775807"),
        ];
        for (millis, expected) in cases {
            let mut out = String::new();
            write_iso(&mut out, millis);
            assert_eq!(out, expected);
        }
    }
}
