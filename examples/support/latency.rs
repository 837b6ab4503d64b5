//! A distribution of checked round trips.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Longer than any run, so no sample is cut short.
const LONGEST_NS: u64 = 1 << 50;

/// Times of round trips, kept to a thousandth of their value, and how many came back wrong.
#[derive(Clone, Debug)]
pub struct Latency {
    nanoseconds: Histogram<u64>,
    wrong: u64,
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            nanoseconds: Histogram::new_with_max(LONGEST_NS, 3).expect("the bounds are valid"),
            wrong: 0,
        }
    }
}

impl Latency {
    /// Adds one round trip.
    #[inline]
    pub fn record(&mut self, took: Duration) {
        self.nanoseconds.saturating_record(took.as_nanos() as u64);
    }

    /// Counts a reply, timed or not, if it was wrong.
    #[inline]
    pub fn check(&mut self, is_right: bool) {
        self.wrong += u64::from(!is_right);
    }

    /// Adds everything in `other`.
    pub fn merge(&mut self, other: &Self) {
        self.nanoseconds += &other.nanoseconds;
        self.wrong += other.wrong;
    }

    /// How many round trips were timed.
    pub fn samples(&self) -> u64 {
        self.nanoseconds.len()
    }

    /// How many replies were wrong.
    pub fn wrong(&self) -> u64 {
        self.wrong
    }

    /// The microseconds within which `percent` of the round trips ended. 100 gives the longest.
    pub fn percentile_us(&self, percent: f64) -> f64 {
        self.nanoseconds.value_at_percentile(percent) as f64 / 1e3
    }

    /// Each time that occurred, in microseconds, with how often; shortest first.
    pub fn counts(&self) -> impl Iterator<Item = (f64, u64)> {
        (self.nanoseconds.iter_recorded())
            .map(|step| (step.value_iterated_to() as f64 / 1e3, step.count_at_value()))
    }
}

/// The wrong replies, and each time in nanoseconds with how often it occurred.
impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let steps = self.nanoseconds.iter_recorded();
        let counts = steps.map(|step| (step.value_iterated_to(), step.count_at_value()));
        (self.wrong, Vec::from_iter(counts)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Latency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (wrong, counts): (u64, Vec<(u64, u64)>) = Deserialize::deserialize(deserializer)?;
        let mut latency = Self {
            wrong,
            ..Self::default()
        };
        for (nanoseconds, count) in counts {
            latency.nanoseconds.saturating_record_n(nanoseconds, count);
        }
        Ok(latency)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_keep_the_tail_across_a_merge() {
        let (mut quick, mut slow) = (Latency::default(), Latency::default());
        (1..=999).for_each(|ns| quick.record(Duration::from_nanos(ns)));
        slow.record(Duration::from_secs(100));
        slow.check(false);
        quick.merge(&serde_json::from_value(serde_json::json!(slow)).unwrap());
        assert_eq!((quick.samples(), quick.wrong()), (1000, 1));
        assert_eq!(quick.percentile_us(50.0), 0.5);
        assert_eq!(quick.percentile_us(99.0), 0.99);
        assert!((1e8..1.001e8).contains(&quick.percentile_us(100.0)));
    }
}
