// One function a view. Each takes the parts of the address after its name, and returns the page's contents.

import { act, api, button, clipCard, h, label, nameForm, plural, sound, suggestion, table, when } from "./parts.js";

const PAGE = 48;
const percent = (share) => `${Math.round(100 * share)}%`;
const heading = (title, text) => [h("h1", {}, title), h("p.soft", {}, text)];

function pager(prefix, skip, count) {
  return h("p.row.spread", {},
    skip > 0 && h("a", { href: `#${prefix}/${Math.max(0, skip - PAGE)}` }, "← Previous"),
    count === PAGE && h("a", { href: `#${prefix}/${skip + PAGE}` }, "Next →"));
}

function chooser(options, chosen, address) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("select", { ariaLabel: "Show", onchange: (event) => (location.hash = address(event.target.value)) }, items);
}

const span = (group) => `Heard ${plural(group.count, "time")}, ${when(group.first)} to ${when(group.last)}`;
const names = (group) => group.names.length > 0 && h("b.known", {}, `✓ ${group.names.join(", ")}`);

export async function groups(summary, skip = 0) {
  const found = await api(`groups?skip=${+skip}`);
  const cards = found.map((group) => {
    const open = () => (location.hash = `group/${group.id}`);
    const title = h("h2", {}, h("a", { href: `#group/${group.id}` }, `Sound ${group.id}`));
    return h("article.card.group", { tabIndex: 0 },
      h("div.row.spread", {}, title, names(group) || suggestion(group)),
      group.clips.length ? h("div.examples", {}, group.clips.map(sound)) : h("div.silent", {}, "No audio is saved: it held speech, or there was no room"),
      h("div.row.spread", {}, h("span.soft.small", {}, span(group)),
        group.waiting > 0 && button(`Review ${plural(group.waiting, "clip")}`, "Enter", open)));
  });
  const text = found.length ? "Grouped by similarity, the most often heard first. Open one to listen and name it." : "None yet. They appear here as they are heard.";
  return [heading("Unknown sounds", text), cards, pager("groups", +skip, found.length)];
}

export async function group(summary, id) {
  const group = await api(`groups/${+id}`);
  const waiting = group.clips.filter((clip) => clip.reviewed === null);
  const all = h("section.card", { id: "whole" },
    h("div", {}, `Drop any clip that doesn’t belong, then name the ${plural(waiting.length, "clip")} left. An existing class’s name merges them into it.`),
    h("div.row", {}, nameForm(waiting, "Name this sound…", "Name"),
      group.suggestion && button(`Use suggestion: ${group.suggestion}`, "s", () => label(waiting, group.suggestion)),
      button("All background", "b", () => label(waiting, "background"))));
  const next = h("p", {}, names(group), " ", h("a", { href: "#teach" }, "Teach the station"), " or ", h("a", { href: "#groups" }, "review more"), ".");
  return [heading(`Sound ${group.id}`, span(group)), waiting.length ? all : next, h("div.grid", {}, group.clips.map(clipCard))];
}

export async function detections(summary, name = "", skip = 0) {
  const found = await api(`detections?label=${encodeURIComponent(name)}&skip=${+skip}`);
  const options = [["", "All classes"], ...(await api("detected")).map((name) => [name, name])];
  return [
    heading("Detections", "The best few of each class and day. Confirm them, or correct them; “unknown” is a name too."),
    chooser(options, name, (value) => `detections/${encodeURIComponent(value)}`),
    h("div.grid", {}, found.map(clipCard)),
    pager(`detections/${encodeURIComponent(name)}`, +skip, found.length),
  ];
}

export async function like(summary, seq) {
  const found = await api(`like/${+seq}`);
  return [heading("More like this", "The stored events that sound most like the first."), h("div.grid", {}, found.map(clipCard))];
}

