// The scatter plot of descriptors, with a choice of axes and a thumbnail on hover.

const FIGURE = { width: 1100, height: 560 };
const AREA = { left: 72, right: 890, top: 48, bottom: 508 };
const [INK, MUTED, GRID] = ["#1f2933", "#616e7c", "#e4e7eb"];
const HOVER_RADIUS = 14;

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

function drawLegend(svg, data, listed, unlisted) {
  const [x, y] = [AREA.right + 28, (line) => AREA.top + 8 + 19 * line];
  listed.forEach((label, line) => {
    draw(svg, "circle", { cx: x, cy: y(line), r: 5, fill: data.colours[label] });
    write(svg, x + 12, y(line), "start", shorten(data.classes[label]), { fill: INK });
  });
  if (unlisted > 0) write(svg, x + 12, y(listed.length), "start", `and ${unlisted} more`);
}

function showTooltip(data, point, event) {
  const tooltip = byId("tooltip");
  const add = (tag, properties) => tooltip.append(Object.assign(document.createElement(tag), properties));
  tooltip.replaceChildren();
  if (point.thumbnail) add("img", { className: "thumbnail", src: point.thumbnail, alt: "" });
  add("b", { textContent: data.classes[point.label] });
  if (point.predicted !== point.label) {
    const text = point.wrong ? "predicted" : "unseen class, nearest to";
    add("div", { className: point.wrong ? "wrong" : "note", textContent: `${text} ${data.classes[point.predicted]}` });
  }
  add("div", { className: "path", textContent: point.name });
  tooltip.hidden = false;
  const beside = (pointer, size, room) => Math.max(0, pointer + 16 + size < room ? pointer + 16 : pointer - 16 - size);
  tooltip.style.left = tooltip.style.top = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${beside(event.clientX, width, innerWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, height, innerHeight)}px`;
}

function startExplorer(data) {
  const { width, height } = FIGURE;
  const title = "Descriptors, in within-class standard deviations";
  const svg = draw(document.querySelector("#projection .drawing"), "svg", {
    width,
    height,
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": title,
    "font-size": 12,
    "font-family": "system-ui, Helvetica, Arial, sans-serif",
  });
  const controls = ["axis-x", "axis-y", "highlight-class", "errors-only"].map(byId);
  const [xControl, yControl, highlightControl, errorsControl] = controls;
  const present = [...new Set(data.points.map((point) => point.label))].sort((a, b) => a - b);
  for (const label of present) highlightControl.add(new Option(data.classes[label], label));
  data.points.forEach((point, index) => {
    point.wrong = point.label < data.known && point.predicted !== point.label;
    // With the class as an axis, steps of the golden ratio spread each class evenly over its band.
    point.band = 0.7 * ((index * 0.618034) % 1) - present.indexOf(point.label);
  });
  let hoverable = [];

  function redraw() {
    const values = (axis) => data.points.map((point) => (axis === "class" ? point.band : point.descriptor[axis]));
    const [xs, ys] = [values(xControl.value), values(yControl.value)];
    const [x, y] = [scale(xs, AREA.left, AREA.right), scale(ys, AREA.bottom, AREA.top)];
    if (yControl.value === "class") y.ticks = [];
    svg.replaceChildren();
    draw(svg, "rect", { width, height, fill: "#fff" });
    draw(svg, "text", { x: 16, y: 24, "font-size": 14, "font-weight": 600, fill: INK }, title);
    drawAxes(svg, x, y, xControl.selectedOptions[0].text, yControl.selectedOptions[0].text);

    const highlighted = highlightControl.value === "" ? null : Number(highlightControl.value);
    const faded = draw(svg, "g", { fill: "#d9dde2" });
    const dots = draw(svg, "g", { id: "dots", "fill-opacity": 0.75 });
    hoverable = [];
    data.points.forEach((point, index) => {
      const dot = { cx: x.at(xs[index]), cy: y.at(ys[index]) };
      if ((highlighted ?? point.label) !== point.label || (errorsControl.checked && !point.wrong)) {
        draw(faded, "circle", { ...dot, r: 2.5 });
        return;
      }
      const r = data.points.length > 500 && highlighted === null ? 3 : 4.5;
      draw(dots, "circle", { ...dot, r, fill: data.colours[point.label], ...(point.wrong && { stroke: INK }) });
      hoverable.push({ ...dot, point });
    });
    const listed = highlighted === null ? present.slice(0, data.legendClasses) : [highlighted];
    drawLegend(svg, data, listed, present.length - listed.length);
  }

  function hover(event) {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    let [nearest, least] = [null, HOVER_RADIUS];
    for (const { cx, cy, point } of hoverable) {
      const distance = Math.hypot(cx - pointer.x, cy - pointer.y);
      if (distance <= least) [nearest, least] = [point, distance];
    }
    if (nearest) showTooltip(data, nearest, event);
    else byId("tooltip").hidden = true;
  }

  for (const control of controls) control.addEventListener("change", redraw);
  // A touch screen has no hover, so a tap does the same.
  for (const type of ["pointermove", "click"]) svg.addEventListener(type, hover);
  svg.addEventListener("pointerleave", () => (byId("tooltip").hidden = true));
  redraw();
}

if (byId("points")) startExplorer(JSON.parse(byId("points").textContent));
