
// --- Keys and clicks, and the start

const GLANCE_MS = 250; // Nobody has judged a candidate sooner than this.
const form = byId("filters");
const verdictButtons = [...byId("verdicts").children];

const applyFilters = () => form.best.reportValidity() && loadQueue(Object.fromEntries(new FormData(form)));

function showHidden() {
  const search = form.search.value;
  form.reset();
  [form.search.value, form.best.value] = [search, ""];
  showFurther();
}

function showFurther() {
  form.min_votes.value = 0;
  applyFilters();
}

function copyPath({ path }) {
  attempt(async () => {
    await navigator.clipboard.writeText(path);
    update({ message: `Copied ${path}` });
  });
}

// These count however quickly they come.
const MOVES = {
  arrowright: () => step(1), arrowdown: () => step(1), j: () => step(1), pagedown: () => step(20),
  arrowleft: () => step(-1), arrowup: () => step(-1), k: () => step(-1), pageup: () => step(-20),
  home: () => step(-Infinity), end: () => step(Infinity), " ": nextUnlabelled, g: nextMember,
};
const TOOLS = {
  u: undo,
  n: () => byId("comment").focus(),
  "/": () => form.search.select(),
  "?": () => update({ dialog: { name: "help" } }),
  escape: () => update({ dialog: null, alarm: "", refusal: "" }),
};

// These are done to the card that the person was looking at, or not at all.
const labelBy = (button) => (card) => label(card, button.value, button.dataset.tier);
const ON_CARD = {
  ...Object.fromEntries(verdictButtons.map((button, index) => [index + 1, labelBy(button)])),
  backspace: removeLabel,
  delete: removeLabel,
  c: copyPath,
  f: (card) => card === state.card && showPlot("plot", card),
  p: (card) => card === state.card && card.has_own_plot && showPlot("own-plot", card),
};

const lookedAt = (event, forMs = 0) => (event.timeStamp >= state.shownAt + forMs ? readyCard() : null);

function actOn(card, action) {
  if (card) action(card);
  else update({ message: "That was not taken: it came before you could have seen the candidate" });
}

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase(); // Autofill sends events that have none.
  if (event.target.matches("input, select")) {
    if ((key === "escape" || key === "enter") && !event.isComposing) event.target.blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || (key === " " && event.target.closest("button"))) return;
  if (!(MOVES[key] ?? TOOLS[key] ?? ON_CARD[key])) return;
  event.preventDefault();
  if (event.repeat && !MOVES[key]) return;
  const { dialog } = state;
  if (dialog) update({ dialog: null });
  // The list of keys hides the card, so the key that closes it does nothing else. F and P close their plots.
  if (dialog?.name === "help" || (dialog?.url && "fp".includes(key))) return;
  if (ON_CARD[key]) actOn(lookedAt(event), ON_CARD[key]);
  else (MOVES[key] ?? TOOLS[key])();
});

function onClick(button, action) {
  button.onclick = (event) => {
    button.blur();
    action(event);
  };
}

// The card is noted at the press, since that ends any typing in a filter, which may bring up another before the release.
// The second press of a double click would fall on the next candidate, so a repeated one counts only after a glance.
function onClickOnCard(button, action) {
  let pressedOn = null;
  button.onmousedown = (event) => (pressedOn = lookedAt(event, event.detail > 1 ? GLANCE_MS : 0));
  onClick(button, (event) => actOn(event.detail ? pressedOn : lookedAt(event), action)); // A key's click has no detail.
}

for (const button of verdictButtons) onClickOnCard(button, labelBy(button));
for (const [id, key] of Object.entries({ remove: "delete", plot: "f", "own-plot": "p", copy: "c" })) {
  onClickOnCard(byId(id), ON_CARD[key]);
}
onClick(byId("previous"), MOVES.k);
onClick(byId("next"), MOVES.j);
onClick(byId("undo"), undo);
onClick(byId("show-help"), TOOLS["?"]);
onClick(byId("stale").querySelector("button"), applyFilters);
onClick(byId("hidden").querySelector("button"), showHidden);
onClick(byId("further").querySelector("button"), showFurther);
for (const dialog of document.querySelectorAll("dialog")) dialog.onclick = dialog.oncancel = () => update({ dialog: null });

byId("comment").onfocus = () => state.draft || beginComment();
byId("comment").oninput = ({ target }) => update({ draft: { ...state.draft, text: target.value } });
byId("comment").onblur = () => document.hasFocus() && finishComment(); // One may look something up in another window.
byId("author").onchange = ({ target }) => {
  rename(target.value);
  drawAuthor();
};
byId("address").onchange = ({ target }) => goToNewAddress(target.value);
form.onchange = ({ target }) => {
  if (target.matches("select")) target.blur();
  applyFilters();
};
form.onsubmit = (event) => event.preventDefault();

function drawRowsInView() {
  draw();
  loadBriefs();
}
byId("window").onscroll = drawRowsInView;
new ResizeObserver(drawRowsInView).observe(byId("window"));
keepDrawn(byId("fold"), () => state.card && drawFold(byId("fold"), state.card));
keepDrawn(byId("evidence"), () => state.card && drawEvidence(byId("evidence"), state.card.evidence));

addEventListener("storage", noteSavedElsewhere);
addEventListener("beforeunload", (event) => {
  if (state.unsaved.length) event.preventDefault();
  finishComment();
});
addEventListener("pagehide", finishComment);

for (const [name, value] of new URLSearchParams(location.search)) {
  if (form.elements.namedItem(name)) form.elements[name].value = value;
}
update({ author: rememberedAuthor(), unsaved: leftUnsaved(), filters: Object.fromEntries(new FormData(form)) });
history.replaceState(null, "", location.search);
if (state.unsaved.length) attempt(exchange);
loadQueue();
listen();
