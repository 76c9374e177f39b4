// The page's images. Everything refers to one by its row in `data.names`; `catalogue.rs` describes the data.

const data = JSON.parse(byId("images").textContent);
const unknownRows = new Set(data.unknown);

const labelOf = (row) => data.classes[data.labels[row]] ?? null;
const predictionOf = (row) => data.classes[data.predicted[row]] ?? null;
// The pictures and neighbours that the page holds of an image.
const shownOf = (row) => data.shown[row] ?? {};
// A model of good parts alone has these.
const [passThreshold, patchScores] = data.patches ?? [null, {}];
const scoreInWords = (row) =>
  `${patchScores[row] < passThreshold ? "Passes" : "Rejected"} at ${patchScores[row].toFixed(2)}`;
const confidence = (row) => (row in patchScores ? scoreInWords(row) : chance(data.probabilities[row]));

// An image of a class that the model does not know cannot be right or wrong.
const hasKnownLabel = (row) => data.labels[row] !== null && data.labels[row] < data.known;
const isError = (row) => hasKnownLabel(row) && (data.predicted[row] ?? data.labels[row]) !== data.labels[row];
const scoredRows = range(data.scored);

const isAbsolute = (path) => /^([A-Za-z]:)?[\\/]/.test(path);
const isForBrowsers = (path) => /\.(jpe?g|png|webp|gif|bmp)$/i.test(path);

// The address of the folder in which siamlda ran, if the page is still where it was written.
const workingFolder = location.protocol === "file:" && data.root !== null ? new URL(data.root, location.href) : null;

// The address of the image's own file, if the page may be on the same computer and a browser can show the file.
function fileAddress(row) {
  const name = data.names[row];
  if (!data.areFiles || location.protocol !== "file:" || !isForBrowsers(name)) return null;
  if (!isAbsolute(name) && workingFolder === null) return null;
  const address = new URL(".", location.href);
  address.pathname = (isAbsolute(name) ? "" : workingFolder.pathname) + name.replaceAll("%", "%25");
  return address.href;
}

const original = (row) => (data.showsOriginals ? fileAddress(row) : null);
const pathOf = (row) => element("div", { className: "path" }, data.names[row]);

// Null for a feature vector, and for an image that the page neither holds nor can reach.
function thumbnail(row) {
  const embedded = shownOf(row).thumbnail;
  const src = embedded ?? original(row);
  if (!src) return null;
  const loading = embedded ? "eager" : "lazy";
  const picture = element("img", { className: "thumbnail", loading, src, alt: data.names[row] });
  picture.onerror = () => picture.replaceWith(pathOf(row));
  return picture;
}

function opener(row, onclick) {
  const made = button(thumbnail(row) ?? pathOf(row), onclick, "opener");
  // A map of distances has one scale, so it can stand beside others.
  const src = passThreshold !== null && shownOf(row).heat;
  if (src) made.append(element("img", { className: "thumbnail heat", src, alt: "" }));
  return made;
}

function describe(row) {
  const { doubt } = shownOf(row);
  const label = labelOf(row);
  const predicted = predictionOf(row);
  const line = (...children) => element("div", {}, ...children);
  const name = element("b", { className: isError(row) ? "wrong" : "" }, predicted);
  let prediction = line("Predicted ", name, ` at ${chance(data.probabilities[row])}`);
  if (unknownRows.has(row)) prediction = line("Unknown; nearest to ", name);
  if (data.labels[row] >= data.known) prediction = line("Not a known class; nearest to ", name);
  if (passThreshold !== null && data.known === 1) prediction = "";
  return element(
    "div",
    { className: "verdict" },
    label !== null && line("Labelled ", element("b", {}, label)),
    row in patchScores && line(scoreInWords(row)),
    predicted !== null && prediction,
    doubt !== undefined && element("div", { className: "note" }, `Chance of a wrong label: ${chance(doubt)}`),
    pathOf(row),
  );
}

// `open` is given the row of a neighbour that is clicked.
function neighbourList(row, open) {
  const item = ([near, distance]) => {
    const label = labelOf(near) ?? "no label";
    const title = `${label}: ${data.names[near]}, at the distance ${distance}`;
    // A long name such as Greek/alpha may break after its slash.
    const caption = element("div", {}, label.replaceAll("/", "/\u200b"));
    return element(
      "li",
      { title },
      opener(near, () => open(near)),
      caption,
      decisionMark(near),
    );
  };
  return element("ol", { className: "neighbours" }, ...(shownOf(row).neighbours ?? []).map(item));
}
