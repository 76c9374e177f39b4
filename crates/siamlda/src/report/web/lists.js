// The lists of images and the gallery. Only what the user has asked to see is put into the page.

const FIRST = { rows: 5, tiles: 9, clusters: 6, classes: 12 };
// Each "show more" shows this many times as many.
const GROWTH = 4;

// Fills `list` with the first few of `count` items, and returns it with the button that shows more.
function paged(list, count, first, item, noun = "") {
  const more = button("", () => extend(GROWTH * first), "more");
  function extend(by) {
    const end = Math.min(count, list.childElementCount + by);
    while (list.childElementCount < end) list.append(item(list.childElementCount));
    more.textContent = `Show more${noun} (${thousands(count - end)} left)`;
    more.hidden = end === count;
  }
  extend(first);
  return [list, more];
}

function mistake(rows, at) {
  const row = rows[at];
  const label = labelOf(row);
  const suggested = suggestionOf(row);
  const openNeighbour = (near) => {
    openViewer(rows, at);
    show(near);
  };
  const actions = element(
    "div",
    { className: "actions" },
    choice(row, label, "Keep"),
    suggested !== label && choice(row, suggested, `Change to ${suggested}`),
    choice(row, LEFT_OUT, "Leave out"),
    decisionMark(row),
  );
  const about = element("div", { className: "about" }, describe(row), actions);
  return element("li", {}, opener(rows, at), about, neighbourList(row, openNeighbour));
}

function tiles(rows, caption) {
  const tile = (at) => {
    const text = element("div", { className: "note" }, caption(rows[at]));
    return element("li", {}, opener(rows, at), text, decisionMark(rows[at]));
  };
  return paged(element("ol", { className: "tiles" }), rows.length, FIRST.tiles, tile);
}

const undecided = (rows) => rows.filter((row) => !decisions.has(row));

function classGroup({ class: index, rows }) {
  const name = data.classes[index];
  const swatch = element("i", { className: "swatch", style: `background:${data.colours[index]}` });
  const heading = element("h3", {}, swatch, name, element("small", {}, thousands(rows.length)));
  const accept = button("Accept the rest", () => decide(undecided(rows), name), "accept");
  const actions = element("div", { className: "actions" }, accept);
  const caption = (row) => percent(data.shown[row].probability);
  return element("div", { className: "group" }, heading, actions, ...tiles(rows, caption));
}

function clusterGroup({ cluster, rows }) {
  const heading = element("h3", {}, `Unknown, cluster ${cluster + 1}`, element("small", {}, thousands(rows.length)));
  const input = element("input", { placeholder: "A name for all of these", ariaLabel: "Name", autocomplete: "off" });
  input.setAttribute("list", "class-names");
  input.onfocus = suggestLabels;
  // A new name replaces the one that most of the cluster has, and spares the images that were decided one by one.
  const commonName = () => {
    const label = decisions.get(rows.findLast((row) => decisions.get(row)));
    return 2 * rows.filter((row) => decisions.get(row) === label).length > rows.length ? label : undefined;
  };
  input.value = commonName() ?? "";
  const form = element("form", { className: "actions" }, input, element("button", {}, "Name them"));
  form.onsubmit = (event) => {
    event.preventDefault();
    const name = input.value.trim();
    const former = commonName();
    if (name) decide(rows.filter((row) => [undefined, former].includes(decisions.get(row))), name);
  };
  return element("div", { className: "group cluster" }, heading, form, ...tiles(rows, () => ""));
}

for (const holder of document.querySelectorAll("[data-list]")) {
  const rows = data.lists[holder.dataset.list];
  const list = element("ol", { className: "mistakes" });
  holder.append(...paged(list, rows.length, FIRST.rows, (at) => mistake(rows, at)));
}

if (byId("sets")) {
  const set = (at) => element("div", { className: "set" }, ...tiles(data.copies[at], labelOf));
  byId("sets").append(...paged(element("div"), data.copies.length, FIRST.rows, set));
}

if (byId("groups")) {
  // Each kind has its own "show more", so that many clusters do not hide the classes.
  const clusters = data.gallery.filter((group) => "cluster" in group);
  const classes = data.gallery.filter((group) => "class" in group);
  byId("groups").append(
    ...paged(element("div"), clusters.length, FIRST.clusters, (at) => clusterGroup(clusters[at]), " clusters"),
    ...paged(element("div"), classes.length, FIRST.classes, (at) => classGroup(classes[at]), " classes"),
  );
}