function heatMap(activity) {
  const hours = [...Array(24).keys()].map((hour) => h("th", {}, hour % 3 ? "" : String(hour)));
  const rows = activity.map(({ label, hours }) => {
    const cells = hours.map((count, hour) => {
      const cell = h(label === "unknown" ? "td.unknown" : "td.known", { title: `${plural(count, "event")} at ${hour}:00` });
      cell.style.setProperty("--share", count && 0.15 + (0.85 * count) / Math.max(...hours));
      return cell;
    });
    return h("tr", {}, h("th", {}, label), cells, h("th", {}, hours.reduce((a, b) => a + b).toLocaleString()));
  });
  return h("div.scroll", {}, h("table.heat", {}, h("tr", {}, h("th", {}, "Hour"), hours, h("th", {}, "All")), rows));
}

export async function station(summary, days = "0") {
  const { sources, events, activity } = await api(`overview?days=${+days}`);
  const periods = [["0", "All recordings"], ["30", "Last 30 days"], ["7", "Last 7 days"], ["1", "Last day"]];
  const state = (source) => h(source.state === "ok" ? "b.known" : "b.unknown", {}, source.state);
  const name = (event) => event.reviewed ? h("b.known", {}, `✓ ${event.reviewed}`) : h(event.label ? "a.known" : "a.unknown", { href: event.label ? `#like/${event.seq}` : `#group/${event.group}` }, event.label ?? `unknown, sound ${event.group}`);
  return [
    heading("Station", `${summary.running ? "Listening" : "Not running"}, with bundle ${summary.bundle}.`),
    table(["Source", "State", "Heard until", "Waiting", "Files done", "Failed"],
      sources.map((source) => [source.name, state(source), when(source.heard_until), source.backlog, source.done, source.failed])),
    h("div.row.spread", {}, h("h2", {}, "Activity by hour of recording"), chooser(periods, days, (value) => `station/${value}`)),
    heatMap(activity),
    h("h2", {}, "Latest events"),
    table(["Time", "Sound", "Score", "Recorder"],
      events.map((event) => [when(event.start), name(event), event.score?.toFixed(2) ?? suggestion(event), event.recorder])),
  ];
}

export async function teach(summary) {
  const { lesson, labelled, teaching, error } = summary;
  const counts = Object.entries(labelled);
  const start = button(teaching ? "Teaching…" : "Teach now", "t", () => act("teach"), "button.primary");
  start.disabled = teaching || !(counts.length || summary.rejected);
  const change = (row) => row.after === null ? ["", "can’t tell yet"] : [row.before === null ? "" : percent(row.before), h(row.after < row.before - 0.05 ? "b.unknown" : "b.known", {}, percent(row.after))];
  const live = summary.running && lesson?.bundle === summary.bundle;
  return [
    heading("Teach", "The station keeps the classes it has, and learns the clips that you have labelled. Nothing else is learnt from."),
    counts.length ? table(["Label", "Clips"], counts) : h("p", {}, "Nothing is labelled yet. ", h("a", { href: "#groups" }, "Name an unknown sound"), " first."),
    h("p.row", {}, start, lesson && !teaching && button("Roll back", "r", () => act("rollback"))),
    error && h("p.unknown", { role: "alert" }, error),
    summary.harmful && h("p", {}, button("Teach anyway", "", () => act("teach", { force: true }))),
    lesson && !teaching && [
      h("h2", {}, "Held-out accuracy in the last lesson"),
      h("p.soft", {}, live ? `The station is now using bundle ${lesson.bundle}.` : `The station will switch to bundle ${lesson.bundle}.`),
      table(["Class", "New clips", "Before", "After"],
        [...lesson.classes.map((row) => [row.label, row.new, ...change(row)]), ["Unknown sounds rejected", "", ...change(lesson.unknown)]]),
      lesson.too_few.length > 0 && h("p.unknown", {}, `Left out until they have more clips: ${lesson.too_few.join(", ")}`),
    ],
  ];
}
