//! Laying out a table, within a width if there is one.

use comfy_table::presets::NOTHING;
use console::{measure_text_width, truncate_str};

/// The spaces between two columns.
const GAP: usize = 2;
/// The columns of ids and states, which are of no use unless they are whole.
const NEVER_CUT: [&str; 5] = ["ID", "RUN", "PROCESS", "VERSION", "STATE"];
/// The columns of reasons, which get twice the room of the others.
const REASONS: [&str; 2] = ["WHY", "ERROR"];
/// A column is left out, rather than cut to less than this.
const NARROWEST: usize = 6;

/// The lines of a table, whose first row is its heading.
pub fn render(rows: &[Vec<String>], max_width: Option<usize>) -> String {
    let widths = widths(rows, max_width.unwrap_or(usize::MAX));
    let cut = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).filter_map(|(cell, &width)| Some((cell, width?)));
        Vec::from_iter(cells.map(|(cell, width)| match measure_text_width(cell) > width {
            true => truncate_str(cell, width, "…").into_owned(),
            false => cell.clone(),
        }))
    };
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).add_rows(rows.iter().map(cut));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, GAP as u16)));
    table.trim_fmt()
}

/// The width of each column, or `None` for one that is left out. The widest are cut first, and the
/// last are left out first.
fn widths(rows: &[Vec<String>], max_width: usize) -> Vec<Option<usize>> {
    let heading = rows.first().map_or(&[][..], Vec::as_slice);
    let widest = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let mut whole = Vec::from_iter((0..heading.len()).map(widest));
    let can_cut = |column: &usize| !NEVER_CUT.contains(&heading[*column].as_str());
    let fits = |widths: &Vec<Option<usize>>| {
        widths.iter().flatten().map(|width| width + GAP).sum::<usize>()
            <= max_width.saturating_add(GAP)
    };
    while !fits(&whole) {
        let cut_to = |most: usize| {
            let cut = |column: usize| {
                let shares = if REASONS.contains(&heading[column].as_str()) { 2 } else { 1 };
                whole[column].map(|it| if can_cut(&column) { it.min(most * shares) } else { it })
            };
            Vec::from_iter((0..whole.len()).map(cut))
        };
        if let Some(widths) = (NARROWEST..=max_width).rev().map(cut_to).find(fits) {
            return widths;
        }
        let Some(last) = (0..whole.len()).filter(can_cut).rfind(|&it| whole[it].is_some()) else {
            break;
        };
        whole[last] = None;
    }
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_fits_any_width_that_holds_its_ids_and_states() {
        let rows = [
            ["RUN", "NAME", "STATE", "NOTE"],
            ["1234567890", &"写真".repeat(20), "succeeded", &"a long note ".repeat(9)],
        ];
        let rows = rows.map(|row| row.map(str::to_owned).to_vec());
        for width in 0..220 {
            let table = render(&rows, Some(width));
            assert!(table.contains("1234567890") && table.contains("succeeded"), "{table}");
            let widest = table.lines().map(measure_text_width).max().unwrap();
            assert!(widest <= width.max(21), "{width}:\n{table}");
        }
        assert_eq!(render(&rows, Some(220)), render(&rows, None));
        assert!(!render(&rows, None).contains('…'));
    }
}
