// Drawing figures as SVG, at the width that the page has for them, and pointing at their parts.

// The style sheet changes the variables in dark mode. A saved figure gets the light colours that follow them.
const INK = "var(--ink, #1f2933)";
const MUTED = "var(--muted, #616e7c)";
const GRID = "var(--line, #e4e7eb)";
const PAPER = "var(--card, #ffffff)";
const BLUE = "var(--blue, #2f6fb0)";
const ORANGE = "var(--wrong, #b4440e)";
const FONT = { size: 13, family: "system-ui, Helvetica, Arial, sans-serif" };
const LINE_HEIGHT = 18;
// The room around a plot for its title, ticks and the names of its axes.
const MARGIN = { left: 64, right: 14, top: 36, bottom: 48 };
// A longer name is shortened.
const NAME_LETTERS = 28;
// A pointer this near to a dot points at it.
const REACH = 14;
// A press that moves further than this is a drag.
const SLIP = 5;
// The room on a sheet of A4 or Letter.
const PRINTED_WIDTH = 680;

function draw(parent, tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  // XML forbids control characters, and a saved figure would not open with one.
  made.textContent = text.replace(/[\p{Cc}\ufffe\uffff]/gu, "\ufffd");
  return parent.appendChild(made);
}

function write(parent, x, y, anchor, text, more = {}) {
  return draw(parent, "text", { x, y, dy: ".35em", "text-anchor": anchor, fill: MUTED, ...more }, text);
}

const ruler = element("canvas").getContext("2d");
ruler.font = `${FONT.size}px ${FONT.family}`;
const textWidth = (text) => ruler.measureText(text).width;

// Each of `names`, cut in the middle if it is long, unless that would make it the same as another.
function shortNames(names) {
  const cut = (name) => {
    const letters = [...name];
    const half = NAME_LETTERS / 2;
    return letters.length <= NAME_LETTERS
      ? name
      : [...letters.slice(0, half - 1), "…", ...letters.slice(-half)].join("");
  };
  const alike = groupBy(names, cut);
  return names.map((name) => (alike.get(cut(name)).length > 1 ? name : cut(name)));
}
const shortClassNames = shortNames(data.classes);

// Replaces the drawing in `holder` by an empty one.
function startDrawing(holder, width, height, title) {
  holder.replaceChildren();
  const font = { "font-size": FONT.size, "font-family": FONT.family };
  const viewBox = `0 0 ${width} ${height}`;
  const svg = draw(holder, "svg", { width, height, viewBox, role: "img", "aria-label": title, ...font });
  draw(svg, "rect", { width, height, fill: PAPER });
  write(svg, 2, 14, "start", title, { "font-size": 14, "font-weight": 600, fill: INK });
  return svg;
}

// The least and the greatest of `values`, with a little to spare.
function extentOf(values) {
  const [least, most] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
  const spare = 0.04 * (most - least) || 0.1 * Math.abs(most) || 1;
  return [least - spare, most + spare];
}

