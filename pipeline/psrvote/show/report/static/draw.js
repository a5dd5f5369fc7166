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
    for (const [value, text] of xAxis.ticks ?? roundTicks(xAxis, Math.max(3, Math.floor((right - left) / 55)))) {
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
  const phase = { from: 0, to: 2, label: "Phase" };
  const bins = fold.profile.length;
  const steps = [...fold.profile, ...fold.profile].flatMap((y, bin) => [[bin / bins, y], [(bin + 1) / bins, y]]);
  new Chart(profile, phase, { from: -0.06, to: 1.06, label: "Profile", ticks: [] }).line(steps).axes();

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
  new Chart(subints, phase, time).image(bytes(fold.subints), bins, 2).axes();
  new Chart(subbands, phase, band || unknown("Frequency")).image(bytes(fold.subbands), bins, 2).axes();
}

const isSeenAgain = (card) => card.group_days > 1 && ["new", "unchecked"].includes(card.status);

function tags(card) {
  const made = [];
  const tag = (kind, text) => made.push(element("span", `tag ${kind}`, text));
  if (card.status) tag(card.status === "probably known" ? "known weak" : card.status, card.status);
  if (card.group_days > 1) tag(isSeenAgain(card) ? "again" : "noise", `seen on ${card.group_days} days`);
  if (card.known_pulsar !== null) {
    const harmonic = card.harmonic === "1" ? "" : `, P × ${card.harmonic}`;
    const chance = card.chance < 0.001 ? card.chance.toExponential(0) : card.chance;
    tag(card.weak_match ? "known weak" : "known", `${card.known_pulsar}${harmonic} (chance ${chance})`);
  }
  if (card.position_fault) tag("known weak", `header's position is wrong: ${card.position_fault}`);
  if (card.many_beams) tag("interference", "seen in many beams");
  if (card.group_size > 1) tag("noise", `group of ${count(card.group_size)}`);
  return made;
}

// Canvases keep neither their size nor their colours in step with the page.
function keepDrawn(holder, draw) {
  new ResizeObserver(draw).observe(holder);
  for (const query of ["(prefers-color-scheme: dark)", "print"]) matchMedia(query).addEventListener("change", draw);
}
