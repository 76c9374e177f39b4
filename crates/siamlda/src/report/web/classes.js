// The confusion and KL matrices and the table of classes, each of which leads to its images.

// A matrix of more classes opens on this many, so that each cell has room for its value.
const DETAIL_CLASSES = 16;
// More classes than this leave no room for two matrices side by side.
const FEW_CLASSES = 8;
const CELL = { least: 14, most: 80 };

const pairKey = (a, b) => a * data.classes.length + b;
const pairOf = (key) => [Math.floor(key / data.classes.length), key % data.classes.length];
const rowsByLabel = groupBy(scoredRows, (row) => data.labels[row]);
const rowsByCell = groupBy(scoredRows.filter(hasKnownLabel), (row) => pairKey(data.labels[row], data.predicted[row]));
const rowsTakenFor = (label, predicted) => rowsByCell.get(pairKey(label, predicted)) ?? [];
const sizeOf = (label) => rowsByLabel.get(label)?.length ?? 0;

// The surest errors come first, and then the images that are right, from the least certain.
function worstFirst(rows) {
  const merit = (row) => (isError(row) ? -1 : 1) * data.probabilities[row];
  return [...rows].sort((a, b) => merit(a) - merit(b));
}

// The classes of the leading pairs, as many as a detail has room for.
function leadingClasses(pairs) {
  const classes = new Set();
  for (const [a, b] of pairs) {
    if (new Set([...classes, a, b]).size > DETAIL_CLASSES) break;
    classes.add(a).add(b);
  }
  return [...classes];
}

// `cellOf(a, b)` gives null for a blank, or the cell's `text`, `colour` and `shade` from 0 to 1.
function drawMatrix(holder, room, { title, classes, cellOf, partAt }) {
  const names = classes.map((index) => shortClassNames[index]);
  const nameWidth = Math.max(...names.map(textWidth));
  const left = Math.ceil(nameWidth) + 12;
  const size = Math.max(CELL.least, Math.min(Math.floor((room - left) / classes.length), CELL.most));
  const bottom = MARGIN.top + size * classes.length;
  const areUpright = nameWidth + 4 <= size;
  const degrees = size < 2 * FONT.size ? 90 : 45;
  const reach = areUpright ? 0 : Math.ceil(nameWidth * Math.sin((degrees * Math.PI) / 180));
  const svg = startDrawing(holder, Math.max(room, left + size * classes.length), bottom + reach + 24, title);

  const side = size * classes.length;
  draw(svg, "rect", { x: left, y: MARGIN.top, width: side, height: side, fill: GRID, "fill-opacity": 0.35 });
  classes.forEach((a, down) => {
    const y = MARGIN.top + down * size;
    write(svg, left - 8, y + size / 2, "end", names[down], { class: "name", fill: INK });
    const x = left + (down + 0.5) * size;
    const turn = areUpright ? {} : { transform: `rotate(${-degrees} ${x} ${bottom + 10})` };
    write(svg, x, bottom + 10, areUpright ? "middle" : "end", names[down], { fill: INK, ...turn });
    classes.forEach((b, across) => {
      const cell = cellOf(a, b);
      if (!cell) return;
      const box = { x: left + across * size, y, width: size - 1, height: size - 1 };
      // Below 0.6, ink can be read on the colour. Above it, paper can.
      const opacity = 0.12 + 0.88 * cell.shade;
      draw(svg, "rect", { ...box, class: "cell", fill: cell.colour, "fill-opacity": opacity.toFixed(2) });
      if (size < 2 * FONT.size) return;
      const squeeze = textWidth(cell.text) > size - 4 && { textLength: size - 4, lengthAdjust: "spacingAndGlyphs" };
      write(svg, box.x + size / 2, y + size / 2, "middle", cell.text, {
        fill: opacity < 0.6 ? INK : PAPER,
        ...squeeze,
      });
    });
  });
  return ({ x, y }) => {
    const [a, b] = [y - MARGIN.top, x - left].map((offset) => classes[Math.floor(offset / size)]);
    return a === undefined || b === undefined ? null : partAt(a, b);
  };
}

// `matrix` has the `pairs` that most need a look, in order, and a title for them and for `all` its classes.
function startMatrix(id, { all, pairs, title, detailTitle, cellOf, partAt }) {
  const view = byId(`${id}-view`);
  const isLarge = all.length > DETAIL_CLASSES;
  const detail = pairs.length > 0 ? leadingClasses(pairs) : all.slice(0, DETAIL_CLASSES);
  view.closest(".controls").hidden = !isLarge || !data.hasWholeMatrices;
  view.onchange = startFigure(id, (holder, width) => {
    const shown =
      isLarge && view.value === "detail" ? { title: detailTitle, classes: detail } : { title, classes: all };
    return drawMatrix(holder, width, { ...shown, cellOf, partAt });
  });
}

