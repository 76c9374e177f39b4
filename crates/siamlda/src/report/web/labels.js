// The user's decisions about labels: keeping them over a reload, undoing them, and downloading them.

const LEFT_OUT = "";
const STORAGE_KEY = `siamlda labels ${data.key}`;

// From a row to its decided label, which may be the one that it had, or LEFT_OUT.
let decisions = loadDecisions();
// Each step lists rows with what they had before it.
const undoSteps = [];

function loadDecisions() {
  try {
    const stored = JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]");
    return new Map(stored.filter(([row, label]) => typeof data.names[row] === "string" && typeof label === "string"));
  } catch {
    return new Map();
  }
}

function storeDecisions() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify([...decisions]));
    byId("not-stored").hidden = true;
  } catch {
    byId("not-stored").hidden = false;
  }
}

// `changes` are pairs of a row and a label. The label `undefined` takes the row's decision back.
function apply(changes) {
  for (const [row, label] of changes) {
    if (label === undefined) decisions.delete(row);
    else decisions.set(row, label);
  }
  storeDecisions();
  showDecisions();
}

function decide(rows, label) {
  if (rows.length === 0) return;
  undoSteps.push(rows.map((row) => [row, decisions.get(row)]));
  apply(rows.map((row) => [row, label]));
}

// Returns the first row that it changed back.
function undo() {
  const step = undoSteps.pop();
  if (step) apply(step);
  return step?.[0][0];
}

const finalLabel = (row) => decisions.get(row) ?? labelOf(row) ?? LEFT_OUT;

function decisionInWords(row) {
  const label = decisions.get(row);
  if (label === undefined) return "";
  if (label === LEFT_OUT) return "Left out";
  return label === labelOf(row) ? "Kept" : `Now ${label}`;
}

// Text that always says what was decided about `row`.
function decisionMark(row) {
  const mark = element("span", { className: "decision" }, decisionInWords(row));
  mark.dataset.row = row;
  return mark;
}

// A button that gives `row` a label, and looks pressed while it has it. A second press takes it back.
function choice(row, label, ...text) {
  const toggle = () => decide([row], decisions.get(row) === label ? undefined : label);
  const made = element("button", { type: "button", className: "choice", onclick: toggle, value: label }, ...text);
  made.dataset.row = row;
  made.ariaPressed = decisions.get(row) === label;
  return made;
}

function newClasses() {
  const known = new Set([LEFT_OUT, ...data.classes.slice(0, data.known)]);
  return new Set([...decisions.values()].filter((label) => !known.has(label)));
}

function showDecisions() {
  for (const mark of document.querySelectorAll(".decision")) mark.textContent = decisionInWords(+mark.dataset.row);
  for (const made of document.querySelectorAll(".choice")) {
    made.ariaPressed = decisions.get(+made.dataset.row) === made.value;
  }
  const counts = { changed: 0, labelled: 0, kept: 0, "left out": 0 };
  for (const [row, label] of decisions) {
    if (label === LEFT_OUT) counts["left out"] += 1;
    else if (labelOf(row) === null) counts.labelled += 1;
    else counts[label === labelOf(row) ? "kept" : "changed"] += 1;
  }
  const parts = Object.entries(counts).filter(([, count]) => count > 0);
  byId("edit-count").textContent = parts.map(([kind, count]) => `${thousands(count)} ${kind}`).join(", ");
  byId("edits").hidden = decisions.size === 0 && undoSteps.length === 0;
  byId("undo").disabled = undoSteps.length === 0;
  byId("download-manifest").hidden = !data.hasManifest;
  byId("download-new").hidden = !data.hasManifest || newClasses().size === 0;
}

// As `Cell` in base/table.rs: an apostrophe keeps a spreadsheet from running text, and our readers drop it.
function csvCell(text) {
  const bare = text.replace(/^'+/, "");
  const isNumber = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(bare) && Number.isFinite(Number(bare));
  const isFormula = /^([\t\r]|\p{White_Space}*[=+\-@])/u.test(bare);
  const guarded = isFormula && !isNumber ? `'${text}` : text;
  return /[",\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

// `columns` maps each column's name to a function of the row.
function downloadTable(name, rows, columns) {
  const cells = Object.values(columns);
  const byName = (a, b) => (data.names[a] < data.names[b] ? -1 : data.names[a] > data.names[b] ? 1 : a - b);
  const lines = [...rows].sort(byName).map((row) => cells.map((cell) => csvCell(cell(row))).join(","));
  download(name, "text/csv", [Object.keys(columns).join(","), ...lines, ""].join("\n"));
}

byId("download-manifest").addEventListener("click", () => {
  const rows = [...data.names.keys()].filter((row) => finalLabel(row) !== LEFT_OUT);
  const columns = { path: fullPath, label: finalLabel };
  if (data.splits.length > 0) columns.split = (row) => data.splits[row] ?? "train";
  if (data.groups.length > 0) columns.group = (row) => data.groups[row] ?? "";
  downloadTable("manifest.csv", rows, columns);
});

byId("download-new").addEventListener("click", () => {
  const wanted = newClasses();
  const rows = [...data.names.keys()].filter((row) => wanted.has(finalLabel(row)));
  downloadTable("new-classes.csv", rows, { path: fullPath, label: finalLabel });
});

byId("download-changes").addEventListener("click", () => {
  const was = (row) => labelOf(row) ?? "";
  const rows = [...decisions.keys()].filter((row) => finalLabel(row) !== was(row));
  downloadTable("changes.csv", rows, { path: fullPath, label: finalLabel, was });
});

byId("undo").addEventListener("click", undo);
byId("discard").addEventListener("click", () => decide([...decisions.keys()], undefined));

// The same report may be open in another tab.
addEventListener("storage", (event) => {
  if (event.key !== STORAGE_KEY) return;
  decisions = loadDecisions();
  showDecisions();
});
addEventListener("beforeunload", (event) => {
  if (decisions.size > 0 && !byId("not-stored").hidden) event.preventDefault();
});

// Labels are suggested only when one is typed, since a model may have thousands.
function suggestLabels() {
  const names = new Set([...data.classes, ...newClasses()]);
  byId("class-names").replaceChildren(...[...names].map((name) => new Option(name)));
}

showDecisions();