// Multiples of 1, 2 or 5 times a power of ten, about `count` at most.
function ticks([low, high], count, smallestStep = 0) {
  const rough = Math.max((high - low) / count, smallestStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const values = range(Math.ceil(count) + 1).map((at) => (Math.ceil(low / step) + at) * step);
  return values.map((value) => Number(value.toPrecision(12))).filter((value) => value <= high);
}

// Draws the grid of a plot in `area`, and returns the function from a pair of values to its place. An axis has an
// `extent`, and unless it is to be bare a `title`, and perhaps a `smallestStep`.
function drawAxes(svg, area, xAxis, yAxis) {
  const along = ([low, high], start, end, value) =>
    Number((start + ((end - start) * (value - low)) / (high - low)).toFixed(1));
  const xOf = (value) => along(xAxis.extent, area.left, area.right, value);
  const yOf = (value) => along(yAxis.extent, area.bottom, area.top, value);
  if (xAxis.title !== undefined) {
    for (const tick of ticks(xAxis.extent, (area.right - area.left) / 55, xAxis.smallestStep)) {
      draw(svg, "path", { d: `M${xOf(tick)} ${area.top}V${area.bottom}`, stroke: GRID });
      write(svg, xOf(tick), area.bottom + 13, "middle", String(tick));
    }
    write(svg, (area.left + area.right) / 2, area.bottom + 34, "middle", xAxis.title);
  }
  if (yAxis.title !== undefined) {
    for (const tick of ticks(yAxis.extent, (area.bottom - area.top) / 32)) {
      draw(svg, "path", { d: `M${area.left} ${yOf(tick)}H${area.right}`, stroke: GRID });
      write(svg, area.left - 7, yOf(tick), "end", String(tick));
    }
    const middle = (area.top + area.bottom) / 2;
    write(svg, 10, middle, "middle", yAxis.title, { transform: `rotate(-90 10 ${middle})` });
  }
  return (x, y) => ({ cx: xOf(x), cy: yOf(y) });
}

function plotArea(width, height) {
  return { left: MARGIN.left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom };
}

function drawLine(svg, places, stroke, more = {}) {
  const points = places.map(({ cx, cy }) => `${cx},${cy}`).join(" ");
  draw(svg, "polyline", { points, stroke, fill: "none", "stroke-width": 1.8, "stroke-linejoin": "round", ...more });
}

// Lays out entries `{ text, colour }` in lines. Returns their `height`, and `draw`, which takes the drawing and the top.
function legend(entries, width) {
  const placed = [];
  let x = 0;
  let y = LINE_HEIGHT / 2;
  for (const entry of entries) {
    const room = textWidth(entry.text) + 32;
    if (x > 0 && x + room > width) [x, y] = [0, y + LINE_HEIGHT];
    placed.push({ ...entry, x, y });
    x += room;
  }
  const drawAt = (svg, top) => {
    for (const { text, colour, x, y } of placed) {
      if (colour) draw(svg, "circle", { cx: x + 7, cy: top + y, r: 5, fill: colour });
      write(svg, x + 17, top + y, "start", text, { fill: INK });
    }
  };
  return { height: y + LINE_HEIGHT / 2, draw: drawAt };
}

// The one of `dots` that is nearest to `point`, if any is within reach. Of equals, it is the first.
function nearestDot(dots, point) {
  const distance = ({ cx, cy }) => Math.hypot(cx - point.x, cy - point.y);
  const near = dots.filter((dot) => distance(dot) <= REACH);
  return near.sort((a, b) => distance(a) - distance(b))[0] ?? null;
}

function showTooltip(children, event) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...children);
  tooltip.hidden = false;
  const beside = (pointer, size, room) => Math.max(0, pointer + 16 + size < room ? pointer + 16 : pointer - 16 - size);
  tooltip.style.left = tooltip.style.top = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${beside(event.clientX, width, innerWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, height, innerHeight)}px`;
}

const hideTooltip = () => (byId("tooltip").hidden = true);

function pointIn(holder, { clientX, clientY }) {
  return new DOMPoint(clientX, clientY).matrixTransform(holder.querySelector("svg").getScreenCTM().inverse());
}

// Keeps the figure `id` drawn, and returns the function that draws it again.
//
// `render(holder, width)` draws, and returns a function from a point of the drawing to what is there: null, or an
// object with a `tip`, which returns the tooltip's children, and perhaps `choose`, for a click.
function startFigure(id, render) {
  const holder = byId(id).querySelector(".drawing");
  let width = 0;
  let find = () => null;
  let press = null;
  const redraw = () => (find = render(holder, width));
  const resize = (wanted) => {
    if (wanted === width || wanted === 0) return;
    width = wanted;
    redraw();
  };
  resize(holder.clientWidth);
  addEventListener("resize", () => !matchMedia("print").matches && resize(holder.clientWidth));
  addEventListener("beforeprint", () => resize(Math.min(width, PRINTED_WIDTH)));
  addEventListener("afterprint", () => resize(holder.clientWidth));

  holder.addEventListener("pointermove", (event) => {
    const part = find(pointIn(holder, event));
    holder.classList.toggle("pointing", Boolean(part?.choose));
    if (part) showTooltip(part.tip(), event);
    else hideTooltip();
  });
  holder.addEventListener("pointerleave", hideTooltip);
  // A click's own position is rounded to whole pixels, and could find another part than the tooltip did.
  holder.addEventListener("pointerdown", (event) => (press = { event, part: find(pointIn(holder, event)) }));
  holder.addEventListener("click", (event) => {
    const moved = Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY);
    if (moved > SLIP || !press.part?.choose) return;
    hideTooltip();
    press.part.choose();
  });
  byId(id).querySelector(".save").onclick = () => {
    const markup = new XMLSerializer().serializeToString(holder.querySelector("svg"));
    download(`${id}.svg`, "image/svg+xml", markup.replace(/="var\(--\w+, (#\w+)\)"/g, '="$1"'));
  };
  return redraw;
}
