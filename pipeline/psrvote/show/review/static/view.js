
// --- Drawing the state

const ROW_HEIGHT = 25;
const UNSAVED_NAMED = 4;

function draw() {
  const { card, queue, place, unsaved, since, author } = state;
  const labels = [state.labels, since, unsaved, author];
  const team = JSON.stringify(state.others);
  drawNotices();
  ifChanged(drawProgress, queue, place, state.hasEnded, ...labels);
  drawReached();
  ifChanged(scrollToPlace, queue, place, card);
  ifChanged(drawRows, queue, place, state.briefs.size, team, ...rowsInView(), ...labels);
  byId("empty").hidden = Boolean(card) || state.run === null || queue.length > 0;
  byId("candidate").hidden = byId("details").hidden = !card;
  if (card) {
    ifChanged(drawCard, card);
    ifChanged(drawOpinions, card, team, ...labels);
    ifChanged(scrollToMember, card);
    drawComment();
  }
  ifChanged(drawDialog, state.dialog);
  ifChanged(drawAuthor, author);
  byId("undo").disabled = !state.undoable.length;
  document.querySelector("main").ariaBusy = state.requests > 0;
}

// Draw a part only if something that it shows is not what it was. The rest keeps its scrolling and its selected text.
const drawnFrom = new Map();

function ifChanged(drawPart, ...shown) {
  if (drawnFrom.get(drawPart)?.every((value, index) => value === shown[index])) return;
  drawnFrom.set(drawPart, shown);
  drawPart();
}

function write(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function notice(id, text) {
  byId(id).hidden = !text;
  write(id, text);
}

function drawNotices() {
  const { unsaved, saveFault, isCutOff } = state;
  const more = unsaved.length > UNSAVED_NAMED ? ` and ${count(unsaved.length - UNSAVED_NAMED)} more` : "";
  const named = unsaved.slice(0, UNSAVED_NAMED).map(describe).join(", ");
  notice("unsaved", named && `Not saved yet: ${named}${more}. This browser keeps them, and goes on trying. ${saveFault}`);
  byId("unsaved").classList.toggle("grave", Boolean(saveFault) || isCutOff);
  notice("alarm", state.alarm);
  notice("refusal", state.refusal);
  write("saved", state.message || `Labels go to ${LABELS_PATH}`);
  byId("cut-off").hidden = !isCutOff;
  byId("stale").hidden = !state.isStale;
  byId("waiting").hidden = !(state.move || state.load);
}

function drawAuthor() {
  byId("author").value = state.author;
}

function drawDialog() {
  const { name, url } = state.dialog ?? {};
  const image = byId("full-plot").querySelector("img");
  URL.revokeObjectURL(image.src);
  if (url) image.src = url;
  for (const dialog of document.querySelectorAll("dialog")) {
    if (dialog.id === name && (url || name === "help")) dialog.showModal();
    else dialog.close();
  }
}

// --- The queue. Only the rows in view exist.

function rowsInView() {
  const { scrollTop, clientHeight } = byId("window");
  const first = Math.round(scrollTop / ROW_HEIGHT);
  return [first, first + Math.floor(clientHeight / ROW_HEIGHT) - 1];
}

function drawProgress() {
  const { queue, place, hidden } = state;
  const left = queue.filter(isUnlabelled).length;
  const labelled = queue.length - left;
  write("place", `${count(Math.min(place + 1, queue.length))} of ${count(queue.length)}`);
  write("labelled", labelled && !left ? "all labelled" : `${count(labelled)} labelled`);
  byId("progress").value = labelled / (queue.length || 1);
  const rest = left ? `${count(left)} ${left === 1 ? "has" : "have"} no label yet; Space finds them.` : "All have a label.";
  notice("end", state.hasEnded ? `The queue has ended. ${rest}` : "");
  byId("hidden").hidden = !hidden;
  byId("hidden").firstChild.textContent = `The filters hide ${count(hidden)} that match${hidden === 1 ? "es" : ""}.`;
  byId("further").hidden = !state.further || hidden > 0;
  byId("further").firstChild.textContent = `More groups, with poor odds: ${count(state.further)}`;
  write("empty", state.isUnvoted ? "That candidate got no vote, and ranks too low." : "No candidate passes these filters.");
}

function drawReached() {
  const { groups, held } = state.reached ?? {};
  const best = groups === 1 ? "The best group has a label" : `The best ${count(groups ?? 0)} groups have a label`;
  const bins = held?.map(([snr, share]) => `\n${share} at S/N ${snr}`).join("");
  const shares = bins ? `. Injected pulsars that rank as high:${bins}` : ". psrvote inject would tell how many pulsars rank as high.";
  notice("reached", groups ? `${best}, known pulsars aside${shares}` : "");
}

function scrollToPlace() {
  byId("whole-queue").style.height = `${(state.queue.length + 2) * ROW_HEIGHT}px`;
  const [first, end] = rowsInView();
  if (state.place >= first && state.place < end) return;
  byId("window").scrollTop = (state.place - Math.floor((end - first) / 3)) * ROW_HEIGHT;
}

function drawRows() {
  const [first, end] = rowsInView();
  const rows = state.queue.slice(first, end).map((id, step) => {
    const brief = state.briefs.get(id);
    if (!brief) return element("tr");
    const cells = [brief.rank, milliseconds(brief.period_s, 5), fixed(brief.dm, 1), fixed(brief.snr, brief.snr < 100 ? 1 : 0), brief.votes];
    return row(brief, cells, first + step === state.place, () => goTo(first + step));
  });
  byId("queue").replaceChildren(...rows);
}

function row(brief, cells, isCurrent, choose) {
  const made = element("tr", "", ...cells.map((cell) => element("td", "", cell)), labelCell(brief));
  made.title = brief.path;
  made.ariaCurrent = isCurrent;
  // A row may be drawn anew between the press and the release, which would then be no click.
  made.onmousedown = (event) => event.button === 0 && choose();
  return made;
}

function labelCell(brief) {
  const verdict = verdictOn(brief.id);
  const isTier2 = verdict === "pulsar" && opinionsOn(labelledFor(brief.id)).some(({ tier }) => tier === "2");
  if (verdict) return element("td", `text verdict ${verdict}`, isTier2 ? "tier 2" : verdict);
  const teammate = state.others[brief.id] && `with ${state.others[brief.id]}`;
  const pulsar = brief.known_pulsar && `${brief.known_pulsar}${brief.weak_match ? "?" : ""}`;
  return element("td", "text hint faint", teammate ?? pulsar ?? (brief.status === "new" && brief.group_days > 1 ? `${brief.group_days} days` : brief.status));
}

// --- The card

function drawCard() {
  const { card } = state;
  write("file", fileName(card.path));
  write("folder", card.path.slice(0, card.path.lastIndexOf("/") + 1));
  byId("file").title = byId("folder").title = card.path;
  byId("own-plot").disabled = !card.has_own_plot;
  write("why", `Rank ${count(card.rank)}: ${card.evidence.why}`);
  drawEvidence(byId("evidence"), card.evidence);
  drawFold(byId("fold"), card);
  const facts = [...card.evidence.facts, ...card.facts];
  byId("facts").replaceChildren(...facts.flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)]));
  drawTerms(card.evidence);
  drawNets(card);
  drawScores(card);
}

