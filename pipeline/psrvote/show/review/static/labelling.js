
// --- Labels and comments, on their way to the disk
//
// Each is an edit: {id, path, author} with either {verdict, tier} or {comment, replaces}. An edit shows at once, waits
// in `state.unsaved` and in the browser's storage, and is sent again and again until the server confirms it.

const LABELS_PATH = document.querySelector("main").dataset.labelsPath;
const NEWS_MS = 2000;
const EDITS_AT_ONCE = 20;

const plain = (text) => text.replace(/[\p{Cc}\p{Cs}]/gu, " ").trim();

function describe(edit) {
  const name = fileName(edit.path);
  if ("comment" in edit) return `the comment “${edit.comment}” on ${name}`;
  return `${name} as ${edit.tier === "2" ? "tier 2" : edit.verdict || "unlabelled"}`;
}

function label(card, verdict, tier) {
  finishComment();
  change(card, state.author, { verdict, tier });
  if (card === readyCard() && card.id === state.queue[state.place]) goOn();
  else if (state.dialog) update({ dialog: null });
}

function removeLabel(card) {
  const author = removableAuthor(card.id);
  if (author !== undefined) change(card, author, { verdict: "", tier: "" });
}

// The page stays on the card for as long as its comment is being typed.
function beginComment() {
  const { card } = state;
  const { comment } = opinionOf(state.author, card.id);
  update({ draft: { card, text: comment, replaces: comment }, move: null });
}

function finishComment() {
  if (!state.draft) return;
  const { card, text, replaces } = state.draft;
  update({ draft: null });
  if (text !== replaces) change(card, state.author, { comment: plain(text), replaces });
}

function change({ id, path }, author, said) {
  const { verdict, tier, comment } = opinionOf(author, id);
  const reverse = "comment" in said ? { comment, replaces: said.comment } : { verdict, tier };
  const key = send({ id, path, author, ...said });
  const step = { edit: { id, path, author, ...reverse, undoes: key }, entry: state.queue[state.place] };
  update({ undoable: [...state.undoable, step] });
}

function undo() {
  finishComment();
  if (!state.undoable.length) return;
  const { edit, entry } = state.undoable.at(-1);
  update({ undoable: state.undoable.slice(0, -1) });
  send(edit);
  goTo(state.queue.includes(entry) ? state.queue.indexOf(entry) : state.place, edit.id);
}

function send(said) {
  const madeAt = Math.max(Date.now(), (state.unsaved.at(-1)?.madeAt ?? 0) + 1);
  const edit = { ...said, key: crypto.getRandomValues(new BigUint64Array(2)).join("-"), file: LABELS_PATH, madeAt };
  keep(edit);
  update({ unsaved: [...state.unsaved, edit], message: `Saving ${describe(edit)}` });
  attempt(exchange);
  return edit.key;
}

// Send what is unsaved, and hear what teammates and editors have done. One call that waits its turn serves for all.
let nextExchange = null;

function exchange() {
  nextExchange ??= inTurn(async () => {
    await new Promise((later) => setTimeout(later)); // By then the next card is on the screen, and can be claimed.
    nextExchange = null;
    const edits = state.unsaved.slice(0, EDITS_AT_ONCE);
    const id = readyCard()?.id; // To claim a card that is being left would give up the one that has been handed out.
    try {
      takeNews(await ask("exchange", { edits, since: state.since, id }), edits);
      if (state.unsaved.length) attempt(exchange);
    } catch (error) {
      update({ isCutOff: error instanceof CutOff, saveFault: error.message });
    }
  });
  return nextExchange;
}

function takeNews({ labels, judged, reached, since, others, run, refused }, edits) {
  edits.forEach(forget);
  const lost = edits.filter((edit) => refused.includes(edit.key));
  const last = edits.findLast((edit) => !lost.includes(edit));
  for (const [rank, id] of judged) state.judged.set(rank, id);
  update({
    since, others, reached,
    labels: withLabels(state.labels, labels),
    unsaved: state.unsaved.filter((edit) => !edits.includes(edit)),
    isStale: state.run !== null && run !== state.run,
    isCutOff: false,
    saveFault: "",
    ...(last && { message: last.undoes ? `Undone: ${fileName(last.path)}` : `Saved ${describe(last)}` }),
    ...(lost.length && { refusal: `Not saved, since the run no longer has them: ${lost.map(describe).join(", ")}.` }),
  });
}

async function listen() {
  await exchange();
  if (state.run === null && !state.load && !state.isCutOff) loadQueue(); // The first try has failed.
  setTimeout(listen, NEWS_MS);
}

// --- Outlasting the page and the server
//
// The browser's storage is of one port, so edits reach a server on another port in the address's fragment.

const STORED = "unsaved ";

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined; // It may be full or forbidden. The page still holds its edits, and warns before it is closed.
  }
}

const keep = (edit) => withStorage((storage) => storage.setItem(STORED + edit.key, JSON.stringify(edit)));
const forget = (edit) => withStorage((storage) => storage.removeItem(STORED + edit.key));

function leftUnsaved() {
  const brought = JSON.parse(new URLSearchParams(location.hash.slice(1)).get("unsaved") ?? "[]");
  brought.forEach(keep);
  const entries = withStorage(Object.entries)?.filter(([name]) => name.startsWith(STORED));
  const edits = entries?.map(([, text]) => JSON.parse(text)) ?? brought;
  return edits.filter((edit) => edit.file === LABELS_PATH).sort((a, b) => a.madeAt - b.madeAt);
}

// Another tab has saved it for us.
function noteSavedElsewhere({ key, newValue }) {
  if (newValue === null) update({ unsaved: state.unsaved.filter((edit) => STORED + edit.key !== key) });
}

function goToNewAddress(text) {
  const [found] = text.match(/http:\/\/(127\.0\.0\.1|localhost):\d+\/\?token=[\w-]+/) ?? [];
  if (!found) return update({ alarm: "That is not an address that psrvote review prints." });
  const address = new URL(`${found}&${new URLSearchParams(state.filters)}`);
  address.hash = new URLSearchParams({ unsaved: JSON.stringify(state.unsaved) });
  // On this port the next page shares our storage. It would take their removal for word that they had been saved.
  if (address.origin !== location.origin) state.unsaved.forEach(forget);
  update({ unsaved: [] });
  location.assign(address);
}

// --- Whose labels they are
//
// A name that is typed holds for this tab and server. After that --as prevails, and without it the name that was typed
// last. That is kept in a cookie, since only cookies are the same for every port.

function rememberedAuthor() {
  const { given, login } = byId("author").dataset;
  const typedLast = decodeURIComponent(document.cookie.match(/(?:^|; )psrvote-author=([^;]*)/)?.[1] ?? "");
  return plain(withStorage(() => sessionStorage.getItem(TOKEN)) || given || typedLast || login);
}

function rename(typed) {
  const name = plain(typed);
  withStorage(() => sessionStorage.setItem(TOKEN, name));
  document.cookie = `psrvote-author=${encodeURIComponent(name)}; max-age=${365 * 86_400}; samesite=strict`;
  update({ author: rememberedAuthor(), undoable: [] });
}
