// How the station is doing, and where it takes its recorders to be.

import { html, useData } from "../data.js";
import { Empty, Heading, Suggestion, Table, Waiting, day, plural, when } from "../parts.js";

const PERIODS = [["", "All recordings"], ["30", "Last 30 days"], ["7", "Last 7 days"], ["1", "Last day"]];
const GUESSES = { metadata: "the serial in its files", name: "its files’ names", folder: "its folder", source: "the watched folder" };

function HeatMap({ activity }) {
  const cell = (label, hours) => (count, hour) => html`<td class=${label === "unknown" ? "unknown" : "known"}
    title="${plural(count, "event")} at ${hour}:00" style=${{ "--share": count && 0.15 + (0.85 * count) / Math.max(...hours) }} />`;
  return html`<div class="scroll"><table class="heat">
    <tr><th>Hour</th>${[0, 3, 6, 9, 12, 15, 18, 21].map((hour) => html`<th colspan="3">${hour}</th>`)}<th>All</th></tr>
    ${activity.map(({ label, hours }) => html`<tr><th>${label}</th>${hours.map(cell(label, hours))}<th>${hours.reduce((a, b) => a + b).toLocaleString()}</th></tr>`)}
  </table></div>`;
}

export function Station({ route, summary }) {
  const days = route.query.get("days") ?? "";
  const [found, error] = useData(`overview?days=${+days || 0}`, { everyMs: 5000 });
  if (!found) return html`<${Waiting} error=${error} />`;
  const source = (own) => {
    const state = own.state === "ok" && summary.problems.length ? "needs attention" : own.state;
    const files = [own.backlog ?? "", own.done, own.failed];
    return [own.name, html`<b class=${state === "ok" ? "known" : "unknown"}>${state}</b>`, when(own.heard_until), ...files];
  };
  const sound = (event) => event.reviewed?.trim() ? html`<b class="known">✓ ${event.reviewed}</b>`
    : event.label ? html`<a class="known" href="#like/${event.seq}">${event.label}</a>`
    : html`<a class="unknown" href="#group/${event.group}">unknown, sound ${event.group}</a>`;
  const latest = (event) => [sound(event), when(event.start), event.score?.toFixed(2) ?? html`<${Suggestion} ...${event} />`, event.site || event.recorder];
  return html`
    <${Heading} title="Station">${summary.running ? "Listening" : "Not running"}, with bundle ${summary.bundle}.
      ${" "}<a href="#sites">Check its sites and recorders</a>.<//>
    <${Table} stacked headings=${["Source", "State", "Heard until", "Waiting", "Files done", "Failed"]} rows=${found.sources.map(source)} />
    ${found.files.length > 0 && html`<h2>Files with problems</h2>
      <${Table} stacked headings=${["File", "Outcome", "Reason"]} rows=${found.files.map((own) => [own.file, own.outcome, own.reason])} />`}
    <div class="row spread"><h2>Events by hour of recording</h2>
      <select aria-label="Period" value=${days} onChange=${(event) => (location.hash = route.with({ days: event.target.value }))}>
        ${PERIODS.map(([value, text]) => html`<option value=${value}>${text}</option>`)}</select></div>
    ${found.activity.length ? html`<${HeatMap} activity=${found.activity.slice(0, 40)} />` : html`<${Empty}>No events in this time. Copy recordings into a watched folder.<//>`}
    <h2>Latest events</h2>
    <${Table} stacked headings=${["Sound", "Time", "Score", "Site"]} rows=${found.events.map(latest)} />`;
}

export function Sites({ route }) {
  const [found, error] = useData("sites", { everyMs: 5000 });
  const row = (own) => [
    html`<a href=${route.to("species", { site: own.site })}>${own.site}</a> <span class="soft small">${own.listed ? "from sites.csv" : "guessed"}</span>`,
    html`${own.recorder} <span class="soft small">${own.recorder_from && `from ${GUESSES[own.recorder_from]}`}</span>`,
    own.place ? html`${own.place} <span class="soft small">from ${own.place_from}</span>` : "",
    html`${own.first && `${day(own.first)} to ${day(own.last)}`} <span class=${own.time_source === "mtime" || own.undated ? "unknown small" : "soft small"}>
      ${own.time_source === "mtime" ? "only from when the files last changed" : `from ${own.time_source}`}
      ${own.clock_error_s !== 0 && `, less ${own.clock_error_s} s`}${own.undated > 0 && `; ${own.undated} with an impossible date`}</span>`,
    `${own.hours.toLocaleString()} h in ${plural(own.files, "recording")}`,
    html`<span class="soft small">${own.example}</span>`,
  ];
  return html`
    <${Heading} title="Sites">Each recorder is a site of its own, until you say otherwise in a <code>sites.csv</code> in the watched folder.
      Editing that file corrects all stored results.<//>
    ${!found ? html`<${Waiting} error=${error} />` : !found.length ? html`<${Empty}>No recordings yet. Copy some into a watched folder.<//>`
      : html`<${Table} stacked headings=${["Site", "Recorder", "Place", "Dates", "Audio", "For example"]} rows=${found.map(row)} />`}
    <pre class="card">${"site,folder,serial,latitude,longitude,timezone,clock_error_s,start,end\nNorth marsh,card1,,42.48,-76.45,UTC-5,,2025-05-01,2025-06-15"}</pre>`;
}
