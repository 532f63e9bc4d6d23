//! Regular expressions for topic names, and Java's syntax for replacements.

use regex::Regex;

/// Java writes these classes as `\p{Alnum}`, and the regex crate as `[[:alnum:]]`.
const POSIX_CLASSES: [&str; 12] = [
    "Alnum", "Alpha", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct", "Space",
    "Upper", "XDigit",
];

/// A regular expression that must match all of a name.
#[derive(Clone)]
pub(crate) struct Pattern {
    whole: Regex,
    anywhere: Regex,
}

/// A part of a replacement.
#[derive(Clone)]
pub(crate) enum Piece {
    Letter(char),
    Group(usize),
}

impl Pattern {
    pub(crate) fn parse(text: &str) -> Result<Self, regex::Error> {
        let mut text = text.to_owned();
        for class in POSIX_CLASSES {
            let name = class.to_ascii_lowercase();
            text = text.replace(&format!(r"\p{{{class}}}"), &format!("[[:{name}:]]"));
            text = text.replace(&format!(r"\P{{{class}}}"), &format!("[[:^{name}:]]"));
        }
        Ok(Self { anywhere: Regex::new(&text)?, whole: Regex::new(&format!(r"\A(?:{text})\z"))? })
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.whole.is_match(name)
    }

    /// Reads a replacement, in which `$1` and `${name}` are groups and a backslash escapes.
    pub(crate) fn replacement(&self, text: &str) -> Result<Vec<Piece>, String> {
        let (mut pieces, mut letters) = (Vec::new(), text.chars());
        while let Some(letter) = letters.next() {
            pieces.push(match letter {
                '\\' => Piece::Letter(letters.next().ok_or("ends in a backslash; double it")?),
                '$' => {
                    let (group, rest) = self.group(letters.as_str()).ok_or(
                        "has a `$` that names no group of the regex; write `\\$` for the sign",
                    )?;
                    letters = rest.chars();
                    Piece::Group(group)
                }
                other => Piece::Letter(other),
            });
        }
        Ok(pieces)
    }

    /// If all of `name` matches, replaces the first match in it, which may be a shorter one.
    pub(crate) fn replace(&self, name: &str, replacement: &[Piece]) -> Option<String> {
        let groups = self.anywhere.captures(name).filter(|_| self.matches(name))?;
        let found = groups.get(0)?;
        let mut replaced = name[..found.start()].to_owned();
        for piece in replacement {
            match *piece {
                Piece::Letter(letter) => replaced.push(letter),
                Piece::Group(group) => replaced.extend(groups.get(group).map(|part| part.as_str())),
            }
        }
        Some(replaced + &name[found.end()..])
    }

    /// The group that `text` starts by naming, and the rest. A number takes as many digits as
    /// still name a group.
    fn group<'a>(&self, text: &'a str) -> Option<(usize, &'a str)> {
        if let Some(named) = text.strip_prefix('{') {
            let (name, rest) = named.split_once('}')?;
            let group = self.anywhere.capture_names().position(|known| known == Some(name))?;
            return Some((group, rest));
        }
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        (1..=digits).rev().find_map(|end| {
            let group: usize = text[..end].parse().ok()?;
            (group < self.anywhere.captures_len()).then_some((group, &text[end..]))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replace(regex: &str, replacement: &str, name: &str) -> Result<Option<String>, String> {
        let pattern = Pattern::parse(regex).unwrap();
        Ok(pattern.replace(name, &pattern.replacement(replacement)?))
    }

    #[test]
    fn replacements_follow_java() {
        let cases = [
            (r"(\w+)\.(\w+)", "$2_$1", "db.orders", Some("orders_db")),
            ("(.*)", "$10-$0", "a", Some("a0-a")),
            ("x(?<rest>.*)", r"${rest}\$\\", "xa", Some(r"a$\")),
            ("(x)?a", "$1b", "a", Some("b")),
            ("a|ab", "_", "ab", Some("_b")),
            (r"([\p{Alnum}_]+)\P{Digit}", "$1", "a_1.", Some("a_1")),
            ("a", "b", "aa", None),
        ];
        for (regex, replacement, name, expected) in cases {
            assert_eq!(replace(regex, replacement, name).unwrap().as_deref(), expected);
        }
    }

    #[test]
    fn a_replacement_that_could_never_work_is_refused() {
        for replacement in ["$2", "$", "$x", "${other}", "${name", "\\"] {
            assert!(replace("(?<name>a)", replacement, "a").is_err(), "{replacement}");
        }
    }
}
