// Keeps the last that it heard, so that the page still tells how the run ended once the driver has gone.
"use strict";

const byId = (id) => document.getElementById(id);

function showState(className, textContent) {
  Object.assign(byId("state"), { className, textContent });
}

function show({ state, note, stage, workers, progress, share, votes }) {
  const doing = state === "running" ? `${stage}, with ${count(workers)} worker${workers === 1 ? "" : "s"}` : state;
  showState(state, note ? `${doing}; ${note}` : doing);
  const counted = votes.at(-1)?.[1];
  byId("progress").textContent = [counted && `${count(counted)} candidates have their votes`, progress].filter(Boolean).join("; ");
  byId("bar").value = state === "complete" ? 1 : share;
  document.querySelector("table").hidden = !votes.length;
  const row = (heading, cells) => [element("th", "", heading), ...cells.map((cell) => element("td", "", cell))];
  byId("least").replaceChildren(...row("At least N votes", votes.map(([least]) => least)));
  byId("candidates").replaceChildren(...row("Candidates", votes.map(([, candidates]) => count(candidates))));
}

// dask's panels do not connect again by themselves, so they are loaded anew when a requeued driver answers.
function showPanels(areLive) {
  const panels = document.querySelector("iframe");
  if (panels.hidden === areLive) Object.assign(panels, { hidden: !areLive, src: areLive ? "status" : "about:blank" });
}

const AGAIN_MS = 500;
let lastState = "running";

// Only this command knows the token in the page's address, so whatever takes its port later gives no news.
function listen() {
  const news = new EventSource("news");
  news.onmessage = ({ data }) => {
    const heard = JSON.parse(data);
    show(heard);
    lastState = heard.state;
    showPanels(lastState === "running");
  };
  news.onerror = () => {
    news.close(); // By itself it would give up at a refusal, which a requeued driver gives for a moment.
    if (lastState === "running") {
      showState("incomplete", "no answer. The driver was killed before it ended, or the tunnel is down; psrvote status says which");
    }
    showPanels(false);
    if (lastState !== "complete") setTimeout(listen, AGAIN_MS);
  };
}

listen();
