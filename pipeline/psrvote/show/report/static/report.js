// Draws the report's charts from the JSON that the page carries.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);

function drawVotes(holder) {
  const rows = report.votes.filter(([, candidates]) => candidates > 0);
  if (!rows.length) return drawNothing(holder, "No candidates");
  const points = rows.map(([votes, candidates]) => [votes, Math.log10(candidates)]);
  const heights = points.map(([, height]) => height);
  const [from, to] = [Math.floor(Math.min(...heights) - 0.05), Math.ceil(Math.max(...heights) + 0.05)];
  const power = (n) => `10${[...`${n}`].map((digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻").join("")}`;
  const ticks = Array.from({ length: to - from + 1 }, (_, step) => [from + step, power(from + step)]);
  const votesAxis = { from: -0.5, to: report.nets + 0.5, label: "At least this many votes" };
  new Chart(holder, votesAxis, { from, to, ticks, label: "Candidates" })
    .line(points, "accent")
    .dots(points, "accent", 3.5)
    .axes();
}

function drawPlane(holder) {
  const { periods, dms, density, width, points } = report.plane;
  if (!density) return drawNothing(holder, "No periods and DMs");
  const chart = new Chart(holder, periods, dms).image(bytes(density), width, 1, "card", "faint");
  for (const ink of ["interference", "known", "accent"]) {
    chart.dots(points.filter((point) => point[2] === ink), ink, points.length > 1000 ? 1.5 : 3);
  }
  chart.axes();
  holder.onpointermove = ({ offsetX, offsetY }) => {
    const distance = ([x, y]) => Math.hypot(chart.x(x) - offsetX, chart.y(y) - offsetY);
    const [nearest] = points.filter((point) => distance(point) < 8).sort((a, b) => distance(a) - distance(b));
    if (nearest) document.getElementById("pointed").textContent = nearest[3];
  };
}

function candidateCard(card) {
  const { evidence } = card;
  const facts = [
    `Rank ${count(card.rank)}`,
    card.period_s !== null && `${milliseconds(card.period_s, 7)} ms`,
    card.dm !== null && `DM ${fixed(card.dm, 1)}`,
    card.snr !== null && `S/N ${fixed(card.snr, 1)}`,
    `${card.votes} of ${report.nets} votes`,
  ];
  const fold = element("div", "fold");
  fold.hidden = !card.fold;
  keepDrawn(fold, () => drawFold(fold, card));
  const title = element("h3", "", facts.filter(Boolean).join(" · "));
  const labelled = card.verdict ? [element("span", `tag ${card.verdict}`, `labelled ${card.verdict}`)] : [];
  const header = element("header", "", title, element("div", "tags", ...tags(card), ...labelled));
  const terms = evidence.terms.filter(([, term]) => Math.abs(term) >= 0.05).map(([name, term]) => `${name} ${signed(term)}`);
  const odds = element("p", "faint", `Log odds ${signed(evidence.log_odds)}: ${terms.join(", ")}`);
  const why = element("div", "", element("p", "why", evidence.why), odds, ...evidence.facts.map((fact) => element("p", "", fact.join(": "))));
  const members = element("div", "members");
  keepDrawn(members, () => drawEvidence(members, evidence));
  const place = [card.position || "No position", card.mjd !== null && `MJD ${fixed(card.mjd, 4)}`, card.id];
  const measured = element("p", "", card.measured.map((fact) => fact.join(" ")).join(" · "));
  const where = element("div", "", measured, element("p", "", place.filter(Boolean).join(" · ")), element("p", "path faint", card.path));
  return element("article", "card", header, why, where, fold, members);
}

const binsOf = (quantity) =>
  report.selection.filter((bin) => bin.quantity === quantity && bin.min_votes === +document.getElementById("least").value);

function tabulateCompleteness(table, label, bins) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const cellsOf = (bin) => [
    bin.low === bin.high ? bin.low : `${bin.low}–${bin.high}`,
    count(bin.injected),
    fixed(bin.percent, 1),
    `${fixed(bin.percent_low, 1)}–${fixed(bin.percent_high, 1)}`,
  ];
  const head = element("thead", "", row("th", [label, "Injected", "Kept, %", "Interval"]));
  table.replaceChildren(head, element("tbody", "", ...bins.map((bin) => row("td", cellsOf(bin)))));
}

function drawCompleteness(holder, label, bins) {
  const middle = ({ low, high }) => Math.log10(low ? Math.sqrt(low * high) : high / 2);
  const rows = bins.map((bin) => [middle(bin), bin.percent, bin.percent_low, bin.percent_high]);
  const [from, to] = [rows[0][0] - 0.1, rows.at(-1)[0] + 0.1];
  const steps = to - from > 2.5 ? [1] : to - from > 1.2 ? [1, 3] : [1, 2, 3, 5, 7];
  const values = Array.from({ length: 10 }, (_, decade) => steps.map((step) => +`${step}e${decade - 4}`)).flat();
  const ticks = values.map((value) => [Math.log10(value), `${value}`]).filter(([x]) => x >= from && x <= to);
  const chart = new Chart(holder, { from, to, ticks, label }, { from: 0, to: 102, label: "Kept (%)" });
  for (const [x, , low, high] of rows) chart.line([[x, low], [x, high]], "faint");
  chart.line(rows, "accent").dots(rows, "accent", 3).axes();
}

for (const [id, draw] of [["votes-chart", drawVotes], ["plane", drawPlane]]) {
  const holder = document.getElementById(id);
  keepDrawn(holder, () => draw(holder));
}
for (const id of ["new", "others"]) document.querySelector(`#${id} .cards`).append(...report[id].map(candidateCard));
for (const [quantity, label] of report.selection ? report.axes : []) {
  const [holder, table] = [element("div", "chart"), element("table")];
  document.getElementById("curves").append(element("div", "", holder, table));
  const draw = () => {
    drawCompleteness(holder, label, binsOf(quantity));
    tabulateCompleteness(table, label, binsOf(quantity));
  };
  keepDrawn(holder, draw);
  document.getElementById("least").addEventListener("change", draw);
  addEventListener("pageshow", draw); // A browser may put an earlier choice back, and that is no change.
}
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));
