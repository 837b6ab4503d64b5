//! What a manifest says about a program's weights.

use super::layout::{Field, Layout};

/// How the layers are shared among blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub blocks: usize,
    /// The weights of one block.
    pub part_bytes: usize,
    pub streams: usize,
    pub stream_bytes: usize,
}

impl Split {
    pub fn parse(text: &str) -> Option<Self> {
        let numbers: Option<Vec<_>> = text.split(' ').map(|word| word.parse().ok()).collect();
        let [blocks, part_bytes, streams, stream_bytes] = numbers?.try_into().ok()?;
        Some(Self {
            blocks,
            part_bytes,
            streams,
            stream_bytes,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub tables: Option<Layout>,
    /// Their lines.
    pub layers: Vec<String>,
    pub split: Option<Split>,
}

impl Model {
    pub fn has_weights(&self) -> bool {
        self.tables.is_some() || self.split.is_some()
    }

    pub(super) fn table_fields(&self) -> &[Field] {
        match &self.tables {
            Some(Layout::Struct(fields, _)) => fields,
            _ => &[],
        }
    }

    /// The size of a lane's streams.
    pub fn streams_bytes(&self) -> usize {
        (self.split).map_or(0, |split| split.streams.saturating_mul(split.stream_bytes))
    }

    /// Whether `other` can go on with this one's streams.
    pub fn has_streams_of(&self, other: &Self) -> bool {
        let recurrent = |model: &Self| {
            let is_recurrent =
                |line: &&String| matches!(line.split(' ').nth(2), Some("lstm" | "gru"));
            Vec::from_iter(model.layers.iter().filter(is_recurrent).cloned())
        };
        self.streams_bytes() == other.streams_bytes() && recurrent(self) == recurrent(other)
    }

    /// The first thing in which the host's model, `self`, differs from the `device`'s.
    pub fn difference(&self, device: &Self) -> Option<String> {
        let none = Layout::Struct(Vec::new(), 0);
        let [ours, theirs] = [self, device].map(|model| model.tables.as_ref().unwrap_or(&none));
        let layers = self.layers.len().max(device.layers.len());
        let layer = (0..layers).find(|at| self.layers.get(*at) != device.layers.get(*at));
        let differs = |ours: &str, theirs: &str| {
            format!("the weights have {ours} on the host and {theirs} on the device")
        };
        (ours.difference(theirs, "weights"))
            .or_else(|| {
                let line = |model: &Self| {
                    let line = layer.and_then(|at| model.layers.get(at));
                    line.map_or("no further layer".to_owned(), |line| format!("`{line}`"))
                };
                layer.map(|_| differs(&line(self), &line(device)))
            })
            .or_else(|| {
                let (ours, theirs) = self.split.zip(device.split).filter(|(a, b)| a != b)?;
                let text =
                    |Split {
                         blocks, streams, ..
                     }| format!("{blocks} blocks and {streams} streams");
                Some(differs(&text(ours), &text(theirs)))
            })
    }
}
