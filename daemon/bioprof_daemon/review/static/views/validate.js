// Checking a species by ear: a sample for its precision, or the best of each site and day for its presence.

import { act, html, label, useData } from "../data.js";
import { Filters } from "../filters.js";
import { Button, Empty, Heading, Picture, Sound, Waiting, Where, day, percent, play, plural, width } from "../parts.js";
import { useEffect, useRef, useState } from "../vendor/hooks.js";

const MOST_UNHEARD = 40;

export function Validate({ route, summary }) {
  const [name, isPresence] = [route.query.get("species"), route.query.get("mode") === "presence"];
  const Mode = isPresence ? Presence : Precision;
  return html`
    <${Heading} title="Validate">${isPresence
      ? "Was it there? You hear the best clip of each site and day, and move on at the first yes."
      : "How often is it right? You hear a fixed sample across scores and sites."}<//>
    <${Filters} route=${route} without=${isPresence ? ["max", "review"] : ["min", "max", "review"]}>
      <label>Question<select value=${isPresence ? "presence" : ""} onChange=${(event) => (location.hash = route.with({ mode: event.target.value }))}>
        <option value="">Precision</option><option value="presence">Presence by site and day</option></select></label>
    <//>
    ${name ? html`<${Mode} key=${`${isPresence} ${route.filters}`} ...${{ route, name, summary }} />` : html`<${Empty}>Choose a species to begin.<//>`}`;
}

// What has been answered or passed over here. The next clip is shown without waiting for the station.
function useAnswers(options) {
  const [answers, setAnswers] = useState({});
  const note = (seq, answer) => setAnswers((before) => ({ ...before, [seq]: answer }));
  useEffect(() => {
    const forget = () => setAnswers((before) => Object.fromEntries(Object.entries(before).filter(([, own]) => own === "unheard")));
    addEventListener("undone", forget);
    return () => removeEventListener("undone", forget);
  }, []);
  async function answer(event, word) {
    note(event.seq, word);
    const text = word === "yes" ? event.name : "";
    if (word !== "unheard" && !(await label([event], text, { ...options, unsure: word === "unsure", quietly: true }))) note(event.seq, undefined);
  }
  return [answers, answer, Object.values(answers).filter((own) => own === "unheard").length];
}

function Question({ queue, inOrder, title, answer, children }) {
  // A sample's clip stays on the screen until it is answered, whatever order the station now gives.
  const shown = useRef();
  const hasBegun = useRef(false);
  const event = (shown.current = queue.find((own) => !inOrder && own.seq === shown.current?.seq) ?? queue[0]);
  const next = queue.filter((own) => own !== event).slice(0, 3);
  useEffect(() => void (hasBegun.current && play(event?.seq ?? null)), [event?.seq]);
  useEffect(() => {
    for (const own of next) for (const kind of ["png", "wav"]) fetch(`events/${own.seq}.${kind}`).then((own) => own.blob(), () => {});
  }, [next.map((own) => own.seq).join()]);
  if (!event) return html`<${Empty}>${children}<//>`;
  const say = (word) => () => ((hasBegun.current = true), answer(event, word));
  return html`<section class="card" id="whole" data-seq=${event.seq}>
    <${Sound} key=${event.seq} event=${event} size="large" onUnheard=${() => answer(event, "unheard")} />
    <div class="row spread"><b>${title(event)}</b><span class="soft small"><${Where} event=${event} /></span></div>
    <div class="row answers">
      <${Button} class="primary" shortcut="y" onClick=${say("yes")}>Yes <kbd>y</kbd><//>
      <${Button} shortcut="n" onClick=${say("no")}>No <kbd>n</kbd><//>
      <${Button} shortcut="s" onClick=${say("unsure")}>Unsure <kbd>s</kbd><//></div>
  </section>`;
}

const passedOver = (count) => count > 0 && html`<p class="soft small">${plural(count, "clip")} passed over: withheld as speech, or its recording has gone.</p>`;
const NOT_AT_HAND = "These can’t be heard. Put their recordings back where they were analysed.";

