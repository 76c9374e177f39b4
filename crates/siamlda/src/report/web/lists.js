// The lists of images and the gallery. Only what the user has asked to see is put into the page.

const FIRST = { rows: 5, tiles: 9, manyTiles: 18, clusters: 6, classes: 12 };
// Each "Show more" shows this many times as many.
const GROWTH = 4;

// Fills `list` with the first few of `count` items. Returns its `nodes`, which end in a line that says how much is
// shown, and `reveal`, which shows an item and returns its first button.
function paged(list, count, first, item, noun = "") {
  const extent = element("span", { className: "note" });
  const more = button(
    `Show more${noun}`,
    () => {
      const next = list.childElementCount;
      showUpTo(GROWTH * next);
      reveal(next)?.focus({ preventScroll: true });
    },
    "more",
  );
  function showUpTo(end) {
    while (list.childElementCount < Math.min(end, count)) list.append(item(list.childElementCount, reveal));
    const shown = list.childElementCount;
    more.hidden = shown === count;
    extent.textContent = more.hidden ? "End of the list" : `${thousands(shown)} of ${thousands(count)}${noun} shown`;
  }
  function reveal(at) {
    showUpTo(at + 1);
    return list.children[at].querySelector("button");
  }
  showUpTo(first);
  return { nodes: [list, element("p", { className: "extent", hidden: count <= first }, extent, more)], reveal };
}

function mistakes(rows) {
  const mistake = (at, reveal) => {
    const row = rows[at];
    const label = labelOf(row);
    const predicted = predictionOf(row);
    const actions = element(
      "div",
      { className: "actions" },
      choice(row, label, "Keep"),
      predicted !== null && predicted !== label && choice(row, predicted, `Change to ${predicted}`),
      choice(row, LEFT_OUT, "Leave out"),
      decisionMark(row),
      clearButton(row),
    );
    const about = element("div", { className: "about" }, describe(row), actions);
    const neighbours = neighbourList(row, (near) => openViewer(rows, at, reveal, near));
    // The keyboard reaches them in the viewer.
    for (const neighbour of neighbours.querySelectorAll("button")) neighbour.tabIndex = -1;
    return element(
      "li",
      {},
      opener(row, () => openViewer(rows, at, reveal)),
      about,
      neighbours,
    );
  };
  return paged(element("ol", { className: "mistakes" }), rows.length, FIRST.rows, mistake).nodes;
}

function tiles(rows, caption, first = FIRST.tiles) {
  const tile = (at, reveal) => {
    const row = rows[at];
    const text = element("div", { className: "note" }, caption(row));
    return element(
      "li",
      {},
      opener(row, () => openViewer(rows, at, reveal)),
      text,
      decisionMark(row),
      clearButton(row),
    );
  };
  return paged(element("ol", { className: "tiles" }), rows.length, first, tile).nodes;
}

const heading = (count, ...title) => element("h3", { tabIndex: -1 }, ...title, element("small", {}, thousands(count)));

// Shows the images behind a part of a figure in the element `id`, those that the page has pictures of first.
function showSelection(id, title, rows) {
  const named = rows.filter((row) => data.names[row] !== null);
  named.sort((a, b) => !shownOf(a).thumbnail - !shownOf(b).thumbnail);
  // What all of them share is in the title.
  const varies = (nameOf) => new Set(named.map(nameOf)).size > 1;
  const [labelsVary, predictionsVary] = [labelOf, predictionOf].map(varies);
  const caption = (row) => {
    const label = labelsVary ? `${labelOf(row)}: ` : "";
    const prediction = (labelsVary || predictionsVary) && isError(row) ? `taken for ${predictionOf(row)}, ` : "";
    return label + prediction + confidence(row);
  };
  const top = heading(rows.length, title);
  const cut = `The page holds only ${thousands(named.length)} of them.`;
  const note = named.length < rows.length ? element("p", { className: "note" }, cut) : "";
  byId(id).replaceChildren(top, note, ...tiles(named, caption, FIRST.manyTiles));
  byId(id).scrollIntoView({ block: "nearest" });
  top.focus();
}

