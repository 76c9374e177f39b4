"use strict";

// The controls that every report has. Names come from users, so they only ever go in as text.

const byId = (id) => document.getElementById(id);

// Strings among the children become text. Null and false are skipped.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

const button = (text, onclick, className = "") => element("button", { type: "button", onclick, className }, text);
const thousands = (count) => count.toLocaleString("en");

function download(name, type, text) {
  const link = element("a", { href: URL.createObjectURL(new Blob([text], { type })), download: name });
  link.click();
  // Some browsers read the blob only after asking where to save it.
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

for (const save of document.querySelectorAll("figure .save")) {
  save.addEventListener("click", () => {
    const figure = save.closest("figure");
    download(`${figure.id}.svg`, "image/svg+xml", new XMLSerializer().serializeToString(figure.querySelector("svg")));
  });
}

for (const view of document.querySelectorAll("select.view")) {
  const show = () => {
    for (const option of view.options) byId(option.value).hidden = !option.selected;
  };
  view.addEventListener("change", show);
  show();
}

byId("class-filter")?.addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of byId("class-table").tBodies[0].rows) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});

