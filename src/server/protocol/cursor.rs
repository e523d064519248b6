use super::violation;
use crate::model::Result;

/// Reads the fields of a message body, checking every length.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| violation("a message that is cut short"))
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// A NUL-terminated string, without its NUL.
    pub fn c_string(&mut self) -> Result<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.0).unwrap_or(self.0.len()))?;
        self.take(1)?;
        Ok(text)
    }
}
