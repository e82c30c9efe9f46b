// Routing, refreshing and the keyboard.

import { act, api, h, player } from "./parts.js";
import * as views from "./views.js";

const main = document.querySelector("main");
const undo = document.querySelector("#undo");
const cards = () => [...main.querySelectorAll("article")];
const REFRESH_MS = { station: 5000, teach: 1000, groups: 10000 };
let turn = 0;
let timer;
let shown;

async function show({ quietly } = {}) {
  const [name, ...parts] = (location.hash.slice(1) || "groups").split("/");
  const own = ++turn;
  clearTimeout(timer);
  let page;
  try {
    const summary = await api("summary");
    page = h("div", {}, await (views[name] ?? views.groups)(summary, ...parts.map(decodeURIComponent)));
    const labelled = Object.values(summary.labelled).reduce((a, b) => a + b, 0);
    Object.assign(document.querySelector("#labelled"), { textContent: labelled, hidden: !labelled });
    Object.assign(undo, { hidden: !summary.undo, title: summary.undo ?? "" });
    document.querySelector("#names").replaceChildren(...summary.names.map((value) => h("option", { value })));
  } catch (error) {
    page = h("p.unknown", { role: "alert" }, error instanceof TypeError ? "The station isn’t answering." : error.message);
  }
  if (own !== turn) return;
  // A refresh must not pull the page from under someone who is listening or choosing.
  const busy = !player.paused || document.activeElement.matches("input, select");
  if (!quietly || (!busy && page.innerHTML !== shown)) {
    const focused = cards().indexOf(document.activeElement.closest("article"));
    shown = page.innerHTML;
    main.replaceChildren(page);
    cards()[focused]?.focus({ preventScroll: true });
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash.startsWith(`#${name}`) ? "page" : null;
  }
  if (REFRESH_MS[name]) timer = setTimeout(() => show({ quietly: true }), REFRESH_MS[name]);
}

function onKey(event) {
  if (event.key === "Escape") document.activeElement.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (["Enter", " "].includes(event.key) && event.target.matches("button, a")) return;
  const card = event.target.closest("article");
  const step = { j: 1, k: -1 }[event.key];
  const within = (element) => [...(element?.querySelectorAll("[data-key]") ?? [])].find((own) => own.dataset.key === event.key);
  const target = event.key === "u" ? undo : within(card ?? main.querySelector("#whole"));
  if (step) cards()[Math.max(0, cards().indexOf(card) + step)]?.focus();
  else if (target) target.matches("input") ? target.focus() : target.click();
  else return;
  event.preventDefault();
}

const who = Object.assign(document.querySelector("#who"), { value: localStorage.who ?? "" });
who.oninput = () => (localStorage.who = who.value);
undo.onclick = () => act("undo");
addEventListener("keydown", onKey);
addEventListener("changed", () => show());
addEventListener("hashchange", () => {
  player.pause();
  document.activeElement.blur();
  scrollTo(0, 0);
  show();
});
show();
