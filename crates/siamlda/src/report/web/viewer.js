// One image at full size, with its heat map and its neighbours, and the keys to decide its label.

const viewer = byId("viewer");
const labelField = byId("other-label");
// Up to this many classes each get a digit.
const DIGIT_KEYS = 9;
// The list that the viewer steps through, the place in it, and the image in view, which may be a neighbour.
// `reveal` gives the element of the page that stands for a place.
let viewed = { rows: [], at: 0, row: null, reveal: null };

function openViewer(rows, at, reveal = null, row = rows[at]) {
  viewed = { rows, at, row, reveal };
  viewer.showModal();
  enterHistory();
  announce("");
  show(row);
}

function goTo(at) {
  viewed.at = Math.max(0, Math.min(at, viewed.rows.length - 1));
  show(viewed.rows[viewed.at]);
}

const isAside = () => viewed.row !== viewed.rows[viewed.at];
// From a neighbour, either direction leads back to the list.
const step = (by) => goTo(viewed.at + (isAside() ? 0 : by));

function show(row) {
  keepTypedLabel();
  viewed.row = row;
  const { rows, at } = viewed;
  byId("position").textContent = isAside() ? "A neighbour" : `${thousands(at + 1)} of ${thousands(rows.length)}`;
  byId("previous").disabled = !isAside() && at === 0;
  byId("next").disabled = !isAside() && at === rows.length - 1;
  byId("list-end").hidden = !byId("next").disabled || rows.length === 1;
  byId("facts").replaceChildren(describe(row), decisionMark(row));
  const heading = shownOf(row).neighbours ? element("p", { className: "note" }, `The nearest ${data.searched}`) : "";
  byId("near").replaceChildren(heading, neighbourList(row, show));
  showPicture(row);
  showChoices(row);
  viewer.focus();
}

function showPicture(row) {
  const { thumbnail, large, heat } = shownOf(row);
  const stage = byId("stage");
  const layer = heat ? element("img", { id: "heat", src: heat, alt: "", hidden: !byId("show-heat").checked }) : "";
  const missing = element("p", {}, "This page has no picture of it.");
  byId("heat-control").hidden = !heat;
  byId("heat-class").textContent = unknownRows.has(row) ? "unknown" : predictionOf(row);
  stage.replaceChildren(large || thumbnail ? "" : missing);
  // The page's own copy comes first, and the file takes its place if it is still there.
  let shownRank = -1;
  [large ?? thumbnail, original(row)].forEach((src, rank) => {
    if (!src) return;
    const picture = element("img", { id: "picture", src, alt: data.names[row] });
    picture.onload = () => {
      if (viewed.row !== row || rank < shownRank) return;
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

function decideAndGoOn(label) {
  labelField.value = "";
  decide([viewed.row], label);
  step(1);
}

// A label that was typed counts even without Enter, when the user leaves the image.
function keepTypedLabel() {
  const label = meantLabel(labelField.value);
  labelField.value = "";
  if (label) decide([viewed.row], label);
}

function showChoices(row) {
  const label = labelOf(row);
  const predicted = predictionOf(row);
  const offer = (key, chosen, text) => {
    const made = choice(row, chosen, ` ${text}`);
    made.prepend(element("kbd", {}, key.toUpperCase()));
    made.dataset.key = key;
    made.onclick = () => decideAndGoOn(chosen);
    return made;
  };
  const choices = [];
  if (label !== null) choices.push(offer("k", label, `Keep ${label}`));
  if (predicted !== null && predicted !== label) choices.push(offer("a", predicted, `Accept ${predicted}`));
  choices.push(offer("x", LEFT_OUT, "Leave out"));
  if (data.classes.length <= DIGIT_KEYS) {
    choices.push(...data.classes.map((name, index) => offer(String(index + 1), name, name)));
  }
  byId("choices").replaceChildren(...choices);
  byId("clear").update();
}

// After an undo or a redo, goes to the image that it changed, if it changed just one.
function showChanged({ before }) {
  const [row] = before.length === 1 ? before[0] : [viewed.row];
  if (viewed.rows.includes(row)) viewed.at = viewed.rows.indexOf(row);
  show(row);
}

byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("close").onclick = () => viewer.close();
byId("show-heat").onchange = (event) => byId("heat")?.toggleAttribute("hidden", !event.target.checked);
live(byId("clear"), (made) => (made.disabled = !decisions.has(viewed.row))).onclick = () => {
  decide([viewed.row], undefined);
  viewer.focus();
};
live(byId("viewer-undo"), (made) => (made.disabled = undoSteps.length === 0)).onclick = () => showChanged(undo());
live(byId("viewer-redo"), (made) => (made.disabled = redoSteps.length === 0)).onclick = () => showChanged(redo());
live(byId("to-downloads"), (made) => (made.disabled = decisions.size === 0)).onclick = () => {
  viewed.reveal = focusDownloads;
  viewer.close();
};
labelField.onfocus = suggestLabels;
byId("other").onsubmit = (event) => {
  event.preventDefault();
  const label = meantLabel(labelField.value);
  if (label) decideAndGoOn(label);
};
addEventListener("resize", fitPicture);
addEventListener("pagehide", keepTypedLabel);

// Only the backdrop has the dialog itself for its target. So has a drag that ends there, but it began elsewhere.
let isPressOnBackdrop = false;
viewer.addEventListener("pointerdown", (event) => (isPressOnBackdrop = event.target === viewer));
viewer.addEventListener("click", (event) => isPressOnBackdrop && event.target === viewer && viewer.close());

// On the window, since focus falls out of the dialog when the button that has it is disabled.
addEventListener("keydown", (event) => {
  if (!viewer.open) return;
  if (event.target === labelField && event.key === "Escape") {
    event.preventDefault();
    labelField.value = "";
    viewer.focus();
  }
  const key = shortcutOf(event);
  const control = [...viewer.querySelectorAll("[data-key]")].find((control) => control.dataset.key === key);
  if (!control) return;
  event.preventDefault();
  if (event.repeat && !control.matches(".repeatable")) return;
  if (control === labelField) control.focus();
  else control.click();
});

// The open viewer has an entry in the history, so that Back closes it. Closing it otherwise takes the entry away.
let isLeavingHistory = false;

function enterHistory() {
  if (!isLeavingHistory && history.state !== "viewer") history.pushState("viewer", "");
}

const returnToPlace = () => viewed.reveal?.(viewed.at)?.focus();

viewer.onclose = () => {
  if (viewer.open) return;
  keepTypedLabel();
  returnToPlace();
  if (history.state !== "viewer" || isLeavingHistory) return;
  isLeavingHistory = true;
  history.back();
};

addEventListener("popstate", () => {
  const wasLeaving = isLeavingHistory;
  isLeavingHistory = false;
  if (!wasLeaving) viewer.close();
  // Going back takes a moment, in which the user may have opened another image.
  else if (viewer.open) enterHistory();
  // It also scrolls to where the viewer was opened.
  else setTimeout(() => document.activeElement.scrollIntoView({ block: "nearest" }));
});
