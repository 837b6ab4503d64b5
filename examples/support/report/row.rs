//! One line of a report.

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::Latency;

/// Named values in a fixed order: a line of a table, or a JSON object. Keys end in their unit.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub(super) fields: Vec<(&'static str, Value)>,
    pub(super) latency: Option<Latency>,
}

impl Row {
    /// A row with only its `name`.
    pub fn new(name: &str) -> Self {
        Self::default().with("name", name)
    }

    /// Adds a value, or replaces the one of that key.
    pub fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.set(key, value.into());
        self
    }

    /// Adds `samples`, `wrong`, `p50_us`, `p99_us`, `p999_us` and `max_us`.
    pub fn with_latency(mut self, latency: &Latency) -> Self {
        self.latency = Some(latency.clone());
        self.with("samples", latency.samples())
            .with("wrong", latency.wrong())
            .with("p50_us", latency.percentile_us(50.0))
            .with("p99_us", latency.percentile_us(99.0))
            .with("p999_us", latency.percentile_us(99.9))
            .with("max_us", latency.percentile_us(100.0))
    }

    /// The row's name.
    pub fn name(&self) -> &str {
        self.get("name").and_then(Value::as_str).unwrap_or_default()
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let field = self.fields.iter().find(|(other, _)| *other == key);
        field.map(|(_, value)| value)
    }

    /// The value of `key`, if that is a number.
    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    pub(super) fn set(&mut self, key: &'static str, value: Value) {
        match self.fields.iter_mut().find(|(other, _)| *other == key) {
            Some(field) => field.1 = value,
            None => self.fields.push((key, value)),
        }
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.fields.iter().map(|(key, value)| (key, value)))
    }
}
