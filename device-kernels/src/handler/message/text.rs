//! The text of a manifest.

/// Writes a manifest without `core::fmt`, which would bloat device code.
pub struct Text<'a> {
    out: &'a mut [u8],
    len: usize,
}

impl<'a> Text<'a> {
    /// Starts at the front of `out`. What does not fit is only counted.
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    /// All that `write` writes.
    #[cfg(not(target_arch = "nvptx64"))]
    pub fn collect(write: impl Fn(&mut Text)) -> std::string::String {
        let mut counter = Text::new(&mut []);
        write(&mut counter);
        let mut bytes = std::vec![0; counter.written()];
        write(&mut Text::new(&mut bytes));
        std::string::String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The length of all the text so far.
    pub fn written(&self) -> usize {
        self.len
    }

    fn byte(&mut self, byte: u8) {
        if let Some(place) = self.out.get_mut(self.len) {
            *place = byte;
        }
        self.len += 1;
    }

    /// Appends `text`.
    #[inline(never)]
    pub fn str(&mut self, text: &str) {
        text.bytes().for_each(|byte| self.byte(byte));
    }

    /// Appends `number` in decimal.
    #[inline(never)]
    pub fn number(&mut self, number: usize) {
        let mut unit = 1;
        while unit <= number / 10 {
            unit *= 10;
        }
        while unit > 0 {
            self.byte(b'0' + (number / unit % 10) as u8);
            unit /= 10;
        }
    }

    /// Appends `name`, `mark`, `number` and a colon.
    #[inline(never)]
    pub fn numbered(&mut self, name: &str, mark: &str, number: usize) {
        self.str(name);
        self.str(mark);
        self.number(number);
        self.str(":");
    }
}