function Precision({ route, name, summary }) {
  const wanted = +route.query.get("precision") || 0.9;
  const [answers, answer, unheard] = useAnswers({ query: route.filters, sample: true });
  const path = `validation?${route.filters}&precision=${wanted}&width=${Math.min(width(), 460)}&skip=${Math.min(unheard, MOST_UNHEARD)}`;
  const [now, error] = useData(path, { everyMs: summary.replaying ? 1000 : 15000 });
  const last = useRef();
  const found = (last.current = now ?? last.current);
  if (!found) return html`<${Waiting} error=${error} />`;
  const count = found.right + found.wrong;
  const apply = (score) => () => act("threshold", { name, score });
  return html`<div class="split">
    <div><${Question} queue=${found.queue.filter((own) => !answers[own.seq])} answer=${answer} title=${() => `Is this ${name}?`}>
      ${!found.detections ? "It has no detections with these filters." : unheard >= MOST_UNHEARD ? NOT_AT_HAND : "You have heard all that can be heard."}<//>
      ${passedOver(unheard)}</div>
    <section class="card" id="estimate">
      <div>${found.right} yes, ${found.wrong} no and ${found.unsure} unsure, of ${plural(found.detections, "detection")}.</div>
      ${found.interval && html`<div><b class="figure">Precision ${percent(found.precision)}</b>
        <span class="soft"> 95% interval ${percent(found.interval[0])} to ${percent(found.interval[1])}</span></div>`}
      ${found.picture && html`<${Picture} svg=${found.picture} />`}
      <label class="row">Each detection should be right
        <select value=${wanted} onChange=${(event) => (location.hash = route.with({ precision: event.target.value }))}>
          ${[...new Set([0.8, 0.85, 0.9, 0.95, 0.99, wanted])].map((own) => html`<option value=${own}>${percent(own)}</option>`)}</select> of the time</label>
      ${count < found.enough ? html`<div class="soft">Answer ${found.enough - count} more for a threshold; 50 to 100 give a good one.</div>`
        : !found.threshold ? html`<div class="unknown">No score is that reliable. Confirm presence by ear, or teach the station your answers.</div>`
        : html`<div class="row"><span>That takes a score of <b>${found.threshold}</b>, which keeps ${plural(found.kept, "detection")}.</span>
          <${Button} class="primary" disabled=${found.applied === found.threshold} onClick=${apply(found.threshold)}>Apply this threshold<//></div>`}
      ${found.applied && html`<div class="row">${summary.replaying ? "Deciding the season again with" : "The station uses"} ${found.applied}.
        <${Button} class="small" onClick=${apply(null)}>Go back to the default<//></div>`}
    </section></div>`;
}

function Presence({ route, name }) {
  const [answers, answer, unheard] = useAnswers({});
  const passed = Object.keys(answers).filter((seq) => answers[seq] === "unheard").slice(0, 400).join();
  const [now, error] = useData(`presence?${route.filters}&without=${passed}`);
  const last = useRef();
  const found = (last.current = now ?? last.current);
  if (!found) return html`<${Waiting} error=${error} />`;
  const queue = found.queue
    .filter((own) => !own.events.some((event) => answers[event.seq] === "yes"))
    .map((own) => own.events.filter((event) => !answers[event.seq]).slice(0, 1).map((event) => ({ ...event, cell: own })))
    .flat();
  return html`<div class="split">
    <div><${Question} inOrder queue=${queue} answer=${answer} title=${({ cell }) => `Is this ${name}, at ${cell.site} on ${day(cell.day)}?`}>
      ${found.days ? "Every site and day has been decided." : "It has no detections with these filters."}<//>${passedOver(unheard)}</div>
    <section class="card" id="estimate">
      <b class="figure">Present on ${found.present} of ${plural(found.days, "site-day")}</b>
      <div>${found.waiting} still to hear. For a history of what you have confirmed:</div>
      <code>bioprof export --format history --confirmed --out histories</code></section></div>`;
}
