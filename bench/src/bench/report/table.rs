//! A table of text, for a terminal or a page.

use serde::Serialize;

#[derive(Serialize)]
pub struct Table {
    pub title: &'static str,
    /// What its figures mean. Only the page has room for it.
    pub note: &'static str,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
}

#[derive(Serialize)]
pub struct Column {
    pub heading: String,
    /// Words are aligned left, and figures right.
    pub words: bool,
}

/// Cells under their headings.
#[derive(Default)]
pub struct Row(Vec<(Column, Option<String>)>);

impl Row {
    pub fn words(mut self, heading: &str, cell: impl Into<Option<String>>) -> Self {
        self.0.push((Column { heading: heading.into(), words: true }, cell.into()));
        self
    }

    pub fn figure(mut self, heading: &str, cell: impl Into<Option<String>>) -> Self {
        self.0.push((Column { heading: heading.into(), words: false }, cell.into()));
        self
    }

    pub fn number(self, heading: &str, value: impl Into<Option<f64>>) -> Self {
        self.figure(heading, value.into().map(super::figure))
    }

    pub fn count(self, heading: &str, count: usize) -> Self {
        self.number(heading, count as f64)
    }

    /// For what seldom happens, and so seldom needs a column.
    pub fn any(self, heading: &str, count: usize) -> Self {
        self.number(heading, (count > 0).then_some(count as f64))
    }
}

impl Table {
    /// It has every column in which some row has a cell, and is absent without rows.
    pub fn new(title: &'static str, note: &'static str, rows: impl IntoIterator<Item = Row>) -> Option<Self> {
        let rows: Vec<_> = rows.into_iter().collect();
        let cell =
            |row: &Row, heading: &str| row.0.iter().find(|(column, _)| column.heading == heading)?.1.clone();
        let mut columns: Vec<Column> = Vec::new();
        for (Column { heading, words }, _) in rows.iter().flat_map(|row| &row.0) {
            if columns.iter().all(|known| known.heading != *heading) {
                columns.push(Column { heading: heading.clone(), words: *words });
            }
        }
        columns.retain(|column| rows.iter().any(|row| cell(row, &column.heading).is_some()));
        let cells =
            |row| columns.iter().map(|column| cell(row, &column.heading).unwrap_or("–".into())).collect();
        let rows: Vec<_> = rows.iter().map(cells).collect();
        (!rows.is_empty()).then_some(Self { title, note, columns, rows })
    }

    pub fn lines(&self) -> Vec<String> {
        let headings: Vec<_> = self.columns.iter().map(|column| column.heading.clone()).collect();
        let rows = || [&headings].into_iter().chain(&self.rows);
        let width = |column: usize| rows().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..headings.len()).map(width).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&self.columns).zip(&widths).map(|((cell, column), width)| {
                let padding = " ".repeat(width - cell.chars().count());
                if column.words { format!("  {cell}{padding}") } else { format!("  {padding}{cell}") }
            });
            cells.collect::<String>().trim_end().to_owned()
        };
        [self.title.to_owned()].into_iter().chain(rows().map(line)).collect()
    }
}
