//! Text that comes from disks, tools and claims.

/// One line of at most `limit` bytes, with nothing in it that a terminal or a log would act on.
pub fn printable(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for character in text.trim().chars() {
        match character {
            '\n' | '\t' => line.push(' '),
            mark if is_invisible(mark) => line.extend(mark.escape_unicode()),
            control if control.is_control() => line.extend(control.escape_default()),
            plain => line.push(plain),
        }
        if line.len() > limit {
            line.truncate(line.floor_char_boundary(limit.saturating_sub(3)));
            return line + "...";
        }
    }
    line
}

/// `value` as one word of a shell command. Every value in a command that a message advises goes through this.
pub fn quoted(value: &str) -> String {
    // A backquote would end the command within its message, and [`printable`] would change the others.
    let is_special =
        |character: char| character == '`' || character.is_control() || is_invisible(character);
    let quote = |text: &str| {
        shlex::try_quote(text)
            .expect("only a NUL can fail, and that is special")
            .into_owned()
    };
    if !value.contains(is_special) {
        return quote(value);
    }
    let piece = |character: char| match character {
        special if is_special(special) => special
            .to_string()
            .bytes()
            .map(|byte| format!("$'\\{byte:03o}'"))
            .collect(),
        plain => quote(&plain.to_string()),
    };
    value.chars().map(piece).collect()
}

/// Marks that change the direction of text, or break a line.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn sha256(text: &str) -> String {
    let sum = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    sum.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A short, stable digest for use in names.
pub fn digest(text: &str) -> String {
    sha256(text)[..16].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(
            printable(" a\x1b[2J\nb\u{202e}\r!", 99),
            "a\\u{1b}[2J b\\u{202e}\\r!"
        );
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable("ééééé", 8), "éé...");
    }
}
