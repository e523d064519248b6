//! Converts text from the database's encoding, for the plugins that never do so themselves.
//!
//! A snapshot is converted by the server, and the stream must agree with it. `encoding_rs` follows
//! the web's standard, which differs from the server's tables in a few codes, so each encoding
//! comes with a correction. A live test compares every code with a real server.

use std::fmt;
use std::sync::OnceLock;

use encoding_rs::{self as web, Encoding};

/// Stands for a character that has no conversion. No UTF-8 text holds this byte, so the value is
/// refused later, once it is known to be captured and its table and column can be named.
const UNCONVERTIBLE: u8 = 0xFF;

/// A database encoding that we convert to UTF-8 as the server would.
#[derive(Clone, Copy)]
pub struct Charset(Option<&'static Legacy>);

impl Charset {
    /// Text that needs no conversion.
    pub const UTF8: Self = Self(None);

    /// The charset for this value of `server_encoding`, if we can convert it.
    pub fn for_server_encoding(name: &str) -> Option<Self> {
        match name {
            // The server does not convert SQL_ASCII either: it only checks that it is UTF-8.
            "UTF8" | "SQL_ASCII" => Some(Self::UTF8),
            _ => LEGACY.iter().find(|legacy| legacy.name == name).map(|legacy| Self(Some(legacy))),
        }
    }

    #[inline]
    pub(super) fn is_utf8(self) -> bool {
        self.0.is_none()
    }

    /// Appends `text` as UTF-8.
    #[inline]
    pub fn convert(self, text: &[u8], out: &mut Vec<u8>) {
        match self.0 {
            None => out.extend_from_slice(text),
            Some(legacy) => legacy.convert(text, out),
        }
    }

    /// The name of a schema, table, column or type.
    pub(super) fn name(self, text: &[u8]) -> String {
        let mut name = Vec::new();
        self.convert(text, &mut name);
        String::from_utf8_lossy(&name).into_owned()
    }
}

impl fmt::Debug for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.map_or("UTF8", |legacy| legacy.name))
    }
}

/// Given a character's bytes as one number and the web's reading of them, gives the server's.
type Correction = fn(u32, Option<char>) -> Option<char>;

struct Legacy {
    name: &'static str,
    encoding: &'static Encoding,
    correct: Correction,
    /// The characters of one and two bytes, by code.
    table: OnceLock<Vec<Option<char>>>,
}

const fn legacy(name: &'static str, encoding: &'static Encoding, correct: Correction) -> Legacy {
    Legacy { name, encoding, correct, table: OnceLock::new() }
}

static LEGACY: [Legacy; 30] = [
    legacy("GBK", &web::GBK_INIT, gbk),
    legacy("GB18030", &web::GB18030_INIT, gb18030),
    legacy("EUC_CN", &web::GBK_INIT, euc_cn),
    legacy("LATIN1", &web::WINDOWS_1252_INIT, iso),
    legacy("LATIN2", &web::ISO_8859_2_INIT, iso),
    legacy("LATIN3", &web::ISO_8859_3_INIT, iso),
    legacy("LATIN4", &web::ISO_8859_4_INIT, iso),
    legacy("LATIN5", &web::WINDOWS_1254_INIT, iso),
    legacy("LATIN6", &web::ISO_8859_10_INIT, iso),
    legacy("LATIN7", &web::ISO_8859_13_INIT, iso),
    legacy("LATIN8", &web::ISO_8859_14_INIT, iso),
    legacy("LATIN9", &web::ISO_8859_15_INIT, iso),
    legacy("LATIN10", &web::ISO_8859_16_INIT, iso),
    legacy("ISO_8859_5", &web::ISO_8859_5_INIT, iso),
    legacy("ISO_8859_6", &web::ISO_8859_6_INIT, iso),
    legacy("ISO_8859_7", &web::ISO_8859_7_INIT, iso),
    legacy("ISO_8859_8", &web::ISO_8859_8_INIT, iso),
    legacy("KOI8R", &web::KOI8_R_INIT, code_page),
    legacy("KOI8U", &web::KOI8_U_INIT, koi8u),
    legacy("WIN866", &web::IBM866_INIT, code_page),
    legacy("WIN874", &web::WINDOWS_874_INIT, code_page),
    legacy("WIN1250", &web::WINDOWS_1250_INIT, code_page),
    legacy("WIN1251", &web::WINDOWS_1251_INIT, code_page),
    legacy("WIN1252", &web::WINDOWS_1252_INIT, code_page),
    legacy("WIN1253", &web::WINDOWS_1253_INIT, code_page),
    legacy("WIN1254", &web::WINDOWS_1254_INIT, code_page),
    legacy("WIN1255", &web::WINDOWS_1255_INIT, win1255),
    legacy("WIN1256", &web::WINDOWS_1256_INIT, code_page),
    legacy("WIN1257", &web::WINDOWS_1257_INIT, code_page),
    legacy("WIN1258", &web::WINDOWS_1258_INIT, code_page),
];

