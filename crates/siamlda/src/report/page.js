"use strict";

// The controls that every report has. Names come from users, so they only ever go in as text.

const byId = (id) => document.getElementById(id);

for (const button of document.querySelectorAll("figure .save")) {
  button.addEventListener("click", () => {
    const figure = button.closest("figure");
    const markup = new XMLSerializer().serializeToString(figure.querySelector("svg"));
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([markup], { type: "image/svg+xml" }));
    link.download = `${figure.id}.svg`;
    link.click();
    // Some browsers read the blob only after asking where to save it.
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  });
}

for (const view of document.querySelectorAll("select.view")) {
  const show = () => {
    for (const option of view.options) byId(option.value).hidden = !option.selected;
  };
  view.addEventListener("change", show);
  show();
}

byId("class-filter").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of byId("class-table").tBodies[0].rows) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});

