// The learning curves and the reliability diagram.

const CURVES = { loss: "Training loss", validation_accuracy: "Validation accuracy", learning_rate: "Learning rate" };
// With more epochs than this, dots would hide the line.
const MOST_DOTS = 40;
// An accuracy on fewer images would be mostly noise.
const IMAGES_PER_BIN = 50;
const MOST_BINS = 15;

function startCurve(id, history, quantity) {
  const epochs = history.filter((epoch) => epoch[quantity] !== null);
  startFigure(id, (holder, width) => {
    const height = 250;
    const svg = startDrawing(holder, width, height, CURVES[quantity]);
    const x = { extent: extentOf(history.map(({ epoch }) => epoch)), title: "Epoch", smallestStep: 1 };
    const y = { extent: extentOf(epochs.map((epoch) => epoch[quantity])), title: "" };
    const place = drawAxes(svg, plotArea(width, height), x, y);
    const dots = epochs.map((epoch) => ({
      ...place(epoch.epoch, epoch[quantity]),
      tip: () => [`Epoch ${epoch.epoch}: ${shortNumber(epoch[quantity])}`],
    }));
    drawLine(svg, dots, BLUE);
    if (dots.length <= MOST_DOTS) for (const { cx, cy } of dots) draw(svg, "circle", { cx, cy, r: 2.8, fill: BLUE });
    return (point) => nearestDot(dots, point);
  });
}

// The images of known classes, sorted by probability and cut into bins of equal counts. Bins of equal width would put
// nearly all of a good model's images into the last one.
function reliabilityBins() {
  const sorted = scoredRows.filter(hasKnownLabel).sort((a, b) => data.probabilities[a] - data.probabilities[b]);
  const count = Math.min(Math.ceil(sorted.length / IMAGES_PER_BIN), MOST_BINS);
  const edge = (bin) => Math.floor((bin * sorted.length) / count);
  return range(count).map((bin) => {
    const rows = sorted.slice(edge(bin), edge(bin + 1));
    const mean = (value) => rows.reduce((sum, row) => sum + value(row), 0) / rows.length;
    return { rows, stated: mean((row) => data.probabilities[row]), right: mean((row) => !isError(row)) };
  });
}

function startReliability(bins) {
  const lowest = Math.min(0.9, ...bins.flatMap(({ stated, right }) => [stated, right]));
  const low = Math.floor(10 * lowest) / 10;
  startFigure("reliability", (holder, width) => {
    const height = 400;
    const svg = startDrawing(
      holder,
      width,
      height,
      `Reliability, about ${counted(bins[0].rows.length, "image")} a point`,
    );
    const x = { extent: [low, 1], title: "Probability of the predicted class" };
    const place = drawAxes(svg, plotArea(width, height), x, { extent: [low, 1], title: "Share that is right" });
    drawLine(svg, [place(low, low), place(1, 1)], MUTED, { "stroke-dasharray": "4 4", "stroke-width": 1 });
    const dots = bins.map(({ rows, stated, right }) => {
      const title = `Predicted at about ${chance(stated)}, and ${percent(right)} right`;
      const choose = () => showSelection("reliability-images", title, worstFirst(rows));
      return { ...place(stated, right), tip: () => [title], choose };
    });
    drawLine(svg, dots, BLUE);
    for (const { cx, cy } of dots) draw(svg, "circle", { cx, cy, r: 4, fill: BLUE });
    return (point) => nearestDot(dots, point);
  });
}

data.histories.forEach((history, branch) => {
  for (const quantity of Object.keys(CURVES)) {
    const id = `${quantity}-${branch + 1}`;
    if (byId(id)) startCurve(id, history, quantity);
  }
});
if (byId("reliability")) startReliability(reliabilityBins());
