// The page's images. Everything refers to one by its row in `data.names`; `catalogue.rs` describes the data.

const data = JSON.parse(byId("images").textContent);

const labelOf = (row) => data.classes[data.labels[row]] ?? null;
const predictionOf = (row) => data.classes[data.shown[row].predicted] ?? null;
// The other label that is offered: an audit's suggestion, or else the prediction.
const suggestionOf = (row) => data.classes[data.shown[row].doubt?.[1]] ?? predictionOf(row);

// An image of a class that the model does not know cannot be right or wrong.
function isError(row) {
  const label = data.labels[row];
  const predicted = data.shown[row].predicted ?? label;
  return label !== null && label < data.known && predicted !== label;
}

// Rounding must not turn a small doubt into certainty.
const percent = (share) => `${Math.min(100 * share, 99.9).toFixed(1)}%`;

function fullPath(row) {
  const name = data.names[row];
  const isAbsolute = /^([A-Za-z]:)?[\\/]/.test(name);
  return isAbsolute ? name : data.folder + name;
}

// The address of the image's own file, if the page may be on the same computer and a browser can show the file.
function original(row) {
  const isShowable = data.showsOriginals && /\.(jpe?g|png|webp|gif|bmp)$/i.test(data.names[row]);
  if (!isShowable || location.protocol !== "file:") return null;
  const address = new URL(location.href);
  address.search = address.hash = "";
  address.pathname = fullPath(row).replaceAll("%", "%25");
  return address.href;
}

// Null for a feature vector, and for an image that the page neither holds nor can reach.
function thumbnail(row) {
  const src = data.shown[row].thumbnail ?? original(row);
  if (!src) return null;
  const loading = data.shown[row].thumbnail ? "eager" : "lazy";
  const picture = element("img", { className: "thumbnail", loading, src, alt: data.names[row] });
  picture.onerror = () => picture.replaceWith(pathOf(row));
  return picture;
}

const pathOf = (row) => element("div", { className: "path" }, data.names[row]);

// The thumbnail as a button that opens `rows[at]`, with the rest of `rows` to step through.
function opener(rows, at) {
  return button(thumbnail(rows[at]) ?? pathOf(rows[at]), () => openViewer(rows, at), "opener");
}

function describe(row) {
  const { probability, unknown, doubt } = data.shown[row];
  const label = labelOf(row);
  const predicted = predictionOf(row);
  const line = (...children) => element("div", {}, ...children);
  const name = element("b", { className: isError(row) ? "wrong" : "" }, predicted);
  const isOutside = unknown || data.labels[row] >= data.known;
  return element(
    "div",
    { className: "verdict" },
    label !== null && line("Labelled ", element("b", {}, label)),
    predicted !== null && isOutside && line(unknown ? "Unknown; nearest to " : "Not a known class; nearest to ", name),
    predicted !== null && !isOutside && line("Predicted ", name, ` at ${percent(probability)}`),
    doubt !== undefined && element("div", { className: "note" }, `Chance of a wrong label: ${percent(doubt[0])}`),
    pathOf(row),
  );
}

// `open` is given the row of a neighbour that is clicked.
function neighbourList(row, open) {
  const item = ([near, distance]) => {
    const label = labelOf(near) ?? "no label";
    const title = `${label}: ${data.names[near]}, at the distance ${distance}`;
    const picture = button(thumbnail(near) ?? pathOf(near), () => open(near), "opener");
    // A long name such as Greek/alpha may break after its slash.
    const caption = element("div", {}, label.replaceAll("/", "/\u200b"));
    return element("li", { title }, picture, caption);
  };
  return element("ol", { className: "neighbours" }, ...(data.shown[row].neighbours ?? []).map(item));
}

