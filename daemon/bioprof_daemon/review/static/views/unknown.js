// Unknown sounds in their groups, and sounds that are like one.

import { html, label, latest, steady, useData } from "../data.js";
import { Button, Card, Cards, Empty, Heading, NameForm, PAGE, Pager, Rename, Sound, Suggestion, Waiting, plural, when } from "../parts.js";
import { useState } from "../vendor/hooks.js";

const span = (group) => `Heard ${plural(group.count, "time")}, ${when(group.first)} to ${when(group.last)}`;
const Names = ({ names }) => html`<b class="known">✓ ${names.join(", ")}</b>`;

export function Groups({ route }) {
  // A group's examples stay too, unless it had fewer than it now has.
  const merge = (before, now) => steady(before, now, "id").slice(0, PAGE)
    .map((own, n) => ({ ...own, clips: steady(before[n]?.clips ?? [], own.clips, "seq").slice(0, 3) }));
  const [found, error] = useData(`groups?skip=${+route.query.get("skip") || 0}`, { merge, everyMs: 10000 });
  const card = (group) => html`<article key=${group.id} class="card group" tabindex="0">
    <div class="line spread"><h2><a href="#group/${group.id}">Sound ${group.id}</a></h2>
      ${group.names.length ? html`<${Names} names=${group.names} />` : html`<${Suggestion} ...${group} />`}</div>
    <div class="examples">${group.clips.map((event) => html`<${Sound} key=${event.seq} event=${event} />`)}</div>
    <div class="row spread"><span class="soft small">${span(group)}</span>
      <${Button} shortcut="Enter" onClick=${() => (location.hash = `group/${group.id}`)}>${group.waiting ? `Review ${plural(group.waiting, "clip")}` : "Open"}<//></div>
  </article>`;
  return html`
    <${Heading} title="Unknown sounds">Grouped by similarity, the most often heard first. Open one to listen and name it.<//>
    ${!found ? html`<${Waiting} error=${error} />` : found.length ? html`${found.map(card)}<${Pager} route=${route} hasMore=${found.length === PAGE} />`
      : html`<${Empty}>None yet. Copy recordings into a watched folder, and they appear here. <a href="#station">Station</a> shows what has been analysed.<//>`}`;
}

export function Group({ route }) {
  const merge = (before, now) => ({ ...now, clips: steady(before.clips, now.clips, "seq") });
  const [group, error] = useData(`groups/${+route.part}`, { merge });
  if (!group) return html`<${Waiting} error=${error} />`;
  const clips = group.clips.map(latest);
  const waiting = clips.filter((clip) => clip.reviewed === null);
  const names = [...new Set(clips.map((clip) => clip.reviewed?.trim()).filter(Boolean))];
  return html`
    <${Heading} title="Sound ${group.id}">${span(group)}<//>
    <section class="card naming" id="whole">${waiting.length ? html`
      <div>Drop any clip that doesn’t belong, then name the ${plural(waiting.length, "clip")} left. A name that is in use merges them into it.</div>
      <div class="row"><${NameForm} primary prompt="Name this sound…" verb="Name" onName=${(text) => label(waiting, text)} />
        ${group.suggestion && html`<${Button} shortcut="s" onClick=${() => label(waiting, group.suggestion)}>Use suggestion: ${group.suggestion}<//>`}
        <${Button} shortcut="b" onClick=${() => label(waiting, "background")}>All background<//></div>` : html`
      <div><a href="#teach">Teach the station</a> or <a href="#groups">review more</a>.</div>
      <div class="row">${names.map((name) => html`<${Names} names=${[name]} /><${Rename} name=${name} />`)}</div>`}
    </section>
    <${Cards} cards=${group.clips} />`;
}

export function Like({ route }) {
  const [found, error] = useData(`like/${+route.part}`, { once: true });
  const [selected, setSelected] = useState([]);
  if (!found) return html`<${Waiting} error=${error} />`;
  const toggle = (seq) => () => setSelected(selected.includes(seq) ? selected.filter((own) => own !== seq) : [...selected, seq]);
  const say = async (text) => (await label(found.filter((card) => selected.includes(card.seq)), text)) && !setSelected([]);
  return html`
    <${Heading} title="More like this">The stored events that sound most like the first. Select several to label them at once.<//>
    <section class="card row sticky" id="whole">
      <${Button} shortcut="a" onClick=${() => setSelected(selected.length ? [] : found.map((card) => card.seq))}>Select ${selected.length ? "none" : "all"}<//>
      <${NameForm} primary prompt="Name the selected…" verb="Name ${selected.length}" disabled=${!selected.length} onName=${say} />
      <${Button} disabled=${!selected.length} onClick=${() => say("")}>Drop ${selected.length}<//></section>
    <div class="grid">${found.map((card) => html`<${Card} key=${card.seq} card=${card} selected=${selected.includes(card.seq)} onSelect=${toggle(card.seq)} />`)}</div>`;
}
