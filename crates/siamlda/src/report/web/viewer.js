// One image at full size, with its heat map and its neighbours, and the keys to decide its label.

const viewer = byId("viewer");
// Up to this many classes each get a digit.
const DIGIT_KEYS = 9;
// The list that the viewer steps through, and the place in it.
let viewed = { rows: [], at: 0 };
// The button for each key, for the image in view.
let shortcuts = new Map();

function openViewer(rows, at) {
  viewed = { rows, at };
  if (!viewer.open) viewer.showModal();
  show(rows[at]);
}

function step(by) {
  const at = Math.max(0, Math.min(viewed.at + by, viewed.rows.length - 1));
  openViewer(viewed.rows, at);
}

// `row` is the list's present image, or else a neighbour that the user has gone aside to.
function show(row) {
  const { rows, at } = viewed;
  const isAside = row !== rows[at];
  viewer.dataset.row = row;
  byId("position").textContent = isAside ? "A neighbour" : `${thousands(at + 1)} of ${thousands(rows.length)}`;
  byId("previous").disabled = !isAside && at === 0;
  byId("next").disabled = !isAside && at === rows.length - 1;
  byId("previous").onclick = () => step(isAside ? 0 : -1);
  byId("next").onclick = () => step(isAside ? 0 : 1);
  byId("facts").replaceChildren(describe(row), decisionMark(row));
  byId("other-label").value = "";
  const heading = data.shown[row].neighbours ? element("p", { className: "note" }, `The nearest ${data.searched}`) : "";
  byId("near").replaceChildren(heading, neighbourList(row, show));
  showPicture(row);
  showChoices(row);
  viewer.focus();
}

function showPicture(row) {
  const { thumbnail, large, heat, unknown } = data.shown[row];
  const stage = byId("stage");
  const layer = heat ? element("img", { id: "heat", src: heat, alt: "", hidden: !byId("show-heat").checked }) : "";
  const missing = element("p", {}, "This page has no picture of it.");
  byId("heat-control").hidden = !heat;
  byId("heat-class").textContent = unknown ? "unknown" : predictionOf(row);
  stage.replaceChildren(large || thumbnail ? "" : missing);
  // The page's own copy comes first, and the file takes its place if it is still there.
  let shownRank = -1;
  [large ?? thumbnail, original(row)].forEach((src, rank) => {
    if (!src) return;
    const picture = element("img", { id: "picture", src, alt: data.names[row] });
    picture.onload = () => {
      if (viewer.dataset.row !== String(row) || rank < shownRank) return;
      shownRank = rank;
      stage.replaceChildren(picture, layer);
      fitPicture();
    };
  });
}

// As large as the stage allows, with the heat map stretched over exactly the same area.
function fitPicture() {
  const picture = byId("picture");
  if (!picture) return;
  const stage = byId("stage");
  const zoom = Math.min(stage.clientWidth / picture.naturalWidth, stage.clientHeight / picture.naturalHeight);
  for (const image of stage.querySelectorAll("img")) {
    image.style.width = `${zoom * picture.naturalWidth}px`;
    image.style.height = `${zoom * picture.naturalHeight}px`;
  }
}

function decideAndGoOn(row, label) {
  decide([row], label);
  step(row === viewed.rows[viewed.at] ? 1 : 0);
}

function showChoices(row) {
  const label = labelOf(row);
  const suggested = suggestionOf(row);
  shortcuts = new Map();
  const offer = (key, chosen, text) => {
    const made = choice(row, chosen, element("kbd", {}, key.toUpperCase()), ` ${text}`);
    made.onclick = () => decideAndGoOn(row, chosen);
    shortcuts.set(key, made);
  };
  if (label !== null) offer("k", label, `Keep ${label}`);
  if (suggested !== null && suggested !== label) offer("a", suggested, `Accept ${suggested}`);
  offer("x", LEFT_OUT, "Leave out");
  if (data.classes.length <= DIGIT_KEYS) data.classes.forEach((name, index) => offer(String(index + 1), name, name));
  const takeBack = button(element("kbd", {}, "U"), undoInViewer);
  takeBack.append(" Undo");
  takeBack.disabled = undoSteps.length === 0;
  shortcuts.set("u", takeBack);
  byId("choices").replaceChildren(...shortcuts.values());
}

// Also goes back to the image whose decision it undoes.
function undoInViewer() {
  const at = viewed.rows.indexOf(undo());
  openViewer(viewed.rows, at < 0 ? viewed.at : at);
}

byId("other").addEventListener("submit", (event) => {
  event.preventDefault();
  const label = byId("other-label").value.trim();
  if (label) decideAndGoOn(Number(viewer.dataset.row), label);
});
byId("other-label").addEventListener("focus", suggestLabels);
byId("show-heat").addEventListener("change", (event) => byId("heat")?.toggleAttribute("hidden", !event.target.checked));
byId("close").addEventListener("click", () => viewer.close());
// Only the backdrop has the dialog itself for its target.
viewer.addEventListener("click", (event) => event.target === viewer && viewer.close());
addEventListener("resize", fitPicture);

viewer.addEventListener("keydown", (event) => {
  if (event.target === byId("other-label")) {
    if (event.key !== "Escape") return;
    event.preventDefault();
    viewer.focus();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const fixed = { arrowleft: "previous", arrowright: "next", h: "show-heat", l: "other-label" };
  const control = shortcuts.get(key) ?? byId(fixed[key]);
  if (!control) return;
  event.preventDefault();
  if (key === "l") control.focus();
  else control.click();
});

