
// --- Asking the server

const TOKEN = new URLSearchParams(location.search).get("token");
const PATIENCE_MS = 8000;
const PLOT_PATIENCE_MS = 120_000;
const CARDS_KEPT = 200;

// The server has stopped, hangs, or has been started again with another token.
class CutOff extends Error {}

// A file's name need not be valid UTF-8.
const wellFormed = (_, value) => (typeof value === "string" ? value.replace(/\p{Cs}/gu, "\ufffd") : value);

async function ask(route, body, patienceMs = PATIENCE_MS) {
  const request = {
    method: "POST",
    headers: { "X-Token": TOKEN },
    body: JSON.stringify({ author: state.author, ...body }, wellFormed),
    signal: AbortSignal.timeout(patienceMs),
  };
  let response, answer;
  try {
    response = await fetch(`api/${route}`, request);
    answer = await (response.headers.get("Content-Type") === "image/png" ? response.blob() : response.text());
  } catch {
    throw new CutOff();
  }
  if (response.status === 403) throw new CutOff();
  if (!response.ok) throw new Error(answer);
  return answer instanceof Blob ? answer : JSON.parse(answer);
}

// Do something that the person is waiting for, and tell them if it fails.
async function attempt(action) {
  update({ requests: state.requests + 1 });
  try {
    await action();
  } catch (error) {
    update(error instanceof CutOff ? { isCutOff: true } : { alarm: error.message });
  } finally {
    update({ requests: state.requests - 1 });
  }
}

// Requests whose answers bring labels go one at a time, so that an older answer never overwrites a newer.
let lastTurn = Promise.resolve();

function inTurn(action) {
  const turn = lastTurn.then(action);
  lastTurn = turn.catch(() => {});
  return turn;
}

function withLabels(labels, told) {
  const asOpinion = ([verdict, author, tier, comment, time]) => ({ verdict, author, tier, comment, time });
  for (const [id, verdict, opinions] of told) labels.set(id, { verdict, opinions: opinions.map(asOpinion) });
  return labels;
}

// Promises, by id. A card has no labels in it, so it holds until the run changes.
const cards = new Map();

function cardOf(id) {
  if (!cards.has(id)) {
    if (cards.size >= CARDS_KEPT) cards.delete(cards.keys().next().value);
    cards.set(id, ask("card", { id }));
    cards.get(id).catch(() => cards.delete(id));
  }
  return cards.get(id);
}
