//! `--size` and `--by`: the need that a person makes.

use super::options::size_or_none;
use crate::{
    model::{Bytes, Ceiling, Need, quantity, values},
    plan::Constraints,
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Free extents")]
pub struct Sizing {
    /// Also take free extents from the volume group: up to this size, such as 100Gi; +10Gi for that much more; or `max` for all of them
    #[arg(short = 'L', short_alias = 'l', long, env = "VOLGROW_SIZE", value_name = "SIZE", conflicts_with_all = ["all", "by"], allow_hyphen_values = true, value_parser = |text: &str| goal(text, false))]
    size: Option<Typed>,
    /// Like --size, with this much more than the present size
    #[arg(long, env = "VOLGROW_BY", value_name = "SIZE", conflicts_with = "all", allow_hyphen_values = true, value_parser = |text: &str| goal(text, true))]
    by: Option<Typed>,
    /// What --size and --by leave free in the volume group or thin pool, such as 10Gi
    #[arg(long, env = "VOLGROW_LVM_RESERVE", default_value = "0", value_name = "SIZE", value_parser = size_or_none)]
    pub lvm_reserve: Bytes,
    /// Let --size and --by extend the thin pool from its group, up to this size
    #[arg(long, env = "VOLGROW_MAX_POOL_SIZE", value_name = "SIZE", value_parser = size)]
    pub max_pool_size: Option<Bytes>,
    /// lvextend's flag for what volgrow always does: grow the filesystem too.
    #[arg(short = 'r', hide = true)]
    resize_filesystem: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Goal {
    Size(Bytes),
    More(Bytes),
    Max,
}

#[derive(Clone)]
struct Typed {
    goal: Goal,
    /// Set where lvextend and df would mean more by the same letters.
    note: Option<String>,
}

/// Also takes the spellings of a binary size that can mean nothing else, such as `10GiB` and `10 gi`.
fn size(text: &str) -> Result<Bytes, String> {
    let plain = text.replace(' ', "").to_ascii_uppercase();
    match plain.strip_suffix("IB").or(plain.strip_suffix('I')) {
        Some(rest) => values::size(&format!("{rest}i")),
        None => values::size(text),
    }
}

/// `is_gain` is set for `--by`.
fn goal(text: &str, is_gain: bool) -> Result<Typed, String> {
    let (is_gain, text) = text
        .trim()
        .strip_prefix('+')
        .map_or((is_gain, text.trim()), |rest| (true, rest));
    let goal = match text.replace(' ', "").to_ascii_lowercase().as_str() {
        negative if negative.starts_with('-') => return Err("volgrow never shrinks.".to_owned()),
        "max" | "100%free" | "100%vg" => Goal::Max,
        // As a gain, it could also mean twice the size.
        "100%" if !is_gain => Goal::Max,
        share if share.contains('%') => {
            return Err(
                "Write \"max\" for all of the free space, or a size such as \"10Gi\".".to_owned(),
            );
        }
        _ if is_gain => Goal::More(size(text)?),
        _ => Goal::Size(size(text)?),
    };
    let note = match goal {
        Goal::Size(bytes) | Goal::More(bytes) if text.ends_with(['k', 'M', 'G', 'T', 'P']) => {
            Some(format!(
                "Note: {text} counts in powers of 1000, as in Kubernetes, and so is {bytes}. For what lvextend and df mean by it, write {}i.",
                text.to_ascii_uppercase()
            ))
        }
        _ => None,
    };
    Ok(Typed { goal, note })
}

impl Sizing {
    fn typed(&self) -> Option<&Typed> {
        self.size.as_ref().or(self.by.as_ref())
    }

    fn goal(&self) -> Option<Goal> {
        self.typed().map(|typed| typed.goal)
    }

    pub fn note(&self) -> Option<&str> {
        self.typed()?.note.as_deref()
    }

    /// Whether each mention of a volume would add to it again.
    pub fn is_relative(&self) -> bool {
        matches!(self.goal(), Some(Goal::More(_)))
    }

    /// The same, with `--size max` where no size was named.
    pub fn or_max(&self) -> Self {
        let max = Typed {
            goal: Goal::Max,
            note: None,
        };
        Self {
            size: Some(self.typed().cloned().unwrap_or(max)),
            by: None,
            ..self.clone()
        }
    }

    /// These flags as they are typed in another command.
    pub fn to_words(&self) -> Vec<String> {
        let flag = |name: &str, size: Bytes| format!("--{name} {}", quantity::format(size));
        let goal = self.goal().map(|goal| match goal {
            Goal::Size(size) => flag("size", size),
            Goal::More(gain) => flag("by", gain),
            Goal::Max => "--size max".to_owned(),
        });
        let reserve = (self.lvm_reserve > Bytes(0)).then(|| flag("lvm-reserve", self.lvm_reserve));
        goal.into_iter()
            .chain(reserve)
            .chain(self.max_pool_size.map(|size| flag("max-pool-size", size)))
            .collect()
    }

    /// For a volume that has `present` now. `None` where it has the size that is asked for already.
    pub fn constraints(&self, present: Bytes) -> Option<Constraints> {
        let need = match self.goal() {
            Some(Goal::Size(size)) if size <= present => return None,
            Some(Goal::Size(size)) => Some(Need::exactly(size)),
            Some(Goal::More(gain)) => Some(Need::exactly(present + gain)),
            Some(Goal::Max) => Some(Need::all_there_is()),
            None => None,
        };
        Some(Constraints {
            need,
            reserve: self.lvm_reserve,
            pool_ceiling: need.and(self.max_pool_size).map(|size| Ceiling {
                size,
                source: "--max-pool-size".to_owned(),
            }),
            ..Constraints::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_taken_as_lvextend_and_df_have_them() {
        let ten = Bytes::GIB.times(10);
        for (text, is_gain, meant) in [
            ("100%", false, Goal::Max),
            ("+100%FREE", false, Goal::Max),
            ("100%vg", false, Goal::Max),
            ("Max", true, Goal::Max),
            ("+10Gi", false, Goal::More(ten)),
            ("+10 GiB", true, Goal::More(ten)),
            (" 10gi", false, Goal::Size(ten)),
        ] {
            let typed = goal(text, is_gain).unwrap();
            assert_eq!((typed.goal, typed.note), (meant, None), "{text}");
        }
        let decimal = goal("20G", false).unwrap();
        assert_eq!(decimal.goal, Goal::Size(Bytes(20_000_000_000)));
        assert!(decimal.note.unwrap().contains("18.62 GiB"));
    }

    #[test]
    fn what_is_in_doubt_is_answered_with_a_spelling_that_works() {
        for (text, is_gain, words) in [
            ("100%", true, "max"),
            ("+50%FREE", false, "max"),
            ("20g", false, "20Gi"),
            ("2560", false, "2560Gi"),
            ("-5Gi", false, "never shrinks"),
        ] {
            assert!(goal(text, is_gain).err().unwrap().contains(words), "{text}");
        }
    }
}
