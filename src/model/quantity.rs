//! Kubernetes quantities, in exact integers: a float would misread sizes past 2^53.

use super::Bytes;

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [(&str, i32); 10] = [
    ("n", -9),
    ("u", -6),
    ("m", -3),
    ("", 0),
    ("k", 3),
    ("M", 6),
    ("G", 9),
    ("T", 12),
    ("P", 15),
    ("E", 18),
];

/// Reads a non-negative quantity. A fraction of a byte rounds up, as in Kubernetes.
pub fn parse(text: &str) -> Option<Bytes> {
    parse_scaled(text, 0).map(Bytes)
}

/// The quantity times a power of ten, rounded up.
pub fn parse_scaled(text: &str, power: i32) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let (factor, exponent): (_, i32) =
        if let Some(index) = BINARY.iter().position(|unit| *unit == suffix) {
            (1u128 << (10 * (index + 1)), 0)
        } else if let Some((_, exponent)) = DECIMAL.iter().find(|(unit, _)| *unit == suffix) {
            (1, *exponent)
        } else {
            (1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
        };
    let exponent = exponent
        .checked_sub(i32::try_from(fraction.len()).ok()?)?
        .checked_add(power)?;
    let scale = 10u128.checked_pow(exponent.unsigned_abs())?;
    let value = digits.checked_mul(factor)?;
    let value = if exponent < 0 {
        value.div_ceil(scale)
    } else {
        value.checked_mul(scale)?
    };
    u64::try_from(value).ok()
}

/// The shortest exact spelling.
pub fn format(size: Bytes) -> String {
    let binary = BINARY
        .iter()
        .zip(1..)
        .map(|(unit, power)| (*unit, 1u64 << (10 * power)));
    let decimal = DECIMAL
        .iter()
        .filter_map(|(unit, power)| Some((*unit, 10u64.pow(u32::try_from(*power).ok()?))));
    binary
        .chain(decimal)
        .filter(|(_, factor)| size.0 >= *factor && size.0.is_multiple_of(*factor))
        .max_by_key(|(_, factor)| *factor)
        .map_or_else(
            || "0".to_owned(),
            |(unit, factor)| format!("{}{unit}", size.0 / factor),
        )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_every_form_that_the_api_server_stores() {
        for (text, bytes) in [
            ("0", 0),
            ("1.5Gi", 3 << 29),
            ("10G", 10_000_000_000),
            ("1e3", 1000),
            ("1E", 1_000_000_000_000_000_000),
            ("+.5Ki", 512),
            ("1288490188800m", 1_288_490_189),
            ("9007199254740993", (1 << 53) + 1),
        ] {
            assert_eq!(parse(text), Some(Bytes(bytes)), "{text}");
        }
    }

    #[test]
    fn rejects_the_rest() {
        for text in [
            "",
            "Gi",
            "-1Gi",
            "10 GB",
            "10gi",
            "1.2.3",
            "16Ei",
            "1e99",
            "1e-2147483648",
            ".",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn formats_in_the_largest_exact_unit() {
        assert_eq!(format(Bytes::GIB.times(20)), "20Gi");
        assert_eq!(format(Bytes::mib(1500)), "1500Mi");
        assert_eq!(format(Bytes(10_000_000_000)), "10G");
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn format_round_trips(value: u64, shift in 0..64u32) {
            prop_assert_eq!(parse(&format(Bytes(value << shift))), Some(Bytes(value << shift)));
        }
    }
}
