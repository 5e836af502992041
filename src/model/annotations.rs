//! The annotations that steer a volume, as their authors wrote them.

use std::collections::BTreeMap;

use super::{Finding, Mode, Reason, text::printable};

pub const MODE: &str = "volgrow.io/mode";
pub const MAX_SIZE: &str = "volgrow.io/max-size";
pub const AUTOGROW: &str = "volgrow.io/autogrow";
pub const MIN_FREE: &str = "volgrow.io/autogrow-min-free";
pub const INCREASE: &str = "volgrow.io/autogrow-increase";
pub const COOLDOWN: &str = "volgrow.io/autogrow-cooldown";

/// pvc-autoresizer's.
pub mod autoresizer {
    pub const ENABLED: &str = "resize.topolvm.io/enabled";
    pub const LIMIT: &str = "resize.topolvm.io/storage_limit";
    pub const THRESHOLD: &str = "resize.topolvm.io/threshold";
    pub const INODES_THRESHOLD: &str = "resize.topolvm.io/inodes-threshold";
    pub const INCREASE: &str = "resize.topolvm.io/increase";
}

const KEYS: [&str; 11] = [
    MODE,
    MAX_SIZE,
    AUTOGROW,
    MIN_FREE,
    INCREASE,
    COOLDOWN,
    autoresizer::ENABLED,
    autoresizer::LIMIT,
    autoresizer::THRESHOLD,
    autoresizer::INODES_THRESHOLD,
    autoresizer::INCREASE,
];

/// Those of one object. Values are trimmed, and cut to a length that no valid one reaches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations(Vec<(&'static str, String)>);

impl Annotations {
    pub fn pick(all: &BTreeMap<String, String>) -> Self {
        KEYS.into_iter().filter_map(|key| Some((key, all.get(key)?.as_str()))).collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| *known == key).map(|(_, value)| value.as_str())
    }

    /// Without whatever grants something.
    pub fn keep_restrictions(&mut self) {
        self.0.retain(|(key, value)| *key == MAX_SIZE || (*key == MODE && value.parse() != Ok(Mode::Auto)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> FromIterator<(&'static str, &'a str)> for Annotations {
    fn from_iter<I: IntoIterator<Item = (&'static str, &'a str)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key, printable(value, 64))).collect())
    }
}

/// The three objects that bear on one volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    pub class: Annotations,
    pub volume: Annotations,
    pub claim: Annotations,
}

/// One annotation, and where it stands.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub key: &'static str,
    pub place: &'static str,
    pub text: &'a str,
}

impl Sources {
    pub(super) fn on_class(&self, key: &'static str) -> Option<Setting<'_>> {
        self.class.get(key).map(|text| Setting { key, place: "StorageClass", text })
    }

    /// An administrator's word: the PV's, or else the class's.
    pub(super) fn granted(&self, key: &'static str) -> Option<Setting<'_>> {
        self.volume.get(key).map(|text| Setting { key, place: "PV", text }).or_else(|| self.on_class(key))
    }

    /// A tenant's word.
    pub(super) fn on_claim(&self, key: &'static str) -> Option<Setting<'_>> {
        self.claim.get(key).map(|text| Setting { key, place: "claim", text })
    }
}

impl Setting<'_> {
    pub fn source(self) -> String {
        format!("{} on the {}", self.key, self.place)
    }

    /// `parse` answers a value that it cannot read with a sentence of advice.
    pub fn read<T>(self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Finding> {
        parse(self.text).map_err(|advice| {
            let message = format!("{} is \"{}\", which cannot be read. {advice}", self.source(), self.text);
            Finding::new(Reason::InvalidPolicy, message)
        })
    }
}
