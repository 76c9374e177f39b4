"use strict";

// What all the scripts use. Names come from users, so they only ever go into the page as text.

const byId = (id) => document.getElementById(id);

// Strings among the children become text. Null and false are skipped.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

const button = (text, onclick, className = "") => element("button", { type: "button", onclick, className }, text);
const thousands = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;
const range = (count) => Array.from({ length: count }, (_, index) => index);
const shortNumber = (value) => String(Number(value.toPrecision(3)));

// Rounding must not turn a small doubt into certainty. Only a share of counts can be whole.
const chance = (probability) => `${Math.min(100 * probability, 99.9).toFixed(1)}%`;
const percent = (share) => (share === 1 ? "100%" : chance(share));

// From each key to the items that have it, in the order of their first appearance.
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Says what just happened, in the bar and in the viewer.
function announce(text) {
  for (const notice of document.querySelectorAll(".notice")) notice.textContent = text;
}

function download(name, type, text) {
  const link = element("a", { href: URL.createObjectURL(new Blob([text], { type })), download: name });
  link.click();
  // Some browsers read the blob only after asking where to save it.
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// A press often puts something new under the pointer or the key. The second click of a double click, and the repeats
// of a held key, would act on that before anyone has seen it. Only `.repeatable` buttons, which decide nothing, get them.
function dropRepeat(event) {
  if (!event.target.closest("button, dialog, form") || event.target.closest(".repeatable")) return;
  event.preventDefault();
  event.stopPropagation();
}
addEventListener("click", (event) => event.detail > 1 && dropRepeat(event), { capture: true });
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && dropRepeat(event), { capture: true });

// The key in lower case, or null if it is meant for a field or for the browser.
function shortcutOf(event) {
  const isTyping = event.target.matches("select, input:not([type=checkbox])");
  return isTyping || event.ctrlKey || event.metaKey || event.altKey ? null : event.key.toLowerCase();
}
