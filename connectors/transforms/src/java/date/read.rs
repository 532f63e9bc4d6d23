//! Reading a time with a pattern.

use chrono::NaiveDate;

use super::{DatePattern, MONTHS, Part, WEEKDAYS};

impl DatePattern {
    /// Whether it has only letters that [`Self::read`] knows.
    pub(crate) fn can_read(&self) -> bool {
        !self
            .parts
            .iter()
            .any(|part| matches!(part, Part::Field(letter, _) if "GYwWDFu".contains(*letter)))
    }

    /// The milliseconds since 1970 of the time that `text` starts with.
    ///
    /// A field beyond its range makes it fail, where Java would carry it over into another day.
    pub(crate) fn read(&self, text: &str) -> Option<i64> {
        let mut text = Cursor(text);
        let mut year = 1970;
        let mut month = 1;
        let mut day = 1;
        let mut hour = None;
        let mut hour_of_half = 0;
        let mut half = 0;
        let mut minute = 0;
        let mut second = 0;
        let mut milli = 0;
        let mut minutes_east = 0;
        for (at, part) in self.parts.iter().enumerate() {
            let (letter, count) = match *part {
                Part::Literal(letter) => {
                    text.0 = text.0.strip_prefix(letter)?;
                    continue;
                }
                Part::Field(letter, count) => (letter, count),
            };
            text.0 = text.0.trim_start_matches([' ', '\t']);
            // The count matters only where nothing else parts two numbers.
            let width = self.parts.get(at + 1).is_some_and(is_number).then_some(count);
            match letter {
                'y' => {
                    let before = text.0.len();
                    year = i32::try_from(text.number(width)?).ok()?;
                    if count <= 2 && before - text.0.len() == 2 {
                        year = self.first_year + (year - self.first_year).rem_euclid(100);
                    }
                }
                'M' | 'L' if count > 2 => month = text.name(&MONTHS)? + 1,
                'M' | 'L' => month = text.number(width)?,
                'd' => day = text.number(width)?,
                'E' => _ = text.name(&WEEKDAYS)?,
                'a' => half = text.name(&["AM", "PM"])?,
                'H' => hour = Some(text.number(width)?),
                'k' => hour = Some(text.number(width).filter(|&hour| hour <= 24)? % 24),
                'K' => hour_of_half = text.number(width).filter(|&hour| hour < 12)?,
                'h' => hour_of_half = text.number(width).filter(|&hour| hour <= 12)? % 12,
                'm' => minute = text.number(width)?,
                's' => second = text.number(width)?,
                'S' => milli = text.number(width).filter(|&milli| milli < 1000)?,
                'X' => minutes_east = text.iso_zone(count)?,
                'z' | 'Z' => minutes_east = text.general_zone()?,
                _ => return None,
            }
        }
        let hour = hour.unwrap_or(half * 12 + hour_of_half);
        let date = NaiveDate::from_ymd_opt(year, month, day)?;
        let local = date.and_hms_milli_opt(hour, minute, second, milli)?;
        Some(local.and_utc().timestamp_millis() - minutes_east * 60_000)
    }
}

fn is_number(part: &Part) -> bool {
    match *part {
        Part::Literal(_) | Part::Field('E' | 'a' | 'z' | 'Z' | 'X', _) => false,
        Part::Field('M' | 'L', count) => count <= 2,
        Part::Field(..) => true,
    }
}

/// The text that is left.
struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    /// Takes a word, in any case, if it comes next.
    fn eat(&mut self, word: &str) -> bool {
        let is_next = self.0.get(..word.len()).is_some_and(|next| next.eq_ignore_ascii_case(word));
        if is_next {
            self.0 = &self.0[word.len()..];
        }
        is_next
    }

    /// Takes one digit or more, up to `width`.
    fn number(&mut self, width: Option<usize>) -> Option<u32> {
        let allowed = self.0.bytes().take(width.unwrap_or(usize::MAX));
        let (digits, rest) = self.0.split_at(allowed.take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits.parse().ok()
    }

    /// Takes one of the names, or its first three letters, and gives its position.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let is_next = |name: &&str| self.eat(name) || name.get(..3).is_some_and(|n| self.eat(n));
        u32::try_from(names.iter().position(is_next)?).ok()
    }

    /// `Z`, or by the count of the letter `+01`, `+0100` or `+01:00`.
    fn iso_zone(&mut self, count: usize) -> Option<i64> {
        match count {
            _ if self.eat("Z") => Some(0),
            1 => self.offset(None),
            2 => self.offset(Some("")),
            _ => self.offset(Some(":")),
        }
    }

    /// `UTC`, `GMT`, `GMT+01:00` or `+0100`.
    fn general_zone(&mut self) -> Option<i64> {
        if self.eat("GMT") {
            if self.0.starts_with(['+', '-']) { self.offset(Some(":")) } else { Some(0) }
        } else if self.eat("UTC") || self.eat("Coordinated Universal Time") {
            Some(0)
        } else {
            self.offset(Some(""))
        }
    }

    /// A sign and hours, in minutes. With a `separator`, that and the minutes follow.
    fn offset(&mut self, separator: Option<&str>) -> Option<i64> {
        let sign = if self.eat("+") { 1 } else { self.eat("-").then_some(-1)? };
        let hours = self.number(Some(2))?;
        let minutes = match separator {
            Some(separator) if self.eat(separator) => self.number(Some(2))?,
            Some(_) => return None,
            None => 0,
        };
        (hours < 24 && minutes < 60).then_some(sign * i64::from(hours * 60 + minutes))
    }
}

#[cfg(test)]
mod tests {
    use super::super::write_iso;
    use super::*;

    fn read(pattern: &str, text: &str) -> Option<String> {
        let pattern = DatePattern { first_year: 1950, ..DatePattern::parse(pattern).unwrap() };
        let mut out = String::new();
        write_iso(&mut out, pattern.read(text)?);
        Some(out)
    }

    #[test]
    fn times_are_read_as_java_reads_them() {
        let cases = [
            ("yyyy-MM-dd", " 2024- 2-3", "2024-02-03"),
            ("yyyy-MM-dd", "2024-02-03T10", "2024-02-03"),
            ("yyyyMMdd", "2024023", "2024-02-03"),
            ("EEE, d MMM yy", "Mon, 3 february 24", "2024-02-03"),
            ("d MMMM yy", "3 Feb 71", "1971-02-03"),
            ("HH:mm:ss.SSS", "01:02:03.5", "01:02:03.005Z"),
            ("h:mm a", "12:30 am", "00:30:00.000Z"),
            ("h:mm a", "1:30 PM", "13:30:00.000Z"),
            ("HH:mmXXX", "01:02+05:30", "1969-12-31T19:32:00.000Z"),
            ("HH:mmX", "01:02Z", "01:02:00.000Z"),
            ("HH:mmZ", "01:02-0100", "02:02:00.000Z"),
            ("HH:mm z", "01:02 GMT+1:00", "00:02:00.000Z"),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(read(pattern, text).as_deref(), Some(expected), "{pattern}");
        }
    }

    #[test]
    fn text_that_is_no_such_time_is_not_read() {
        let cases = [
            ("yyyy-MM-dd", "2024-02-30"),
            ("yyyy-MM-dd", "2024/02/03"),
            ("yyyy", "99999999999"),
            ("yyyy", ""),
            ("MMM", "éé"),
            ("ss.SSS", "03.123456"),
            ("HH:mmZ", "01:02+05:30"),
        ];
        for (pattern, text) in cases {
            assert_eq!(read(pattern, text), None, "{text}");
        }
    }
}
