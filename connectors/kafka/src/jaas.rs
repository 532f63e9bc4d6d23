//! Reads `sasl.jaas.config`: a login module's class, a flag, and options.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

const OPTION: &str = r#"([\w.-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))"#;
static ONE_OPTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(OPTION).expect("it is valid"));
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let flag = "(?i:required|requisite|sufficient|optional)";
    Regex::new(&format!(r"^([\w.]+)\s+{flag}((?:\s+{OPTION})*)\s*;?$")).expect("it is valid")
});

/// The module's name without its package, and its options. The error does not quote the text.
pub(crate) fn parse(text: &str) -> Result<(&str, BTreeMap<String, String>), &'static str> {
    let wrong = r#"must be like: <class> required username="…" password="…";"#;
    let entry = ENTRY.captures(text).ok_or(wrong)?;
    let [class, options] = [1, 2].map(|group| entry.get(group).map_or("", |found| found.as_str()));
    let options = ONE_OPTION.captures_iter(options).map(|option| {
        let value = (2..=4).find_map(|group| option.get(group)).map_or("", |found| found.as_str());
        (option[1].to_owned(), unescape(value))
    });
    Ok((class.rsplit('.').next().unwrap_or(class), options.collect()))
}

fn unescape(text: &str) -> String {
    let mut plain = String::new();
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        plain.extend(if letter == '\\' { letters.next() } else { Some(letter) });
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_quoted_in_either_way_or_not_at_all() {
        let text =
            r#"a.b.PlainLoginModule required username=ann  password = "a\"; b=\\" scope='x y';"#;
        let (module, options) = parse(text).unwrap();
        assert_eq!(module, "PlainLoginModule");
        assert_eq!(Vec::from_iter(options.values()), [r#"a"; b=\"#, "x y", "ann"]);
        assert!(parse(r#"a.PlainLoginModule required password="open;"#).is_err());
    }
}
