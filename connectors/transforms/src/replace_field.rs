//! Drops and renames fields.

use frazil_api::{Key, Kind, Refused, Result, Settings};

use crate::shared::{Configure, Draft, Edit, NULL_DEFAULT, config};

const EXCLUDE: Key =
    Key::new("exclude", Kind::List, "Top-level fields to drop, even if `include` has them.");
const INCLUDE: Key = Key::new("include", Kind::List, "If set, the only top-level fields to keep.");
const RENAMES: Key =
    Key::new("renames", Kind::List, "Pairs of `old:new`, for fields that are kept.");

/// Connect obeyed these names before version 4 and ignores them since, so their intent is unclear.
const FORMER_NAMES: [(&str, Key); 2] = [("blacklist", EXCLUDE), ("whitelist", INCLUDE)];

#[derive(Clone)]
pub(crate) struct ReplaceField {
    exclude: Vec<String>,
    include: Vec<String>,
    renames: Vec<(String, String)>,
}

impl Configure for ReplaceField {
    const KEYS: &'static [Key] = &[EXCLUDE, INCLUDE, RENAMES, NULL_DEFAULT];

    fn configure(settings: &Settings) -> Result<Self, Refused> {
        let renames = settings.list(&RENAMES).into_iter().map(|item| match item.split_once(':') {
            Some((old, new)) if !new.is_empty() && !new.contains(':') => {
                Ok((old.to_owned(), new.to_owned()))
            }
            _ => Err(settings.refuse(RENAMES.name, format!("`{item}` must be `old:new`"))),
        });
        // Every item is looked at before the first mistake is returned.
        let renames: Vec<_> = renames.collect();
        for (former, key) in FORMER_NAMES {
            if settings.entries().any(|(name, value)| name == former && !value.is_empty()) {
                let remedy = format!("is no longer a key; rename it to {}, or remove it", key.name);
                return Err(settings.refuse(former, remedy));
            }
        }
        Ok(Self {
            exclude: config::names(settings, &EXCLUDE),
            include: config::names(settings, &INCLUDE),
            renames: renames.into_iter().collect::<Result<_, Refused>>()?,
        })
    }
}

impl Edit for ReplaceField {
    fn edit(&self, draft: &mut Draft) -> Result<()> {
        let fields = draft.payload.fields()?;
        fields.retain(|column| {
            let name = column.field.name();
            !self.exclude.contains(name) && (self.include.is_empty() || self.include.contains(name))
        });
        for column in fields {
            if let Some((_, new)) = self.renames.iter().rfind(|pair| pair.0 == column.name()) {
                *column = column.renamed(new);
            }
        }
        Ok(())
    }
}