// A cell's tooltip, and the images that a click on it shows below the matrix `id`.
function cellPart(id, title, fact, rows) {
  const choose = () => showSelection(`${id}-images`, title, worstFirst(rows));
  return { tip: () => [element("b", {}, title), element("div", {}, fact)], choose: rows.length > 0 ? choose : null };
}

function startConfusion() {
  const errors = [...rowsByCell].map(([key, rows]) => [...pairOf(key), rows.length]).filter(([a, b]) => a !== b);
  errors.sort((first, second) => second[2] - first[2]);
  const cellOf = (a, b) => {
    const count = rowsTakenFor(a, b).length;
    if (count === 0) return null;
    // Errors have a scale of their own, or the diagonal would leave them all white.
    if (a === b) return { text: String(count), colour: BLUE, shade: (0.4 * count) / sizeOf(a) };
    return { text: String(count), colour: ORANGE, shade: Math.sqrt(count / errors[0][2]) };
  };
  const partAt = (a, b) => {
    const rows = rowsTakenFor(a, b);
    const title = `${data.classes[a]}, ${a === b ? "predicted rightly" : `taken for ${data.classes[b]}`}`;
    return cellPart("confusion", title, `${thousands(rows.length)} of ${counted(sizeOf(a), "image")}`, rows);
  };
  const detailTitle = errors.length > 0 ? "Confusion among the most confused classes" : "No image is misclassified";
  startMatrix("confusion", { all: range(data.known), pairs: errors, title: "Confusion", detailTitle, cellOf, partAt });
}

// `data.divergences` has two classes and their KL divergence, for each pair, the closest first.
function startDivergences(pairs) {
  const byPair = new Map(
    pairs.flatMap(([a, b, kl]) => [
      [pairKey(a, b), kl],
      [pairKey(b, a), kl],
    ]),
  );
  // Divergences span orders of magnitude, and the small ones matter.
  const [least, most] = [pairs[0], pairs.at(-1)].map(([, , kl]) => Math.log1p(kl));
  const cellOf = (a, b) => {
    const kl = byPair.get(pairKey(a, b));
    if (kl === undefined) return null;
    return {
      text: shortNumber(kl),
      colour: BLUE,
      shade: most > least ? (most - Math.log1p(kl)) / (most - least) : 0.5,
    };
  };
  const confused = (a, b) => [...rowsTakenFor(a, b), ...rowsTakenFor(b, a)];
  const inWords = (a, b) => {
    const kl = shortNumber(byPair.get(pairKey(a, b)));
    if (Math.max(a, b) >= data.known) return `KL ${kl}`;
    const images = counted(sizeOf(a) + sizeOf(b), "image");
    return `KL ${kl}, with ${thousands(confused(a, b).length)} of their ${images} taken for the other class`;
  };
  const partAt = (a, b) => {
    if (!byPair.has(pairKey(a, b))) return null;
    const rows = [a, b].flatMap((label) => rowsByLabel.get(label) ?? []);
    return cellPart("kl", `${data.classes[a]} and ${data.classes[b]}`, inWords(a, b), rows);
  };
  const [a, b] = pairs[0];
  byId("closest-pair").textContent = `The closest are “${data.classes[a]}” and “${data.classes[b]}”: ${inWords(a, b)}.`;
  const all = [...new Set(pairs.flatMap(([a, b]) => [a, b]))].sort((a, b) => a - b);
  const detailTitle = "KL divergence between the closest classes";
  startMatrix("kl", { all, pairs, title: "KL divergence between classes", detailTitle, cellOf, partAt });
}

// Without case, accents, or what people put between words.
const searchable = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{Mn}/gu, "")
    .replace(/[\s_./-]+/g, " ");

function startClassTable(table) {
  const classOf = (line) => Number(line.dataset.class);
  const lines = [...table.tBodies[0].rows];
  table.tBodies[0].onclick = (event) => {
    const label = classOf(event.target.closest("tr"));
    showSelection("class-images", `Labelled ${data.classes[label]}`, worstFirst(rowsByLabel.get(label) ?? []));
  };
  byId("class-filter").oninput = (event) => {
    const words = searchable(event.target.value).split(" ");
    for (const line of lines) {
      const name = searchable(data.classes[classOf(line)]).replaceAll(" ", "");
      line.hidden = !words.every((word) => name.includes(word));
    }
    const found = lines.filter((line) => !line.hidden).length;
    const message =
      found === 0 ? "No class has such a name." : `${thousands(found)} of ${thousands(lines.length)} classes`;
    byId("class-matches").textContent = found === lines.length ? "" : message;
  };
}

byId("matrices")?.classList.toggle("wide", data.classes.length > FEW_CLASSES);
if (byId("confusion")) startConfusion();
if (byId("kl")) startDivergences(data.divergences);
if (byId("class-table")) startClassTable(byId("class-table"));
