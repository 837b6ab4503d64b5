//! Payloads that differ from one request to the next, so that a stale reply is a wrong reply.

/// Something that can be sent as a numbered request.
pub trait Payload: Clone + PartialEq {
    /// Overwrites every word with a value that depends on `number` and on the word's place.
    fn fill(&mut self, number: u64);
}

#[inline]
fn word(number: u64, place: usize) -> u64 {
    let spread = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    spread(number) ^ spread(place as u64 + 1).rotate_left(32)
}

/// The words of request `number`.
#[inline]
pub fn words<const N: usize>(number: u64) -> [u64; N] {
    std::array::from_fn(|place| word(number, place))
}

/// Whether `reply` holds the words of request `number`. Unlike `==`, this stays in registers, which
/// matters where the check is inside the timed region.
#[inline]
pub fn are_words<const N: usize>(reply: [u64; N], number: u64) -> bool {
    (0..N).fold(0, |flipped, place| {
        flipped | (reply[place] ^ word(number, place))
    }) == 0
}

impl<const N: usize> Payload for [u64; N] {
    #[inline]
    fn fill(&mut self, number: u64) {
        *self = words(number);
    }
}

impl Payload for Vec<u8> {
    fn fill(&mut self, number: u64) {
        let (whole, rest) = self.as_chunks_mut();
        for (place, bytes) in whole.iter_mut().enumerate() {
            *bytes = word(number, place).to_le_bytes();
        }
        rest.copy_from_slice(&word(number, whole.len()).to_le_bytes()[..rest.len()]);
    }
}

/// A bare sequence number. It is never zero, which fresh memory holds, and never all ones.
impl Payload for u32 {
    #[inline]
    fn fill(&mut self, number: u64) {
        *self = (number % u64::from(u32::MAX - 1)) as u32 + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_changes_between_requests() {
        let (mut before, mut after) = (vec![0; 61], vec![0; 61]);
        for number in 0..1000 {
            Payload::fill(&mut before, number);
            Payload::fill(&mut after, number + 1);
            assert!(before.chunks(8).zip(after.chunks(8)).all(|(a, b)| a != b));
        }
    }

    #[test]
    fn one_wrong_bit_in_any_word_is_noticed() {
        assert!(are_words(words::<6>(9), 9) && !are_words(words::<6>(9), 10));
        for place in 0..6 {
            let mut reply = words::<6>(9);
            reply[place] ^= 1 << 63;
            assert!(!are_words(reply, 9));
        }
    }

    #[test]
    fn a_sequence_number_skips_zero_and_all_ones() {
        let last = u64::from(u32::MAX) - 2;
        let numbers = [0, last, last + 1].map(|number| {
            let mut word = 0u32;
            word.fill(number);
            word
        });
        assert_eq!(numbers, [1, u32::MAX - 1, 1]);
    }
}
