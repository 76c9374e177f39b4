//! Trains with the default recipe and prints the scores: `cargo run --release --example train [DATA [RUN_FOLDER]]`.

use std::process::ExitCode;
use std::sync::Arc;

use siamlda::{Dataset, Event, Monitor, Precision, Runtime, Training};

struct Log;

impl Monitor for Log {
    fn event(&self, event: Event<'_>) {
        if let Event::Note(text) | Event::Warning(text) = event {
            eprintln!("{text}");
        }
    }
}

fn train() -> siamlda::Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let runtime = Runtime::new(None, Precision::Auto)?.with_monitor(Arc::new(Log));
    let mut training = Training::new(&Dataset::open(
        arguments.next().unwrap_or("demo".into()),
        runtime.monitor(),
    )?);
    if let Some(folder) = arguments.next() {
        training = training.folder(folder);
    }
    let trained = training.run(&runtime)?;
    println!("{}", trained.model.info());
    if let Some(metrics) = trained.test.or(trained.validation) {
        println!("{metrics}");
    }
    Ok(())
}

fn main() -> ExitCode {
    train()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
