// The map of the classes, or any two discriminant axes. A dot shows its image on hover, and opens it on a click.

const LEGEND_CLASSES = 20;
const MOST_ZOOM = 64;

// A dot belongs to its label's class, or without a label to the predicted one. The unknowns are one more class.
const UNKNOWN = data.classes.length;
const classOfDot = (row) => data.labels[row] ?? (unknownRows.has(row) ? UNKNOWN : data.predicted[row]);
const nameOfDots = (group) => shortClassNames[group] ?? "unknown";
const colourOfDots = (group) => data.colours[group] ?? INK;
const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];

// Writes each class's name above the middle of its dots, unless an earlier name is in the way.
function drawNames(svg, dots, area) {
  const halo = { stroke: PAPER, "stroke-width": 3, "stroke-linejoin": "round", "paint-order": "stroke" };
  const written = [];
  for (const [group, own] of groupBy(dots, (dot) => dot.group)) {
    const text = nameOfDots(group);
    const half = textWidth(text) / 2 + 2;
    const x = Math.max(area.left + half, Math.min(median(own.map((dot) => dot.cx)), area.right - half));
    const y = median(own.map((dot) => dot.cy)) - FONT.size;
    const overlaps = (other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < FONT.size + 2;
    if (written.some(overlaps)) continue;
    written.push({ x, y, half });
    write(svg, x, y, "middle", text, { class: "name", fill: own[0].isFaded ? MUTED : INK, ...halo });
  }
}

// The part of a plot that is in view. Its `corner`, the bottom left one, is in shares of the whole plot.
class Lens {
  zoom = 1;
  corner = [0, 0];

  narrow([low, high], side) {
    const start = low + (high - low) * this.corner[side];
    return [start, start + (high - low) / this.zoom];
  }

  // `shares` are of the view.
  pan(shares) {
    const within = (value) => Math.max(0, Math.min(value, 1 - 1 / this.zoom));
    this.corner = this.corner.map((value, side) => within(value + shares[side] / this.zoom));
  }

  // What is at `shares` of the view stays there.
  magnify(factor, shares) {
    const before = this.zoom;
    this.zoom = Math.max(1, Math.min(before * factor, MOST_ZOOM));
    this.pan(shares.map((share) => share * (this.zoom / before - 1)));
  }
}

function startExplorer(points) {
  const controls = ["axis-x", "axis-y", "highlight-class", "errors-only"].map(byId);
  const [xControl, yControl, highlightControl, errorsControl] = controls;
  for (const point of points) point.group = classOfDot(point.row);
  const present = [...new Set(points.map((point) => point.group))].sort((a, b) => a - b);
  for (const group of present) highlightControl.add(new Option(data.classes[group] ?? "unknown", group));
  // With the class as an axis, steps of the golden ratio spread each class evenly over its band.
  points.forEach((point, index) => (point.band = 0.7 * ((index * 0.618034) % 1) - present.indexOf(point.group)));
  const lens = new Lens();
  // As last drawn: the plot, and the dots in it that are not faded.
  let area = null;
  let bright = [];

  function axis(control, side) {
    const coordinate = { map: (point) => point.place[side], class: (point) => point.band }[control.value];
    const values = points.map(coordinate ?? ((point) => point.descriptor[control.value]));
    const title = coordinate ? undefined : control.selectedOptions[0].text;
    return { values, title, extent: lens.narrow(extentOf(values), side) };
  }

  function render(holder, width) {
    const isMap = xControl.value === "map";
    const highlighted = highlightControl.value === "" ? null : Number(highlightControl.value);
    const entries = present
      .slice(0, LEGEND_CLASSES)
      .map((group) => ({ text: nameOfDots(group), colour: colourOfDots(group) }));
    if (present.length > LEGEND_CLASSES) entries.push({ text: `and ${present.length - LEGEND_CLASSES} more` });
    const key = legend(entries, width);
    const height = Math.min(620, Math.round(0.85 * width));
    const units = passThreshold === null ? "Descriptors, in within-class standard deviations" : "Each image's score";
    const title = isMap ? "All axes in one map" : units;
    const svg = startDrawing(holder, width, height + key.height, title);
    area = { ...plotArea(width, height), ...(isMap && { left: MARGIN.right, bottom: height - MARGIN.right }) };
    const x = axis(xControl, 0);
    const y = axis(yControl, 1);
    const place = drawAxes(svg, area, x, y);

    const isFaded = ({ group, row }) => (highlighted ?? group) !== group || (errorsControl.checked && !isError(row));
    const isInView = ({ cx, cy }) => cx >= area.left && cx <= area.right && cy >= area.top && cy <= area.bottom;
    const dots = points.map((point, at) => ({
      ...point,
      ...place(x.values[at], y.values[at]),
      isFaded: isFaded(point),
    }));
    const faded = dots.filter((dot) => isInView(dot) && dot.isFaded);
    bright = dots.filter((dot) => isInView(dot) && !dot.isFaded);
    const behind = draw(svg, "g", { fill: MUTED, "fill-opacity": 0.25 });
    for (const { cx, cy } of faded) draw(behind, "circle", { cx, cy, r: 2.5 });
    const front = draw(svg, "g", { id: "dots", "fill-opacity": 0.8 });
    const r = bright.length > 500 ? 3 : 4.5;
    for (const { cx, cy, group, row } of bright) {
      draw(front, "circle", { cx, cy, r, fill: colourOfDots(group), ...(isError(row) && { stroke: INK }) });
    }
    // Errors lie among other classes, so their names belong with the faded dots.
    if (isMap) drawNames(svg, errorsControl.checked ? faded : [...bright, ...faded], area);
    key.draw(svg, height);

    holder.classList.toggle("zoomed", lens.zoom > 1);
    byId("zoom-out").disabled = lens.zoom === 1;
    return (point) => {
      const row = nearestDot(bright, point)?.row;
      if (row === undefined) return null;
      return { tip: () => [thumbnail(row) ?? "", describe(row)], choose: () => openViewer([row], 0) };
    };
  }
  const redraw = startFigure("projection", render);

  // The map takes both directions, so choosing or leaving it in one control moves the other.
  function follow(changed, other) {
    if (changed.value === "map") other.value = "map";
    else if (other.value === "map") other.value = changed.value === "0" ? "1" : "0";
    lens.magnify(0, [0, 0]);
  }
  xControl.onchange = () => follow(xControl, yControl);
  yControl.onchange = () => follow(yControl, xControl);
  for (const control of controls) control.addEventListener("change", redraw);

  const sharesAt = ({ x, y }) => [
    (x - area.left) / (area.right - area.left),
    (area.bottom - y) / (area.bottom - area.top),
  ];
  function zoom(factor, point) {
    lens.magnify(factor, point ? sharesAt(point) : [0.5, 0.5]);
    redraw();
  }
  const middleOf = (dots) => ({ x: median(dots.map((dot) => dot.cx)), y: median(dots.map((dot) => dot.cy)) });
  byId("zoom-in").onclick = () => zoom(2, bright.length > 0 && middleOf(bright));
  byId("zoom-out").onclick = () => zoom(0.5);

  const holder = document.querySelector("#projection .drawing");
  // A pinch on a touchpad comes as Ctrl and the wheel. The wheel alone scrolls the page.
  holder.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(2 ** Math.max(-0.5, Math.min(-event.deltaY / 50, 0.5)), pointIn(holder, event));
  };
  let grip = null;
  holder.onpointerdown = (event) => {
    if (lens.zoom === 1) return;
    holder.setPointerCapture(event.pointerId);
    grip = sharesAt(pointIn(holder, event));
  };
  holder.onpointermove = (event) => {
    if (!holder.hasPointerCapture(event.pointerId)) return;
    const now = sharesAt(pointIn(holder, event));
    lens.pan(grip.map((share, side) => share - now[side]));
    grip = now;
    hideTooltip();
    redraw();
  };
}

if (byId("projection")) startExplorer(data.points);