function bar(share) {
  const made = element("i");
  made.style.setProperty("--share", `${100 * share}%`);
  return made;
}

// Bars from the middle: to the right for a pulsar, and to the left against.
function drawTerms({ log_odds, terms }) {
  const reach = Math.max(5, ...terms.map(([, term]) => Math.abs(term)));
  const line = ([name, term]) => {
    const made = element("i", term > 0 ? "pulsar" : "interference");
    made.style.setProperty("--from", `${50 + (50 * Math.min(term, 0)) / reach}%`);
    made.style.setProperty("--to", `${50 + (50 * Math.max(term, 0)) / reach}%`);
    return [element("span", "faint", name), element("span", "value", signed(term)), made];
  };
  byId("odds").replaceChildren(`Log odds ${signed(log_odds)}`, element("span", "faint", " of a pulsar"));
  byId("terms").replaceChildren(...terms.flatMap(line));
}

function drawNets({ votes, outputs, probability }) {
  const mean = element("span", "faint", ` mean ${fixed(probability, 3)}`);
  const net = (output) => element("div", output > 0.5 ? "yes" : "no", bar(output), output.toFixed(2).replace(/^0|\.00$/, ""));
  byId("votes").replaceChildren(`${votes} of ${outputs.length} nets say pulsar`, mean);
  byId("nets").replaceChildren(...outputs.map(net));
}

function drawScores({ scores }) {
  const score = ([name, text, rank]) => [
    Object.assign(element("span", "faint", name), { title: name }),
    element("span", "value", text),
    bar(rank),
  ];
  byId("scores").replaceChildren(...scores.flatMap(score));
}

// All of the card that people's work changes.
function drawOpinions() {
  const { card } = state;
  const own = opinionOf(state.author, card.id);
  for (const button of byId("verdicts").children) {
    button.ariaPressed = button.value === own.verdict && (button.dataset.tier === "2") === (own.tier === "2");
  }
  byId("remove").disabled = removableAuthor(card.id) === undefined;

  const line = ({ verdict, tier, author, time, comment }) => {
    const said = element("b", verdict, tier === "2" ? "pulsar, tier 2" : verdict || "no label");
    const when = element("span", "faint", ` ${author || "unsigned"} ${time.slice(0, 10)}`);
    return element("p", "path", said, when, comment ? `: ${comment}` : "");
  };
  const opinions = opinionsOn(card.id);
  const judged = state.judged.get(card.rank) ?? card.id;
  const inherited = judged === card.id ? [] : opinionsOn(judged).map(line);
  const link = Object.assign(element("button", "", "Show it"), { type: "button", onclick: () => goToMember(judged) });
  if (inherited.length) inherited.unshift(element("p", "faint", "The group's label was given to another member. ", link));
  byId("opinions").hidden = !opinions.length && !inherited.length;
  byId("opinions").replaceChildren(...opinions.map(line), ...inherited);

  byId("tags").replaceChildren(...tags(card));
  if (state.others[card.id]) byId("tags").append(element("span", "tag unsure", `${state.others[card.id]} is looking at it`));
  drawMembers(card);
}

function drawMembers({ id, group, group_size, members }) {
  byId("group").hidden = members.length < 2;
  const some = members.length < group_size ? `the best ${members.length} of ` : "";
  byId("group-title").replaceChildren(`Group ${group}`, element("span", "faint", ` ${some}${count(group_size ?? 0)} members`));
  const rows = members.map((member) => {
    const cells = [member.group_harmonic, fixed(member.dm, 1), fixed(member.snr, 1), member.votes];
    return row(member, cells, member.id === id, () => goToMember(member.id));
  });
  byId("members").replaceChildren(...rows);
}

// The whole side scrolls only for someone who is going through a group.
function scrollToMember() {
  const current = byId("members").querySelector("[aria-current=true]");
  if (current?.previousSibling) current.scrollIntoView({ block: "nearest" });
  else byId("members").closest("div").scrollTop = 0;
}

function drawComment() {
  if (state.draft) return;
  byId("comment").blur();
  byId("comment").value = opinionOf(state.author, state.card.id).comment;
}
