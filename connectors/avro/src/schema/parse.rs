//! From schema JSON to a [`Schema`].

use std::collections::{BTreeSet, HashMap};

use arrow_schema::DataType;
use serde_json::{Map, Value};

use super::{Branch, Field, Record, Schema, Type, logical};

const MAX_SCHEMA_BYTES: usize = 16 << 20;
const MAX_FIXED_BYTES: u64 = 1 << 20;
/// Definitions may nest this deep, counting through references.
const MAX_DEFINITION_DEPTH: usize = 256;
const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";

type Object = Map<String, Value>;
type Parsed<T> = Result<T, String>;

impl Schema {
    /// Parses a schema that may use the named types of `references`, given in any order.
    pub(crate) fn parse(text: &str, references: &[String]) -> Parsed<Self> {
        if references.iter().map(String::len).sum::<usize>() + text.len() > MAX_SCHEMA_BYTES {
            return Err(format!("the schema is larger than {} MiB", MAX_SCHEMA_BYTES >> 20));
        }
        let json = |text: &str| {
            serde_json::from_str::<Value>(text)
                .map_err(|error| format!("the schema is not JSON, or nests too deep: {error}"))
        };
        let root = json(text)?;
        let references: Vec<Value> =
            references.iter().map(|text| json(text)).collect::<Parsed<_>>()?;

        let mut parser = Parser::default();
        for schema in std::iter::once(&root).chain(&references) {
            parser.find_definitions(schema, "");
        }
        let root = parser.parse(&root, "").map_err(|cause| format!("invalid schema: {cause}"))?;
        Ok(Self { root, records: parser.records })
    }
}

