//! Decodes control events. Each carries its own Avro schema, which differs by table and by version.

use apache_avro::Schema;
use apache_avro::types::Value;
use serde_json::Value as Json;

const MAGIC: [u8; 2] = [0xC2, 0x01];
const DATA_WRITTEN: i32 = 1;

#[derive(Default)]
pub(crate) struct Decoder {
    /// The last schema, with its text.
    schema: Option<(Vec<u8>, Schema)>,
}

impl Decoder {
    /// The namespaces and name of the table, if the event is of this group and announces rows.
    pub(crate) fn announced_table(
        &mut self,
        event: &[u8],
        group: &str,
    ) -> Result<Option<Vec<String>>, String> {
        // Connectors share the topic, and what the others write is no concern of ours.
        if !event.windows(group.len().max(1)).any(|bytes| bytes == group.as_bytes()) {
            return Ok(None);
        }
        let event = self.decode(event)?;
        let is_own =
            member(&event, &["group_id", "groupId"]).and_then(text).ok_or("it has no group")?
                == group;
        if !is_own || member(&event, &["type"]) != Some(&Value::Int(DATA_WRITTEN)) {
            return Ok(None);
        }
        let payload = member(&event, &["payload"]).ok_or("it has no payload")?;
        let lists = [["data_files", "dataFiles"], ["delete_files", "deleteFiles"]];
        let mut files = lists.iter().flat_map(|names| items(member(payload, names)));
        if files.all(|file| member(file, &["record_count"]) == Some(&Value::Long(0))) {
            return Ok(None);
        }
        let table =
            member(payload, &["table_reference", "tableName"]).ok_or("it names no table")?;
        let parts = items(member(table, &["namespace"])).iter().chain(member(table, &["name"]));
        Ok(Some(parts.filter_map(text).map(Into::into).collect()))
    }

    fn decode(&mut self, event: &[u8]) -> Result<Value, String> {
        let framed = event.strip_prefix(&MAGIC).and_then(<[u8]>::split_first_chunk);
        let parts = framed
            .and_then(|(length, rest)| rest.split_at_checked(u16::from_be_bytes(*length).into()));
        let (text, mut datum) = parts.ok_or("it does not start with a schema")?;
        let known = self.schema.take().filter(|(known, _)| known == text);
        let (_, schema) = self
            .schema
            .insert(known.map_or_else(|| parse(text).map(|schema| (text.to_vec(), schema)), Ok)?);
        apache_avro::from_avro_datum(schema, &mut datum, None).map_err(|error| error.to_string())
    }
}

fn parse(text: &[u8]) -> Result<Schema, String> {
    let mut json =
        serde_json::from_str(&String::from_utf8_lossy(text)).map_err(|e| e.to_string())?;
    simplify(&mut json, &mut 0);
    Schema::parse(&json).map_err(|error| error.to_string())
}

/// Leaves only what the encoding depends on. Java refers to types across namespaces in a way that
/// other parsers refuse, and lets field names pass that they do not.
fn simplify(schema: &mut Json, renamed: &mut usize) {
    match schema {
        Json::String(name) => *name = name.rsplit('.').next().unwrap_or_default().to_owned(),
        Json::Array(all) => all.iter_mut().for_each(|each| simplify(each, renamed)),
        Json::Object(parts) => {
            const KEPT: [&str; 7] =
                ["fields", "items", "name", "size", "symbols", "type", "values"];
            parts.retain(|key, _| KEPT.contains(&key.as_str()));
            parts.values_mut().for_each(|part| simplify(part, renamed));
            if parts.get("name").and_then(Json::as_str).is_some_and(|name| !name.is_ascii()) {
                *renamed += 1;
                parts.insert("name".into(), format!("_{renamed}").into());
            }
        }
        _ => {}
    }
}

/// The field of a record that has one of these names.
fn member<'a>(record: &'a Value, names: &[&str]) -> Option<&'a Value> {
    let Value::Record(fields) = record else { return None };
    match &fields.iter().find(|(name, _)| names.contains(&name.as_str()))?.1 {
        Value::Union(_, branch) => Some(branch),
        plain => Some(plain),
    }
}

fn items(list: Option<&Value>) -> &[Value] {
    if let Some(Value::Array(items)) = list { items } else { &[] }
}

fn text(value: &Value) -> Option<&str> {
    if let Value::String(text) = value { Some(text) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &[u8] = include_bytes!("../../../tests/samples/control-events/start-commit.bin");
    const WRITTEN: &[u8] = include_bytes!("../../../tests/samples/control-events/data-written.bin");

    #[test]
    fn only_this_groups_files_count() {
        let mut decoder = Decoder::default();
        let table = ["shop", "orders"].map(String::from).to_vec();
        assert_eq!(decoder.announced_table(WRITTEN, "connect-orders"), Ok(Some(table)));
        assert_eq!(decoder.announced_table(WRITTEN, "connect-order"), Ok(None));
        assert_eq!(decoder.announced_table(START, "connect-orders"), Ok(None));
    }

    #[test]
    fn a_damaged_event_of_the_group_is_never_passed_over() {
        let mut decoder = Decoder::default();
        assert!(decoder.announced_table(b"connect-orders", "connect-orders").is_err());
        assert!(decoder.announced_table(&WRITTEN[1..], "connect-orders").is_err());
    }
}
