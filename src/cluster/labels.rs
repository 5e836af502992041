//! Label values, which may have only 63 characters, and only some.

use crate::model::{Hardware, text::digest};

const LONGEST: usize = 63;

pub const DISK_LABELS: [&str; 4] = [
    "volgrow.io/disk-transport",
    "volgrow.io/disk-rotational",
    "volgrow.io/disk-model",
    "volgrow.io/disk-serial",
];

/// In the order of [`DISK_LABELS`].
pub type DiskLabels = [Option<Box<str>>; 4];

pub fn node_label(node: &str) -> String {
    if node.len() <= LONGEST {
        node.to_owned()
    } else {
        format!("{}-{}", &node[..node.floor_char_boundary(46)], digest(node))
    }
}

pub fn disk_labels(hardware: &Hardware) -> DiskLabels {
    let rotational = hardware.rotational.map(|rotational| rotational.to_string());
    [
        &hardware.transport,
        &rotational,
        &hardware.model,
        &hardware.serial,
    ]
    .map(|text| value(text.as_deref()?))
}

/// Each run of other characters becomes a dash.
fn value(text: &str) -> Option<Box<str>> {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c))
        .filter(|word| !word.is_empty());
    let joined = words.collect::<Vec<_>>().join("-");
    Some(node_label(joined.trim_matches(['-', '_', '.'])))
        .filter(|value| !value.is_empty())
        .map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_node_names_stay_distinct() {
        let long = "n".repeat(70);
        assert_eq!(node_label(&long[..63]), long[..63]);
        assert_eq!(node_label(&long).len(), 63);
        assert_ne!(node_label(&long), node_label(&long[..69]));
    }

    #[test]
    fn what_a_disk_says_of_itself_becomes_a_valid_value() {
        assert_eq!(
            value("_Samsung SSD 980 PRO (2TB) é").as_deref(),
            Some("Samsung-SSD-980-PRO-2TB")
        );
        assert_eq!(value(" ?? "), None);
        assert_eq!(value(&"nvme.8086-".repeat(10)).unwrap().len(), 63);
    }
}
