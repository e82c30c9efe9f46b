// What was heard, where and when.

import { html, steady, useData } from "../data.js";
import { Filters, NothingFound } from "../filters.js";
import { Cards, Heading, PAGE, Pager, Picture, Rename, Sound, Table, Waiting, day, plural, width } from "../parts.js";

export function Species({ route, summary }) {
  const [found, error] = useData(`species?${route.filters}`, { merge: (before, now) => steady(before, now, "name"), everyMs: 30000 });
  const row = (own) => {
    const link = (view, text) => html`<a href=${route.to(view, { species: own.name })}>${text}</a>`;
    return [
      html`<b>${link("detections", own.name)}</b> <i class="soft">${own.scientific_name}</i>`,
      own.detections.toLocaleString(),
      own.confirmed,
      day(own.first),
      day(own.last),
      html`<${Sound} key=${own.best.seq} event=${own.best} size="thumb" />`,
      html`<div class="row">${link("activity", "Activity")} ${link("validate", "Validate")}
        ${!own.scientific_name && own.name in summary.labelled && html`<${Rename} name=${own.name} />`}</div>`,
    ];
  };
  return html`
    <${Heading} title="Species">What was detected, the commonest first. Scores are not probabilities, so validate before you publish.<//>
    <${Filters} route=${route} />
    ${!found ? html`<${Waiting} error=${error} />` : !found.length ? html`<${NothingFound} route=${route} />` : html`
      <${Table} stacked headings=${["Species", "Detections", "Confirmed", "First", "Last", "Best example", ""]} rows=${found.map(row)} />`}`;
}

export function Detections({ route }) {
  const [order, skip] = [route.query.get("order") ?? "", +route.query.get("skip") || 0];
  const merge = (before, now) => ({ ...now, cards: steady(before.cards, now.cards, "seq").slice(0, PAGE) });
  const [found, error] = useData(`detections?${route.filters}&order=${order}&skip=${skip}`, { merge });
  return html`
    <${Heading} title="Detections">${found && `${plural(found.total, "detection")}. `}Confirm them, correct them, or drop them.<//>
    <${Filters} route=${route}>
      <label>Order<select value=${order} onChange=${(event) => (location.hash = route.with({ order: event.target.value, skip: "" }))}>
        <option value="">Surest first</option><option value="time">Earliest first</option></select></label>
    <//>
    ${!found ? html`<${Waiting} error=${error} />` : !found.cards.length ? html`<${NothingFound} route=${route} />` : html`
      <${Cards} cards=${found.cards} /><${Pager} route=${route} hasMore=${skip + PAGE < found.total} />`}`;
}

export function Activity({ route }) {
  const [found, error] = useData(`activity?${route.filters}&width=${width()}`, { everyMs: 60000 });
  const sun = found?.has_sky ? "Orange lines are sunrise and sunset." : html`For sunrise, give your <a href="#sites">sites</a> coordinates.`;
  return html`
    <${Heading} title="Activity">Detections against effort, in each site’s own time. Grey is listening, and blank is none. ${sun}<//>
    <${Filters} route=${route} />
    ${!found ? html`<${Waiting} error=${error} />` : !found.pictures.season ? html`<${NothingFound} route=${route} />` : html`
      <p class="soft">${found.hours.toLocaleString()} hours of listening.</p>
      <section class="card"><${Picture} svg=${found.pictures.season} /></section>
      <section class="card pair"><${Picture} svg=${found.pictures.days} /><${Picture} svg=${found.pictures.hours} /></section>`}`;
}
