// The review page. The server filters and orders the candidates; the page walks through their ids.
"use strict";

const byId = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const filters = byId("filters");
const verdictButtons = [...byId("verdicts").querySelectorAll("button[value]")];
const ROW_HEIGHT = 25;
const READ_AHEAD = 3;
const BRIEFS_A_PAGE = 200;

let queue = []; // The ids that pass the filters, best first.
let position = 0;
let shown = null; // The card on the screen: queue[position], or another member of its group.
let verdicts = new Map(); // By id.
const undoable = [];
const cards = new Map(); // Promises, by id.
const briefs = new Map(); // Promises of the queue's rows, by page.

// --- The server

async function ask(route, body) {
  const request = { method: "POST", headers: { "X-Token": token }, body: JSON.stringify(body) };
  const response = await fetch(`api/${route}`, request).catch(() => {
    throw new Error("psrvote review does not answer. If it has stopped, start it again and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const askJson = async (route, body) => (await ask(route, body)).json();

function remembered(cache, key, load) {
  if (!cache.has(key)) {
    if (cache.size > 200) cache.delete(cache.keys().next().value);
    cache.set(key, load());
    cache.get(key).catch(() => cache.delete(key));
  }
  return cache.get(key);
}

const cardOf = (id) => remembered(cards, id, () => askJson("card", { id }));

async function briefAt(place) {
  const first = place - (place % BRIEFS_A_PAGE);
  const page = await remembered(briefs, first, () => askJson("briefs", { ids: queue.slice(first, first + BRIEFS_A_PAGE) }));
  return page[place - first];
}

// Actions run one after another, so that a label always goes to the candidate that its key press meant.
// After a failure, the keys that were pressed ahead are dropped.
let actions = Promise.resolve();
let failures = 0;

function act(action) {
  const failuresBefore = failures;
  actions = actions.then(async () => {
    if (failures !== failuresBefore) return;
    try {
      await action();
      byId("alarm").hidden = true;
    } catch (error) {
      failures++;
      Object.assign(byId("alarm"), { hidden: false, textContent: error.message });
    }
  });
}

// --- Actions

async function loadQueue() {
  const chosen = Object.fromEntries(new FormData(filters));
  const answer = await askJson("queue", chosen);
  history.replaceState(null, "", `?${new URLSearchParams({ token, ...chosen })}`);
  queue = answer.ids;
  verdicts = new Map(answer.verdicts);
  briefs.clear();
  await goTo(Math.max(0, queue.findIndex((id) => !verdicts.has(id))));
}

async function goTo(place, id) {
  place = Math.max(0, Math.min(place, queue.length - 1));
  id ??= queue[place];
  const rows = Math.floor(byId("window").clientHeight / ROW_HEIGHT) - 1;
  const first = Math.max(0, Math.min(place - Math.floor(rows / 3), queue.length - rows));
  const neighbours = queue.slice(first, first + rows).map((_, step) => briefAt(first + step));
  const [card, ...listed] = await Promise.all([id === undefined ? null : cardOf(id), ...neighbours]);
  [position, shown] = [place, card];
  showQueue(first, listed);
  showCard();
  queue.slice(place + 1, place + 1 + READ_AHEAD).forEach(cardOf);
}

async function save(id, verdict, path) {
  await ask("label", { id, verdict }).catch((error) => {
    throw new Error(`The label was not saved. ${error.message}`);
  });
  if (verdict) verdicts.set(id, verdict);
  else verdicts.delete(id);
  byId("saved").textContent = `${verdict ? `Saved as ${verdict}` : "No label"}: ${splitPath(path)[1]}`;
}

async function label(verdict) {
  if (!shown) return;
  const { id, path } = shown;
  const before = verdicts.get(id) ?? null;
  await save(id, verdict, path);
  undoable.push({ id, path, before, queued: queue[position] });
  await (verdict && id === queue[position] ? goTo(position + 1) : goTo(position, id));
}

async function undo() {
  if (!undoable.length) return;
  const { id, path, before, queued } = undoable.at(-1);
  await save(id, before, path);
  undoable.pop();
  await goTo(queue.includes(queued) ? queue.indexOf(queued) : position, id);
}

function nextUnlabelled() {
  const open = (id) => !verdicts.has(id);
  const ahead = queue.findIndex((id, place) => place > position && open(id));
  const place = ahead < 0 ? queue.findIndex(open) : ahead;
  return goTo(place < 0 ? position : place);
}

function nextMember() {
  const ids = shown?.members.map((member) => member.id) ?? [];
  return goTo(position, ids[(ids.indexOf(shown?.id) + 1) % ids.length]);
}

async function showFullPlot() {
  if (!shown) return;
  const image = byId("full-plot").querySelector("img");
  const plot = await (await ask("plot", { id: shown.id })).blob();
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(plot);
  await image.decode();
  byId("full-plot").showModal();
}

async function copyPath() {
  if (!shown) return;
  await navigator.clipboard.writeText(shown.path);
  byId("saved").textContent = `Copied ${shown.path}`;
}

// --- Drawing

function splitPath(path) {
  const cut = path.lastIndexOf("/") + 1;
  return [path.slice(0, cut), path.slice(cut)];
}

function row(brief, cells, current, onClick) {
  const verdict = verdicts.get(brief.id);
  const name = brief.known_pulsar && `${brief.known_pulsar}${brief.weak_match ? "?" : ""}`;
  const hint = name ?? (brief.many_beams ? "many beams" : "");
  const last = verdict ? element("td", `text verdict ${verdict}`, verdict) : element("td", "text hint faint", hint);
  const made = element("tr", "", ...cells.map((cell) => element("td", "", cell)), last);
  made.title = brief.path;
  made.setAttribute("aria-current", current);
  made.onclick = () => act(onClick);
  return made;
}

function showQueue(first, listed) {
  const labelled = queue.reduce((sum, id) => sum + verdicts.has(id), 0);
  byId("place").textContent = `${count(Math.min(position + 1, queue.length))} of ${count(queue.length)}`;
  byId("labelled").textContent = labelled && labelled === queue.length ? "all labelled" : `${count(labelled)} labelled`;
  byId("progress").value = labelled / (queue.length || 1);
  const rows = listed.map((brief, step) => {
    const cells = [milliseconds(brief.period_s, 6), fixed(brief.dm, 1), fixed(brief.snr, brief.snr < 100 ? 1 : 0)];
    return row(brief, cells, first + step === position, () => goTo(first + step));
  });
  byId("queue").replaceChildren(...rows);
}

function bar(share) {
  const made = element("i");
  made.style.setProperty("--share", `${100 * share}%`);
  return made;
}

function showCard() {
  byId("empty").hidden = Boolean(shown);
  byId("candidate").hidden = byId("details").hidden = !shown;
  if (!shown) return;
  [byId("folder").textContent, byId("file").textContent] = splitPath(shown.path);
  byId("file").title = byId("folder").title = shown.path;
  byId("tags").replaceChildren(...tags(shown));
  drawFold(byId("fold"), shown);
  for (const button of verdictButtons) button.setAttribute("aria-pressed", button.value === verdicts.get(shown.id));
  byId("undo").disabled = !undoable.length;
  showDetails(shown);
}

function showDetails(card) {
  byId("facts").replaceChildren(...card.facts.flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)]));

  const mean = element("span", "faint", ` mean ${fixed(card.probability, 3)}`);
  byId("votes").replaceChildren(`${card.votes} of ${card.outputs.length} nets say pulsar`, mean);
  const net = (output) => element("div", output > 0.5 ? "yes" : "no", bar(output), output.toFixed(2).replace(/^0/, ""));
  byId("nets").replaceChildren(...card.outputs.map(net));

  byId("group").hidden = card.members.length < 2;
  const some = card.members.length < card.group_size ? `the best ${card.members.length} of ` : "";
  const size = element("span", "faint", ` ${some}${count(card.group_size ?? 0)} members`);
  byId("group-title").replaceChildren(`Group ${card.group}`, size);
  const members = card.members.map((member) => {
    const cells = [member.group_harmonic, fixed(member.dm, 1), fixed(member.snr, 1), member.votes];
    return row(member, cells, member.id === card.id, () => goTo(position, member.id));
  });
  byId("members").replaceChildren(...members);

  const score = ([name, text, rank]) => [
    Object.assign(element("span", "faint", name), { title: name }),
    element("span", "value", text),
    bar(rank),
  ];
  byId("scores").replaceChildren(...card.scores.flatMap(score));
}

// --- Keys and clicks

const step = (places) => () => goTo(position + places);
const MOVES = {
  arrowright: step(1), arrowdown: step(1), j: step(1), pagedown: step(20),
  arrowleft: step(-1), arrowup: step(-1), k: step(-1), pageup: step(-20),
  home: step(-Infinity), end: step(Infinity), " ": nextUnlabelled, g: nextMember,
};
// These do not repeat while their key is held.
const COMMANDS = {
  ...Object.fromEntries(verdictButtons.map((button, index) => [index + 1, () => label(button.value)])),
  u: undo, backspace: () => label(null), delete: () => label(null), f: showFullPlot, c: copyPath,
  "?": () => byId("help").showModal(),
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.closest("form")) {
    if (key === "escape") event.target.blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || (key === " " && event.target.closest("button"))) return;
  const action = MOVES[key] ?? COMMANDS[key];
  if (!action && key !== "/") return;
  event.preventDefault();
  const dialog = document.querySelector("dialog[open]");
  dialog?.close();
  if (key === "/") filters.search.select();
  else if (!(dialog && "f?".includes(key)) && !(event.repeat && COMMANDS[key])) act(action);
});

function onClick(target, action) {
  target.onclick = () => {
    target.blur();
    act(action);
  };
}

for (const button of verdictButtons) onClick(button, () => label(button.value));
onClick(byId("undo"), undo);
onClick(byId("show-help"), COMMANDS["?"]);
for (const dialog of document.querySelectorAll("dialog")) dialog.onclick = () => dialog.close();
byId("window").addEventListener("wheel", ({ deltaY }) => act(step(Math.sign(deltaY))), { passive: true });

filters.onchange = ({ target }) => {
  target.blur();
  act(loadQueue);
};
filters.onsubmit = (event) => {
  event.preventDefault();
  document.activeElement.blur();
};
// The address keeps the filters across a reload.
for (const [name, value] of new URLSearchParams(location.search)) {
  if (filters.elements.namedItem(name)) filters.elements[name].value = value;
}

act(loadQueue);
keepDrawn(byId("fold"), () => shown && drawFold(byId("fold"), shown));
addEventListener("resize", () => act(() => goTo(position, shown?.id)));
