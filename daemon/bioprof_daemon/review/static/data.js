// Talking to the station, and what all views share. Text from the store only ever becomes text nodes.

import { useEffect, useReducer, useRef } from "./vendor/hooks.js";
import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export const html = htm.bind(h);

export const shared = {
  toast: "",
  // The latest of each card that was labelled here, by its `seq`.
  cards: new Map(),
  // This tab's own actions, so that Undo never takes back somebody else's.
  actions: JSON.parse(sessionStorage.actions ?? "[]"),
  // Raised whenever what is shown should be fetched again.
  version: 0,
};

export const redraw = () => dispatchEvent(new Event("redraw"));

export function refetch() {
  shared.version++;
  redraw();
}

let toastTimer;
export function toast(text) {
  clearTimeout(toastTimer);
  shared.toast = text;
  toastTimer = text && setTimeout(() => toast(""), 6000);
  redraw();
}

export async function api(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body ? post : {}).catch(() => null);
  if (!response || [502, 504].includes(response.status)) throw new Error("The station isn’t answering. Check your connection.");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Returns the station's answer, or null if it failed or the same request is still on its way.
const underWay = new Set();
export async function act(path, body = {}, { quietly } = {}) {
  const request = path + JSON.stringify(body);
  if (underWay.has(request)) return null;
  underWay.add(request);
  try {
    const answer = await api(path, { ...body, who: localStorage.who ?? "" });
    if (answer.action) shared.actions.push(answer.action);
    sessionStorage.actions = JSON.stringify(shared.actions.slice(-200));
    for (const card of answer.cards ?? []) shared.cards.set(card.seq, card);
    if (!answer.cards) shared.cards.clear();
    if (answer.done && !quietly) toast(answer.done);
    return answer;
  } catch (error) {
    shared.cards.clear();
    toast(`Not saved. ${error.message}`);
    return null;
  } finally {
    underWay.delete(request);
    refetch();
  }
}

export const latest = (card) => ({ ...card, ...shared.cards.get(card.seq) });

export function label(cards, text, { query = "", sample, unsure, quietly } = {}) {
  const body = { events: cards.map((card) => card.seq), seen: cards.map((card) => latest(card).reviewed), label: text, sample, unsure };
  return cards.length ? act(`label?${query}`, body, { quietly }) : null;
}

export async function undo() {
  const action = shared.actions.at(-1);
  if (action && (await act("undo", { action }))) {
    shared.actions = shared.actions.filter((own) => own !== action);
    sessionStorage.actions = JSON.stringify(shared.actions);
    dispatchEvent(new Event("undone"));
    redraw();
  }
}

// What is on the screen keeps its place when a list is fetched again. Anything new goes to the end.
export function steady(before, now, key) {
  const fresh = new Map(now.map((item) => [item[key], item]));
  const old = new Set(before.map((item) => item[key]));
  return [...before.map((item) => fresh.get(item[key]) ?? item), ...now.filter((item) => !old.has(item[key]))];
}

// Answers are remembered for each entry of the browser's history, so that Back shows at once what was there.
const remembered = new Map();
export function useData(path, { everyMs, merge = (_, now) => now, once, lasting } = {}) {
  const key = `${lasting ? "" : history.state?.visit} ${path}`;
  const [, changed] = useReducer((count) => count + 1, 0);
  const failure = useRef();
  useEffect(() => {
    let timer;
    let wanted = true;
    async function load() {
      try {
        const now = await api(path);
        if (!wanted) return;
        const before = remembered.get(key);
        remembered.delete(key);
        remembered.set(key, before ? merge(before, now) : now);
        if (remembered.size > 60) remembered.delete(remembered.keys().next().value);
        failure.current = null;
      } catch (error) {
        failure.current = { key, message: error.message };
      }
      if (!wanted) return;
      changed();
      if (everyMs || failure.current) timer = setTimeout(load, everyMs ?? 5000);
    }
    if (path && !(once && remembered.has(key))) load();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [key, shared.version, everyMs]);
  return [remembered.get(key), failure.current?.key === key && failure.current.message];
}
