//! Tables for people.

/// Aligned columns. Control characters in a cell, which could forge a row, become spaces.
pub fn render(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let clean = |row: Vec<String>| row.iter().map(|cell| cell.replace(char::is_control, " ")).collect::<Vec<_>>();
    let rows: Vec<_> = std::iter::once(headings.iter().map(|heading| (*heading).to_owned()).collect())
        .chain(rows)
        .map(clean)
        .collect();
    let widths: Vec<_> = (0..headings.len())
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200))
        .collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}   "))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
