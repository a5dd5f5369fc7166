// Keeps the last that it heard, so that the page still tells how the run ended once the driver has gone.
"use strict";

const byId = (id) => document.getElementById(id);

function showState(className, textContent) {
  Object.assign(byId("state"), { className, textContent });
}

function show({ state, note, stage, workers, progress, done, all, votes }) {
  const doing = state === "running" ? `${stage}, with ${count(workers)} workers` : state;
  showState(state, note ? `${doing}; ${note}` : doing);
  const counted = votes.at(-1)?.[1];
  byId("progress").textContent = [counted && `${count(counted)} candidates have their votes`, progress].filter(Boolean).join("; ");
  byId("bar").value = state === "complete" ? 1 : done / (all || 1);
  const row = (heading, cells) => [element("th", "", heading), ...cells.map((cell) => element("td", "", cell))];
  byId("least").replaceChildren(...row("At least N votes", votes.map(([least]) => least)));
  byId("candidates").replaceChildren(...row("Candidates", votes.map(([, candidates]) => count(candidates))));
}

async function listen() {
  try {
    const news = await (await fetch("run.json", { cache: "no-store" })).json();
    show(news);
    if (news.state !== "running") return document.querySelector("iframe").remove();
  } catch {
    showState("incomplete", "no answer. The driver was killed before it ended, or the tunnel is down; psrvote status says which");
  }
  setTimeout(listen, document.querySelector("header").dataset.asksEveryMs);
}

listen();
