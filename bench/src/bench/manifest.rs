//! A list of recordings and what is said in them: a table with a header, or a JSON object on each line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use csv_core::{ReadFieldResult, ReaderBuilder};
use serde_json::{Map, Value};

use super::questions::is_recording;
use super::read_text;
use super::report::counted;

/// The names that each column goes by, here and in Common Voice's, NeMo's and Hugging Face's lists.
const FILE: &[&str] = &["file", "path", "audio", "file_name", "filename", "audio_filepath"];
const TRANSCRIPT: &[&str] = &["transcript", "text", "sentence", "transcription"];
const LANGUAGE: &[&str] = &["language", "lang", "locale"];

pub struct Clip {
    /// As the manifest has it.
    pub name: String,
    pub path: PathBuf,
    pub transcript: String,
    /// In lower case, or empty.
    pub language: String,
}

/// A line's number, and its file, transcript and language.
type Row = (u64, [String; 3]);

/// Takes the manifest, or a folder with a `manifest.tsv`. Files are named from the manifest's folder, and must exist.
pub fn read(path: &Path) -> Result<Vec<Clip>> {
    let path = if path.is_dir() { path.join("manifest.tsv") } else { path.into() };
    let folder = path.parent().unwrap_or(Path::new(""));
    let clip = |(line, [name, transcript, language]): Row| {
        ensure!(!name.is_empty(), "line {line} names no file");
        let path = find_file(folder, &name).with_context(|| format!("line {line}"))?;
        Ok(Clip { name, path, transcript, language: language.to_lowercase() })
    };
    let clips = || rows(&read_text(&path)?)?.into_iter().map(clip).collect::<Result<_>>();
    clips().with_context(|| format!("cannot use the manifest {}", path.display()))
}

/// The list that names it may have been written on Windows.
pub fn find_file(folder: &Path, name: &str) -> Result<PathBuf> {
    let paths = [folder.join(name), folder.join(name.replace('\\', "/"))];
    let found = paths.into_iter().find(|path| path.is_file());
    found.with_context(|| format!("there is no file {:?}", folder.join(name)))
}

fn rows(text: &str) -> Result<Vec<Row>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let rows = if text.trim_start().starts_with('{') { json_rows(&text)? } else { table_rows(&text)? };
    ensure!(!rows.is_empty(), "it lists no recordings");
    Ok(rows)
}

fn json_rows(text: &str) -> Result<Vec<Row>> {
    let row = |(line, text): (u64, &str)| {
        let object: Map<String, Value> =
            serde_json::from_str(text).with_context(|| format!("line {line}"))?;
        let field =
            |names: &[&str]| names.iter().find_map(|&name| Some(object.get(name)?.as_str()?.to_owned()));
        let transcript = field(TRANSCRIPT).with_context(|| format!("line {line} has no transcript"))?;
        Ok((line, [field(FILE).unwrap_or_default(), transcript, field(LANGUAGE).unwrap_or_default()]))
    };
    (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()).map(row).collect()
}

/// The separator is the one under which some row names the columns. Rows above that one are titles.
fn table_rows(text: &str) -> Result<Vec<Row>> {
    for separator in *b"\t,;|" {
        let mut records = records(text, separator).into_iter();
        let Some((columns, header)) = records.find_map(|(_, cells)| Some((columns_in(&cells)?, cells)))
        else {
            continue;
        };
        // A cell may have several lines, but not ones that look like the rows which follow.
        let is_a_row =
            |line: &str| line.split(char::from(separator)).any(|cell| is_recording(Path::new(cell.trim())));
        let row = |(line, cells): (u64, Vec<String>)| {
            let unclosed = cells.iter().any(|cell| cell.lines().skip(1).any(is_a_row));
            ensure!(!unclosed, "line {line} has a quotation mark that is not closed");
            let (found, wanted) = (cells.len(), header.len());
            ensure!(
                columns[1] < Some(found) && cells.iter().skip(wanted).all(String::is_empty),
                "line {line} has {} where the header has {wanted}",
                counted(found, "cell")
            );
            Ok((
                line,
                columns
                    .map(|column| column.and_then(|column| cells.get(column)).cloned().unwrap_or_default()),
            ))
        };
        return records
            .filter(|(_, cells)| *cells != header && !cells.iter().all(String::is_empty))
            .map(row)
            .collect();
    }
    bail!("no row names the columns: the first should have `file` and `transcript`, and may have `language`")
}