function classGroup({ class: index, rows }) {
  const name = data.classes[index];
  const swatch = element("i", { className: "swatch", style: `background:${data.colours[index]}` });
  const undecided = () => rows.filter((row) => !decisions.has(row));
  const accept = live(
    button("", () => decide(undecided(), name, true), "accept"),
    (made) => {
      const count = undecided().length;
      made.textContent = `Accept the rest (${thousands(count)})`;
      made.disabled = count === 0;
    },
  );
  const actions = element("div", { className: "actions" }, accept);
  // The least certain come first.
  if (passThreshold !== null) rows.sort((a, b) => patchScores[b] - patchScores[a]);
  return element("div", { className: "group" }, heading(rows.length, swatch, name), actions, ...tiles(rows, confidence));
}

// A name goes to the undecided images that are shown, and replaces the cluster's earlier name. It never touches an image
// that was decided on its own.
function clusterGroup({ cluster, rows }) {
  const [list, extent] = tiles(rows, () => "", FIRST.manyTiles);
  const isNamed = (row) => decisions.get(row)?.inBulk;
  const input = element("input", { placeholder: "A name", ariaLabel: "Name", autocomplete: "off" });
  input.setAttribute("list", "class-names");
  input.onfocus = suggestLabels;
  input.value = decidedLabel(rows.find(isNamed)) ?? "";
  const status = element("span", { className: "note", role: "status" });
  const form = element("form", { className: "actions" }, input, element("button", {}, "Name those shown"), status);
  form.onsubmit = (event) => {
    event.preventDefault();
    // The cluster's own earlier name is no class to match, or its case could never be changed.
    const former = decidedLabel(rows.find(isNamed));
    const name = meantLabel(
      input.value,
      allLabels().filter((label) => label !== former || data.classes.includes(label)),
    );
    if (!name) return;
    const named = rows.filter((row, at) => isNamed(row) || (at < list.childElementCount && !decisions.has(row)));
    decide(named, name, true);
    input.value = name;
    const unseen = rows.filter((row) => !decisions.has(row)).length;
    const alone = rows.length - named.length - unseen;
    status.textContent = `Named ${counted(named.length, "image")}.`;
    if (alone > 0) status.append(` Your own decision stands for ${thousands(alone)}.`);
    if (unseen > 0) status.append(` Show the other ${thousands(unseen)} to name them too.`);
  };
  const top = heading(rows.length, `Unknown, cluster ${cluster + 1}`);
  return element("div", { className: "group cluster" }, top, form, list, extent);
}

// `make` turns one of the `groups` into an element.
function pagedGroups(groups, first, make, noun) {
  return paged(element("div"), groups.length, first, (at) => make(groups[at]), noun).nodes;
}

for (const holder of document.querySelectorAll("[data-list]"))
  holder.append(...mistakes(data.lists[holder.dataset.list]));

const setOfCopies = (rows) => element("div", { className: "set" }, ...tiles(rows, labelOf));
byId("sets")?.append(...pagedGroups(data.copies, FIRST.rows, setOfCopies, " sets"));

// Each kind has its own "Show more", so that many clusters do not hide the classes.
byId("groups")?.append(
  ...pagedGroups(
    data.gallery.filter((group) => "cluster" in group),
    FIRST.clusters,
    clusterGroup,
    " clusters",
  ),
  ...pagedGroups(
    data.gallery.filter((group) => "class" in group),
    FIRST.classes,
    classGroup,
    " classes",
  ),
);

live(byId("decisions"), (section) => {
  const holder = byId("decided");
  const hadFocus = holder.contains(document.activeElement);
  const shown = Math.max(FIRST.manyTiles, holder.querySelectorAll("li").length);
  const caption = (row) => (labelOf(row) === null ? "Had no label" : `Was ${labelOf(row)}`);
  holder.replaceChildren(...tiles([...decisions.keys()].reverse(), caption, shown));
  section.hidden = decisions.size === 0;
  if (hadFocus) section.focus({ preventScroll: true });
});
