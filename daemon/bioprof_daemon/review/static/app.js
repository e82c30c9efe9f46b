// The frame around the views: the address, the navigation and the keyboard.

import { html, redraw, shared, undo, useData } from "./data.js";
import { FILTERS, showFilters } from "./filters.js";
import { Button, Waiting, play } from "./parts.js";
import { render } from "./vendor/preact.js";
import { Activity, Detections, Species } from "./views/explore.js";
import { Sites, Station } from "./views/station.js";
import { Teach } from "./views/teach.js";
import { Group, Groups, Like } from "./views/unknown.js";
import { Validate } from "./views/validate.js";

const VIEWS = new Map(Object.entries({
  species: Species, detections: Detections, activity: Activity, validate: Validate,
  groups: Groups, group: Group, like: Like, station: Station, sites: Sites, teach: Teach,
}));
const FILTERED = { species: "Species", detections: "Detections", activity: "Activity", validate: "Validate" };
const TABS = { ...FILTERED, groups: "Unknown", station: "Station", teach: "Teach" };

// An address is #view/part?query.
function currentRoute(home) {
  const [path, search] = location.hash.slice(1).split(/\?(.*)/);
  const [name, part] = path.split("/");
  const [view, query] = [VIEWS.has(name) ? name : home, new URLSearchParams(search)];
  const filters = new URLSearchParams([...query].filter(([key]) => FILTERS.includes(key)));
  function address(to, base, changes) {
    const own = new URLSearchParams(base);
    for (const [key, value] of Object.entries(changes)) value ? own.set(key, value) : own.delete(key);
    return `#${to}${own.size ? `?${own}` : ""}`;
  }
  return { view, part, query, filters, with: (changes) => address(view, query, changes), to: (to, changes = {}) => address(to, filters, changes) };
}

function App() {
  const [summary, error] = useData("summary", { everyMs: location.hash.startsWith("#teach") ? 1000 : 3000, lasting: true });
  const route = currentRoute(summary?.names_species ? "species" : "groups");
  const View = VIEWS.get(route.view);
  const tab = { group: "groups", sites: "station" }[route.view] ?? route.view;
  return html`
    <header>
      <strong>BioPROF</strong>
      <nav>${Object.entries(TABS).map(([view, title]) => html`
        <a href=${view in FILTERED ? route.to(view) : `#${view}`} aria-current=${view === tab ? "page" : null}>${title}${view === "teach" &&
          html`<span class="badge ${summary?.untaught ? "" : "unseen"}" title="Some labels have not been taught yet" aria-hidden="true" />`}</a>`)}</nav>
      <input id="who" placeholder="Your name" aria-label="Your name, kept with your labels" maxlength="80" size="9"
        value=${localStorage.who ?? ""} onInput=${(event) => (localStorage.who = event.target.value)} />
      <${Button} id="undo" disabled=${!shared.actions.length} onClick=${undo}>Undo<//>
    </header>
    <main>
      ${summary?.problems.map((problem) => html`<p class="problem" role="alert">${problem}</p>`)}
      <div>${summary ? html`<${View} key=${route.part} route=${route} summary=${summary} />` : html`<${Waiting} error=${error} />`}</div>
    </main>
    <footer>
      <kbd>j</kbd> <kbd>k</kbd> move · <kbd>space</kbd> play · <kbd>enter</kbd> open · <kbd>n</kbd> name · <kbd>b</kbd> background ·
      ${" "}<kbd>c</kbd> confirm · <kbd>x</kbd> drop · <kbd>m</kbd> more like this · <kbd>s</kbd> select · <kbd>u</kbd> undo
    </footer>
    <div class="notices">
      ${summary && error && html`<${Waiting} error=${error} />`}
      <div id="toast" role="status" hidden=${!shared.toast}>${shared.toast}</div>
    </div>
    <datalist id="names">${summary?.names.map((value) => html`<option value=${value} />`)}</datalist>`;
}

function onKey(event) {
  if (event.key === "Escape") document.activeElement.blur();
  const card = event.target.closest("article");
  const isTyping = event.target.matches("input:not([type=checkbox])") || (event.target.matches("select") && !document.querySelector(".answers"));
  if (event.ctrlKey || event.metaKey || event.altKey || isTyping) return;
  if (["Enter", " "].includes(event.key) && event.target.matches("button, a, input, select") && !event.target.closest(".answers")) return;
  const cards = [...document.querySelectorAll("main article")];
  const step = { j: 1, k: -1 }[event.key];
  const keyed = [...((card ?? document.querySelector("#whole") ?? (!cards.length && document.body)).querySelectorAll?.("[data-key]") ?? [])];
  const target = event.key === "u" ? document.querySelector("#undo") : keyed.find((own) => own.dataset.key === event.key);
  if (step) cards[Math.max(0, cards.indexOf(card) + step)]?.focus();
  else if (!target) return;
  else if (!event.repeat) target.matches("input[list]") ? target.focus() : target.click();
  event.preventDefault();
}

// Each entry of the history gets a number, under which its data and its scroll position are remembered.
const scrolls = new Map();
let shownView;
function arrive() {
  const isNew = !history.state?.visit;
  if (isNew) history.replaceState({ visit: Math.random() }, "");
  const view = location.hash.replace(/\?.*/, "") + currentRoute().query.get("skip");
  const scroll = scrolls.get(history.state.visit) ?? (view === shownView ? scrollY : 0);
  if (view !== shownView) document.activeElement.blur();
  shownView = view;
  shared.cards.clear();
  play(null);
  redraw();
  showFilters(currentRoute());
  scrollTo(0, scroll);
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => history.state?.visit && scrolls.set(history.state.visit, scrollY));
addEventListener("redraw", () => render(html`<${App} />`, document.body));
addEventListener("keydown", onKey);
addEventListener("hashchange", arrive);
arrive();