impl Legacy {
    fn convert(&self, mut text: &[u8], out: &mut Vec<u8>) {
        let table = self.table.get_or_init(|| self.tabulate());
        loop {
            let (ascii, rest) = text.split_at(Encoding::ascii_valid_up_to(text));
            out.extend_from_slice(ascii);
            let (character, length) = match *rest {
                [] => return,
                [byte, ..] if byte == 0x80 || self.encoding.is_single_byte() => (table[usize::from(byte)], 1),
                [a, b @ b'0'..=b'9', c, d, ..] => (self.decode(u32::from_be_bytes([a, b, c, d])), 4),
                [lead, trail, ..] => (table[usize::from(u16::from_be_bytes([lead, trail]))], 2),
                [_] => (None, 1),
            };
            match character {
                Some(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
                None => out.push(UNCONVERTIBLE),
            }
            text = &rest[length..];
        }
    }

    fn tabulate(&self) -> Vec<Option<char>> {
        let last = if self.encoding.is_single_byte() { 0xFF } else { 0xFFFF };
        (0..=last).map(|code| self.decode(code)).collect()
    }

    fn decode(&self, code: u32) -> Option<char> {
        let bytes = &code.to_be_bytes()[code.leading_zeros() as usize / 8..];
        let mut units = [0; 8];
        let mut decoder = self.encoding.new_decoder_without_bom_handling();
        let (result, _, written) = decoder.decode_to_utf16_without_replacement(bytes, &mut units, true);
        let mut characters = char::decode_utf16(units[..written].iter().copied()).flatten();
        let only = characters.next().filter(|_| characters.next().is_none());
        (self.correct)(code, only.filter(|_| result == web::DecoderResult::InputEmpty))
    }
}

/// The web reads some ISO encodings as the Windows code pages that fill their control range.
fn iso(code: u32, web: Option<char>) -> Option<char> {
    if code < 0xA0 { char::from_u32(code) } else { web }
}

/// The web fills a code page's gaps with control characters.
fn code_page(_: u32, web: Option<char>) -> Option<char> {
    web.filter(|character| !character.is_control())
}

fn win1255(code: u32, web: Option<char>) -> Option<char> {
    code_page(code, web).filter(|_| code != 0xCA)
}

fn koi8u(code: u32, web: Option<char>) -> Option<char> {
    match code {
        0xAE => Some('╝'),
        0xBE => Some('╬'),
        _ => web,
    }
}

fn is_private_use(character: char) -> bool {
    ('\u{E000}'..='\u{F8FF}').contains(&character)
}

/// openGauss follows Windows, which keeps in the private use area what GB18030 later gave a place.
fn gbk(code: u32, web: Option<char>) -> Option<char> {
    match code {
        0xA2E3 => Some('\u{E76C}'),
        0xA8BF => Some('\u{E7C8}'),
        0xA989..=0xA995 => char::from_u32(0xE7E7 + code - 0xA989),
        0xFE50..=0xFE7E => char::from_u32(0xE815 + code - 0xFE50),
        0xFE80..=0xFEA0 => char::from_u32(0xE844 + code - 0xFE80),
        ..=0xFFFF => gb18030(code, web),
        _ => None,
    }
}

/// GB2312, which GBK extends.
fn euc_cn(code: u32, web: Option<char>) -> Option<char> {
    match code {
        0xA1A4 => Some('\u{30FB}'),
        0xA1AA => Some('\u{2015}'),
        0xA2A1..=0xA2AA | 0xA2E3 | 0xA6D9..=0xA6F5 | 0xA8BB..=0xA8C0 => None,
        0xA1A1..=0xF7FE if code & 0xFF >= 0xA1 => web.filter(|&character| !is_private_use(character)),
        _ => None,
    }
}

/// The server follows the edition of 2000, and the web those of 2005 and 2022, which moved these
/// characters out of the private use area.
fn gb18030(code: u32, web: Option<char>) -> Option<char> {
    match code {
        0x80 => None,
        0xA3A0 => Some('\u{E5E5}'),
        0xA6D9..=0xA6DF => char::from_u32(0xE78D + code - 0xA6D9),
        0xA6EC => Some('\u{E794}'),
        0xA6ED => Some('\u{E795}'),
        0xA6F3 => Some('\u{E796}'),
        0xA8BC => Some('\u{E7C7}'),
        0xFE59 => Some('\u{E81E}'),
        0xFE61 => Some('\u{E826}'),
        0xFE66 => Some('\u{E82B}'),
        0xFE67 => Some('\u{E82C}'),
        0xFE6D => Some('\u{E832}'),
        0xFE7E => Some('\u{E843}'),
        0xFE90 => Some('\u{E854}'),
        0xFEA0 => Some('\u{E864}'),
        0x8135_F437 => Some('\u{1E3F}'),
        _ => web,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(encoding: &str, text: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        Charset::for_server_encoding(encoding).unwrap().convert(text, &mut out);
        out
    }

    #[test]
    fn characters_of_every_length_convert() {
        assert_eq!(converted("GBK", b"a\xc4\xab\x95\x5cz"), "a墨昞z".as_bytes());
        assert_eq!(converted("GBK", b"\xaa\xa1\xfe\x9f"), "\u{E000}\u{E863}".as_bytes());
        assert_eq!(converted("GB18030", b"\x94\x39\xfc\x36!"), "😀!".as_bytes());
        assert_eq!(converted("LATIN1", b"\x80\xe9"), "\u{80}é".as_bytes());
        assert_eq!(converted("WIN1252", b"\x80\xe9"), "€é".as_bytes());
    }

    #[test]
    fn what_the_server_refuses_comes_out_as_invalid_utf8() {
        let cases: [(&str, &[u8]); 6] = [
            ("GBK", b"\x80"),
            ("GBK", b"\xc4"),
            ("GBK", b"\x94\x39\xfc\x36"),
            ("EUC_CN", b"\x95\x5c"),
            ("WIN1252", b"\x81"),
            ("SQL_ASCII", b"\xc4\xab\xcb\xae\xff"),
        ];
        for (encoding, text) in cases {
            assert!(String::from_utf8(converted(encoding, text)).is_err(), "{encoding} {text:x?}");
        }
    }

    #[test]
    fn an_encoding_without_a_table_is_left_to_the_server() {
        assert!(Charset::for_server_encoding("EUC_TW").is_none());
    }
}
