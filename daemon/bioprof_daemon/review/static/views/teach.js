// Lessons, and the names that they teach.

import { act, html } from "../data.js";
import { Button, Empty, Heading, Rename, Table, percent, plural } from "../parts.js";

function change({ before, after }) {
  if (after === null) return ["", "can’t tell yet"];
  const isPoor = after < 0.6 || after < before - 0.05;
  return [before === null ? "" : percent(before), html`<b class=${isPoor ? "unknown" : "known"}>${percent(after)}</b>`];
}

export function Teach({ summary }) {
  const { lesson, labelled, rejected, teaching, error, untaught } = summary;
  const names = Object.entries(labelled).map(([name, count]) => [name, count, html`<${Rename} key=${name} name=${name} />`]);
  const isLive = summary.running && lesson?.bundle === summary.bundle;
  return html`
    <${Heading} title="Teach">The station keeps the classes it has, and learns what you have labelled or rejected. Nothing else is learnt from.<//>
    ${names.length > 0 && html`<${Table} headings=${["Label", "Clips", ""]} rows=${names} />`}
    ${rejected > 0 && html`<p>${plural(rejected, "rejected detection")}.</p>`}
    ${!names.length && !rejected && html`<${Empty}>Nothing is labelled yet. <a href="#groups">Name an unknown sound</a> first.<//>`}
    <p class="row">
      <${Button} class="primary" shortcut="t" disabled=${teaching || !(names.length || rejected)} onClick=${() => act("teach")}>${teaching ? "Teaching…" : "Teach now"}<//>
      ${lesson && !teaching && html`<${Button} shortcut="r" onClick=${() => act("rollback")}>Roll back<//>`}
      ${untaught && !teaching && html`<span class="unknown">Some labels have not been taught yet.</span>`}</p>
    ${error && html`<p class="problem" role="alert">${error}
      ${summary.harmful && html` <${Button} onClick=${() => act("teach", { force: true })}>Teach anyway<//>`}</p>`}
    ${lesson && !teaching && html`
      <h2>Held-out accuracy in the last lesson</h2>
      <p class="soft">${isLive ? "The station is now using" : "The station will switch to"} bundle ${lesson.bundle}.</p>
      <${Table} headings=${["Class", "New", "Before", "After"]}
        rows=${[...lesson.classes.map((row) => [row.label, row.new, ...change(row)]), ["Unknown sounds rejected", "", ...change(lesson.unknown)]]} />
      ${lesson.harmed?.length > 0 && html`<p class="unknown">This lesson harms ${lesson.harmed.join(", ")}.</p>`}
      ${lesson.too_few.length > 0 && html`<p class="unknown">Left out until they have more clips: ${lesson.too_few.join(", ")}</p>`}`}`;
}
