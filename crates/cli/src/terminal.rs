//! Progress, notes and warnings on standard error, and text that is safe to show.

pub(crate) mod signals;

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use siamlda::{Event, Monitor};

use crate::wording::with_flags;

/// A task that ends sooner gets no bar.
const BAR_DELAY: Duration = Duration::from_millis(200);

/// Writes a line to standard error. Nobody may be reading it, which is no reason to stop.
pub(crate) fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// `text` with its control characters spelled out, so that a file's name cannot move the cursor or
/// give the terminal orders. Line ends and tabs stay. The spelling is JSON's, so JSON stays valid.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders_text || (character.is_control() && !matches!(character, '\n' | '\t')) {
            shown += &format!("\\u{:04x}", u32::from(character));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Standard output for tables: exact in a file or a pipe, and [`printable`] on a terminal.
pub(crate) fn stdout() -> Box<dyn Write> {
    if io::stdout().is_terminal() {
        Box::new(PrintableLines::new(io::stdout()))
    } else {
        Box::new(io::stdout())
    }
}

/// Passes on whole lines only, because a write may end in the middle of a character.
struct PrintableLines<W> {
    out: W,
    line: Vec<u8>,
}

impl<W> PrintableLines<W> {
    fn new(out: W) -> Self {
        let line = Vec::new();
        Self { out, line }
    }
}

impl<W: Write> Write for PrintableLines<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(part);
            if part.ends_with(b"\n") {
                let shown = printable(&String::from_utf8_lossy(&self.line));
                self.line.clear();
                self.out.write_all(shown.as_bytes())?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

struct Task {
    name: String,
    started: Instant,
    bar: Option<ProgressBar>,
}

#[derive(Default)]
pub(crate) struct Terminal {
    task: Mutex<Option<Task>>,
}

impl Monitor for Terminal {
    fn event(&self, event: Event<'_>) {
        match event {
            Event::Progress {
                task,
                unit,
                done,
                total,
                ..
            } => self.show_progress(task, unit, done, total),
            Event::Note(note) => self.show_line(&with_flags(note)),
            Event::Warning(warning) => self.show_line(&format!("warning: {}", with_flags(warning))),
            _ => {}
        }
    }

    fn should_stop(&self) -> bool {
        signals::asked_to_stop()
    }
}

impl Terminal {
    fn show_progress(&self, name: &str, unit: &str, done: u64, total: u64) {
        let Ok(mut current) = self.task.lock() else {
            return;
        };
        if done >= total {
            *current = None;
            return;
        }
        current.take_if(|task| task.name != name);
        let task = current.get_or_insert_with(|| Task {
            name: name.into(),
            started: Instant::now(),
            bar: None,
        });
        if task.started.elapsed() > BAR_DELAY {
            let bar = task.bar.get_or_insert_with(|| bar(name, unit, done, total));
            bar.set_position(done);
        }
    }

    /// Writes above the bar, if there is one.
    fn show_line(&self, line: &str) {
        let Ok(current) = self.task.lock() else {
            return;
        };
        match current.as_ref().and_then(|task| task.bar.as_ref()) {
            Some(bar) => bar.suspend(|| say(line)),
            None => say(line),
        }
    }
}

/// It is drawn only on a terminal, and clears itself when it is dropped.
fn bar(name: &str, unit: &str, done: u64, total: u64) -> ProgressBar {
    let rate = if unit == "bytes" {
        "{bytes_per_sec}".into()
    } else {
        format!("{{rate}} {unit}/s")
    };
    let template = format!("{{prefix}} {{wide_bar}} {{percent:>3}}%  {rate}  {{eta}} left");
    let whole_rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        write!(out, "{:.0}", state.per_sec()).unwrap_or(())
    };
    let style =
        ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(total)
        .with_style(style.with_key("rate", whole_rate))
        .with_prefix(printable(name))
        .with_position(done);
    bar.reset_eta();
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out_even_when_a_write_divides_one() {
        let mut shown = PrintableLines::new(Vec::new());
        for byte in "a\x1b[2J\r\u{9b}\u{202e}猫\tb\n".bytes() {
            shown.write_all(&[byte]).unwrap();
        }
        let expected = "a\\u001b[2J\\u000d\\u009b\\u202e猫\tb\n";
        assert_eq!(String::from_utf8(shown.out).unwrap(), expected);
    }
}
