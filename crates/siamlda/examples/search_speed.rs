//! The siamlda side of `benches/search.py`.
//!
//! For each number on standard input it searches that many queries, and prints the seconds and every distance.

use std::error::Error;
use std::time::Instant;
use std::{env, fs, io};

use siamlda::{Dataset, Index, Model, Precision, Runtime, Settings, Space, Training};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [gallery, queries, dim, neighbours, threads] = &arguments[..] else {
        return Err("usage: search_speed GALLERY.f32 QUERIES.f32 DIM NEIGHBOURS THREADS".into());
    };
    let (gallery, queries, dim, neighbours) = (
        read(gallery)?,
        read(queries)?,
        dim.parse()?,
        neighbours.parse()?,
    );
    let runtime = Runtime::new(Some(threads.parse()?), Precision::Auto)?;
    let mut index = Index::new(&model(&queries, dim, &runtime)?, Space::Features);
    index.add_descriptors(&gallery, &runtime)?;

    for line in io::stdin().lines() {
        let queries = queries
            .get(..line?.parse::<usize>()? * dim)
            .ok_or("there are not so many queries")?;
        let started = Instant::now();
        let found = index.search_descriptors(queries, neighbours, &runtime)?;
        let seconds = started.elapsed().as_secs_f64();
        let distances: Vec<String> = found
            .iter()
            .flatten()
            .map(|neighbour| neighbour.distance.to_string())
            .collect();
        println!("{seconds} {}", distances.join(" "));
    }
    Ok(())
}

fn read(path: &str) -> Result<Vec<f32>> {
    Ok(fs::read(path)?
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f32::from_ne_bytes(bytes))
        .collect())
}

/// An index needs a model. Only its number of features matters here.
fn model(rows: &[f32], dim: usize, runtime: &Runtime) -> Result<Model> {
    let labels: Vec<_> = (0..rows.len() / dim)
        .map(|row| ["even", "odd"][row % 2])
        .collect();
    let mut settings = Settings::default();
    settings.set("arch", "lda")?;
    let data = Dataset::from_vectors(dim, rows.to_vec())?.with_labels(&labels)?;
    Ok(Training::new(&data).settings(settings).run(runtime)?.model)
}
