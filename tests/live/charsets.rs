//! We convert a database's encoding exactly as its server does.

use std::ops::RangeInclusive;

use gauss_cdc::internals::Charset;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![case!(every_code_converts_as_on_the_server)]
}

fn pairs(first: RangeInclusive<u8>, second: RangeInclusive<u8>) -> impl Iterator<Item = Vec<u8>> {
    first.flat_map(move |first| second.clone().map(move |second| vec![first, second]))
}

fn codes(encoding: &str) -> Vec<Vec<u8>> {
    let mut codes: Vec<_> = (0x80..=0xFF).map(|byte| vec![byte]).collect();
    match encoding {
        "EUC_CN" => codes.extend(pairs(0xA0..=0xFE, 0xA0..=0xFE)),
        "GBK" | "GB18030" => codes.extend(pairs(0x81..=0xFE, 0x40..=0xFE)),
        _ => {}
    }
    if encoding == "GB18030" {
        // The whole basic plane, and the two ends of the others.
        for start in pairs(0x81..=0x84, b'0'..=b'9').take(32).chain([vec![0x90, b'0'], vec![0xE3, b'2']]) {
            codes.extend(pairs(0x81..=0xFE, b'0'..=b'9').map(|end| [&start[..], &end].concat()));
        }
    }
    codes
}

async fn every_code_converts_as_on_the_server(server: Server) {
    let db = server.database().await;
    // Refusals are expected by the thousand, and need not fill the server's log.
    db.execute("SET log_min_messages = fatal").await;
    let names =
        "SELECT pg_encoding_to_char(n) FROM generate_series(1, 60) n WHERE n <> pg_char_to_encoding('UTF8')";
    let (mut compared, mut differences) = (0, Vec::new());
    for encoding in db.column(names).await {
        let Some(charset) = Charset::for_server_encoding(&encoding) else { continue };
        // Only openGauss stores these.
        if encoding.starts_with("GB") && !server.is_opengauss() {
            continue;
        }
        let convert = |codes: &str| {
            let converted = format!("convert(decode(code, 'hex'), '{encoding}', 'UTF8')");
            format!("SELECT encode({converted}, 'hex') FROM unnest('{{{codes}}}'::text[]) code")
        };
        let (mut accepted, mut ours) = (Vec::new(), Vec::new());
        for code in codes(&encoding) {
            let mut text = Vec::new();
            charset.convert(&code, &mut text);
            let code = hex::encode(code);
            if let Ok(text) = String::from_utf8(text) {
                accepted.push(code);
                ours.push(hex::encode(text));
            } else if db.try_execute(&convert(&code)).await.is_ok() {
                differences.push(format!("{encoding} {code} is refused"));
            }
        }
        let theirs = db.column(&convert(&accepted.join(","))).await;
        assert_eq!(theirs.len(), ours.len());
        let unequal = accepted.iter().zip(ours).zip(theirs).filter(|((_, ours), theirs)| ours != theirs);
        differences.extend(
            unequal.map(|((code, ours), theirs)| format!("{encoding} {code} is {ours}, not {theirs}")),
        );
        compared += 1;
    }
    assert!(compared >= 28, "only {compared} encodings were compared");
    assert!(differences.is_empty(), "{differences:?}");
}
