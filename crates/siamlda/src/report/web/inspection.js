// Choosing the threshold for passing: what each escape rate would give, and the command that sets it.

// The rate that is shown at first, unless the model has one.
const USUAL_ESCAPE_RATE = 0.05;

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function calibrateCommand(inputs, good, rate) {
  // Apart from its flag, a name that starts with a dash would be taken for another flag.
  const goodClass = good.startsWith("-") ? [`--good=${good}`] : ["--good", good];
  const words = [...inputs, ...goodClass, "--escape-rate", String(rate), "--out", "calibrated.safetensors"];
  return `siamlda calibrate ${words.map(shellWord).join(" ")}`;
}

// `thresholds.rs` describes the `ladder`, and `now` is what the model does as it is.
function startInspection({ steps, defective, good, inputs }, now) {
  const control = byId("escape-rate");
  const rateInWords = (rate) => `${shortNumber(100 * rate)}%`;
  for (const { rate } of steps) control.add(new Option(rateInWords(rate), rate));
  const wanted = now.target_escape_rate ?? USUAL_ESCAPE_RATE;
  control.value = (steps.find(({ rate }) => rate >= wanted) ?? steps.at(-1)).rate;
  const chosen = () => steps[control.selectedIndex];
  const sharesOf = (step) => [step.escapes / defective.length, step.false_alarms / good.length];
  const outcome = (step) => `${counted(step.escapes, "escape")} and ${counted(step.false_alarms, "false alarm")}`;

  const redraw = startFigure("trade-off", (holder, width) => {
    const entries = [
      { text: "The model as it is, with 95% intervals", colour: ORANGE },
      { text: "Calibrated", colour: BLUE },
    ];
    const key = legend(entries, width);
    const height = 380;
    const svg = startDrawing(holder, width, height + key.height, "Escapes against false alarms");
    const axis = (side, interval, title) => {
      const shares = [0, interval[1], ...steps.map((step) => sharesOf(step)[side])];
      return { extent: extentOf(shares.map((share) => 100 * share)), title };
    };
    const area = plotArea(width, height);
    const x = axis(0, now.escape_interval, "Defective images that pass (%)");
    const inPercent = drawAxes(svg, area, x, axis(1, now.false_alarm_interval, "Good images that do not pass (%)"));
    const place = (escapes, falseAlarms) => inPercent(100 * escapes, 100 * falseAlarms);

    drawLine(
      svg,
      now.escape_interval.map((end) => place(end, now.false_alarm_rate)),
      ORANGE,
      { "stroke-width": 1 },
    );
    drawLine(
      svg,
      now.false_alarm_interval.map((end) => place(now.escape_rate, end)),
      ORANGE,
      { "stroke-width": 1 },
    );
    const own = place(now.escape_rate, now.false_alarm_rate);
    const dots = steps.map((step) => ({
      ...place(...sharesOf(step)),
      tip: () => [`Calibrated for ${rateInWords(step.rate)}: ${outcome(step)}`],
      choose: () => {
        control.value = step.rate;
        showChoice();
      },
    }));
    drawLine(svg, dots, BLUE);
    for (const { cx, cy } of dots) draw(svg, "circle", { cx, cy, r: 3.5, class: "step", fill: BLUE });
    draw(svg, "circle", { ...own, r: 5, fill: ORANGE });
    const { cx, cy } = dots[control.selectedIndex];
    draw(svg, "circle", { cx, cy, r: 8, fill: "none", stroke: INK, "stroke-width": 2 });
    write(svg, Math.min(cx + 12, area.right - 30), cy - 14, "start", rateInWords(chosen().rate), { fill: INK });
    key.draw(svg, height);
    return (point) => nearestDot([...dots, { ...own, tip: () => [`As it is: ${outcome(now)}`] }], point);
  });

  function showChoice() {
    const step = chosen();
    const line = (rows, count, title, text) => {
      const open = () =>
        showSelection("threshold-images", `${title} at ${rateInWords(step.rate)}`, rows.slice(0, count));
      const facts = `${thousands(count)} of ${thousands(rows.length)} ${text} (${percent(count / rows.length)}). `;
      return element("p", {}, element("b", {}, `${title}: `), facts, count > 0 && button("Show them", open));
    };
    const [low, high] = step.interval.map(percent);
    byId("outcome").replaceChildren(
      line(defective, step.escapes, "Escapes", "defective images pass"),
      line(good, step.false_alarms, "False alarms", "good images do not pass"),
      element("p", { className: "note" }, `On new images, expect ${low} to ${high} of escapes (a 95% interval).`),
    );
    byId("calibrate").textContent = calibrateCommand(inputs ?? ["MODEL", "DATA"], now.good_class, step.rate);
    byId("threshold-images").replaceChildren();
    redraw();
  }
  control.onchange = showChoice;
  showChoice();
}

if (byId("trade-off")) startInspection(data.ladder, data.inspection);
