//! Scores for a production line, which passes the images of one class and rejects all others.

use serde::Serialize;

use super::pairs::auroc;
use super::{Metrics, Share};

/// The trade-off has a point for each of these escape rates that the defects can tell apart.
const ESCAPE_RATES: [f64; 10] = [0.0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5];

/// How well good images are told from defective ones. Rates are fractions.
///
/// Every class but the good one is a defect, including those that the model has never seen.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct InspectionMetrics {
    /// The class that should pass.
    pub good_class: String,
    /// The number of images of other classes.
    pub defective_count: usize,
    /// The number of defective images that passed.
    pub escapes: usize,
    /// Their share of the defective images.
    pub escape_rate: Option<f64>,
    /// The 95% interval for the escape rate. It allows for groups.
    pub escape_interval: Option<[f64; 2]>,
    /// The number of images of the good class.
    pub good_count: usize,
    /// The number of good images that did not pass, including those flagged unknown.
    pub false_alarms: usize,
    /// Their share of the good images.
    pub false_alarm_rate: Option<f64>,
    /// The 95% interval for the false-alarm rate. It allows for groups.
    pub false_alarm_interval: Option<[f64; 2]>,
    /// The escape rate that the model's threshold was set for. Absent, in JSON too, without one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_escape_rate: Option<f64>,
    /// The chance that a good image is nearer to passing than a defective one.
    pub auroc: Option<f64>,
    /// What other thresholds would give on these images, strictest first.
    pub trade_off: Vec<TradeOff>,
}

/// The fewest false alarms that any threshold gives with so many escapes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TradeOff {
    /// The share of the defective images that may pass.
    pub escape_rate: f64,
    /// The share of the good images that does not.
    pub false_alarm_rate: f64,
}

/// The decision on one image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inspected {
    /// Higher is nearer to passing. An unknown image has −∞, which no threshold passes.
    pub score: f64,
    pub passed: bool,
}

impl Inspected {
    pub(crate) const NEVER_PASSES: Self = Self {
        score: f64::NEG_INFINITY,
        passed: false,
    };
}

impl Metrics {
    /// Returns the rows of the escapes, the most confident first.
    pub(crate) fn add_inspection(
        &mut self,
        images: &[Inspected],
        labels: &[usize],
        groups: Option<&[usize]>,
        good: usize,
        target_escape_rate: Option<f64>,
    ) -> Vec<usize> {
        let is_good: Vec<bool> = labels.iter().map(|&label| label == good).collect();
        let scores: Vec<f64> = images.iter().map(|image| image.score).collect();
        let (good_rows, mut defective_rows): (Vec<usize>, Vec<usize>) =
            (0..images.len()).partition(|&row| is_good[row]);
        let passes = defective_rows.iter().map(|&row| (row, images[row].passed));
        let escapes = Share::of(passes, groups);
        let rejections = good_rows.iter().map(|&row| (row, !images[row].passed));
        let false_alarms = Share::of(rejections, groups);
        if good_rows.is_empty() || defective_rows.is_empty() {
            self.explain(&["inspection"], "it needs both good and defective images");
        }

        let sorted = |rows: &[usize]| {
            let mut sorted: Vec<f64> = rows.iter().map(|&row| scores[row]).collect();
            sorted.sort_unstable_by(f64::total_cmp);
            sorted
        };
        self.inspection = Some(InspectionMetrics {
            good_class: self.classes[good].clone(),
            defective_count: escapes.count,
            escapes: escapes.hits,
            escape_rate: escapes.value(),
            escape_interval: escapes.interval(),
            good_count: false_alarms.count,
            false_alarms: false_alarms.hits,
            false_alarm_rate: false_alarms.value(),
            false_alarm_interval: false_alarms.interval(),
            target_escape_rate,
            auroc: auroc(&scores, &is_good),
            trade_off: trade_off(&sorted(&good_rows), &sorted(&defective_rows)),
        });
        defective_rows.retain(|&row| images[row].passed);
        defective_rows.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        defective_rows
    }
}

/// From the scores of both kinds of image, lowest first.
fn trade_off(good: &[f64], defective: &[f64]) -> Vec<TradeOff> {
    if good.is_empty() || defective.is_empty() {
        return Vec::new();
    }
    let point = |rate: f64| {
        // The nudge keeps a product from rounding to just under a whole number.
        let escapes = (rate * defective.len() as f64 + 1e-9) as usize;
        let threshold = defective[defective.len() - 1 - escapes];
        let false_alarms = good.partition_point(|&score| score <= threshold);
        TradeOff {
            escape_rate: escapes as f64 / defective.len() as f64,
            false_alarm_rate: false_alarms as f64 / good.len() as f64,
        }
    };
    let mut points = ESCAPE_RATES.map(point).to_vec();
    points.dedup();
    points
}
