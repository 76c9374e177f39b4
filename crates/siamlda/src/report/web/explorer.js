// The map of the classes, or any two discriminant axes. A dot shows its image on hover, and opens it on a click.

const FIGURE = { width: 1100, height: 640 };
const AREA = { left: 72, right: 890, top: 48, bottom: 588 };
const [INK, MUTED, GRID] = ["#1f2933", "#616e7c", "#e4e7eb"];
const HOVER_RADIUS = 14;
const LEGEND_CLASSES = 20;

function draw(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  // XML forbids control characters, and a saved figure would not open with one.
  element.textContent = text.replace(/[\p{Cc}\ufffe\uffff]/gu, "\ufffd");
  return parent.appendChild(element);
}

function write(parent, x, y, anchor, text, more = {}) {
  return draw(parent, "text", { x, y, dy: ".35em", "text-anchor": anchor, fill: MUTED, ...more }, text);
}

function shorten(name) {
  const letters = [...name];
  return letters.length <= 24 ? name : `${letters.slice(0, 11).join("")}…${letters.slice(-12).join("")}`;
}

// Maps values to the pixels from `start` to `end`, and lists round values to mark.
function scale(values, start, end) {
  const [least, most] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  const spare = 0.04 * (most - least) || 1 + Math.abs(most);
  const [low, high] = [least - spare, most + spare];
  const rough = (high - low) / 8;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const ticks = Array.from({ length: 9 }, (_, at) => Number(((Math.ceil(low / step) + at) * step).toPrecision(12)));
  return {
    at: (value) => Number((start + ((end - start) * (value - low)) / (high - low)).toFixed(1)),
    ticks: ticks.filter((tick) => tick <= high),
  };
}

function drawAxes(svg, x, y, xTitle, yTitle) {
  for (const tick of x.ticks) {
    draw(svg, "path", { d: `M${x.at(tick)} ${AREA.top}V${AREA.bottom}`, stroke: GRID });
    write(svg, x.at(tick), AREA.bottom + 13, "middle", String(tick));
  }
  for (const tick of y.ticks) {
    draw(svg, "path", { d: `M${AREA.left} ${y.at(tick)}H${AREA.right}`, stroke: GRID });
    write(svg, AREA.left - 7, y.at(tick), "end", String(tick));
  }
  const middle = (AREA.top + AREA.bottom) / 2;
  write(svg, (AREA.left + AREA.right) / 2, AREA.bottom + 34, "middle", xTitle);
  write(svg, 20, middle, "middle", yTitle, { transform: `rotate(-90 20 ${middle})` });
}

// A dot belongs to its label's class, or without a label to the predicted one. The unknowns are one more class.
const UNKNOWN = data.classes.length;
const classOfDot = (row) => data.labels[row] ?? (data.shown[row].unknown ? UNKNOWN : data.shown[row].predicted);
const nameOfDots = (group) => data.classes[group] ?? "unknown";
const colourOfDots = (group) => data.colours[group] ?? INK;

function drawLegend(svg, listed, unlisted) {
  const x = AREA.right + 28;
  const y = (line) => AREA.top + 8 + 19 * line;
  listed.forEach((group, line) => {
    draw(svg, "circle", { cx: x, cy: y(line), r: 5, fill: colourOfDots(group) });
    write(svg, x + 12, y(line), "start", shorten(nameOfDots(group)), { fill: INK });
  });
  if (unlisted > 0) write(svg, x + 12, y(listed.length), "start", `and ${unlisted} more`);
}

