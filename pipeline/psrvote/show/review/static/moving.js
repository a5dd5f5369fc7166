
// --- The queue, and going from card to card

const READ_AHEAD = 5;
const BRIEFS_AHEAD = 100;
const OFFERED = 20; // Of the next candidates, how many the server may choose from.

function loadQueue(filters = state.filters) {
  const load = {};
  update({ load, move: null, dialog: null });
  return attempt(() =>
    inTurn(async () => {
      try {
        if (state.load !== load) return;
        const answer = await ask("queue", filters);
        if (state.load === load) takeQueue(filters, answer);
      } finally {
        if (state.load === load) update({ load: null });
      }
    }),
  );
}

function takeQueue(filters, { ids, ranks, hidden, further, unvoted, run, labels, judged, reached, since }) {
  if (run !== state.run) cards.clear();
  history.replaceState(null, "", `?${new URLSearchParams({ token: TOKEN, ...filters })}`); // For a reload.
  update({
    filters, run, since, hidden, further, reached,
    queue: ids,
    ranks: new Map(ranks.map((rank, place) => [ids[place], rank])),
    judged: new Map(judged),
    isUnvoted: unvoted,
    isStale: false,
    hasEnded: false,
    place: ids.indexOf(state.card?.id),
    briefs: run === state.run ? state.briefs : new Map(),
    labels: withLabels(new Map(), labels),
  });
  loadBriefs();
  if (!state.draft) moveTo(async () => ({ place: Math.max(0, await handOut(0, isUnlabelled)) }));
}

// Fetch what the rows in view lack, and some more.
const briefsAskedFor = new Set();

function loadBriefs() {
  const { queue, briefs } = state;
  const isLacking = (id) => !briefs.has(id) && !briefsAskedFor.has(id);
  const [first, end] = rowsInView();
  if (!queue.slice(first, end + READ_AHEAD).some(isLacking)) return;
  const ids = queue.slice(Math.max(0, first - BRIEFS_AHEAD), end + BRIEFS_AHEAD).filter(isLacking);
  ids.forEach((id) => briefsAskedFor.add(id));
  attempt(async () => {
    const answer = await ask("briefs", { ids }).finally(() => ids.forEach((id) => briefsAskedFor.delete(id)));
    for (const brief of answer) briefs.set(brief.id, brief);
  });
}

// Show the card that `find` names as {place, id, hasEnded}. The latest move wins, and beginning a comment stops it.
function moveTo(find, place) {
  finishComment();
  const move = { place };
  update({ move, dialog: null });
  return attempt(async () => {
    try {
      const { place, id = state.queue[place], hasEnded = false } = await find();
      const card = id === undefined ? null : await cardOf(id);
      if (state.move !== move) return;
      const shownAt = card?.id === state.card?.id ? state.shownAt : performance.now();
      update({ place, card, shownAt, hasEnded, alarm: "" });
      loadBriefs();
      state.queue.slice(place + 1, place + 1 + READ_AHEAD).forEach(cardOf);
    } finally {
      if (state.move === move) update({ move: null });
    }
  });
}

const goTo = (place, id) => moveTo(() => ({ place, id }), place);

// Steps count from where the page is going, so that none of several quick ones is lost.
function step(places) {
  const from = state.move?.place ?? state.place;
  const place = Math.max(0, Math.min(from + places, state.queue.length - 1));
  moveTo(() => ({ place, hasEnded: places === 1 && place === from }), place);
}

// A member that has a row of its own in the queue is shown there.
function goToMember(id) {
  goTo(state.queue.includes(id) ? state.queue.indexOf(id) : state.place, id);
}

function nextMember() {
  const ids = state.card?.members.map((member) => member.id) ?? [];
  if (ids.length) goToMember(ids[(ids.indexOf(state.card.id) + 1) % ids.length]);
}

const isUnlabelled = (id) => !verdictOn(id);
const isQueueOfLabels = () => !["any", "none"].includes(state.filters.verdict);
const placeOrEnd = (place) => (place < 0 ? { place: state.place, hasEnded: true } : { place });

function placesFrom(from, isWanted) {
  const places = [];
  for (let place = from; place < state.queue.length && places.length < OFFERED; place++) {
    if (isWanted(state.queue[place])) places.push(place);
  }
  return places;
}

// The first place from `from` on that is wanted and that no teammate has; -1 if there is none.
async function handOut(from, isWanted) {
  const { queue } = state;
  const ids = placesFrom(from, isWanted).map((place) => queue[place]);
  if (!ids.length) return -1;
  const { id, others } = await ask("hand-out", { ids, only_fresh: !isQueueOfLabels() });
  update({ others });
  return queue.indexOf(id, from);
}

function nextUnlabelled() {
  moveTo(async () => {
    const ahead = await handOut(state.place + 1, isUnlabelled);
    return placeOrEnd(ahead < 0 ? await handOut(0, isUnlabelled) : ahead);
  });
}

// After a label. Teammates' work is passed by, unless it is their labels that the queue is of.
function goOn() {
  const isOpen = (id) => isQueueOfLabels() || isUnlabelled(id) || opinionOf(state.author, id).verdict;
  const from = state.place + 1;
  if (Object.keys(state.others).length && !state.isCutOff) {
    moveTo(async () => placeOrEnd(await handOut(from, isOpen)));
  } else {
    // Someone who works alone need not wait for the server.
    const next = placeOrEnd(placesFrom(from, isOpen)[0] ?? -1);
    moveTo(() => next, next.place);
  }
}

// Any move takes the dialog away, so a plot that comes late is not shown.
function showPlot(route, card) {
  const dialog = { name: "full-plot" };
  update({ dialog, message: `Fetching the plot of ${fileName(card.path)}` });
  attempt(async () => {
    try {
      const plot = await ask(route, { id: card.id }, PLOT_PATIENCE_MS);
      if (state.dialog === dialog) update({ dialog: { ...dialog, url: URL.createObjectURL(plot) }, message: "" });
    } catch (error) {
      if (state.dialog !== dialog) return;
      update({ dialog: null, message: "" });
      throw error;
    }
  });
}
