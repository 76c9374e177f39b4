// The decisions as CSV files.

const folderField = byId("folder");
const hasRelativePaths = data.areFiles && data.names.some((name) => name !== null && !isAbsolute(name));

// A download lands elsewhere, so its paths should be absolute. The page holds no such path, and works it out from its
// own address. It forgets the guess if no image is there, as when the page has been moved.
function guessFolder() {
  const path = decodeURIComponent(workingFolder.pathname);
  folderField.value = workingFolder.host ? `//${workingFolder.host}${path}` : path.replace(/^\/(\w:)/, "$1");
  const row = data.names.findIndex((name) => name !== null && !isAbsolute(name) && isForBrowsers(name));
  if (row >= 0) element("img", { src: fileAddress(row), onerror: () => (folderField.value = "") });
}

function fullPath(row) {
  const name = data.names[row];
  const folder = folderField.value.trim();
  return folder === "" || isAbsolute(name) ? name : `${folder.replace(/[\\/]$/, "")}/${name}`;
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
  const areRelative = hasRelativePaths && folderField.value.trim() === "";
  const hint = areRelative ? " Its paths start from the folder in which siamlda ran, so use it there." : "";
  announce(`${name} has ${counted(rows.length, "image")}.${hint}`);
}

byId("download-manifest").onclick = () => {
  const rows = range(data.names.length).filter((row) => finalLabel(row) !== LEFT_OUT);
  const columns = { path: fullPath, label: finalLabel };
  if (data.splits.length > 0) columns.split = (row) => data.splits[row] ?? "train";
  if (data.groups.length > 0) columns.group = (row) => data.groups[row] ?? "";
  downloadTable("manifest.csv", rows, columns);
};

byId("download-new").onclick = () => {
  const wanted = newClasses();
  const rows = range(data.names.length).filter((row) => wanted.has(finalLabel(row)));
  downloadTable("new-classes.csv", rows, { path: fullPath, label: finalLabel });
};

byId("download-changes").onclick = () => {
  const rows = [...decisions.keys()].filter((row) => decidedLabel(row) !== labelOf(row));
  downloadTable("changes.csv", rows, { path: fullPath, label: finalLabel, was: (row) => labelOf(row) ?? "" });
};

const focusDownloads = () => byId(data.hasManifest ? "download-manifest" : "download-changes").focus();
addEventListener("keydown", (event) => shortcutOf(event) === "d" && focusDownloads());

byId("download-manifest").hidden = !data.hasManifest;
live(byId("download-new"), (made) => (made.hidden = !data.hasManifest || newClasses().size === 0));
byId("folder-control").hidden = !hasRelativePaths;
// A path that is not UTF-8 makes this throw, which must not stop the other scripts.
if (hasRelativePaths && workingFolder !== null) queueMicrotask(guessFolder);
