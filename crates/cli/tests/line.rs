//! Streaming, sorting, timing and explaining, through the real binary.

mod desk;

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use desk::Desk;
use serde_json::{Value, json};

const TRAIN: &str = "train parts --arch lda --augment none --set val_fraction=0.3 --out run";

fn trained() -> Desk {
    let desk = Desk::new();
    desk.ok(TRAIN);
    let stripes = image::GrayImage::from_fn(12, 12, |x, _| image::Luma([255 * (x % 2) as u8]));
    stripes.save(desk.path("strange.png")).unwrap();
    desk
}

fn rows(text: &str) -> Vec<HashMap<String, String>> {
    let reader = csv::Reader::from_reader(text.as_bytes());
    reader.into_deserialize().map(Result::unwrap).collect()
}

fn fed(desk: &Desk, line: &str, input: &[u8]) -> String {
    desk.write("input.txt", input);
    let input = fs::File::open(desk.path("input.txt")).unwrap();
    let output = desk.command(line).stdin(input).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_stream_answers_each_path_before_the_next_and_outlives_bad_files() {
    let desk = trained();
    desk.write("cut.png", &desk.bytes("parts/nut/0.png")[..40]);
    let mut command = desk.command("predict run -");
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = command.spawn().unwrap();
    let mut input = process.stdin.take().unwrap();
    let output = BufReader::new(process.stdout.take().unwrap());
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        output
            .lines()
            .try_for_each(|line| sender.send(line.unwrap()))
    });
    let next_line = || lines.recv_timeout(Duration::from_secs(60)).unwrap();

    assert_eq!(
        next_line(),
        "path,label,probability,distance,is_unknown,error"
    );
    for (path, reason) in [
        ("cut.png", "cut.png: "),
        ("gone.png", "no such file"),
        ("parts", "is not a file"),
    ] {
        writeln!(input, "{path}").unwrap();
        let line = next_line();
        assert!(line.starts_with(&format!("{path},,,,,")) && line.contains(reason));
    }
    write!(input, "\n\u{feff}parts/nut/1.png\r\n").unwrap();
    let alone = desk.ok("predict run parts/nut/1.png");
    assert_eq!(next_line(), format!("{},", alone.lines().nth(1).unwrap()));
    drop(input);
    assert!(process.wait().unwrap().success());
    desk.fails("predict run - parts", 1, &["no other input"]);
}

#[test]
fn json_has_one_line_for_each_image_with_the_values_of_the_csv() {
    let desk = trained();
    let flags = "--top-k 2 --unknown-score";
    let streamed = fed(
        &desk,
        &format!("predict run - --json {flags}"),
        b"parts/nut/1.png\n\xff.png",
    );
    let parse = |line| serde_json::from_str(line).unwrap();
    let mut lines: Vec<Value> = streamed.lines().map(parse).collect();
    assert_eq!(lines.len(), 2);
    assert!(lines[1]["label"].is_null() && lines[1]["error"].is_string());
    let error = lines[0].as_object_mut().unwrap().remove("error");
    assert_eq!(error, Some(Value::Null));

    let command = format!("predict run parts/nut/1.png {flags}");
    assert_eq!(lines[0], desk.json(&format!("{command} --json")));
    let table = rows(&desk.ok(&command));
    for (column, cell) in &table[0] {
        let value = serde_json::from_str(cell).unwrap_or(json!(cell));
        assert_eq!(lines[0][column], value);
    }
    assert_eq!(lines[0]["top"][1]["label"], table[1]["label"]);
}

#[test]
fn sorting_copies_every_image_and_overwrites_nothing() {
    let desk = trained();
    desk.write("sorted/unknown/strange.png", "mine");
    let command = "predict run parts strange.png --sort-into sorted";
    let table = rows(&desk.ok(command));
    assert_eq!(table.len(), 121);
    for row in &table {
        let is_unknown = row["is_unknown"] == "true";
        let folder = if is_unknown { "unknown" } else { &row["label"] };
        let copy = desk.path(&row["sorted_to"]);
        assert_eq!(copy.parent().unwrap(), desk.path("sorted").join(folder));
        assert_eq!(desk.bytes(&row["sorted_to"]), desk.bytes(&row["path"]));
    }
    assert!(table[120]["sorted_to"].ends_with("strange-2.png"));
    assert_eq!(desk.text("sorted/unknown/strange.png"), "mine");

    // A second run finds its copies, and a stream does too.
    assert_eq!(rows(&desk.ok(command)), table);
    let streamed = fed(&desk, "predict run - --sort-into sorted", b"strange.png");
    assert_eq!(rows(&streamed)[0]["sorted_to"], table[120]["sorted_to"]);
    let folders = ["bolt", "nut", "washer", "unknown"];
    let files = folders.map(|folder| desk.files(&format!("sorted/{folder}")).len());
    assert_eq!(files.iter().sum::<usize>(), 122);

    desk.fails("predict run parts --sort-into tiny.toml", 1, &["is a file"]);
    desk.fails("predict run demo --sort-into other", 1, &["cannot copy"]);
    assert!(!desk.path("other").exists());
}

