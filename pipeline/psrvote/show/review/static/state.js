// All that the review page knows is in `state`. It changes only through `update`, which draws the page from it.
//
//   state.js      the state, and what follows from it
//   server.js     asking the server
//   moving.js     the queue, and going from card to card
//   labelling.js  labels and comments, on their way to the disk
//   view.js       drawing the state
//   review.js     keys and clicks, and the start

const state = {
  author: "",

  // The queue, which the server filters and orders.
  filters: {},
  queue: [], // Ids, best first.
  ranks: new Map(), // By id, the rank of the group that an entry stands for. Empty in a queue of candidates.
  further: 0, // How many more groups pass the filters, but are not worth a look.
  hidden: 0, // How many match the search, but not the other filters.
  isUnvoted: false, // Whether the search is for a candidate with no vote.
  briefs: new Map(), // By id, what a row of the queue shows.
  run: null, // The stamp of the run that the queue is of.

  // What is on the screen.
  place: -1, // In the queue.
  card: null, // That of queue[place], or of another member of its group.
  shownAt: 0,
  hasEnded: false,
  draft: null, // While a comment is being typed: {card, text, replaces}.
  dialog: null, // {name: "help"}, or {name: "full-plot", url} with no url until the plot has come.

  // What is on its way to the screen. Each is an object, so that a late answer can tell that it is no longer wanted.
  load: null, // Of another queue.
  move: null, // To another card: {place}, if that is known yet.

  // Everybody's labels as the server has told them, and ours that it has yet to confirm.
  labels: new Map(), // By id: {verdict, opinions}. The verdict is that of all reviewers together.
  judged: new Map(), // By rank, the id of the member whose label the group has.
  reached: null, // {groups, held}: how many of the best groups have a label, and the injections that lie among those.
  since: 0, // How many of the server's changes `labels` has taken in.
  others: {}, // By id, the teammate who has it on the screen.
  unsaved: [], // Edits, in order.
  undoable: [], // {edit, entry}: the edit that reverses one of ours, and where in the queue that was made.

  // What the person is told.
  message: "",
  alarm: "",
  saveFault: "",
  refusal: "", // Of edits that can never be saved.
  isCutOff: false,
  isStale: false,
  requests: 0, // How many the person is waiting for.
};

function update(changes) {
  Object.assign(state, changes);
  draw();
}

const byId = (id) => document.getElementById(id);
const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);
const comparable = (name) => name.normalize("NFKC").toLowerCase();
const isBy = (author) => (opinion) => comparable(opinion.author) === comparable(author);

const NO_OPINION = { verdict: "", tier: "", comment: "", time: "" };

// What people have said of a candidate, our unsaved edits included.
function opinionsOn(id) {
  let opinions = state.labels.get(id)?.opinions ?? [];
  for (const edit of state.unsaved.filter((edit) => edit.id === id)) {
    const old = opinions.find(isBy(edit.author));
    const change = "comment" in edit ? { comment: edit.comment } : { verdict: edit.verdict, tier: edit.tier };
    opinions = [{ ...NO_OPINION, author: edit.author, ...old, ...change }, ...opinions.filter((other) => other !== old)];
  }
  return opinions.filter(({ verdict, comment }) => verdict || comment);
}

const opinionOf = (author, id) => opinionsOn(id).find(isBy(author)) ?? NO_OPINION;

// The reviewers' verdict. Until the server has weighed an edit of ours against the others', ours stands for it.
function ownVerdictOn(id) {
  if (!state.unsaved.some((edit) => edit.id === id && "verdict" in edit)) return state.labels.get(id)?.verdict;
  return opinionsOn(id).find(({ verdict }) => verdict)?.verdict;
}

// An entry with no label of its own has its group's, so that a brighter detection does not bring a source back.
const labelledFor = (id) => (ownVerdictOn(id) ? id : (state.judged.get(state.ranks.get(id)) ?? id));
const verdictOn = (id) => ownVerdictOn(labelledFor(id));

// Whose label Backspace would remove: one's own, or else one that nobody signed.
const removableAuthor = (id) => [state.author, ""].find((author) => opinionOf(author, id).verdict);

// The card that takes a label now. There is none while another is about to replace it.
const readyCard = () => (state.move || state.load ? null : state.card);