/// The cells of each row, and the line where it starts.
fn records(text: &str, separator: u8) -> Vec<(u64, Vec<String>)> {
    // Between tabs, a quotation mark is usually the transcript's own, and need not be closed.
    let quoting = separator != b'\t';
    let mut reader = ReaderBuilder::new().delimiter(separator).quoting(quoting).build();
    let (mut input, mut buffer) = (text.as_bytes(), vec![0; text.len() + 1]);
    let (mut records, mut cells, mut line, mut filled) = (Vec::new(), Vec::new(), 0, 0);
    loop {
        if cells.is_empty() && filled == 0 {
            line = reader.line() + input.iter().take_while(|&&byte| byte == b'\n').count() as u64;
        }
        let (result, read, written) = reader.read_field(input, &mut buffer[filled..]);
        (input, filled) = (&input[read..], filled + written);
        match result {
            ReadFieldResult::InputEmpty => {}
            ReadFieldResult::Field { record_end } => {
                cells.push(unquoted(String::from_utf8_lossy(&buffer[..std::mem::take(&mut filled)]).trim()));
                records.extend(record_end.then(|| (line, std::mem::take(&mut cells))));
            }
            ReadFieldResult::OutputFull | ReadFieldResult::End => return records,
        }
    }
}

fn columns_in(header: &[String]) -> Option<[Option<usize>; 3]> {
    let names: Vec<_> = header.iter().map(|name| name.to_lowercase().replace(' ', "_")).collect();
    let column = |known: &[&str]| known.iter().find_map(|known| names.iter().position(|name| name == known));
    Some([Some(column(FILE)?), Some(column(TRANSCRIPT)?), column(LANGUAGE)])
}

/// Undoes the quoting that a spreadsheet applies even between tabs.
fn unquoted(cell: &str) -> String {
    let inner = cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"'));
    inner.map_or_else(|| cell.into(), |inner| inner.trim().replace("\"\"", "\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_a_manifest_gives_the_same_rows() {
        let expected = [["a.wav", "\"Well, then", "en"], ["b c.wav", "ja", "de"]];
        for text in [
            "file\ttranscript\tlanguage\na.wav\t\"Well, then\ten\nb c.wav\tja\tde",
            "\"File\"\t\"Text\"\t\"Lang\"\r\n\"a.wav\"\t\"\"\"Well, then\"\t\"en\"\r\n\t\t\r\nb c.wav \t ja\tde\t\r\n",
            "My clips\r\rlanguage;File name;sentence\ren;a.wav;\"\"\"Well, then\"\rde;b c.wav;ja\r",
            "path,text,locale\na.wav,\"\"\"Well, then\",en\npath,text,locale\nb c.wav,ja,de\n",
            "{\"audio_filepath\": \"a.wav\", \"text\": \"\\\"Well, then\", \"lang\": \"en\"}\n\n\
             {\"file\": \"b c.wav\", \"transcript\": \"ja\", \"language\": \"de\"}\n",
        ] {
            let cells: Vec<_> = rows(text).unwrap().into_iter().map(|(_, cells)| cells).collect();
            assert_eq!(cells, expected, "{text}");
        }
    }

    #[test]
    fn a_doubtful_manifest_is_refused_by_line() {
        for (text, cause) in [
            ("", "no row names the columns"),
            ("a.wav\thello\n", "no row names the columns"),
            ("file,transcript\n", "lists no recordings"),
            ("file,transcript\na.wav,yes\nb.wav,well, then\n", "line 3 has 3 cells"),
            ("file\ttranscript\na.wav\n", "line 2 has 1 cell "),
            ("file,transcript\na.wav,\"well\nb.wav,yes\n", "line 2 has a quotation mark"),
            ("{\"file\": \"a.wav\"}", "line 1 has no transcript"),
        ] {
            let error = format!("{:#}", rows(text).unwrap_err());
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
