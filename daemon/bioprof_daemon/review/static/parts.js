// Building blocks of the views.

import { act, html, label, latest, refetch } from "./data.js";
import { useEffect, useState } from "./vendor/hooks.js";

export const PAGE = 24;
export const when = (iso) => (iso ? iso.slice(0, 16).replace(/[T ]/, "\u00a0").replaceAll("-", "\u2011") : "never");
export const day = (iso) => (iso ? iso.slice(0, 10).replaceAll("-", "\u2011") : "");
export const plural = (count, word) => `${count.toLocaleString()} ${word}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const width = () => Math.min(document.body.clientWidth, 1216) - 64;

export const Heading = ({ title, children }) => html`<h1>${title}</h1><p class="soft">${children}</p>`;
export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

// The station draws these, and escapes the text in them.
export const Picture = ({ svg }) => html`<div class="picture" dangerouslySetInnerHTML=${{ __html: svg }} />`;

export const Waiting = ({ error }) => error
  ? html`<p class="problem" role="alert">${error} <button onClick=${refetch}>Try again</button></p>`
  : html`<p class="soft">Loading…</p>`;

// `shortcut` is the key that presses it while its card has the focus. The second click of a double-click does nothing.
export const Button = ({ shortcut, onClick, children, ...rest }) =>
  html`<button type="button" data-key=${shortcut} onClick=${(event) => event.detail < 2 && onClick()} ...${rest}>${children}</button>`;

// On a phone, each row of a `stacked` table becomes a small card.
export const Table = ({ headings, rows, stacked }) => html`
  <div class=${stacked ? "scroll stacked" : "scroll"}><table>
    <thead><tr>${headings.map((text) => html`<th>${text}</th>`)}</tr></thead>
    <tbody>${rows.map((row) => html`<tr>${row.map((cell, n) => html`<td data-heading=${headings[n]}>${cell}</td>`)}</tr>`)}</tbody>
  </table></div>`;

export function Pager({ route, hasMore }) {
  const skip = +route.query.get("skip") || 0;
  return html`<p class="row spread">
    <span>${skip > 0 && html`<a href=${route.with({ skip: Math.max(0, skip - PAGE) })}>← Previous</a>`}</span>
    ${hasMore && html`<a href=${route.with({ skip: skip + PAGE })}>Next →</a>`}</p>`;
}

export const player = new Audio();
let playing = null;
const announce = (seq) => ((playing = seq), dispatchEvent(new Event("playing")));
player.onended = player.onerror = () => announce(null);

export function play(seq) {
  player.pause();
  announce(seq);
  if (seq === null) return;
  player.src = `events/${seq}.wav`;
  player.play().catch((error) => error.name !== "AbortError" && announce(null));
}

// A picture is 8 s wide and 12 kHz high. A frame marks where in it the event lies.
export function Sound({ event, size = "", onUnheard }) {
  const [reason, setReason] = useState(null);
  const [isPlaying, setPlaying] = useState(playing === event.seq);
  useEffect(() => {
    const follow = () => setPlaying(playing === event.seq);
    follow();
    addEventListener("playing", follow);
    return () => removeEventListener("playing", follow);
  }, [event.seq]);
  async function explain() {
    const response = await fetch(`events/${event.seq}.png`).catch(() => null);
    setReason(response && !response.ok ? await response.text() : "This didn’t load. Press to try again.");
    if (response?.status === 404) onUnheard?.();
  }
  if (reason) return html`<button type="button" class="silent ${size}" onClick=${() => setReason(null)}>${reason}</button>`;
  const extent = { left: `${12.5 * event.at_s}%`, width: `${12.5 * event.duration_s}%` };
  return html`
    <button type="button" class="sound ${size} ${isPlaying ? "playing" : ""}" data-key=" " onClick=${() => play(isPlaying ? null : event.seq)}>
      <img src="events/${event.seq}.png" alt="Play this clip" loading="lazy" onError=${explain} />
      <span class="extent" style=${extent} />
      ${[4, 8].map((kHz) => html`<span class="axis" aria-hidden="true" style=${{ bottom: `${(100 * kHz) / 12}%` }}>${kHz} kHz</span>`)}
      ${[2, 4, 6].map((s) => html`<span class="axis time" aria-hidden="true" style=${{ left: `${12.5 * s}%` }}>${s} s</span>`)}
    </button>`;
}

export function NameForm({ prompt, verb, onName, primary, disabled }) {
  const [text, setText] = useState("");
  async function submit(event) {
    event.preventDefault();
    if (await onName(text)) setText("");
  }
  return html`<form class="row" onSubmit=${submit}>
    <input list="names" data-key="n" required maxlength="80" autocomplete="off" placeholder=${prompt} aria-label=${prompt}
      value=${text} onInput=${(event) => setText(event.target.value)} />
    <button class=${primary ? "primary" : ""} disabled=${disabled}>${verb}</button></form>`;
}

export function Rename({ name }) {
  const [isOpen, setOpen] = useState(false);
  const rename = async (text) => (await act("rename", { old: name, new: text })) && !setOpen(false);
  return isOpen
    ? html`<${NameForm} prompt="Rename or merge “${name}”…" verb="Rename" onName=${rename} />`
    : html`<button class="small" aria-label="Rename ${name}" onClick=${() => setOpen(true)}>Rename</button>`;
}

export const Suggestion = ({ suggestion, suggestion_score: score }) =>
  suggestion && html`<span class="soft small">The model suggests <i>${suggestion}</i>${score && `, ${score.toFixed(2)}`}</span>`;

export const Where = ({ event }) => html`<span title=${event.file}>${when(event.start)} · ${event.site || event.recorder}</span>`;

// Its lines never change in number, so that labelling one card doesn't move the others.
export function Card({ card, selected, onSelect }) {
  const event = latest(card);
  const given = event.reviewed?.trim();
  const title = given ? `✓ ${given}` : event.review ? `${event.label ?? "unknown"}: ${event.review}` : (event.label ?? "unknown");
  const score = event.similarity ? `${percent(event.similarity)} alike` : event.score && `score ${event.score.toFixed(2)}`;
  const note = event.review === "corrected"
    ? `The model said ${event.label ?? (event.event === "missed" ? "nothing" : "unknown")}`
    : event.scientific_name ? html`<i>${event.scientific_name}</i>` : html`<${Suggestion} ...${event} />`;
  // Typing a card's own name with other capitals can only mean that they are wrong everywhere.
  const name = (text) => given && text.trim() !== given && text.trim().toLowerCase() === given.toLowerCase()
    ? act("rename", { old: given, new: text })
    : label([event], text);
  return html`<article class="card ${event.review === "dropped" ? "dropped" : ""}" tabindex="0">
    <${Sound} event=${event} />
    <div class="line spread">
      ${onSelect && html`<input type="checkbox" data-key="s" aria-label="Select" checked=${selected} onChange=${onSelect} />`}
      <b class=${given || event.label ? "known" : "unknown"} title=${title}>${title}</b><span class="soft small">${score}</span></div>
    <div class="line soft small"><span>${note}</span></div>
    <div class="line soft small"><${Where} event=${event} /></div>
    <div class="row actions">
      ${event.label && html`<${Button} shortcut="c" onClick=${() => label([event], given || event.label)}>Confirm<//>`}
      <${Button} shortcut="b" onClick=${() => label([event], "background")}>Background<//>
      <${Button} shortcut="x" onClick=${() => label([event], "")}>Drop<//>
      <${Button} shortcut="m" onClick=${() => (location.hash = `like/${event.seq}`)}>Similar<//></div>
    <${NameForm} prompt=${event.label ? "Correct to…" : "Name this clip…"} verb="Set" onName=${name} />
  </article>`;
}

export const Cards = ({ cards }) => html`<div class="grid">${cards.map((card) => html`<${Card} key=${card.seq} card=${card} />`)}</div>`;
