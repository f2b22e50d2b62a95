//! Protobuf's wire format, read in place and written straight into the reply.
//!
//! prost would copy every string of a request, which costs more than the decision does. Each adapter's tests check
//! that it reads and writes the same as prost.

use crate::limits;

// Protobuf's wire types.
pub const VARINT: u32 = 0;
pub const FIXED_64: u32 = 1;
const DELIMITED: u32 = 2;
const GROUP_START: u32 = 3;
const GROUP_END: u32 = 4;
pub const FIXED_32: u32 = 5;

/// A field's value. Its methods give `None` for a value of another type, which makes the message invalid.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Varint(u64),
    Delimited(&'a [u8]),
    Fixed32(u32),
    Fixed64(u64),
    /// A group, which is skipped.
    Group,
}

impl<'a> Value<'a> {
    pub fn number(self) -> Option<u64> {
        if let Self::Varint(number) = self { Some(number) } else { None }
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Delimited(bytes) = self { Some(bytes) } else { None }
    }

    pub fn text(self) -> Option<&'a str> {
        let bytes = self.bytes()?;
        // Test for ASCII first, because full UTF-8 validation goes byte by byte through a text as short as an id.
        // SAFETY: ASCII is UTF-8.
        if bytes.is_ascii() { Some(unsafe { str::from_utf8_unchecked(bytes) }) } else { str::from_utf8(bytes).ok() }
    }

    /// Calls `visit` with each item in a repeated field's value, which may be a packed list or a single item. Its items
    /// have this wire type.
    pub fn each_item(self, wire_type: u32, mut visit: impl FnMut(Self) -> Option<()>) -> Option<()> {
        let Some(mut packed) = self.bytes() else { return visit(self) };
        while !packed.is_empty() {
            visit(value(&mut packed, 0, wire_type, 0)?)?;
        }
        Some(())
    }

    /// Calls `visit` with each number in a repeated field's value, which may be a packed list or a single number.
    pub fn each_number(self, mut visit: impl FnMut(u64)) -> Option<()> {
        let Some(mut packed) = self.bytes() else { return self.number().map(visit) };
        while !packed.is_empty() {
            visit(varint(&mut packed)?);
        }
        Some(())
    }
}

/// Calls `visit` with the number and value of each field. Returns `None` if the message is malformed, or if `visit`
/// does.
#[inline]
pub fn each_field<'a>(mut message: &'a [u8], mut visit: impl FnMut(u32, Value<'a>) -> Option<()>) -> Option<()> {
    while !message.is_empty() {
        let (number, wire_type) = key(&mut message)?;
        visit(number, value(&mut message, number, wire_type, 0)?)?;
    }
    Some(())
}

/// Reads a field's key, and returns its field number and wire type.
#[inline]
fn key(input: &mut &[u8]) -> Option<(u32, u32)> {
    let key = u32::try_from(varint(input)?).ok().filter(|key| key >> 3 > 0)?;
    Some((key >> 3, key & 7))
}

/// Reads a field's value. `depth` is the number of groups that enclose it.
#[inline]
fn value<'a>(input: &mut &'a [u8], number: u32, wire_type: u32, depth: usize) -> Option<Value<'a>> {
    match wire_type {
        VARINT => varint(input).map(Value::Varint),
        DELIMITED => {
            let length = usize::try_from(varint(input)?).ok()?;
            input.split_off(..length).map(Value::Delimited)
        }
        _ => rare_value(input, number, wire_type, depth),
    }
}

/// Reads a fixed-width value, or skips a group.
#[cold]
fn rare_value<'a>(input: &mut &'a [u8], number: u32, wire_type: u32, depth: usize) -> Option<Value<'a>> {
    match wire_type {
        FIXED_64 => Some(Value::Fixed64(u64::from_le_bytes(*input.split_off(..8)?.first_chunk()?))),
        FIXED_32 => Some(Value::Fixed32(u32::from_le_bytes(*input.split_off(..4)?.first_chunk()?))),
        GROUP_START if depth < limits::PROTOBUF_GROUP_DEPTH => loop {
            match key(input)? {
                (inner, GROUP_END) => return (inner == number).then_some(Value::Group),
                (inner, wire_type) => value(input, inner, wire_type, depth + 1)?,
            };
        },
        _ => None,
    }
}

#[inline]
fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return (shift < 63 || byte < 2).then_some(number);
        }
    }
    None
}

/// Appends fields to a message.
pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    #[inline]
    pub fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    #[inline]
    pub fn key(&mut self, field: u32, wire_type: u32) {
        self.varint((field << 3 | wire_type).into());
    }

    /// Writes a varint field, or nothing for `None`.
    #[inline]
    pub fn number(&mut self, field: u32, number: Option<impl Into<u64>>) {
        if let Some(number) = number {
            self.key(field, VARINT);
            self.varint(number.into());
        }
    }

    /// Writes a 32-bit float field, or nothing for `None`.
    #[inline]
    pub fn float(&mut self, field: u32, number: Option<f64>) {
        if let Some(number) = number {
            self.key(field, FIXED_32);
            self.0.extend_from_slice(&(number as f32).to_le_bytes());
        }
    }

    #[inline]
    pub fn double(&mut self, field: u32, number: f64) {
        self.key(field, FIXED_64);
        self.0.extend_from_slice(&number.to_le_bytes());
    }

    #[inline]
    pub fn bytes(&mut self, field: u32, bytes: &[u8]) {
        self.key(field, DELIMITED);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    /// Writes a nested message, whose fields `write` appends.
    #[inline]
    pub fn message(&mut self, field: u32, write: impl FnOnce(&mut Self)) {
        self.key(field, DELIMITED);
        // Reserve one byte for the length, which is nearly always enough. A longer length is moved into position
        // afterwards.
        let length_index = self.0.len();
        self.0.push(0);
        write(self);
        let end = self.0.len();
        match end - length_index - 1 {
            length @ ..0x80 => self.0[length_index] = length as u8,
            length => {
                self.varint(length as u64);
                let length_bytes = self.0.len() - end;
                self.0.remove(length_index);
                self.0[length_index..].rotate_right(length_bytes);
            }
        }
    }
}
