// The page of a search. Its first rows are the queries, and their neighbours are the candidates.

const FIRST_QUERIES = 20;
const queryRows = range(data.queries);

function queryWithCandidates(row, reveal) {
  const open = (shown) => () => openViewer(queryRows, row, reveal, shown);
  const candidate = ([near, distance]) => {
    const label = labelOf(near);
    const confirm = label !== null && choice(row, label, `It is ${label}`);
    const note = element("small", {}, `distance ${shortNumber(distance)}`);
    const actions = element("div", { className: "actions" }, confirm, note);
    return element("li", {}, opener(near, open(near)), actions, pathOf(near));
  };
  const actions = [button("Another label", open(row)), decisionMark(row), clearButton(row)];
  const own = element("div", { className: "actions" }, ...actions);
  const query = element("div", {}, opener(row, open(row)), own, pathOf(row));
  return element("li", {}, query, element("ol", {}, ...(shownOf(row).neighbours ?? []).map(candidate)));
}

const queryList = element("ol", { className: "queries" });
byId("queries").append(...paged(queryList, data.queries, FIRST_QUERIES, queryWithCandidates).nodes);

// The index has the candidates already, so only what was decided here goes into the manifest.
byId("download-manifest").onclick = () => {
  const rows = [...decisions.keys()].filter((row) => decidedLabel(row) !== LEFT_OUT);
  downloadTable("manifest.csv", rows, { path: fullPath, label: decidedLabel });
};
