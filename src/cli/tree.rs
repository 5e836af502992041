//! Stacks, steps and tables, laid out for a terminal.

use std::fmt::Display;

use crate::model::{Bytes, Row};

/// Each layer, with its new size where that differs.
pub fn draw(layers: &[(Row, Bytes)]) -> String {
    let with_details = layers.iter().flat_map(|(row, after)| {
        std::iter::once((row, *after)).chain(row.details.iter().map(|detail| (detail, detail.size)))
    });
    let layers: Vec<_> = with_details.collect();
    let continues = |index: usize, depth: u32| {
        layers[index + 1..]
            .iter()
            .map(|(row, _)| row.depth)
            .find(|later| *later <= depth)
            == Some(depth)
    };
    let lines = layers.iter().enumerate().map(|(index, (row, after))| {
        let branch = |depth| match (depth == row.depth, continues(index, depth)) {
            (true, true) => "├─ ",
            (true, false) => "└─ ",
            (false, true) => "│  ",
            (false, false) => "   ",
        };
        vec![
            format!(
                "  {}{}",
                (1..=row.depth).map(branch).collect::<String>(),
                row.kind
            ),
            row.name.clone(),
            if *after == row.size {
                row.size.to_string()
            } else {
                format!("{} -> {after}", row.size)
            },
            row.serial
                .as_ref()
                .map(|serial| format!("serial {serial}"))
                .or_else(|| row.note.clone())
                .unwrap_or_default(),
        ]
    });
    Columns::default().align(&lines.collect::<Vec<_>>())
}

pub fn numbered(items: impl Iterator<Item = impl Display>) -> String {
    items
        .zip(1..)
        .map(|(item, number)| format!("  {number}. {item}\n"))
        .collect()
}

/// Aligns cells, as kubectl does. It remembers the widths, so that later lines fit under earlier ones.
#[derive(Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn align(&mut self, lines: &[Vec<String>]) -> String {
        for cells in lines {
            self.0.resize(self.0.len().max(cells.len()), 0);
            self.0
                .iter_mut()
                .zip(cells)
                .for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        let line = |cells: &Vec<String>| {
            let padded: String = cells
                .iter()
                .zip(&self.0)
                .map(|(cell, width)| format!("{cell:width$}   "))
                .collect();
            padded.trim_end().to_owned() + "\n"
        };
        lines.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_join_the_right_layers() {
        let layer = |depth, kind: &str, after| {
            (
                Row {
                    depth,
                    kind: kind.into(),
                    name: "n".into(),
                    size: Bytes(1),
                    ..Row::default()
                },
                Bytes(after),
            )
        };
        let drawn = draw(&[
            layer(0, "xfs", 2),
            layer(1, "a", 1),
            layer(2, "b", 1),
            layer(1, "c", 1),
        ]);
        assert_eq!(
            drawn,
            "  xfs       n   1 B -> 2 B\n  ├─ a      n   1 B\n  │  └─ b   n   1 B\n  └─ c      n   1 B\n"
        );
    }
}
