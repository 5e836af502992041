//! How far a volume may grow on demand, and when it does so unasked.

use std::time::Duration;

use super::{
    Bytes, Finding, Reason, Sources,
    annotations::{AUTOGROW, COOLDOWN, INCREASE, MAX_SIZE, MIN_FREE, Setting, autoresizer},
    quantity,
    values::{self, Amount, Share},
};

const TENTH: Share = Share::percent(10);
const DEFAULT_COOLDOWN: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ceiling {
    pub size: Bytes,
    /// The annotation that sets it.
    pub source: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Autogrow {
    pub ceiling: Ceiling,
    pub min_free: Amount,
    pub min_free_inodes: Share,
    pub increase: Amount,
    /// Between two raises of a claim's request.
    pub cooldown: Duration,
    /// By pvc-autoresizer's rule: one increase, to a whole GiB, whatever the rate.
    pub like_autoresizer: bool,
}

impl Ceiling {
    pub fn reached(&self, what: &str) -> Finding {
        let (source, size) = (&self.source, quantity::format(self.size));
        Finding::new(Reason::PolicyLimitReached, format!("{what}, and {source} is {size}. Raise that to let it grow."))
    }
}

fn optional<T>(setting: Option<Setting>, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, Finding> {
    setting.map(|setting| setting.read(parse)).transpose()
}

fn min_free(text: &str) -> Result<Amount, String> {
    match values::amount(text)? {
        Amount::Share(share) if share == Share::percent(100) => Err("It must be below \"100%\".".to_owned()),
        amount => Ok(amount),
    }
}

/// pvc-autoresizer takes any quantity above zero, however small.
fn autoresizer_amount(text: &str) -> Result<Amount, String> {
    quantity::parse(text).filter(|size| size.0 > 0).map_or_else(|| values::amount(text), |size| Ok(Amount::Size(size)))
}

impl Sources {
    /// The administrator's limit, or the claim's where that is lower.
    pub fn ceiling(&self) -> Result<Option<Ceiling>, Finding> {
        let read = |setting: Setting| Ok(Ceiling { size: setting.read(values::size)?, source: setting.source() });
        let ceilings = [self.granted(MAX_SIZE), self.on_claim(MAX_SIZE)].into_iter().flatten().map(read);
        Ok(ceilings.collect::<Result<Vec<_>, Finding>>()?.into_iter().min_by_key(|ceiling| ceiling.size))
    }

    /// Whether an administrator has spoken for autogrow, readably or not.
    pub fn mentions_autogrow(&self, with_autoresizer: bool) -> bool {
        let is_on = |setting: Setting| values::switch(setting.text) != Ok(false);
        let theirs =
            self.on_class(autoresizer::ENABLED).is_some_and(is_on) && self.on_claim(autoresizer::LIMIT).is_some();
        self.granted(AUTOGROW).is_some_and(is_on) || (with_autoresizer && theirs)
    }

    /// `None` where it is off. Every value is read even then, so that no slip goes unremarked.
    pub fn autogrow(&self, with_autoresizer: bool) -> Result<Option<Autogrow>, Finding> {
        let tuned = |key, parse| {
            let granted = optional(self.granted(key), parse)?;
            Ok::<_, Finding>(optional(self.on_claim(key), parse)?.or(granted).unwrap_or(Amount::Share(TENTH)))
        };
        let ceiling = self.ceiling()?;
        let (min_free, increase) = (tuned(MIN_FREE, min_free)?, tuned(INCREASE, values::amount)?);
        let cooldown = optional(self.granted(COOLDOWN), values::duration)?;
        let granted = optional(self.granted(AUTOGROW), values::switch)?;
        if optional(self.on_claim(AUTOGROW), values::switch)? == Some(false) {
            return Ok(None);
        }
        match (granted, ceiling.clone().filter(|_| self.granted(MAX_SIZE).is_some())) {
            (None, _) if with_autoresizer => self.autoresizer(ceiling, cooldown.unwrap_or_default()),
            (None | Some(false), _) => Ok(None),
            (Some(true), None) => Err(Finding::new(
                Reason::InvalidPolicy,
                format!("{AUTOGROW} is on, but needs {MAX_SIZE} on the PV or its class, such as \"100Gi\"."),
            )),
            (Some(true), Some(ceiling)) => Ok(Some(Autogrow {
                ceiling,
                min_free,
                min_free_inodes: if let Amount::Share(share) = min_free { share } else { TENTH },
                increase,
                cooldown: cooldown.unwrap_or(DEFAULT_COOLDOWN),
                like_autoresizer: false,
            })),
        }
    }

    fn autoresizer(&self, own_ceiling: Option<Ceiling>, cooldown: Duration) -> Result<Option<Autogrow>, Finding> {
        // To pvc-autoresizer an empty value is an absent one, and so is a limit of zero.
        let written = |key| self.on_claim(key).filter(|setting| !setting.text.is_empty());
        let limit = written(autoresizer::LIMIT).filter(|limit| quantity::parse(limit.text) != Some(Bytes(0)));
        let (Some(true), Some(limit)) = (optional(self.on_class(autoresizer::ENABLED), values::switch)?, limit) else {
            return Ok(None);
        };
        let limit = Ceiling { size: limit.read(values::size)?, source: limit.source() };
        let amount = |key| Ok(optional(written(key), autoresizer_amount)?.unwrap_or(Amount::Share(TENTH)));
        Ok(Some(Autogrow {
            ceiling: own_ceiling.filter(|own| own.size < limit.size).unwrap_or(limit),
            min_free: amount(autoresizer::THRESHOLD)?,
            min_free_inodes: optional(written(autoresizer::INODES_THRESHOLD), values::share)?.unwrap_or(TENTH),
            increase: amount(autoresizer::INCREASE)?,
            cooldown,
            like_autoresizer: true,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Pairs<'a> = &'a [(&'static str, &'a str)];
    const ON: Pairs = &[(AUTOGROW, "true"), (MAX_SIZE, "10Gi")];

    fn autogrow(class: Pairs, volume: Pairs, claim: Pairs) -> Result<Option<Autogrow>, String> {
        let [class, volume, claim] = [class, volume, claim].map(|pairs| pairs.iter().copied().collect());
        Sources { class, volume, claim }.autogrow(true).map_err(|finding| finding.to_string())
    }

    fn ceiling(class: Pairs, volume: Pairs, claim: Pairs) -> String {
        quantity::format(autogrow(class, volume, claim).unwrap().unwrap().ceiling.size)
    }

    #[test]
    fn the_pv_overrides_the_class_and_a_claim_only_lowers_the_ceiling() {
        assert_eq!(ceiling(ON, &[(MAX_SIZE, "20Gi")], &[]), "20Gi");
        assert_eq!(ceiling(ON, &[], &[(MAX_SIZE, "20Gi")]), "10Gi");
        assert_eq!(ceiling(ON, &[], &[(MAX_SIZE, "5Gi")]), "5Gi");
    }

    #[test]
    fn a_claim_tunes_autogrow_or_opts_out_but_cannot_turn_it_on() {
        let tuned = autogrow(ON, &[(MIN_FREE, "1Gi")], &[(MIN_FREE, "25%")]).unwrap().unwrap();
        assert_eq!((tuned.min_free_inodes, tuned.increase), (Share::percent(25), Amount::Share(TENTH)));
        assert_eq!(autogrow(ON, &[], &[(AUTOGROW, "False")]), Ok(None));
        assert_eq!(autogrow(&[], &[], ON), Ok(None));
        assert!(autogrow(&ON[..1], &[], &ON[1..]).unwrap_err().contains("needs volgrow.io/max-size"));
    }

    #[test]
    fn a_slip_names_its_key_its_value_and_its_cure_even_where_autogrow_is_off() {
        assert_eq!(
            autogrow(&[], &[], &[(INCREASE, "10gi")]).unwrap_err(),
            r#"InvalidPolicy: volgrow.io/autogrow-increase on the claim is "10gi", which cannot be read. Did you mean "10Gi"?"#
        );
        assert!(autogrow(ON, &[(MIN_FREE, "100%")], &[]).is_err());
    }

    #[test]
    fn pvc_autoresizer_needs_both_its_class_and_its_limit() {
        let (enabled, limit): (Pairs, Pairs) = (&[(autoresizer::ENABLED, "true")], &[(autoresizer::LIMIT, "100Gi")]);
        assert_eq!(ceiling(enabled, &[], limit), "100Gi");
        assert_eq!(ceiling(enabled, &[(MAX_SIZE, "20Gi")], limit), "20Gi");
        assert_eq!(autogrow(&[], &[], limit), Ok(None));
        assert_eq!(autogrow(enabled, &[], &[(autoresizer::LIMIT, "0")]), Ok(None));
        assert!(autogrow(enabled, &[], &[limit[0], (autoresizer::INODES_THRESHOLD, "1Gi")]).is_err());
    }
}
