// Charts and the parts of a candidate's card, for both pages. Text only ever goes in as text.
"use strict";

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const count = (number) => number.toLocaleString("en");
const fixed = (value, digits) => (value === null ? "" : value.toFixed(digits));
const milliseconds = (seconds, digits) =>
  seconds === null ? "" : (1000 * seconds).toPrecision(digits).replace(/.*e\+.*/, Number);
const signed = (value) => `${value <= -0.05 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;
const bytes = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

// An axis is {from, to, label}, with optional ticks: [[value, text], ...].
function roundTicks({ from, to }, most) {
  const rough = Math.abs(to - from) / most;
  if (!(rough > 0)) return [];
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
  const first = Math.ceil(Math.min(from, to) / step);
  const values = Array.from({ length: most + 1 }, (_, index) => (first + index) * step);
  return values.filter((value) => value <= Math.max(from, to)).map((value) => [value, `${+value.toPrecision(10)}`]);
}

// A pair of axes that fills the canvas of a .chart element.
class Chart {
  constructor(holder, xAxis, yAxis) {
    this.pen = blankCanvas(holder);
    this.box = { left: 52, top: 6, right: holder.clientWidth - 10, bottom: holder.clientHeight - 36 };
    this.xAxis = xAxis;
    this.yAxis = yAxis;
  }

  x(value) {
    const { from, to } = this.xAxis;
    return this.box.left + ((value - from) / (to - from)) * (this.box.right - this.box.left);
  }

  y(value) {
    const { from, to } = this.yAxis;
    return this.box.bottom - ((value - from) / (to - from)) * (this.box.bottom - this.box.top);
  }

  line(points, ink = "ink", dashes = []) {
    const { pen } = this;
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(this.x(x), this.y(y));
    Object.assign(pen, { strokeStyle: colour(ink), lineWidth: 1.3, lineJoin: "round" });
    pen.setLineDash(dashes);
    pen.stroke();
    pen.setLineDash([]);
    return this;
  }

  upright(x, ink) {
    const { from, to } = this.xAxis;
    return x >= from && x <= to ? this.line([[x, this.yAxis.from], [x, this.yAxis.to]], ink, [3, 3]) : this;
  }

  dots(points, ink, radius) {
    const { pen } = this;
    pen.fillStyle = colour(ink);
    for (const [x, y] of points) {
      pen.beginPath();
      pen.arc(this.x(x), this.y(y), radius, 0, 2 * Math.PI);
      pen.fill();
    }
    return this;
  }

  // Rows of `width` levels from 0 to 255, the lowest row first, drawn `repeats` times side by side.
  image(levels, width, repeats, lowInk = "panel-low", highInk = "panel-high") {
    const height = levels.length / width;
    const channels = (name) => [1, 3, 5].map((at) => parseInt(colour(name).slice(at, at + 2), 16));
    const [low, high] = [channels(lowInk), channels(highInk)];
    const pixels = new ImageData(width * repeats, height);
    for (let at = 0; at < pixels.data.length / 4; at++) {
      const row = height - 1 - Math.floor(at / pixels.width);
      const level = levels[row * width + (at % width)] / 255;
      for (let c = 0; c < 3; c++) pixels.data[4 * at + c] = low[c] + level * (high[c] - low[c]);
      pixels.data[4 * at + 3] = 255;
    }
    const cells = new OffscreenCanvas(pixels.width, height);
    cells.getContext("2d").putImageData(pixels, 0, 0);
    const { left, top, right, bottom } = this.box;
    this.pen.imageSmoothingEnabled = false;
    this.pen.drawImage(cells, left, top, right - left, bottom - top);
    return this;
  }

  axes() {
    const { pen, xAxis, yAxis } = this;
    const { left, top, right, bottom } = this.box;
    Object.assign(pen, { strokeStyle: colour("rule"), fillStyle: colour("faint"), lineWidth: 1 });
    pen.strokeRect(left - 0.5, top - 0.5, right - left + 1, bottom - top + 1);
    Object.assign(pen, { textAlign: "center", textBaseline: "top" });
    let free = -Infinity; // A number that would touch the last one, or be cut off, is left out.
    const xTicks = xAxis.ticks ?? roundTicks(xAxis, Math.max(3, Math.floor((right - left) / 55)));
    for (const [value, text] of xAxis.from > xAxis.to ? xTicks.toReversed() : xTicks) {
      const [x, half] = [this.x(value), pen.measureText(text).width / 2];
      pen.fillRect(Math.round(x) - 0.5, bottom, 1, 4);
      if (x - half < free || x + half > pen.canvas.clientWidth) continue;
      pen.fillText(text, x, bottom + 7);
      free = x + half + 4;
    }
    pen.fillText(xAxis.label, (left + right) / 2, bottom + 21);
    Object.assign(pen, { textAlign: "right", textBaseline: "middle" });
    for (const [value, text] of yAxis.ticks ?? roundTicks(yAxis, Math.max(3, Math.floor((bottom - top) / 40)))) {
      pen.fillRect(left - 4, Math.round(this.y(value)) - 0.5, 4, 1);
      pen.fillText(text, left - 7, this.y(value));
    }
    pen.save();
    pen.translate(8, (top + bottom) / 2);
    pen.rotate(-Math.PI / 2);
    pen.textAlign = "center";
    pen.fillText(yAxis.label, 0, 0);
    pen.restore();
    return this;
  }
}

function blankCanvas(holder) {
  const canvas = holder.querySelector("canvas") ?? holder.appendChild(element("canvas"));
  canvas.width = holder.clientWidth * devicePixelRatio;
  canvas.height = holder.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11.5px system-ui, sans-serif";
  return pen;
}

function drawNothing(holder, reason) {
  const pen = Object.assign(blankCanvas(holder), { fillStyle: colour("faint"), textAlign: "center" });
  pen.fillText(reason, holder.clientWidth / 2, holder.clientHeight / 2);
}

const PHASE = { from: 0, to: 2, label: "Phase" };

function drawProfile(holder, profile, label) {
  const steps = [...profile, ...profile].flatMap((y, bin) => [[bin / profile.length, y], [(bin + 1) / profile.length, y]]);
  new Chart(holder, PHASE, { from: -0.06, to: 1.06, label, ticks: [] }).line(steps).axes();
}

// The profile, the DM curve and both panels, into a .fold element.
function drawFold(holder, card) {
  const names = ["profile", "dm", "subints", "subbands"];
  if (!holder.firstChild) holder.append(...names.map((name) => element("div", `chart ${name}`)));
  const [profile, dm, subints, subbands] = holder.children;
  const { fold } = card;
  if (!fold) {
    for (const chart of holder.children) drawNothing(chart, chart === subints ? "No plots of this candidate" : "");
    return;
  }
  const bins = fold.profile.length;
  drawProfile(profile, fold.profile, "Profile");

  if (fold.dm_curve) {
    const { trials, snr } = fold.dm_curve;
    const dmAxis = { from: trials[0], to: trials.at(-1), label: "DM (pc cm⁻³)" };
    new Chart(dm, dmAxis, { from: 0, to: 1.08 * Math.max(...snr), label: "S/N" })
      .upright(0, "interference")
      .upright(card.dm, "accent")
      .line(trials.map((trial, index) => [trial, snr[index]]))
      .axes();
  } else {
    drawNothing(dm, "No DM curve without sub-bands");
  }

  const unknown = (label) => ({ from: 0, to: 1, label, ticks: [] });
  const time = card.duration_s ? { from: 0, to: card.duration_s, label: "Time (s)" } : unknown("Time");
  const band = card.high_mhz > card.low_mhz && { from: card.low_mhz, to: card.high_mhz, label: "Frequency (MHz)" };
  new Chart(subints, PHASE, time).image(bytes(fold.subints), bins, 2).axes();
  new Chart(subbands, PHASE, band || unknown("Frequency")).image(bytes(fold.subbands), bins, 2).axes();
}

// A group's detections across days, its beams on the sky and its combined profile, into a .members element.
function drawEvidence(holder, { days, sky, combined }) {
  holder.hidden = !(days || sky || combined);
  if (holder.hidden) return;
  if (!holder.firstChild) holder.append(...["days", "sky", "combined"].map((name) => element("div", `chart ${name}`)), element("p", "faint"));
  const [inTime, onSky, addedUp, caption] = holder.children;
  if (days) drawDays(inTime, days);
  else drawNothing(inTime, "No dates");
  if (sky) drawSky(onSky, sky);
  else drawNothing(onSky, "One beam");
  if (combined) drawProfile(addedUp, combined.profile, `Sum of ${combined.folds} folds`);
  else drawNothing(addedUp, "No folds to add up");
  caption.textContent = [
    days?.some(([, , isOwn]) => !isOwn) && "Grey dots are harmonics.",
    sky && `Beams are sized by S/N${sky.ellipse ? "; orange is the fitted position, to 1σ" : ""}.`,
    combined && "The folds are aligned by cross-correlation, which makes a peak of noise too.",
  ].filter(Boolean).join(" ");
}

function drawDays(holder, detections) {
  const mjds = detections.map(([mjd]) => mjd);
  const first = Math.floor(Math.min(...mjds));
  const span = Math.max(Math.max(...mjds) - first, 1);
  const points = detections.map(([mjd, snr, isOwn]) => [mjd - first, snr, isOwn]);
  const snrAxis = { from: 0, to: 1.12 * Math.max(...points.map(([, snr]) => snr)), label: "S/N" };
  new Chart(holder, { from: -0.06 * span, to: 1.06 * span, label: `MJD − ${first}` }, snrAxis)
    .dots(points.filter(([, , isOwn]) => !isOwn), "faint", 2)
    .dots(points.filter(([, , isOwn]) => isOwn), "accent", 3)
    .axes();
}

// East is to the left, and both axes have one scale.
function drawSky(holder, { beams, ellipse }) {
  const reach = 1.35 * Math.max(...[...beams, ...(ellipse ?? [])].flatMap(([east, north]) => [Math.abs(east), Math.abs(north)]), 1e-3);
  const chart = new Chart(holder, {}, {});
  const [width, height] = [chart.box.right - chart.box.left, chart.box.bottom - chart.box.top];
  const [across, up] = [width, height].map((side) => (reach * side) / Math.min(width, height));
  chart.xAxis = { from: across, to: -across, label: "East (′)" };
  chart.yAxis = { from: -up, to: up, label: "North (′)" };
  const brightest = Math.max(...beams.map(([, , snr]) => snr));
  for (const beam of beams) chart.dots([beam], "accent", Math.max(1, (beams.length > 20 ? 3.5 : 6) * Math.sqrt(Math.max(beam[2], 0) / brightest)));
  if (ellipse) chart.line(ellipse, "interference").dots([[0, 0]], "interference", 1.5);
  chart.axes();
}

function tags(card) {
  const made = [];
  const tag = (kind, text) => made.push(element("span", `tag ${kind}`, text));
  if (card.status) tag(card.status === "probably known" ? "known weak" : card.status, card.status);
  if (card.evidence.is_latest) tag("news", card.evidence.is_first_seen ? "first seen" : "has grown");
  if (card.known_pulsar !== null) {
    const harmonic = card.harmonic === "1" ? "" : `, P × ${card.harmonic}`;
    const chance = card.chance < 0.001 ? card.chance.toExponential(0) : card.chance;
    tag(card.weak_match ? "known weak" : "known", `${card.known_pulsar}${harmonic} (chance ${chance})`);
  }
  if (card.position_fault) tag("known weak", `header's position is wrong: ${card.position_fault}`);
  if (card.group_size > 1) tag("noise", `group of ${count(card.group_size)}`);
  return made;
}

// Canvases keep neither their size nor their colours in step with the page.
function keepDrawn(holder, draw) {
  new ResizeObserver(draw).observe(holder);
  for (const query of ["(prefers-color-scheme: dark)", "print"]) matchMedia(query).addEventListener("change", draw);
}