// Writes each class's name above the middle of its dots, unless another name is in the way.
function drawNames(svg, dots) {
  const LETTER = { width: 6.5, height: 14 };
  const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
  const halo = { fill: INK, stroke: "#fff", "stroke-width": 3, "stroke-linejoin": "round", "paint-order": "stroke" };
  const byClass = new Map();
  for (const dot of dots) {
    if (!byClass.has(dot.point.group)) byClass.set(dot.point.group, []);
    byClass.get(dot.point.group).push(dot);
  }
  const written = [];
  for (const [group, own] of byClass) {
    const text = shorten(nameOfDots(group));
    const x = median(own.map((dot) => dot.cx));
    const y = median(own.map((dot) => dot.cy)) - LETTER.height;
    const half = (LETTER.width * text.length) / 2;
    const overlaps = (other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < LETTER.height;
    if (written.some(overlaps)) continue;
    written.push({ x, y, half });
    write(svg, x, y, "middle", text, halo);
  }
}

function showTooltip(row, event) {
  const tooltip = byId("tooltip");
  if (tooltip.dataset.row !== String(row)) {
    tooltip.dataset.row = row;
    tooltip.replaceChildren(thumbnail(row) ?? "", describe(row));
  }
  tooltip.hidden = false;
  const beside = (pointer, size, room) => Math.max(0, pointer + 16 + size < room ? pointer + 16 : pointer - 16 - size);
  tooltip.style.left = tooltip.style.top = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${beside(event.clientX, width, innerWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, height, innerHeight)}px`;
}

function startExplorer(points) {
  const { width, height } = FIGURE;
  const svg = draw(document.querySelector("#projection .drawing"), "svg", {
    width,
    height,
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "font-size": 12,
    "font-family": "system-ui, Helvetica, Arial, sans-serif",
  });
  const controls = ["axis-x", "axis-y", "highlight-class", "errors-only"].map(byId);
  const [xControl, yControl, highlightControl, errorsControl] = controls;
  for (const point of points) point.group = classOfDot(point.row);
  const present = [...new Set(points.map((point) => point.group))].sort((a, b) => a - b);
  for (const group of present) highlightControl.add(new Option(nameOfDots(group), group));
  points.forEach((point, index) => {
    point.wrong = isError(point.row);
    // With the class as an axis, steps of the golden ratio spread each class evenly over its band.
    point.band = 0.7 * ((index * 0.618034) % 1) - present.indexOf(point.group);
  });
  let hoverable = [];

  function coordinates(axis, side) {
    if (axis === "map") return points.map((point) => point.place[side]);
    return points.map((point) => (axis === "class" ? point.band : point.descriptor[axis]));
  }

  function redraw() {
    const isMap = xControl.value === "map";
    const xs = coordinates(xControl.value, 0);
    const ys = coordinates(yControl.value, 1);
    const x = scale(xs, AREA.left, AREA.right);
    const y = scale(ys, AREA.bottom, AREA.top);
    if (yControl.value === "class") y.ticks = [];
    const title = isMap ? "All axes in one map" : "Descriptors, in within-class standard deviations";
    svg.setAttribute("aria-label", title);
    svg.replaceChildren();
    draw(svg, "rect", { width, height, fill: "#fff" });
    draw(svg, "text", { x: 16, y: 24, "font-size": 14, "font-weight": 600, fill: INK }, title);
    if (!isMap) drawAxes(svg, x, y, xControl.selectedOptions[0].text, yControl.selectedOptions[0].text);

    const highlighted = highlightControl.value === "" ? null : Number(highlightControl.value);
    const faded = draw(svg, "g", { fill: "#d9dde2" });
    const dots = draw(svg, "g", { id: "dots", "fill-opacity": 0.75 });
    hoverable = [];
    points.forEach((point, index) => {
      const dot = { cx: x.at(xs[index]), cy: y.at(ys[index]) };
      if ((highlighted ?? point.group) !== point.group || (errorsControl.checked && !point.wrong)) {
        draw(faded, "circle", { ...dot, r: 2.5 });
        return;
      }
      const r = points.length > 500 && highlighted === null ? 3 : 4.5;
      draw(dots, "circle", { ...dot, r, fill: colourOfDots(point.group), ...(point.wrong && { stroke: INK }) });
      hoverable.push({ ...dot, point });
    });
    if (isMap && !errorsControl.checked) drawNames(svg, hoverable);
    const listed = highlighted === null ? present.slice(0, LEGEND_CLASSES) : [highlighted];
    drawLegend(svg, listed, present.length - listed.length);
  }

  // The map takes both directions, so choosing or leaving it in one control moves the other.
  function follow(changed, other) {
    if (changed.value === "map") other.value = "map";
    else if (other.value === "map") other.value = changed.value === "0" ? "1" : "0";
  }

  function rowAt(event) {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    let nearest = null;
    let least = HOVER_RADIUS;
    for (const { cx, cy, point } of hoverable) {
      const distance = Math.hypot(cx - pointer.x, cy - pointer.y);
      if (distance > least) continue;
      nearest = point.row;
      least = distance;
    }
    return nearest;
  }

  xControl.addEventListener("change", () => follow(xControl, yControl));
  yControl.addEventListener("change", () => follow(yControl, xControl));
  for (const control of controls) control.addEventListener("change", redraw);
  svg.addEventListener("pointermove", (event) => {
    const row = rowAt(event);
    if (row === null) byId("tooltip").hidden = true;
    else showTooltip(row, event);
  });
  svg.addEventListener("pointerleave", () => (byId("tooltip").hidden = true));
  svg.addEventListener("click", (event) => {
    const row = rowAt(event);
    if (row === null) return;
    byId("tooltip").hidden = true;
    openViewer([row], 0);
  });
  redraw();
}

if (byId("projection")) startExplorer(data.points);
