// Building blocks. Text from the store only ever becomes text nodes.

export function h(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), properties);
  element.classList.add(...classes);
  element.append(...children.flat(3).filter((child) => child || child === 0));
  return element;
}

export async function api(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body ? post : {});
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let toastTimer;
export function toast(text) {
  const box = Object.assign(document.querySelector("#toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.hidden = true), 4000);
}

export async function act(path, body = {}) {
  try {
    toast((await api(path, body)).done);
    dispatchEvent(new Event("changed"));
  } catch (error) {
    toast(error.message);
  }
}

export const label = (clips, text) => act("label", { events: clips.map((clip) => clip.seq), label: text, who: document.querySelector("#who").value });
export const when = (iso) => (iso ? iso.slice(0, 16).replace("T", "\u00a0").replaceAll("-", "\u2011") : "never");
export const plural = (count, word) => `${count.toLocaleString()} ${word}${count === 1 ? "" : "s"}`;

// `key` is the shortcut that presses the button while its card has the focus.
export function button(text, key, onclick, tag = "button") {
  const element = h(tag, { type: "button", onclick }, text);
  element.dataset.key = key;
  return element;
}

export function table(headings, rows) {
  const head = h("tr", {}, headings.map((text) => h("th", {}, text)));
  return h("div.scroll", {}, h("table", {}, head, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))))));
}

export const player = new Audio();
let playing;
player.onended = player.onerror = () => playing?.classList.remove("playing");

export function sound(event) {
  if (!event.clip) return h("div.silent", {}, event.speech ? "Speech: audio withheld" : "No clip was saved");
  const picture = h("img", { src: `clips/${event.clip}.png`, alt: "Play this clip", loading: "lazy" });
  // A clip is 8 s wide. A bar under it shows where in it this event lies.
  const extent = h("span.extent", {});
  Object.assign(extent.style, { left: `${12.5 * event.clip_offset_s}%`, width: `${12.5 * event.duration_s}%` });
  const element = button([picture, extent], " ", () => {
    const wasPlaying = element.classList.contains("playing");
    player.pause();
    playing?.classList.remove("playing");
    if (wasPlaying) return;
    (playing = element).classList.add("playing");
    player.src = `clips/${event.clip}.wav`;
    player.play().catch(() => {});
  }, "button.sound");
  return element;
}

export function nameForm(clips, placeholder, verb) {
  const input = h("input", { placeholder, required: true, maxLength: 80, ariaLabel: placeholder, autocomplete: "off" });
  input.setAttribute("list", "names");
  input.dataset.key = "n";
  const onsubmit = (event) => {
    event.preventDefault();
    label(clips, input.value);
  };
  return h("form.row", { onsubmit }, input, h(clips.length > 1 ? "button.primary" : "button", {}, verb));
}

export function suggestion({ suggestion, suggestion_score: score }) {
  return suggestion && h("span.soft.small", {}, "BirdNET suggests ", h("i", {}, suggestion), score && `, ${score.toFixed(2)}`);
}

export function clipCard(event) {
  const dropped = event.reviewed === "";
  const title = dropped ? "dropped" : event.reviewed ? `✓ ${event.reviewed}` : event.label ?? "unknown";
  const score = event.similarity ? `${Math.round(100 * event.similarity)}% alike` : event.score && `score ${event.score.toFixed(2)}`;
  const actions = [
    event.clip && event.label && button("Confirm", "c", () => label([event], event.label)),
    event.clip && button("Background", "b", () => label([event], "background")),
    event.clip && button("Drop", "x", () => label([event], "")),
    button("Similar", "m", () => (location.hash = `like/${event.seq}`)),
  ];
  return h(dropped ? "article.card.dropped" : "article.card", { tabIndex: 0 },
    sound(event),
    h("div.row.spread", {}, h(event.reviewed || event.label ? "b.known" : "b.unknown", {}, title), h("span.soft.small", {}, score)),
    event.review === "corrected" && h("span.soft.small", {}, `The model said ${event.label ?? (event.event === "missed" ? "nothing" : "unknown")}`),
    event.review !== "corrected" && event.scientific_name && h("i.soft.small", {}, event.scientific_name),
    suggestion(event),
    h("div.soft.small", { title: event.file ?? "" }, `${when(event.start)} · ${event.recorder}`),
    h("div.row.actions", {}, actions),
    event.clip && nameForm([event], event.label ? "Correct to…" : "Name this clip…", "Set"));
}
