// The review page. The server filters and orders the candidates; the page walks through their ids.
"use strict";

const byId = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const filters = byId("filters");
const verdictButtons = [...byId("verdicts").children];
const ROW_HEIGHT = 25;
const READ_AHEAD = 3;
const BRIEFS_A_PAGE = 200;
const [SLOW_MS, PATIENCE_MS, PLOT_PATIENCE_MS, NEWS_MS] = [400, 8000, 120_000, 2000];

let queue = []; // The ids that pass the filters, best first.
let chosen = {}; // Those filters.
let position = 0;
let shown = null; // The card on the screen: queue[position], or another member of its group.
let shownAt = 0;
let labels = new Map(); // By id: {verdict, isMine}. The verdict is that of all reviewers together.
let seen = { since: 0, run: null, others: {} }; // How far the server's news has been taken in.
const undoable = [];
const unsaved = new Map(); // Labels that the server has not confirmed, by id.
const drafts = new Map(); // Comments that wait for a label, by id.
const cards = new Map(); // Promises, by id.
const briefs = new Map(); // Promises of the queue's rows, by page.

const author = () => byId("author").value.trim() || byId("author").defaultValue;

// --- The server

async function ask(route, body, read = (response) => response.json(), signal = AbortSignal.timeout(PATIENCE_MS)) {
  const request = { method: "POST", headers: { "X-Token": token }, signal };
  const response = await fetch(`api/${route}`, { ...request, body: JSON.stringify({ author: author(), ...body }) }).catch(() => {
    throw new Error("psrvote review does not answer. If it has stopped, start it again and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return read(response);
}

function remembered(cache, key, load) {
  if (!cache.has(key)) {
    if (cache.size > 200) cache.delete(cache.keys().next().value);
    cache.set(key, load());
    cache.get(key).catch(() => cache.delete(key));
  }
  return cache.get(key);
}

const cardOf = (id) => remembered(cards, id, () => ask("card", { id }));

async function briefAt(place) {
  const first = place - (place % BRIEFS_A_PAGE);
  const page = await remembered(briefs, first, () => ask("briefs", { ids: queue.slice(first, first + BRIEFS_A_PAGE) }));
  return page[place - first];
}

function takeIn(news) {
  if (news.since < seen.since) return;
  for (const [id, verdict, isMine] of news.labels) {
    if (verdict) labels.set(id, { verdict, isMine });
    else labels.delete(id);
    cards.delete(id);
  }
  seen = { ...seen, since: news.since, others: news.others ?? {} };
  byId("stale").hidden = news.run === seen.run;
}

// Other reviewers' labels, a new state of the run, and labels of ours that arrived after we had given up on them.
async function listen() {
  try {
    if (pending) return;
    const news = await ask("news", { since: seen.since, id: shown?.id ?? null });
    const others = JSON.stringify(seen.others);
    takeIn(news);
    for (const [id, label] of unsaved) {
      if (news.labels.some(([changed]) => changed === id) && isSaved(label, await cardOf(id))) unsaved.delete(id);
    }
    showUnsaved();
    if (!pending && (news.labels.length || others !== JSON.stringify(seen.others))) await showAgain();
  } catch {
    // The next action says what is wrong.
  } finally {
    setTimeout(listen, NEWS_MS);
  }
}

const ownOpinion = (card) => card.opinions.find((opinion) => opinion.author.toLowerCase() === author().toLowerCase());

function isSaved(label, card) {
  const { verdict = null, tier = "", comment = "" } = ownOpinion(card) ?? {};
  return verdict === label.verdict && tier === label.tier && comment === label.comment;
}

// Actions run one after another. After a failure, those that were waiting are dropped.
let actions = Promise.resolve();
let pending = 0;
let failures = 0;

function act(action) {
  const failuresBefore = failures;
  pending++;
  actions = actions.then(async () => {
    const slow = setTimeout(() => (byId("waiting").hidden = false), SLOW_MS);
    try {
      if (failures !== failuresBefore) return;
      await action();
      byId("alarm").hidden = true;
    } catch (error) {
      failures++;
      Object.assign(byId("alarm"), { hidden: false, textContent: error.message });
    } finally {
      clearTimeout(slow);
      byId("waiting").hidden = true;
      pending--;
    }
  });
}

// The card that a person was looking at when they began a press; none if the page was about to show another.
const lookedAt = (event) => (!pending && event.timeStamp >= shownAt ? shown : null);

function actOn(card, action) {
  if (card) act(() => action(card));
  else if (shown) byId("saved").textContent = "That was not taken, since the page was still busy";
}

// --- Actions

async function loadQueue() {
  const wanted = Object.fromEntries(new FormData(filters));
  const answer = await ask("queue", wanted);
  history.replaceState(null, "", `?${new URLSearchParams({ token, ...wanted })}`);
  [queue, chosen, labels, seen] = [answer.ids, wanted, new Map(), { since: 0, run: answer.run }];
  takeIn(answer);
  briefs.clear();
  cards.clear();
  byId("hidden").hidden = !answer.hidden;
  byId("hidden").firstChild.textContent = `The filters hide ${count(answer.hidden)} that match${answer.hidden === 1 ? "es" : ""}.`;
  byId("empty").textContent = answer.unvoted ? "That candidate got no vote." : "No candidate passes these filters.";
  await goTo(Math.max(0, await handOut(0, (id) => !labels.has(id))));
}

async function showHidden() {
  const search = filters.search.value;
  filters.reset();
  [filters.search.value, filters.min_votes.value] = [search, 0];
  await loadQueue();
}

// The first place from `from` on that is wanted and that no teammate has; -1 if there is none.
async function handOut(from, isWanted) {
  const ids = [];
  for (let place = from; place < queue.length && ids.length < 20; place++) {
    if (isWanted(queue[place])) ids.push(queue[place]);
  }
  const isFresh = ["any", "none"].includes(chosen.verdict);
  return ids.length ? queue.indexOf(await ask("hand-out", { ids, only_fresh: isFresh }), from) : -1;
}

async function goTo(place, id) {
  place = Math.max(0, Math.min(place, queue.length - 1));
  id ??= queue[place];
  const card = id === undefined ? null : await cardOf(id);
  const list = byId("window");
  byId("whole-queue").style.height = `${(queue.length + 2) * ROW_HEIGHT}px`;
  list.scrollTop = (place - Math.floor(list.clientHeight / ROW_HEIGHT / 3)) * ROW_HEIGHT;
  const rows = await rowsInView();
  if (card?.id !== shown?.id) shownAt = performance.now();
  [position, shown] = [place, card];
  byId("end").hidden = true;
  showQueue(...rows);
  showCard();
  queue.slice(place + 1, place + 1 + READ_AHEAD).forEach(cardOf);
}

async function rowsInView() {
  const { scrollTop, clientHeight } = byId("window");
  const first = Math.round(scrollTop / ROW_HEIGHT);
  const ids = queue.slice(first, first + Math.floor(clientHeight / ROW_HEIGHT) - 1);
  return [first, await Promise.all(ids.map((_, step) => briefAt(first + step)))];
}

// The same candidate with its latest labels. Unlike an action, this leaves the page ready for a label.
async function showAgain() {
  const ids = queue;
  const [card, rows] = await Promise.all([shown && cardOf(shown.id), rowsInView()]);
  if (ids !== queue || card?.id !== shown?.id) return;
  shown = card;
  showQueue(...rows);
  showCard();
}

async function save(label) {
  const { id, path, ...opinion } = label;
  try {
    const answer = await ask("label", { id, since: seen.since, ...opinion });
    takeIn(answer);
    unsaved.delete(id);
    drafts.delete(id);
    undoable.push({ id, path, number: answer.undo, queued: queue[position] });
    byId("saved").textContent = `${label.verdict ? `Saved as ${label.verdict}` : "No label"}: ${splitPath(path)[1]}`;
  } catch (error) {
    unsaved.set(id, label);
    throw new Error(`The label was not saved. ${error.message}`);
  } finally {
    showUnsaved();
  }
}

const commentOn = (card) => (drafts.get(card.id) ?? ownOpinion(card)?.comment ?? "").trim();

async function label(card, verdict, tier = "") {
  await save({ id: card.id, path: card.path, verdict, tier, comment: verdict ? commentOn(card) : "" });
  if (!verdict || card.id !== queue[position]) return goTo(position, shown?.id);
  // Teammates' work is passed by, unless it is their labels that the queue is of.
  const isOpen = (id) => labels.get(id)?.isMine !== false || !["any", "none"].includes(chosen.verdict);
  await goToOrEnd(await handOut(position + 1, isOpen));
}

async function goToOrEnd(place) {
  await goTo(place < 0 ? position : place);
  const left = queue.filter((id) => !labels.has(id)).length;
  const more = left ? `${count(left)} ${left === 1 ? "has" : "have"} no label yet; Space finds them.` : "All have a label.";
  Object.assign(byId("end"), { hidden: place >= 0, textContent: `The queue has ended. ${more}` });
}

async function saveComment(card) {
  const own = ownOpinion(card);
  if (!own || own.comment === commentOn(card)) return;
  await save({ id: card.id, path: card.path, verdict: own.verdict, tier: own.tier, comment: commentOn(card) });
  await goTo(position, shown?.id);
}

async function saveAgain() {
  for (const label of [...unsaved.values()]) await save(label);
  await goTo(position, shown?.id);
}

async function undo() {
  if (!undoable.length) return;
  const { id, path, number, queued } = undoable.at(-1);
  takeIn(await ask("undo", { number, since: seen.since }));
  undoable.pop();
  byId("saved").textContent = `Undone: ${splitPath(path)[1]}`;
  await goTo(queue.includes(queued) ? queue.indexOf(queued) : position, id);
}

async function nextUnlabelled() {
  const isOpen = (id) => !labels.has(id);
  const ahead = await handOut(position + 1, isOpen);
  await goToOrEnd(ahead < 0 ? await handOut(0, isOpen) : ahead);
}

const step = (places) => () => (places === 1 && position === queue.length - 1 ? goToOrEnd(-1) : goTo(position + places));

function nextMember() {
  const ids = shown?.members.map((member) => member.id) ?? [];
  return goTo(position, ids[(ids.indexOf(shown?.id) + 1) % ids.length]);
}

let plotting = new AbortController();

async function showPlot(route, card) {
  const image = byId("full-plot").querySelector("img");
  plotting = new AbortController();
  const signal = AbortSignal.any([plotting.signal, AbortSignal.timeout(PLOT_PATIENCE_MS)]);
  const plot = await ask(route, { id: card.id }, (response) => response.blob(), signal).catch((error) => {
    if (!plotting.signal.aborted) throw error;
  });
  if (!plot) return;
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(plot);
  await image.decode();
  byId("full-plot").showModal();
}

async function copyPath(card) {
  await navigator.clipboard.writeText(card.path);
  byId("saved").textContent = `Copied ${card.path}`;
}

// --- Drawing

function splitPath(path) {
  const cut = path.lastIndexOf("/") + 1;
  return [path.slice(0, cut), path.slice(cut)];
}

function showUnsaved() {
  const names = [...unsaved.values()].map(({ path, verdict }) => `${splitPath(path)[1]} as ${verdict ?? "unlabelled"}`);
  byId("unsaved").hidden = !unsaved.size;
  byId("unsaved").firstChild.textContent = `Not saved: ${names.join(", ")}.`;
}

function row(brief, cells, current, onClick) {
  const verdict = labels.get(brief.id)?.verdict;
  const name = brief.known_pulsar && `${brief.known_pulsar}${brief.weak_match ? "?" : ""}`;
  const hint = seen.others[brief.id] ? `with ${seen.others[brief.id]}` : (name ?? (isSeenAgain(brief) ? "seen again" : brief.status));
  const last = verdict ? element("td", `text verdict ${verdict}`, verdict) : element("td", "text hint faint", hint ?? "");
  const made = element("tr", "", ...cells.map((cell) => element("td", "", cell)), last);
  made.title = brief.path;
  made.setAttribute("aria-current", current);
  made.onclick = () => act(onClick);
  return made;
}

function showQueue(first, listed) {
  const labelled = queue.reduce((sum, id) => sum + labels.has(id), 0);
  byId("place").textContent = `${count(Math.min(position + 1, queue.length))} of ${count(queue.length)}`;
  byId("labelled").textContent = labelled && labelled === queue.length ? "all labelled" : `${count(labelled)} labelled`;
  byId("progress").value = labelled / (queue.length || 1);
  const rows = listed.map((brief, step) => {
    const cells = [milliseconds(brief.period_s, 5), fixed(brief.dm, 1), fixed(brief.snr, brief.snr < 100 ? 1 : 0), brief.votes];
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
  const own = ownOpinion(shown);
  [byId("folder").textContent, byId("file").textContent] = splitPath(shown.path);
  byId("file").title = byId("folder").title = shown.path;
  byId("tags").replaceChildren(...tags(shown));
  if (seen.others[shown.id]) byId("tags").append(element("span", "tag unsure", `${seen.others[shown.id]} is looking at it`));
  drawFold(byId("fold"), shown);
  for (const button of verdictButtons) {
    button.setAttribute("aria-pressed", button.value === own?.verdict && (button.dataset.tier === "2") === (own.tier === "2"));
  }
  byId("comment").value = drafts.get(shown.id) ?? own?.comment ?? "";
  byId("undo").disabled = !undoable.length;
  byId("remove").disabled = !own;
  byId("own-plot").disabled = !shown.has_own_plot;
  showOpinions(shown.opinions);
  showDetails(shown);
}

function showOpinions(opinions) {
  const line = ({ verdict, tier, author, time, comment }) => {
    const said = element("b", verdict, tier === "2" ? "pulsar, tier 2" : verdict);
    const when = element("span", "faint", ` ${author || "unsigned"} ${time.slice(0, 10)}`);
    return element("p", "path", said, when, comment ? `: ${comment}` : "");
  };
  byId("opinions").hidden = !opinions.length;
  byId("opinions").replaceChildren(...opinions.map(line));
}

function showDetails(card) {
  byId("facts").replaceChildren(...card.facts.flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)]));

  const mean = element("span", "faint", ` mean ${fixed(card.probability, 3)}`);
  byId("votes").replaceChildren(`${card.votes} of ${card.outputs.length} nets say pulsar`, mean);
  const net = (output) => element("div", output > 0.5 ? "yes" : "no", bar(output), output.toFixed(2).replace(/^0|\.00$/, ""));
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

const MOVES = {
  arrowright: step(1), arrowdown: step(1), j: step(1), pagedown: step(20),
  arrowleft: step(-1), arrowup: step(-1), k: step(-1), pageup: step(-20),
  home: step(-Infinity), end: step(Infinity), " ": nextUnlabelled, g: nextMember,
};
// These are done to the card that was being looked at, or not at all.
const labelBy = (button) => (card) => label(card, button.value, button.dataset.tier);
const remove = (card) => label(card, null);
const COMMANDS = {
  ...Object.fromEntries(verdictButtons.map((button, index) => [index + 1, labelBy(button)])),
  u: undo, backspace: remove, delete: remove, c: copyPath,
  f: (card) => showPlot("plot", card), p: (card) => card.has_own_plot && showPlot("own-plot", card),
};
const FIELDS = { "/": filters.search, n: byId("comment") };

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("input, select")) {
    if (key === "escape" || key === "enter") event.target.blur();
    return;
  }
  if (key === "escape") plotting.abort();
  if (event.ctrlKey || event.metaKey || event.altKey || (key === " " && event.target.closest("button"))) return;
  if (!(MOVES[key] ?? COMMANDS[key] ?? FIELDS[key]) && key !== "?") return;
  event.preventDefault();
  const dialog = document.querySelector("dialog[open]");
  dialog?.close();
  if (dialog === byId("help") || (dialog && "fp".includes(key))) return;
  if (key === "?") byId("help").showModal();
  else if (FIELDS[key]) FIELDS[key].select();
  else if (MOVES[key]) act(MOVES[key]);
  else if (!event.repeat) actOn(lookedAt(event), COMMANDS[key]);
});

