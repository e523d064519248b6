use chrono_tz::Tz;

/// A zone as Java names it: a region, or an offset east of Greenwich such as `+08:00` or `GMT+8`.
pub fn time_zone(text: &str) -> Result<Tz, &'static str> {
    let text = text.trim();
    let offset =
        ["UTC", "GMT", "UT", "Z"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    let zone = if offset.is_empty() { Some(Tz::UTC) } else { fixed_zone(offset) };
    zone.or_else(|| chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(text)))
        .ok_or("must be a zone such as Asia/Shanghai, or an offset that some zone keeps all year, such as +08:00")
}

fn fixed_zone(offset: &str) -> Option<Tz> {
    let (sign, digits) = offset.split_at_checked(1)?;
    let (hours, minutes) = digits
        .split_once(':')
        .or(digits.split_at_checked(2).filter(|_| digits.len() == 4))
        .unwrap_or((digits, "00"));
    match (sign, hours.parse::<u8>().ok()?, minutes) {
        // The names under Etc count westwards.
        ("+", hours, "00") => format!("Etc/GMT-{hours}").parse().ok(),
        ("-", hours, "00") => format!("Etc/GMT+{hours}").parse().ok(),
        ("-", 9, "30") => Some(Tz::Pacific__Marquesas),
        ("+", 3, "30") => Some(Tz::Asia__Tehran),
        ("+", 4, "30") => Some(Tz::Asia__Kabul),
        ("+", 5, "30") => Some(Tz::Asia__Kolkata),
        ("+", 5, "45") => Some(Tz::Asia__Kathmandu),
        ("+", 6, "30") => Some(Tz::Asia__Yangon),
        ("+", 8, "45") => Some(Tz::Australia__Eucla),
        ("+", 9, "30") => Some(Tz::Australia__Darwin),
        _ => None,
    }
}