#[derive(Default)]
struct Parser<'a> {
    /// The JSON of each named type by its full name. The first definition of a name wins.
    definitions: HashMap<String, &'a Object>,
    parsed: HashMap<String, Type>,
    records: Vec<Record>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn find_definitions(&mut self, json: &'a Value, namespace: &str) {
        match json {
            Value::Array(items) => {
                items.iter().for_each(|item| self.find_definitions(item, namespace));
            }
            Value::Object(object) => {
                let name = defined_name(object, namespace);
                let inner = name.as_deref().map_or(namespace, namespace_of).to_owned();
                if let Some(name) = name {
                    self.definitions.entry(name).or_insert(object);
                }
                let fields = object.get("fields").and_then(Value::as_array).into_iter().flatten();
                let nested = ["type", "items", "values"].into_iter().filter_map(|k| object.get(k));
                for child in fields.filter_map(|field| field.get("type")).chain(nested) {
                    self.find_definitions(child, &inner);
                }
            }
            _ => {}
        }
    }

    fn parse(&mut self, json: &'a Value, namespace: &str) -> Parsed<Type> {
        Ok(self.parse_named(json, namespace)?.1)
    }

    /// Parses a type, and gives the name by which a union tells it from its other branches.
    fn parse_named(&mut self, json: &'a Value, namespace: &str) -> Parsed<(String, Type)> {
        self.depth += 1;
        if self.depth > MAX_DEFINITION_DEPTH {
            return Err(format!("types nest more than {MAX_DEFINITION_DEPTH} deep"));
        }
        let parsed = match json {
            Value::String(name) => self.resolve(name, namespace),
            Value::Array(branches) => Ok(("union".into(), self.union(branches, namespace)?)),
            Value::Object(object) => self.complex(object, namespace),
            other => Err(format!("{other} is not a type")),
        };
        self.depth -= 1;
        parsed
    }

    fn complex(&mut self, object: &'a Object, namespace: &str) -> Parsed<(String, Type)> {
        if let Some(name) = defined_name(object, namespace) {
            return self.resolve(&name, "");
        }
        let ty = attribute(object, "type")?;
        match ty.as_str() {
            Some("array") => {
                let items = self.parse(attribute(object, "items")?, namespace)?;
                Ok(("array".into(), Type::Array(Box::new(items))))
            }
            Some("map") => {
                let values = self.parse(attribute(object, "values")?, namespace)?;
                Ok(("map".into(), Type::Map(Box::new(values))))
            }
            Some(kind @ ("record" | "error" | "enum" | "fixed")) => {
                Err(format!("a {kind} has no name"))
            }
            _ => {
                let (name, base) = self.parse_named(ty, namespace)?;
                Ok((name, logical::refine(base, object)))
            }
        }
    }

    fn resolve(&mut self, name: &str, namespace: &str) -> Parsed<(String, Type)> {
        if let Some(primitive) = primitive(name) {
            return Ok((name.to_owned(), primitive));
        }
        let (name, object) = [qualify(name, namespace), name.to_owned()]
            .into_iter()
            .find_map(|name| self.definitions.get(&name).map(|&object| (name, object)))
            .ok_or_else(|| format!("type {name} is not defined here or in a reference"))?;
        if !self.parsed.contains_key(&name) {
            let ty = self.define(&name, object).map_err(|cause| format!("{name}: {cause}"))?;
            self.parsed.insert(name.clone(), ty);
        }
        let ty = self.parsed[&name].clone();
        Ok((name, ty))
    }

    fn define(&mut self, name: &str, object: &'a Object) -> Parsed<Type> {
        match attribute(object, "type")?.as_str() {
            Some("enum") => {
                let symbols = list(object, "symbols")?.iter().map(|s| s.as_str().map(Into::into));
                Ok(Type::Enum(symbols.collect::<Option<_>>().ok_or("a symbol is not a string")?))
            }
            Some("fixed") => {
                let size = attribute(object, "size")?.as_u64().filter(|&n| n <= MAX_FIXED_BYTES);
                let size = size.ok_or(format!("the size is not from 0 to {MAX_FIXED_BYTES}"))?;
                Ok(logical::refine(Type::Fixed(size as usize), object))
            }
            _ => self.record(name, object),
        }
    }

    fn record(&mut self, name: &str, object: &'a Object) -> Parsed<Type> {
        // The record is entered before its fields are parsed, since they may refer to it.
        let index = self.records.len();
        self.records.push(Record::default());
        self.parsed.insert(name.to_owned(), Type::Record(index));

        let mut fields = Vec::new();
        let mut names = BTreeSet::new();
        for field in list(object, "fields")? {
            let field = field.as_object().ok_or("a field is not an object")?;
            let field_name = text(field, "name").ok_or("a field has no name")?;
            if !names.insert(field_name) {
                return Err(format!("field {field_name} is defined twice"));
            }
            let aliases = field.get("aliases").and_then(Value::as_array).into_iter().flatten();
            let (type_name, ty) =
                self.parse_named(attribute(field, "type")?, namespace_of(name))?;
            fields.push(Field {
                name: field_name.to_owned(),
                doc: text(field, "doc").map(Into::into),
                aliases: aliases.filter_map(Value::as_str).map(Into::into).collect(),
                type_name: short_name(&type_name).to_owned(),
                ty,
            });
        }
        let is_decimal = text(object, "connect.name").unwrap_or(name) == VARIABLE_DECIMAL
            && matches!(
                fields.as_slice(),
                [Field { ty: Type::Int(_), .. }, Field { ty: Type::Bytes, .. }]
            );
        self.records[index] = Record { name: name.to_owned(), fields };
        Ok(if is_decimal { Type::VariableDecimal } else { Type::Record(index) })
    }

    fn union(&mut self, branches: &'a [Value], namespace: &str) -> Parsed<Type> {
        let mut types = Vec::new();
        let mut short_names = HashMap::<String, usize>::new();
        for branch in branches {
            let (name, ty) = self.parse_named(branch, namespace)?;
            if matches!(ty, Type::Union(_)) {
                return Err("a union holds a union".into());
            }
            *short_names.entry(short_name(&name).to_owned()).or_default() += 1;
            types.push((name, ty));
        }
        let mut names = BTreeSet::new();
        let branches = types.into_iter().map(|(full, ty)| {
            let short = short_name(&full);
            let name = if short_names[short] == 1 { short.into() } else { full.replace('.', "_") };
            if !names.insert(name.clone()) {
                return Err(format!("a union holds {full} twice"));
            }
            Ok(Branch { name, ty })
        });
        Ok(Type::Union(branches.collect::<Parsed<_>>()?))
    }
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "null" => Type::Null,
        "boolean" => Type::Boolean,
        "int" => Type::Int(DataType::Int32),
        "long" => Type::Long(DataType::Int64),
        "float" => Type::Float,
        "double" => Type::Double,
        "bytes" => Type::Bytes,
        "string" => Type::String,
        _ => return None,
    })
}

/// The full name of the record, enum or fixed that `object` defines, if it defines one.
fn defined_name(object: &Object, enclosing: &str) -> Option<String> {
    let is_named = matches!(text(object, "type")?, "record" | "error" | "enum" | "fixed");
    let name = text(object, "name").filter(|_| is_named)?;
    Some(qualify(name, text(object, "namespace").unwrap_or(enclosing)))
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}

fn short_name(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or(full_name, |(_, name)| name)
}

fn attribute<'a>(object: &'a Object, key: &str) -> Parsed<&'a Value> {
    object.get(key).ok_or_else(|| format!("`{key}` is missing"))
}

fn list<'a>(object: &'a Object, key: &str) -> Parsed<&'a Vec<Value>> {
    attribute(object, key)?.as_array().ok_or_else(|| format!("`{key}` is not a list"))
}

fn text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}