// Pressing the pointer ends any typing in a field, which may bring up another candidate before the click is over.
let pressedOn = null;
addEventListener("pointerdown", (event) => (pressedOn = lookedAt(event)), { capture: true });

function onClick(target, action) {
  target.onclick = (event) => {
    target.blur();
    action(event);
  };
}

// The second click of a double one would fall on the next candidate. A click of none comes from the keyboard.
function onClickOnCard(target, action) {
  onClick(target, (event) => event.detail < 2 && actOn(event.detail ? pressedOn : lookedAt(event), action));
}

for (const button of verdictButtons) onClickOnCard(button, labelBy(button));
for (const [id, key] of Object.entries({ undo: "u", remove: "delete", plot: "f", "own-plot": "p", copy: "c" })) {
  onClickOnCard(byId(id), COMMANDS[key]);
}
for (const [id, places] of [["previous", -1], ["next", 1]]) onClick(byId(id), () => act(step(places)));
for (const [id, action] of Object.entries({ unsaved: saveAgain, stale: loadQueue, hidden: showHidden })) {
  onClick(byId(id).querySelector("button"), () => act(action));
}
onClick(byId("show-help"), () => byId("help").showModal());
for (const dialog of document.querySelectorAll("dialog")) dialog.onclick = () => dialog.close();
byId("window").onscroll = () => pending || rowsInView().then((rows) => pending || showQueue(...rows), () => {});

byId("comment").oninput = () => drafts.set(shown.id, byId("comment").value);
byId("comment").onchange = () => {
  const card = shown;
  if (ownOpinion(card)) act(() => saveComment(card));
};
byId("author").value = localStorage.author ?? author();
byId("author").onchange = () => {
  localStorage.author = author();
  undoable.length = 0;
  act(loadQueue);
};
filters.onchange = ({ target }) => {
  if (target.matches("select")) target.blur();
  act(loadQueue);
};
filters.onsubmit = (event) => event.preventDefault();
// The address keeps the filters across a reload.
for (const [name, value] of new URLSearchParams(location.search)) {
  if (filters.elements.namedItem(name)) filters.elements[name].value = value;
}

act(loadQueue);
setTimeout(listen, NEWS_MS);
keepDrawn(byId("fold"), () => shown && drawFold(byId("fold"), shown));
addEventListener("resize", () => showAgain().catch(() => {}));
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
