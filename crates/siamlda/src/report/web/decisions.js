// The user's decisions about labels: keeping them over a reload, undoing them, and showing them.

const LEFT_OUT = "";
const STORAGE_KEY = `siamlda labels ${data.key}`;

// From a row to `{ label, inBulk }`, oldest first. The label may be the one that the image had, or LEFT_OUT. `inBulk`
// is set if it was given to a whole group, so that naming the group again may replace it.
let decisions = loadDecisions();
// A step has `what` it did in words, and pairs of a row and its decision `before` and `after`.
const undoSteps = [];
const redoSteps = [];

const decidedLabel = (row) => decisions.get(row)?.label;
const finalLabel = (row) => decidedLabel(row) ?? labelOf(row) ?? LEFT_OUT;

function loadDecisions() {
  try {
    const stored = JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]");
    return new Map(
      stored.filter(([row, { label }]) => typeof data.names[row] === "string" && typeof label === "string"),
    );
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

function apply(changes, message) {
  for (const [row, decision] of changes) {
    decisions.delete(row);
    if (decision) decisions.set(row, decision);
  }
  storeDecisions();
  showDecisions();
  announce(message);
}

// Gives `rows` a label as one step. The label `undefined` clears their decisions.
function decide(rows, label, inBulk) {
  if (rows.length === 0) return;
  const decision = label === undefined ? undefined : { label, inBulk };
  const subject = rows.length === 1 ? data.names[rows[0]].split(/[\\/]/).at(-1) : counted(rows.length, "image");
  let outcome = `labelled ${label}`;
  if (label === undefined) outcome = "cleared";
  if (label === LEFT_OUT) outcome = "left out";
  const step = {
    what: `${subject} ${outcome}`,
    before: rows.map((row) => [row, decisions.get(row)]),
    after: rows.map((row) => [row, decision]),
  };
  undoSteps.push(step);
  redoSteps.length = 0;
  apply(step.after, step.what);
}

function undo() {
  const step = undoSteps.pop();
  redoSteps.push(step);
  apply(step.before, `Undone: ${step.what}`);
  return step;
}

function redo() {
  const step = redoSteps.pop();
  undoSteps.push(step);
  apply(step.after, `Redone: ${step.what}`);
  return step;
}

function newClasses() {
  const known = new Set([LEFT_OUT, ...data.classes.slice(0, data.known)]);
  const labels = Array.from(decisions.values(), ({ label }) => label);
  return new Set(labels.filter((label) => !known.has(label)));
}

const allLabels = () => [...new Set([...data.classes, ...newClasses()])];

// The one of `labels` that the user means by `typed`, whatever its case and spacing, or else a new label.
function meantLabel(typed, labels = allLabels()) {
  if (labels.includes(typed)) return typed;
  const tidy = (text) => text.normalize().trim().replace(/\s+/g, " ");
  const label = tidy(typed);
  const isAlike = (other) => tidy(other).toLowerCase() === label.toLowerCase();
  return labels.includes(label) ? label : (labels.find(isAlike) ?? label);
}

// Labels are suggested only when one is typed, since a model may have thousands.
function suggestLabels() {
  byId("class-names").replaceChildren(...allLabels().map((name) => new Option(name)));
}

function decisionInWords(row) {
  const label = decidedLabel(row);
  if (label === undefined) return "";
  if (label === LEFT_OUT) return "Left out";
  return label === labelOf(row) ? "Kept" : `Now ${label}`;
}

// Makes `node` follow the decisions: `update` runs now, and after each change for as long as the node is in the page.
function live(node, update) {
  node.classList.add("live");
  node.update = () => update(node);
  node.update();
  return node;
}

function decisionMark(row) {
  return live(element("span", { className: "decision" }), (mark) => (mark.textContent = decisionInWords(row)));
}

function clearButton(row) {
  const clear = button("Clear", () => decide([row], undefined), "clear");
  return live(clear, () => (clear.hidden = !decisions.has(row)));
}

// A button that gives `row` a label, and looks pressed while it has it. A second press clears it.
function choice(row, label, text) {
  const toggle = () => decide([row], decidedLabel(row) === label ? undefined : label);
  return live(button(text, toggle, "choice"), (made) => (made.ariaPressed = decidedLabel(row) === label));
}

function countsInWords() {
  const counts = { changed: 0, labelled: 0, kept: 0, "left out": 0 };
  for (const [row, { label }] of decisions) {
    if (label === LEFT_OUT) counts["left out"] += 1;
    else if (labelOf(row) === null) counts.labelled += 1;
    else counts[label === labelOf(row) ? "kept" : "changed"] += 1;
  }
  const parts = Object.entries(counts).filter(([, count]) => count > 0);
  return parts.map(([kind, count]) => `${thousands(count)} ${kind}`).join(", ");
}

function showDecisions() {
  for (const node of document.querySelectorAll(".live")) node.update();
}

live(byId("edits"), (bar) => (bar.hidden = decisions.size + undoSteps.length + redoSteps.length === 0));
live(byId("edit-count"), (count) => (count.textContent = countsInWords()));
live(byId("undo"), (made) => (made.disabled = undoSteps.length === 0)).onclick = undo;
live(byId("redo"), (made) => (made.disabled = redoSteps.length === 0)).onclick = redo;
byId("discard").onclick = () => {
  if (confirm(`Discard ${counted(decisions.size, "decision")}?`)) decide([...decisions.keys()], undefined);
};

// The same report may be open in another tab. Undoing a step of this one could then overwrite a later decision.
function followOtherTabs() {
  const stored = loadDecisions();
  if (!byId("not-stored").hidden || JSON.stringify([...stored]) === JSON.stringify([...decisions])) return;
  decisions = stored;
  undoSteps.length = redoSteps.length = 0;
  showDecisions();
}
for (const event of ["storage", "pageshow", "focus"]) addEventListener(event, followOtherTabs);

addEventListener("beforeunload", (event) => {
  if (decisions.size > 0 && !byId("not-stored").hidden) event.preventDefault();
});