#[test]
fn no_class_name_leads_out_of_the_folder_or_among_the_unknowns() {
    let desk = trained();
    let mut manifest = String::from("path,label\n");
    for (class, label) in [("bolt", "../up"), ("nut", "Unknown"), ("washer", "ok")] {
        for index in 0..40 {
            manifest += &format!("parts/{class}/{index}.png,{label}\n");
        }
    }
    desk.write("list.csv", manifest);
    desk.ok(&TRAIN.replace("parts", "list.csv").replace("run", "odd"));
    desk.ok("predict odd parts strange.png --sort-into out/sorted");
    let names = |folder| {
        let entries = fs::read_dir(desk.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        names
    };
    assert_eq!(names("out"), ["sorted"]);
    assert_eq!(
        names("out/sorted"),
        ["Unknown-2", "_.._up", "ok", "unknown"]
    );
}

#[test]
fn the_good_folder_holds_exactly_what_passed() {
    let desk = trained();
    // Half of the nuts are called bolts, so the threshold for escapes must reject many nuts.
    for index in 0..40 {
        let label = ["nut", "bolt"][index % 2];
        let image = desk.bytes(&format!("parts/nut/{index}.png"));
        let shot = image::load_from_memory(&image).unwrap().fliph();
        fs::create_dir_all(desk.path(&format!("more/{label}"))).unwrap();
        let path = desk.path(&format!("more/{label}/{index}.png"));
        shot.save(path).unwrap();
    }
    desk.ok("calibrate run more --good nut --escape-rate 0.3 --out strict");
    let table = rows(&desk.ok("predict strict more --sort-into sorted"));
    let count = |passed: &str| {
        let is_known_nut =
            |row: &&HashMap<_, _>| row["label"] == "nut" && row["is_unknown"] != "true";
        let nuts = table.iter().filter(is_known_nut);
        nuts.filter(|row| row["passed"] == passed).count()
    };
    assert!(count("true") > 0 && count("false") > 0);
    for row in &table {
        let is_with_the_good = row["sorted_to"].contains("nut");
        assert_eq!(is_with_the_good, row["passed"] == "true");
    }
}

#[test]
fn bench_times_a_model() {
    let desk = trained();
    let result = desk.json("bench run --seconds 0 --threads 1 --json");
    for key in ["latency_ms", "slowest_ms", "infer_images_per_second"] {
        assert!(result[key].as_f64().unwrap() > 0.0, "{key}");
    }
    assert_eq!(result["threads"], 1);
    desk.fails("bench run --arch mnist", 1, &["either MODEL"]);
    desk.fails("bench gone", 1, &["gone"]);
}

#[test]
fn explain_writes_a_picture_and_an_array_for_each_image() {
    let desk = trained();
    let large = image::open(desk.path("parts/washer/0.png")).unwrap();
    let large = large.resize_exact(50, 30, image::imageops::FilterType::Nearest);
    large.save(desk.path("large.png")).unwrap();
    let command = "explain run parts/bolt/0.png parts/nut/0.png large.png strange.png --out maps";
    let table = rows(&desk.ok(command));
    let names = ["bolt-0", "nut-0", "large", "strange"];
    for (row, name) in table.iter().zip(names) {
        assert_eq!(
            desk.path(&row["overlay"]),
            desk.path(&format!("maps/{name}.png"))
        );
    }
    assert_eq!(desk.files("maps").len(), 8);
    assert_eq!([&table[1]["class"], &table[3]["class"]], ["nut", "unknown"]);

    let size = image::image_dimensions(desk.path("maps/large.png")).unwrap();
    assert_eq!(size, (50, 30));
    let array = desk.bytes("maps/large.npy");
    let (header, values) = array.split_at(array.len() - 4 * 30 * 50);
    assert!(String::from_utf8_lossy(header).contains("'shape': (30, 50)"));
    let values = values.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    let evidence: f32 = table[2]["evidence"].parse().unwrap();
    assert!((values.sum::<f32>() - evidence).abs() < 1e-3 * evidence.abs());
}

#[test]
fn explain_refuses_before_it_writes() {
    let desk = trained();
    desk.write("maps/strange.npy", "mine");
    let command = "explain run parts/nut/0.png strange.png --out maps";
    desk.fails(command, 1, &["strange.npy", "--force"]);
    desk.fails(&format!("{command} --class cog"), 1, &["no class \"cog\""]);
    desk.fails(&format!("{command} --passes 1"), 1, &["--passes must"]);
    assert_eq!(desk.files("maps").len(), 1);
    let table = rows(&desk.ok(&format!("{command} --force --class bolt")));
    assert!(table.iter().all(|row| row["class"] == "bolt"));

    let before = desk.files("parts/nut");
    let over_inputs = "explain run parts/nut --out parts/nut --force";
    desk.fails(over_inputs, 1, &["is also an input"]);
    assert_eq!(desk.files("parts/nut"), before);
}

#[test]
fn a_name_and_content_are_sorted_once_whatever_came_between() {
    let desk = trained();
    let image = desk.bytes("parts/nut/0.png");
    for (folder, ending) in [("x", 0), ("y", 1), ("z", 0), ("w", 1)] {
        desk.write(
            &format!("{folder}/frame.png"),
            [&image[..], &[ending]].concat(),
        );
    }
    for order in ["x y z w", "w z y x"] {
        desk.ok(&format!("predict run {order} --sort-into sorted"));
        assert_eq!(desk.files("sorted/nut").len(), 2);
    }
}

#[test]
fn sorting_goes_on_when_nobody_reads_the_rows() {
    let desk = trained();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = desk.command("predict run parts/nut --sort-into sorted");
    assert!(command.stdout(writer).status().unwrap().success());
    let folders = fs::read_dir(desk.path("sorted")).unwrap();
    let files = folders.flat_map(|folder| fs::read_dir(folder.unwrap().path()).unwrap());
    assert_eq!(files.count(), 40);
}
