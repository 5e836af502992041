//! Values that people write. One that cannot be read is answered with what was probably meant.

use std::time::Duration;

use super::{Bytes, quantity};

/// In millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u64);

impl Share {
    const WHOLE: u64 = 1_000_000;

    pub const fn percent(count: u64) -> Self {
        Self(count * (Self::WHOLE / 100))
    }

    pub fn of(self, total: u64) -> u64 {
        scale(total, self.0, Self::WHOLE)
    }

    /// What is left of this share after `other`, but at least a twentieth.
    pub fn less(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0).max(Self::WHOLE / 20))
    }

    /// The total of which `part` is this share.
    pub fn total_for(self, part: u64) -> u64 {
        scale(part, Self::WHOLE, self.0)
    }
}

/// `value` times a fraction, rounded up.
pub fn scale(value: u64, numerator: u64, denominator: u64) -> u64 {
    let scaled = (u128::from(value) * u128::from(numerator)).div_ceil(denominator.max(1).into());
    u64::try_from(scaled).unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Size(Bytes),
    Share(Share),
}

impl Amount {
    pub fn of(self, total: Bytes) -> Bytes {
        match self {
            Self::Size(size) => size,
            Self::Share(share) => Bytes(share.of(total.0)),
        }
    }
}

fn did_you_mean(spellings: &[String], otherwise: &str) -> String {
    match spellings {
        [] => otherwise.to_owned(),
        _ => format!("Did you mean \"{}\"?", spellings.join("\" or \"")),
    }
}

/// The number, and the unit in lower case.
fn loosely(text: &str) -> (String, String) {
    let text = text
        .to_lowercase()
        .replace([' ', '"', '\'', '_'], "")
        .replace(',', ".");
    let text = text.trim_start_matches(['+', '-']);
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    (number.to_owned(), unit.to_owned())
}

fn is_plausible(size: &Bytes) -> bool {
    (Bytes::MIB..=Bytes(i64::MAX.unsigned_abs())).contains(size)
}

fn size_spellings(text: &str) -> Vec<String> {
    let (number, unit) = loosely(text);
    let prefix = unit.chars().next().unwrap_or('g').to_ascii_uppercase();
    let binary = format!("{number}{prefix}i");
    let decimal = format!("{number}{}", if prefix == 'K' { 'k' } else { prefix });
    let spellings = match unit.get(1..) {
        None | Some("i" | "ib") => vec![binary],
        Some("" | "b") => vec![decimal, binary],
        Some(_) => Vec::new(),
    };
    spellings
        .into_iter()
        .filter(|spelling| quantity::parse(spelling).as_ref().is_some_and(is_plausible))
        .collect()
}

/// Under 1 MiB it is a slip: `10` is ten bytes, and `10m` a hundredth of one.
pub fn size(text: &str) -> Result<Bytes, String> {
    let advice = || {
        did_you_mean(
            &size_spellings(text),
            "Write a size of at least 1Mi, such as \"100Gi\".",
        )
    };
    quantity::parse(text.trim())
        .filter(is_plausible)
        .ok_or_else(advice)
}

fn strict_share(text: &str) -> Option<Share> {
    let number = text
        .trim()
        .strip_suffix('%')
        .filter(|number| !number.contains(char::is_alphabetic))?;
    quantity::parse_scaled(number, 4)
        .map(Share)
        .filter(|share| share.0 <= Share::WHOLE)
}

fn share_spellings(text: &str) -> Vec<String> {
    let (number, unit) = loosely(text);
    if !matches!(unit.as_str(), "" | "%" | "%%" | "pct" | "percent") {
        return Vec::new();
    }
    // 110% of the size is 10% more.
    let excess = number
        .strip_prefix('1')
        .filter(|rest| rest.split('.').next().is_some_and(|whole| whole.len() == 2));
    let spellings = [
        Some(number.as_str()),
        excess.map(|rest| rest.strip_prefix('0').unwrap_or(rest)),
    ];
    let mut spellings = spellings
        .into_iter()
        .flatten()
        .map(|number| format!("{number}%"));
    spellings
        .find(|spelling| strict_share(spelling).is_some())
        .into_iter()
        .collect()
}

pub fn share(text: &str) -> Result<Share, String> {
    strict_share(text).ok_or_else(|| {
        did_you_mean(
            &share_spellings(text),
            "Write a percentage from \"0%\" to \"100%\".",
        )
    })
}

pub fn amount(text: &str) -> Result<Amount, String> {
    strict_share(text)
        .map(Amount::Share)
        .or_else(|| size(text).ok().map(Amount::Size))
        .ok_or_else(|| {
            let spellings = [share_spellings(text), size_spellings(text)].concat();
            did_you_mean(
                &spellings,
                "Write a percentage up to \"100%\", or a size such as \"5Gi\".",
            )
        })
}

pub fn switch(text: &str) -> Result<bool, String> {
    let meant = match text.trim().to_lowercase().as_str() {
        "true" => return Ok(true),
        "false" => return Ok(false),
        "yes" | "y" | "on" | "1" | "enabled" | "auto" | "ture" | "\"true\"" => {
            vec!["true".to_owned()]
        }
        "no" | "n" | "off" | "0" | "disabled" | "flase" | "\"false\"" => vec!["false".to_owned()],
        _ => Vec::new(),
    };
    Err(did_you_mean(&meant, "Write \"true\" or \"false\"."))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    // The parser's `M` is a month, which nobody means here.
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|_| {
        let meant = text
            .trim()
            .parse::<u32>()
            .ok()
            .map(|number| format!("{number}s"));
        did_you_mean(
            meant.as_slice(),
            "Write a duration such as \"5m\" or \"6h\".",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_around_a_value_and_the_case_of_a_word_do_not_matter() {
        assert_eq!(amount(" 12.5% \n"), Ok(Amount::Share(Share(125_000))));
        assert_eq!(amount("\t1.5Gi "), Ok(Amount::Size(Bytes::mib(1536))));
        assert_eq!((switch(" TRUE"), switch("False ")), (Ok(true), Ok(false)));
        assert_eq!(
            (duration("6H"), duration("0")),
            (Ok(Duration::from_secs(6 * 3600)), Ok(Duration::ZERO))
        );
    }

    #[test]
    fn a_slip_is_refused_with_the_spelling_that_was_probably_meant() {
        for (text, meant) in [
            ("10 GB", r#""10G" or "10Gi""#),
            ("10gi", r#""10Gi""#),
            ("10GiB", r#""10Gi""#),
            ("1,5Ti", r#""1.5Ti""#),
            ("500m", r#""500M" or "500Mi""#),
            ("110%", r#""10%""#),
            ("105%", r#""5%""#),
            ("10 %", r#""10%""#),
            ("10", r#""10%" or "10Gi""#),
            ("-5Gi", r#""5Gi""#),
        ] {
            assert_eq!(
                amount(text),
                Err(format!("Did you mean {meant}?")),
                "{text}"
            );
        }
        assert_eq!(switch("yes"), Err("Did you mean \"true\"?".to_owned()));
        assert_eq!(duration("300"), Err("Did you mean \"300s\"?".to_owned()));
    }

    #[test]
    fn nonsense_is_answered_with_the_form() {
        for text in ["", "lots", "%", "250%", "1e1%", "10é", "é", "99Ei"] {
            assert!(amount(text).unwrap_err().starts_with("Write "), "{text}");
        }
        assert!(size("10%").unwrap_err().starts_with("Write a size"));
    }
}
