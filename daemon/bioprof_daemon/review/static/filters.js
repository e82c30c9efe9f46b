// The filters of the exploring views. They live in the address, so that a view can be shared.

import { html, useData } from "./data.js";

export const FILTERS = ["site", "species", "from", "to", "min", "max", "review"];
const REVIEWS = [["", "All but rejected"], ...["unreviewed", "confirmed", "corrected", "unsure", "rejected", "all"].map((own) => [own, own])];

export function Filters({ route, without = [], children }) {
  const [choices] = useData("choices", { lasting: true });
  const value = (name) => route.query.get(name) ?? "";
  const set = (name) => (event) => {
    if (!event.target.validity.valid) return;
    // Typing a date or a score changes it at each key, which shouldn't fill the history.
    location[event.target.matches("input") ? "replace" : "assign"](route.with({ [name]: event.target.value, skip: "" }));
  };
  const choice = (name, title, options) => {
    const all = options.some(([own]) => own === value(name)) ? options : [...options, [value(name), value(name)]];
    return html`<label>${title}<select aria-label=${title} value=${value(name)} onChange=${set(name)}>
      ${all.map(([own, text]) => html`<option value=${own}>${text}</option>`)}</select></label>`;
  };
  const listed = (name, all) => [["", all], ...(choices?.[name] ?? []).map((own) => [own, own])];
  // The address gives a field only its first value, so that a redraw never overwrites what is being typed.
  const field = (name, title, rest) => html`<label>${title}<input defaultValue=${value(name)} data-filter=${name} onChange=${set(name)} ...${rest} /></label>`;
  const [date, score] = [{ type: "date", min: "1970-01-01" }, { type: "number", min: 0, max: 1, step: "any", inputmode: "decimal" }];
  const fields = {
    species: choice("species", "Species", listed("species", "All species")),
    site: choice("site", "Site", listed("sites", "All sites")),
    from: field("from", "From", date),
    to: field("to", "To", date),
    min: field("min", "Score from", { ...score, placeholder: "0" }),
    max: field("max", "Score to", { ...score, placeholder: "1" }),
    review: choice("review", "Review", REVIEWS),
  };
  return html`<div class="filters">${Object.entries(fields).map(([name, own]) => !without.includes(name) && own)}${children}</div>`;
}

export function showFilters(route) {
  for (const input of document.querySelectorAll("[data-filter]")) {
    if (input !== document.activeElement) input.value = route.query.get(input.dataset.filter) ?? "";
  }
}

export const NothingFound = ({ route }) => html`<p class="empty">${FILTERS.some((name) => route.query.get(name))
  ? html`Nothing matches these filters. <a href="#${route.view}">Clear them</a>.`
  : html`Nothing has been detected yet. Copy recordings into a watched folder, start with <code>--at LAT,LON</code> for
      species names, or <a href="#groups">name an unknown sound</a>. <a href="#station">Station</a> shows what has been analysed.`}</p>`;
