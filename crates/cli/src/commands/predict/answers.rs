//! Writing each image's answer, as CSV rows or as a line of JSON.

use std::io::{self, Write};
use std::path::PathBuf;

use serde::Serialize;
use siamlda::{Cell, Model, Prediction, Table};

use crate::wording::with_flags;

/// What became of one image.
pub(super) struct Answer {
    pub path: String,
    /// The prediction, and the image's copy if it was sorted.
    pub outcome: siamlda::Result<(Prediction, Option<PathBuf>)>,
}

/// Which columns there are.
pub(super) struct Layout<'a> {
    pub model: &'a Model,
    pub top_k: usize,
    pub has_unknown_score: bool,
    pub has_sorted_to: bool,
    /// A stream has the column `error`, and hands over each answer at once.
    pub is_stream: bool,
}

/// One value, for either format.
#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Value {
    Text(Option<String>),
    Number(Option<f32>),
    Truth(Option<bool>),
    Rows(Vec<Row>),
}

/// Values with the names of their columns.
#[derive(Clone)]
struct Row(Vec<(&'static str, Value)>);

impl Layout<'_> {
    pub(super) fn write_csv(
        &self,
        out: &mut dyn Write,
        answers: impl Iterator<Item = Answer>,
    ) -> io::Result<()> {
        let Row(columns) = self.row(None, None);
        let header: Vec<&str> = columns.into_iter().map(|(name, _)| name).collect();
        Table::write(out, &header, |table| {
            table.flush()?;
            for answer in answers {
                for class in self.classes_of(&answer) {
                    let Row(values) = self.row(Some(&answer), class);
                    table.row(values.into_iter().map(|(_, value)| value.into()))?;
                }
                if self.is_stream {
                    table.flush()?;
                }
            }
            Ok(())
        })
    }

    /// One line for each image, whatever `top_k` is.
    pub(super) fn write_json_lines(
        &self,
        out: &mut dyn Write,
        answers: impl Iterator<Item = Answer>,
    ) -> io::Result<()> {
        for answer in answers {
            let classes = self.classes_of(&answer);
            let mut row = self.row(Some(&answer), classes[0]);
            if self.top_k > 1 {
                let ranked = classes.into_iter().flatten();
                let top = ranked.map(|class| self.class_values(Some(&answer), Some(class)));
                row.0.push(("top", Value::Rows(top.collect())));
            }
            let line = serde_json::to_string(&row)? + "\n";
            out.write_all(line.as_bytes())?;
            out.flush()?;
        }
        Ok(())
    }

    /// The class of each row. An error has one row, of no class.
    fn classes_of(&self, answer: &Answer) -> Vec<Option<usize>> {
        match answer.prediction() {
            Some(prediction) => prediction.top(self.top_k).into_iter().map(Some).collect(),
            None => vec![None],
        }
    }

    /// Without an answer, every value is empty.
    fn row(&self, answer: Option<&Answer>, class: Option<usize>) -> Row {
        let prediction = answer.and_then(Answer::prediction);
        let path = answer.map(|answer| answer.path.clone());
        let mut values = vec![("path", Value::Text(path))];
        values.extend(self.class_values(answer, class).0);
        let is_unknown = prediction.and_then(|prediction| prediction.is_unknown);
        values.push(("is_unknown", Value::Truth(is_unknown)));
        if self.has_unknown_score {
            let score = prediction.map(|prediction| prediction.unknown_score);
            values.push(("unknown_score", Value::Number(score)));
        }
        if self.model.good_class().is_some() {
            // A part that could not be inspected has not passed.
            let passed = prediction.is_some_and(|prediction| prediction.passed == Some(true));
            values.push(("passed", Value::Truth(Some(passed))));
        }
        if self.has_sorted_to {
            values.push(("sorted_to", Value::Text(answer.and_then(Answer::copy))));
        }
        if self.is_stream {
            values.push(("error", Value::Text(answer.and_then(Answer::error))));
        }
        Row(values)
    }

    fn class_values(&self, answer: Option<&Answer>, class: Option<usize>) -> Row {
        let found = answer.and_then(Answer::prediction).zip(class);
        let label = class.map(|class| self.model.classes()[class].clone());
        let probability = found.map(|(prediction, class)| prediction.probabilities[class]);
        let distance = found.map(|(prediction, class)| prediction.distances[class]);
        Row(vec![
            ("label", Value::Text(label)),
            ("probability", Value::Number(probability)),
            ("distance", Value::Number(distance)),
        ])
    }
}

impl Answer {
    fn prediction(&self) -> Option<&Prediction> {
        let (prediction, _) = self.outcome.as_ref().ok()?;
        Some(prediction)
    }

    fn copy(&self) -> Option<String> {
        let (_, copy) = self.outcome.as_ref().ok()?;
        Some(copy.as_ref()?.display().to_string())
    }

    /// On one line, for programs that read a line for each path.
    fn error(&self) -> Option<String> {
        let error = self.outcome.as_ref().err()?;
        Some(with_flags(&error.to_string()).replace('\n', " "))
    }
}

impl From<Value> for Cell {
    fn from(value: Value) -> Self {
        match value {
            Value::Text(text) => text.into(),
            Value::Number(number) => number.into(),
            Value::Truth(truth) => truth.into(),
            Value::Rows(_) => Self::default(),
        }
    }
}

impl Serialize for Row {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}
