//! Hashes, hexadecimal, Base64 and UUIDs.

use base64::Engine;
use base64::engine::general_purpose::PAD;
use base64::engine::{DecodePaddingMode, GeneralPurpose};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use md5::{Digest, Md5};

use super::text::binary;
use super::{Bound, Call, Function, function, volatile};
use crate::transform::sql::excerpt;
use crate::transform::sql::memory::{push, push_char};
use crate::transform::sql::scalar::{Reason, Scalar};
use crate::transform::sql::types::Type::{BigInt, Bytes, Text};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub const FUNCTIONS: &[Function] = &[
    function(&["MD5"], 1..=1, |c| {
        binary(c)?.gives(Text, |a| a.build(|out| push_hex(out, &Md5::digest(a.bytes(0)))))
    }),
    function(&["MURMUR64"], 1..=1, |c| {
        binary(c)?.gives(BigInt, |a| Ok(Scalar::Int(murmur3::murmur3_x64_128_of_slice(a.bytes(0), 0) as i64)))
    }),
    function(&["RAWTOHEX"], 1..=1, |c| {
        binary(c)?.gives(Text, |a| {
            a.build(|out| match a.get(0) {
                Scalar::Bytes(bytes) => push_hex(out, bytes),
                _ => a.text(0).encode_utf16().try_for_each(|unit| push_hex(out, &unit.to_be_bytes())),
            })
        })
    }),
    function(&["HEXTORAW"], 1..=1, |c| {
        c.taking(&[Text])?.gives(Text, |a| {
            let bytes = a.memory.bytes(|out| {
                out.resize(a.bytes(0).len() / 2, 0);
                hex::decode_to_slice(a.bytes(0), out).map_err(|_| "the text is not hexadecimal")
            })?;
            a.build(|out| Charset::Other(UTF_16BE).decode(bytes, out))
        })
    }),
    function(&["TO_BASE64"], 1..=2, |c| {
        if c.ty(0) == Bytes && c.arguments.len() > 1 {
            return Err("TO_BASE64 takes no charset for bytes".to_owned());
        }
        let charset = Charset::of(&c)?;
        binary(c.keeping(1))?.gives(Text, move |a| {
            let bytes = match a.get(0) {
                Scalar::Bytes(bytes) => bytes,
                _ => a.memory.bytes(|out| charset.encode(a.text(0), out))?,
            };
            a.build(|out| {
                out.resize(bytes.len().div_ceil(3) * 4, 0);
                BASE64.encode_slice(bytes, out).map(drop).map_err(|_| "the result is too large")
            })
        })
    }),
    function(&["FROM_BASE64"], 1..=2, |c| {
        let charset = Charset::of(&c)?;
        c.keeping(1).taking(&[Text])?.gives(Text, move |a| {
            let bytes = a
                .memory
                .bytes(|out| BASE64.decode_vec(a.text(0), out).map_err(|_| "the text is not Base64"))?;
            a.build(|out| charset.decode(bytes, out))
        })
    }),
    volatile(&["UUID"], 0..=0, |c| {
        c.gives(Text, |a| {
            let mut bytes = [0; 16];
            getrandom::fill(&mut bytes).map_err(|_| "the system gave no random bytes")?;
            let id = uuid::Builder::from_random_bytes(bytes).into_uuid();
            a.build(|out| push(out, id.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())))
        })
    }),
];

fn push_hex(out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Reason> {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).map_err(|_| "the result is too large")
}

/// A charset as Java means its name, which for two of them is not what `encoding_rs` means.
#[derive(Clone, Copy)]
enum Charset {
    Latin1,
    /// With a byte order mark, and big-endian unless that says otherwise.
    Utf16,
    Other(&'static Encoding),
}

impl Charset {
    fn of(call: &Call) -> Bound<Self> {
        let Some(name) = call.setting(1, "charset")? else { return Ok(Self::Other(UTF_8)) };
        match &*name.to_ascii_uppercase() {
            "ISO-8859-1" | "LATIN1" => Ok(Self::Latin1),
            "UTF-16" => Ok(Self::Utf16),
            _ => Encoding::for_label_no_replacement(name.as_bytes()).map(Self::Other).ok_or_else(|| {
                format!(
                    "{} knows no charset {}. Use one such as UTF-8, UTF-16 or GBK",
                    call.name,
                    excerpt(&name)
                )
            }),
        }
    }

    fn encode(self, text: &str, out: &mut Vec<u8>) -> Result<(), Reason> {
        const LACKING: Reason = "the charset lacks a character of the text";
        let units = text.encode_utf16();
        match self {
            Self::Latin1 => {
                out.extend(units.map(u8::try_from).collect::<Result<Vec<_>, _>>().map_err(|_| LACKING)?)
            }
            Self::Utf16 if text.is_empty() => {}
            Self::Utf16 => out.extend([0xfeff].into_iter().chain(units).flat_map(u16::to_be_bytes)),
            Self::Other(encoding) if encoding == UTF_16BE => out.extend(units.flat_map(u16::to_be_bytes)),
            Self::Other(encoding) if encoding == UTF_16LE => out.extend(units.flat_map(u16::to_le_bytes)),
            Self::Other(encoding) => match encoding.encode(text) {
                (bytes, _, false) => out.extend_from_slice(&bytes),
                _ => return Err(LACKING),
            },
        }
        Ok(())
    }

    fn decode(self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Reason> {
        let (encoding, bytes) = match (self, bytes) {
            (Self::Latin1, _) => return bytes.iter().try_for_each(|&byte| push_char(out, byte.into())),
            (Self::Utf16, [0xff, 0xfe, rest @ ..]) => (UTF_16LE, rest),
            (Self::Utf16, [0xfe, 0xff, rest @ ..] | rest) => (UTF_16BE, rest),
            (Self::Other(encoding), _) => (encoding, bytes),
        };
        let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
        push(out, &text.ok_or("the bytes are not text in that charset")?)
    }
}
